import numpy as np
import pytest
from av.stream import Disposition

from sonant.audio import parse_track, read_audio, read_utterance
from sonant.errors import AudioError, UsageError
from sonant.records import Utterance

DEFAULT, COMMENT = Disposition.default, Disposition.comment


@pytest.fixture
def film(mux, burst):
    """Write tracks that each have the burst of their own number."""

    def write(name, *tracks):
        plain = [{"codec": "aac", "samples": burst(0.5, seed=n)} for n in range(len(tracks))]
        return mux(name, *(a | b for a, b in zip(plain, tracks, strict=True)))

    return write


@pytest.mark.parametrize(
    ("name", "tracks", "expected"),
    [
        ("a.mka", [{}, {}], 0),
        ("a.mka", [{}, {"disposition": DEFAULT}], 1),
        ("a.mp4", [{}, {"disposition": DEFAULT}], 1),
        ("a.mka", [{"disposition": COMMENT | DEFAULT}, {}], 1),
        ("a.mka", [{"disposition": COMMENT}], 0),
        ("a.mka", [{"title": "Director's Commentary"}, {}], 1),
        ("a.ts", [{"disposition": Disposition.visual_impaired, "language": "eng"}, {}], 1),
        ("a.mka", [{"disposition": DEFAULT, "samples": np.zeros(0)}, {}], 1),
        ("a.ts", [{"samples": np.zeros(0)}, {}], 1),
    ],
)
def test_the_track_that_a_player_takes(film, start_of, name, tracks, expected):
    assert abs(start_of(read_audio(film(name, *tracks), 16000), seed=expected)) < 0.05


def test_a_track_with_no_decoder_is_passed_over(film, start_of):
    path = film("a.mka", {"codec": "ac3", "disposition": DEFAULT}, {})
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    assert abs(start_of(read_audio(path, 16000), seed=1)) < 0.05
    with pytest.raises(AudioError, match="no decoder"):
        read_audio(path, 16000, track=0)


def test_a_track_by_number_or_language(film, start_of):
    languages = ["fre", "fre", "deu", "nor", "pt-PT", "pt-BR"]
    tracks = [{"language": each} for each in languages]
    path = film("a.mka", tracks[0] | {"disposition": COMMENT}, *tracks[1:])
    choices = {0: 0, "2": 2, "fr": 1, "FRA": 1, "fre": 1, "fr_CA": 1, "ger": 2, "de": 2, "nb": 3}
    for track, expected in (choices | {"por": 4, "pt-br": 5}).items():
        samples = read_utterance(Utterance("a", path, track=track), 16000)
        assert abs(start_of(samples, seed=expected)) < 0.05, track


@pytest.mark.parametrize("track", [2, "es", "klingon"])
def test_a_missing_track_is_refused_with_a_list_of_the_others(film, track):
    path = film("a.mka", {"language": "eng", "disposition": COMMENT}, {"disposition": DEFAULT})
    listed = r"0 \(eng, commentary\), 1 \(no language, default\)"
    with pytest.raises(AudioError, match=f"a.mka has no audio track .*{track}.*{listed}"):
        read_audio(path, 16000, track=track)


@pytest.mark.parametrize("value", [-1, "-1", 1.5, True, "", "fr,de"])
def test_what_is_not_a_track_is_refused(value):
    with pytest.raises(UsageError, match="--track"):
        parse_track(value)
