"""`model.stream()` against the offline run, on small random models."""

import gc
import itertools
import tracemalloc
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile

import sonant
from sonant import models
from sonant.errors import AudioError, UsageError
from sonant.recognition.stream import QueuedStream
from sonant.store import StoredModel, save_model
from sonant.text import Normalizer, Vocabulary

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CLIP = CORPUS.parent / "audio" / "test-000.opus"
SHAPE = {"num_layers": 2, "size": 16, "hidden_size": 16, "subsampling_channels": 2}

pytestmark = pytest.mark.xdist_group("streaming")


@pytest.fixture(scope="module")
def conformer(randomized, tmp_path_factory):
    config = models.StreamingConformerConfig(**SHAPE, num_heads=2, kernel_size=3, lag_frames=2)
    network = randomized(lambda: models.StreamingNetwork(config, 4, key=jax.random.key(0)))
    # Without biases and with whole gains, what it writes follows the audio.
    network = jax.tree.map_with_path(
        lambda at, x: 0 * x if "bias" in str(at) else 1 + x if "scale" in str(at) else x, network
    )
    folder = tmp_path_factory.mktemp("conformer")
    save_model(StoredModel(network, Vocabulary.from_texts(["a b"]), Normalizer()), folder, "")
    return folder


@pytest.fixture(scope="module")
def model(conformer):
    return sonant.load(conformer)


def streamed(model, samples, sizes, rate=16_000):
    stream, events, done = model.stream(sample_rate=rate), [], 0
    for size in itertools.cycle(sizes):
        events += stream.push(samples[done : done + size])
        if (done := done + size) >= len(samples):
            break
    return events + stream.finish()


def timed(words):
    return [(word.word, word.start, word.end) for word in words]


def finals(events):
    return timed(word for event in events if event.type == "final" for word in event.words)


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_any_pushes_give_the_same_events_and_the_offline_words_and_times(model, rate):
    samples = sonant.read_audio(CLIP, rate)
    offline, whole = (
        model.transcribe(samples, sample_rate=rate),
        streamed(model, samples, [10**9], rate),
    )
    assert len(offline.words) > 2 and finals(whole) == timed(offline.words)
    assert {event.type for event in whole[:-1]} >= {"partial"} and whole[-1].type == "final"
    for sizes in ([1], [0, 159], np.random.default_rng(0).integers(9_000, size=9)):
        assert streamed(model, samples, sizes, rate) == whole


@pytest.mark.parametrize("length", [0, 1, 639, 5_120, 5_120 + 3_840, 10_241])
def test_a_stream_may_end_anywhere(model, length):
    samples = sonant.read_audio(CLIP, 16_000)[4_000:][:length]
    offline = model.transcribe(samples, sample_rate=16_000)
    assert finals(streamed(model, samples, [700])) == timed(offline.words)
    assert offline.duration == length / 16_000


def test_a_long_recording_and_a_beam_search_with_a_language_model(conformer, tmp_path):
    (tmp_path / "text.txt").write_text("a b ab\nba a\nb b aba\n")
    with warnings.catch_warnings(action="ignore"):  # So little text gives no discounts.
        sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa", order=2)
    model = sonant.load(conformer, lm=tmp_path / "lm.arpa", beam=8, n_best=3)
    samples = np.resize(sonant.read_audio(CLIP, 16_000), 65 * 16_000)
    offline, events = (
        model.transcribe(samples, sample_rate=16_000),
        streamed(model, samples, [5_000]),
    )
    assert sum(event.type == "final" for event in events) > 1
    assert finals(events) == timed(offline.words)
    texts, scores = zip(*((each.text, each.score) for each in offline.alternatives), strict=True)
    assert (
        texts[0] == offline.text and len(set(texts)) == 3 and scores == tuple(sorted(scores)[::-1])
    )


def test_a_long_file_that_fails_late_leaves_no_state_to_the_next(model, tmp_path):
    samples = np.resize(sonant.read_audio(CLIP, 16_000), 70 * 16_000)
    soundfile.write(bad := tmp_path / "bad.wav", np.r_[samples, np.nan], 16_000, "FLOAT")
    soundfile.write(good := tmp_path / "good.wav", samples[: 21 * 16_000], 16_000, "FLOAT")
    stages = []
    error, result = model.transcribe_all([bad, good], progress=lambda *each: stages.append(each))
    assert isinstance(error, AudioError) and stages[0][0] == "Seconds of bad.wav"
    assert result.words and result == model.transcribe(good)


