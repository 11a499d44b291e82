"""The recogniser's own logic, on a small random model."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import soundfile

import sonant
from sonant import compiled
from sonant.errors import AudioError, SonantWarning, UsageError
from sonant.kernels import library
from sonant.loading import load_recognizer
from sonant.recognition.long_audio import WHOLE_SECONDS

NOISE = np.random.default_rng(0).normal(0, 0.1, 16_000 * 41).astype(np.float32)


@pytest.fixture(scope="module")
def model(small_wav2vec2):
    return sonant.load(small_wav2vec2)


def frames_of(num_samples):
    for kernel, stride in ((10, 5), (8, 8), (8, 8)):
        num_samples = max(0, (num_samples - kernel) // stride + 1)
    return num_samples


@pytest.mark.optimized
@pytest.mark.slow
def test_every_length_over_two_strides_has_its_own_number_of_frames(model):
    lengths = [0, 1, *range(300, 300 + 2 * 320 + 30), WHOLE_SECONDS * 16_000 + 32]
    outputs = model.log_probs([NOISE[:length] for length in lengths], sample_rate=16_000)
    assert [output.shape for output in outputs] == [(frames_of(n), 8) for n in lengths]
    assert all(np.isfinite(output).all() for output in outputs)


def test_no_samples_give_no_words(model):
    assert model.transcribe(NOISE[:0], sample_rate=16_000) == sonant.Transcript(None, 0, "", ())


def test_a_bad_file_takes_its_place_among_the_results(model, tmp_path):
    soundfile.write(tmp_path / "good.wav", NOISE[:8000], 16_000)
    paths = [tmp_path / name for name in ("missing.wav", "good.wav", "missing.wav")]
    first, second, third = model.transcribe_all(paths)
    assert isinstance(first, AudioError)
    assert isinstance(third, AudioError)
    assert second == model.transcribe(tmp_path / "good.wav")
    assert (second.audio, second.duration) == (str(tmp_path / "good.wav"), 0.5)


def test_the_words_of_a_part_are_timed_from_the_start_of_its_file(model, tmp_path):
    path = tmp_path / "long.wav"
    soundfile.write(path, np.concatenate([np.zeros(48_000), NOISE[:8000]]), 16_000, "FLOAT")
    [part] = model.transcribe_all([sonant.Utterance("part", path, offset=3)])
    alone = model.transcribe(NOISE[:8000], sample_rate=16_000)
    assert alone.words
    assert [w.start for w in part.words] == pytest.approx([w.start + 3 for w in alone.words])


def test_arrays_in_a_batch_get_what_each_gets_alone(model):
    arrays = [NOISE[:8000], NOISE[:0], NOISE[100:4000]]
    alone = [model.transcribe(each, sample_rate=8000) for each in arrays]
    assert alone[0].words
    assert list(model.transcribe_all(iter(arrays), sample_rate=8000)) == alone


@pytest.mark.parametrize("place", [0, 4])
def test_a_bad_array_gives_its_error_in_its_place(small_wav2vec2, place):
    model = sonant.load(small_wav2vec2, batch_seconds=0.05)  # So that there are several groups.
    arrays = [NOISE[:8000]] * 6
    arrays[place] = np.full(8000, np.nan)
    results = list(model.transcribe_all(arrays, sample_rate=16_000))
    assert [isinstance(each, AudioError) for each in results] == [n == place for n in range(6)]


def test_wrong_calls(model, small_wav2vec2):
    with pytest.raises(UsageError, match="sample_rate"):
        model.transcribe(NOISE[:800])
    with pytest.raises(UsageError, match="list"):
        model.log_probs(NOISE[:800], sample_rate=16_000)
    with pytest.raises(UsageError, match="list"):
        next(model.transcribe_all("talk.wav"))
    with pytest.raises(UsageError, match="list"):
        next(model.transcribe_all(NOISE[:800], sample_rate=16_000))
    with pytest.raises(UsageError, match="sample_rate"):
        next(model.transcribe_all([NOISE[:800]]))
    with pytest.raises(UsageError, match="use transcribe_all"):
        model.transcribe(["a.wav", "b.wav"])
    with pytest.raises(UsageError, match="precision"):
        sonant.load(small_wav2vec2, precision="int4")
    with pytest.raises(UsageError, match="batch_seconds"):
        sonant.load(small_wav2vec2, batch_seconds=0)


def test_without_the_kernels_bfloat16_runs_in_jax_and_int8_as_float32(
    model, small_wav2vec2, monkeypatch
):
    [exact] = model.log_probs([NOISE[:8000]], sample_rate=16_000)
    monkeypatch.setattr(library, "load", lambda: library.Unavailable("it was not built"))
    monkeypatch.setattr(compiled, "_first_warning", threading.Lock())
    with pytest.warns(SonantWarning, match="int8 runs as float32, because it was not") as warned:
        [whole], [rounded] = (
            sonant.load(small_wav2vec2, precision=precision).log_probs(
                [NOISE[:8000]], sample_rate=16_000
            )
            for precision in ("int8", "bfloat16")
        )
    assert len(warned) == 1
    np.testing.assert_allclose(whole, exact, atol=1e-4)
    assert rounded.dtype == np.float32
    assert 1e-4 < np.abs(rounded - exact).max() < 0.1


def test_int8_is_refused_off_a_cpu(monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    with pytest.raises(UsageError, match=r"int8 is not available.*JAX_PLATFORMS=cpu"):
        load_recognizer("never-opened", precision="int8")


COUNT_COMPILES = """
import sys, jax, numpy as np, sonant
model, events = sonant.load(sys.argv[1]), []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for length in range(48_000, 176_000, 640):
    model.transcribe(np.ones(length), sample_rate=16_000)
print(events.count("/jax/compilation_cache/cache_misses"))
"""


@pytest.mark.slow
def test_200_lengths_compile_once_for_each_bucket_and_never_again(small_wav2vec2, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    command = [sys.executable, "-c", COUNT_COMPILES, small_wav2vec2]
    assert [int(subprocess.check_output(command, env=env)) for _ in range(2)] == [3, 0]
