"""Channels, tracks and lists of clips in all that reads audio, on stored tiny models."""

import base64
import json
import re
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

import sonant
from sonant.audio.loudness import measure_levels
from sonant.errors import AudioError, SonantWarning, UsageError
from sonant.recognition.transcripts import find_speaking

STORE = Path(__file__).parents[1] / "store"
AUDIO = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio"
RATE = {"sample_rate": 16_000}
A, B = (np.resize(sonant.read_audio(AUDIO / f"test-00{n}.opus", 16_000), 32_000) for n in (0, 1))

pytestmark = pytest.mark.xdist_group("channels")


@pytest.fixture(scope="module")
def model():
    return sonant.load(STORE / "format-1")


@pytest.fixture(scope="module")
def sides(model):
    """The transcripts of A and of B."""
    found = [model.transcribe(each, **RATE) for each in (A, B)]
    assert found[0].words and found[1].words and found[0].words != found[1].words
    return found


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    path = tmp_path_factory.mktemp("call") / "call.wav"
    soundfile.write(path, np.c_[A, B], 16_000, "FLOAT")
    return path


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """A in English, and B in French from 2 s on."""
    path = tmp_path_factory.mktemp("film") / "film.mka"
    with av.open(path, "w") as container:
        streams = [container.add_stream("pcm_f32le", 16_000, layout="mono") for _ in range(2)]
        for stream, language in zip(streams, ("eng", "fra"), strict=True):
            stream.metadata["language"] = language
        for stream, samples, start in zip(streams, (A, B), (0, 32_000), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, start
            container.mux([*stream.encode(frame), *stream.encode()])
    return path


def words_of(result, channel):
    owners = [each.channel for each in result.segments for _ in each.text.split()]
    return tuple(word for word, n in zip(result.words, owners, strict=True) if n == channel)


def test_one_channel_of_a_file_or_an_array_is_that_sound_alone(model, sides, call):
    assert model.transcribe(np.c_[A, B], channels=1, **RATE) == sides[1]
    result = model.transcribe(call, channels=1)
    assert (result.words, result.segments, result.channel) == (sides[1].words, sides[1].segments, 1)
    [alone], [chosen] = model.log_probs([B], **RATE), model.log_probs([call], channels=1)
    np.testing.assert_array_equal(chosen, alone)
    assert model.align(call, "a b", channels=1).words == model.align(B, "a b", **RATE).words


def test_split_gives_each_channel_its_own_words(model, sides, call):
    for result in (
        model.transcribe(call, channels="split"),
        model.transcribe(np.stack([A, B]), channels="split", **RATE),
    ):
        assert [words_of(result, n) for n in (0, 1)] == [each.words for each in sides]
        assert result.text == " ".join(word.word for word in result.words)
        assert result.text == " ".join(each.text for each in result.segments)
        assert (result.duration, result.channel) == (2, None)


def test_split_keeps_files_in_order_and_an_utterance_to_its_channel(model, sides, call, tmp_path):
    broken = tmp_path / "broken.wav"
    soundfile.write(broken, np.c_[A * np.nan, B], 16_000, "FLOAT")
    inputs = [tmp_path / "missing.wav", broken, call, sonant.Utterance("b", call, channel=1)]
    missing, failed, both, own = model.transcribe_all(inputs, channels="split")
    assert isinstance(missing, AudioError) and isinstance(failed, AudioError)
    assert both == model.transcribe(call, channels="split")
    assert own.words == words_of(own, 1) == sides[1].words


@pytest.mark.parametrize(("channels", "kept"), [([A, A], 0), ([0 * A, A], 1), ([-A / 9, A], 1)])
def test_a_copy_and_a_silent_channel_add_nothing(model, sides, channels, kept):
    result = model.transcribe(np.stack(channels), channels="split", **RATE)
    assert result.words == words_of(result, kept) == sides[0].words


def test_only_copies_and_empty_channels_are_left_out():
    def speaking(*channels):
        return find_speaking([measure_levels(c, 16_000, 160, 200).ravel() for c in channels])

    noise, other = np.random.default_rng(0).normal(0, A.std(), (2, 32_000))
    assert speaking(A, A + noise / 300, noise / 100, 0 * A + 0.01) == [0]
    assert speaking(0 * A, 0 * A) == []
    assert (
        speaking(noise, other) == speaking(A, B / 300) == speaking(A + B / 9, B + A / 9) == [0, 1]
    )
    aside = A.copy()
    aside[:4_000] += B[12_000:16_000]
    assert speaking(A, aside) == [0, 1]


def test_a_track_is_chosen_by_number_or_language_and_keeps_its_times(model, sides, film):
    late = np.r_[np.zeros(32_000, np.float32), B]
    assert model.transcribe(film, track=0).words == sides[0].words
    assert model.transcribe(film, track="fr").words == model.transcribe(late, **RATE).words
    assert model.align(film, "a b", track=1).words == model.align(late, "a b", **RATE).words


def test_what_cannot_be_honoured_is_refused_by_name(model, call):
    for wrong, named in (
        (lambda: model.align(call, "a", channels="split"), "--channels split"),
        (lambda: model.embed(call, channels="split"), "--channels split"),
        (lambda: model.log_probs([call], channels="split"), "--channels split"),
        (lambda: model.transcribe(call, channels="left"), "--channels 'left'"),
        (lambda: model.transcribe(A, track=0, **RATE), "track=0"),
        (
            lambda: sonant.load(STORE / "format-1", n_best=2).transcribe(call, channels="split"),
            "n-b",
        ),
        (lambda: sonant.evaluate(call, model, channels="split", tune_lm=True), "--tune-lm"),
    ):
        with pytest.raises(UsageError, match=named):
            wrong()
    for audio in (call, np.c_[A, B]):
        with pytest.raises(AudioError, match="no channel 2"):
            model.transcribe(audio, channels=2, **RATE)


def test_a_row_keeps_its_channel_and_the_option_serves_the_rest(model, sides, call, tmp_path):
    def scored(rows, **options):
        lines = (json.dumps({"id": str(n), "audio": str(call), **r}) for n, r in enumerate(rows))
        (tmp_path / "calls.jsonl").write_text("\n".join(lines))
        return sonant.evaluate(tmp_path / "calls.jsonl", model, **options).cer

    left, right = ({"text": each.text} for each in sides)
    assert scored([left | {"channel": 0}, right | {"channel": 1}]) == 0 < scored([left, right])
    with pytest.warns(SonantWarning, match="--channels 1 does not apply to 1 of the 2"):
        assert scored([left | {"channel": 0}, right], channels=1) == 0
    assert scored([{"text": model.transcribe(call, channels="split").text}], channels="split") == 0


def test_clips_and_the_report_come_from_the_chosen_channel(model, sides, call, tmp_path):
    for n, samples in enumerate((A, B)):
        model.align(call, sides[n].text, channels=n, clips=tmp_path, report=tmp_path / "file.html")
        row = json.loads((tmp_path / "manifest.jsonl").read_text().splitlines()[-1])
        clip, start = (
            soundfile.read(tmp_path / row["audio"])[0],
            round(row["source_start"] * 16_000),
        )
        np.testing.assert_allclose(clip, samples[start : start + len(clip)], atol=1e-4)
        assert row["source_channel"] == n
    encoded = re.search(r"[A-Za-z0-9+/]{2000,}=*", (tmp_path / "file.html").read_text())[0]
    (tmp_path / "played").write_bytes(base64.b64decode(encoded))
    played = sonant.read_audio(tmp_path / "played", 16_000)[:31_000]
    levels = (measure_levels(each, 16_000, 160, 190).ravel() for each in (played, A, B))
    _, like_a, like_b = np.corrcoef(list(levels))[0]
    assert like_b > max(like_a, 0.9)


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_of_recordings_gives_a_list_of_features_and_codes(kind, call):
    encoder = sonant.load(STORE / "format-2")
    for method in (encoder.embed, encoder.codes):
        for clips in ([A, B], [A.tolist(), B[:20_000].tolist()], [A], [call, A], []):
            found = method(kind(clips), **RATE)
            assert isinstance(found, list)
            for result, clip in zip(found, clips, strict=True):
                np.testing.assert_array_equal(result, method(clip, **RATE))
        np.testing.assert_array_equal(method(call, channels=1), method(kind(B), **RATE))


@pytest.mark.parametrize(
    "clips", [[A, B], (A, B[:99]), [A.tolist(), B.tolist()], [A], [[0.1], [0]]]
)
def test_elsewhere_a_list_is_refused_with_the_fix(model, clips):
    for wrong in (
        lambda: model.transcribe(clips, **RATE),
        lambda: model.align(clips, "a", **RATE),
        lambda: model.log_probs([clips], **RATE),
        lambda: model.embed([clips], **RATE),
        lambda: model.stream(**RATE).push(clips),
    ):
        with pytest.raises(sonant.SonantError, match=r"numpy\.stack"):
            wrong()