def test_streams_in_a_batch_give_what_each_gives_alone(model):
    clip = sonant.read_audio(CLIP, 16_000)
    recordings = [np.roll(clip, 999 * n)[: 9_000 + 2_500 * n] for n in range(11)]
    events = {QueuedStream(model.stream(sample_rate=16_000)): [] for _ in recordings}
    for each, samples in zip(events, recordings, strict=True):
        each.add(samples)
        each.close()
    while ready := [each for each in events if each.is_ready]:
        for each, new in zip(ready, QueuedStream.advance(ready), strict=True):
            events[each] += new
    assert list(events.values()) == [streamed(model, each, [1_600]) for each in recordings]


@pytest.mark.optimized
@pytest.mark.slow
def test_memory_does_not_grow(model):
    speech, stream = (
        np.resize(sonant.read_audio(CLIP, 16_000), 496_000),
        model.stream(sample_rate=16_000),
    )
    stream.push(speech[:16_000])
    sizes = []
    tracemalloc.start()
    for _ in range(3):
        stream.push(speech)
        stream.push(speech[:6_000])
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 150_000  # The samples of one push take 2 MB.


def test_a_bad_push_is_refused_and_the_stream_goes_on(model):
    pcm = (sonant.read_audio(CLIP, 16_000) * 2**14).astype(np.int16)
    stream, buffer = model.stream(sample_rate=16_000), (pcm[:999] / 2**15).astype(np.float32)
    events = stream.push(buffer)
    buffer[:] = 1  # Audio libraries hand over the same buffer again and again.
    for bad, message in (
        ([0.1, np.nan], "NaN"),
        (np.zeros((9, 2)), "mono"),
        ([1, 2], "int16"),
        (b"\0\0", "frombuffer"),
    ):
        with pytest.raises(AudioError, match=message):
            stream.push(bad)
    assert events + stream.push(pcm[999:, None]) + stream.finish() == streamed(model, pcm, [999])
    assert stream.finish() == []
    for call, message in (
        (lambda: stream.push([0.0]), "finished"),
        (model.stream, "sample_rate is missing"),
        (lambda: model.stream(sample_rate=8_000, pause_seconds=0), "pause"),
    ):
        with pytest.raises(UsageError, match=message):
            call()


def test_a_full_context_model_streams_within_its_delay_whatever_the_pushes(small_wav2vec2):
    model, clip = sonant.load(small_wav2vec2), sonant.read_audio(CLIP, 16_000)
    samples, stream = np.resize(clip, 7 * 16_000), model.stream(sample_rate=16_000)
    events = streamed(model, samples, [10**9])
    assert streamed(model, samples, [0, 1, 4_321]) == events
    assert stream.delay_seconds == 1.8 and events[0].seconds <= 2
    written = [event.words[-1].end for event in events if event.words]
    assert written == sorted(written) and written[-1] > 5
    short = model.transcribe(clip[:15_000], sample_rate=16_000)
    assert short.text and events[-1].seconds == 7
    assert " ".join(word for word, *_ in finals(streamed(model, clip[:15_000], [99]))) == short.text
    hiss = np.random.default_rng(0).normal(0, 0.01, 6 * 16_000)
    assert streamed(model, hiss, [999]) == streamed(model, hiss[:0], [1]) == []


def test_the_lstm_recipe_trains_on_packed_rows_and_its_model_streams(tmp_path):
    settings = {f"model.{key}": value for key, value in SHAPE.items()}
    settings |= {"data.num_shapes": 1, "data.speeds": [1.0], "optimizer.type": "adamw"}
    settings |= {"optimizer.learning_rate": 1e-9}  # Its first lesson would be to write nothing.
    run = sonant.train(
        CORPUS, tmp_path, recipe="lstm-streaming", settings=settings, steps=1, mesh=(1, 1, 1)
    )
    assert "pack = true" in (tmp_path / "recipe.toml").read_text()
    model, samples = sonant.load(run.model), sonant.read_audio(CLIP, 16_000)
    offline = model.transcribe(samples, sample_rate=16_000)
    assert offline.text and finals(streamed(model, samples, [1_234])) == timed(offline.words)


def test_aligning_its_own_transcript_gives_the_times_of_transcribe():
    model = sonant.load(Path(__file__).parents[1] / "store" / "format-1-streaming")
    samples = np.r_[np.zeros(8_000, np.float32), sonant.read_audio(CLIP, 16_000)]
    result = model.transcribe(samples, sample_rate=16_000)
    assert result.words[-1].start > 0  # The lag would not show in a time that was clipped.
    assert timed(model.align(samples, result.text, sample_rate=16_000).words) == timed(result.words)
