import functools

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import sonant
from sonant.audio import find_audio, read_audio
from sonant.errors import AudioError


def cause_of_refusal(path):
    if path.read_bytes().startswith(b"RIFX"):
        return "RIFX"
    return "no decoder" if path.stem.endswith(("36bit", "45bit", "53bit")) else None


def test_librispeech_gives_exactly_the_samples_of_soundfile(data):
    paths = find_audio(data / "librispeech" / "test-clean")
    assert len(paths) == 120
    for path in paths[::10]:
        assert_array_equal(read_audio(path, 16000), soundfile.read(path, dtype="float32")[0])


def test_every_encoding_of_one_sentence_gives_that_sentence(data):
    folder = data / "audio-formats" / "speech"
    reference, _ = soundfile.read(folder / "reference.flac")
    paths = [path for path in find_audio(folder) if not cause_of_refusal(path)]
    assert len(paths) == 28
    for path in paths:
        samples = read_audio(path, 16000)
        # Block codecs pad the end to a whole block.
        assert 0 <= len(samples) - len(reference) < 2048, path
        assert_allclose(read_audio(path, 16000, offset=2.1), samples[33600:], atol=2e-6)
        lag = signal.correlate(samples, reference).argmax() - (len(reference) - 1)
        # That file's header understates its codec delay by 4 ms.
        assert 0 <= lag <= (80 if path.name == "opus.webm" else 0), path
        assert np.corrcoef(samples[lag:][: len(reference)], reference)[0, 1] > 0.95, path


def test_every_other_file_is_read_right_or_refused_with_its_cause(data):
    folder = data / "audio-formats"
    paths = find_audio(folder)
    assert set(paths) == {path for path in folder.glob("*/*") if path.stem != "LICENSE"}
    # libsndfile cannot read these, so their lengths and rates are written out.
    shapes = {
        "22_12_bit_per_sample.flac": (218666, 44100),
        "45_no_total_number_of_samples_set.flac": (336410, 48000),
        "test-8000Hz-le-3ch-5S-64bit.wav": (5, 8000),
    }
    for path in paths:
        if cause := cause_of_refusal(path):
            with pytest.raises(AudioError, match=f"{path.name}.*{cause}"):
                read_audio(path, 16000)
        elif path.name in shapes:
            num_samples, rate = shapes[path.name]
            assert len(read_audio(path, rate)) == num_samples, path
        elif path.parent.name != "speech":
            channels, rate = soundfile.read(path, always_2d=True)
            samples = read_audio(path, rate)
            assert len(samples) == pytest.approx(len(channels), abs=2), path
            # A few samples of made-up numbers can be in opposite phase by chance.
            if len(samples) > 10:
                size = min(len(samples), len(channels))
                assert np.corrcoef(samples[:size], channels[:size].mean(axis=1))[0, 1] > 0.99, path


def test_an_offset_past_the_end_of_a_flac_file_is_called_that(data):
    for path in sorted((data / "fsdd").rglob("*.flac"))[:40]:
        with pytest.raises(AudioError, match="ends before the offset"):
            read_audio(path, 16_000, offset=9000)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.xdist_group("default model")
def test_every_encoding_of_one_sentence_gives_its_words(data):
    folder, model = data / "audio-formats" / "speech", sonant.load("wav2vec2")
    paths = [path for path in find_audio(folder) if not cause_of_refusal(path)]
    lossy = ("aac", "adpcm", "alaw", "cbr", "mulaw", "opus", "u8", "ulaw", "vbr", "vorbis")
    # Many of the files hold the very same samples, which need to be transcribed only once.
    transcribe = functools.cache(
        lambda raw: model.transcribe(np.frombuffer(raw, "f4"), sample_rate=16000)
    )
    reference = transcribe(read_audio(folder / "reference.flac", 16000).tobytes()).text
    assert reference.endswith(" BERTIE ANY GOOD IN YOUR MIND")
    for path in paths:
        text = transcribe(read_audio(path, 16000).tobytes()).text
        # The model is unsure of the opening "hello", and at 8 kHz of the name too.
        num_unsure = path.name.startswith(lossy) + path.stem.endswith("_8k")
        assert text.split()[num_unsure:] == reference.split()[num_unsure:], path


@pytest.mark.filterwarnings("error::sonant.errors.SonantWarning")
@pytest.mark.parametrize(
    ("name", "starts"),
    [
        ("late-sound.mkv", [4.0]),
        ("two-tracks.mka", [0.0]),
        ("rate-change.aac", [0.0, 3.05]),
        ("joined.mp3", [0.0, 3.05]),
    ],
)
def test_real_sentences_are_where_a_player_has_them(data, name, starts):
    samples = read_audio(data / "reports" / name, 16000)
    sentences = soundfile.read(data / "reports" / "call.flac")[0].T
    for sentence, start in zip(sentences, starts, strict=False):
        lag = signal.correlate(samples, sentence).argmax() - (len(sentence) - 1)
        assert lag / 16000 == pytest.approx(start, abs=0.06)
