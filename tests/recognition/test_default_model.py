"""The default model on real speech. The first run downloads it."""

import json

import jax
import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
import transformers

import sonant
from sonant.audio import read_audio
from sonant.catalog import SHORT_NAMES
from sonant.corpus import read_corpus
from sonant.nn import Seq
from sonant.store import load_model
from sonant.text import score

WAV2VEC2 = SHORT_NAMES["wav2vec2"].hub_id

pytestmark = [pytest.mark.xdist_group("default model"), pytest.mark.optimized, pytest.mark.slow]


@pytest.fixture(scope="module")
def model(data):
    return sonant.load(WAV2VEC2)


@pytest.fixture(scope="module")
def clip(data):
    return data / "audio-formats" / "speech" / "reference.flac"


def test_a_short_clip_beside_a_long_one_equals_transformers_on_each_alone(model, data):
    long = read_audio(data / "long" / "chapter.opus", 16_000, offset=0, duration=20)
    waves = [long[16_000:27_200], long]
    padded = np.full((2, len(long)), np.nan, np.float32)
    padded[0, : len(waves[0])], padded[1] = waves
    together = jax.jit(lambda network, x: network(x).map(jax.nn.log_softmax))(
        load_model(WAV2VEC2).network, Seq.from_lengths(padded, [len(wave) for wave in waves])
    )
    # In float32, Transformers is further than this from itself on another number of threads.
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2).double().eval()
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(WAV2VEC2)
    for row, (wave, ours) in enumerate(
        zip(waves, model.log_probs(waves, sample_rate=16_000), strict=True)
    ):
        with torch.no_grad():
            inputs = extractor(wave, sampling_rate=16_000, return_tensors="pt").input_values
            expected = theirs(inputs.double()).logits[0].log_softmax(-1)
        np.testing.assert_allclose(ours, expected, atol=2e-3)
        np.testing.assert_allclose(together.values[row][together.mask[row]], expected, atol=2e-3)


def test_transcripts_equal_those_of_transformers(model, data):
    lines = (data / "librispeech" / "test.transformers.jsonl").read_text().splitlines()
    expected = {row["id"]: row["text"] for row in map(json.loads, lines)}
    short = [each for each in read_corpus(data / "librispeech" / "test.jsonl") if each.duration < 3]
    assert len(short) > 5
    result = [transcript.text for transcript in model.transcribe_all(short)]
    assert result == [expected[utterance.id] for utterance in short]


@pytest.mark.parametrize("rate", [8_000, 22_050, 44_100, 48_000])
def test_any_rate_and_layout_of_an_array(model, clip, rate):
    mono = scipy.signal.resample_poly(soundfile.read(clip)[0], rate, 16_000)
    stereo = np.stack([mono, np.zeros_like(mono)])
    for samples in (mono, stereo, (stereo.T * 32767).astype(np.int16)):
        assert model.transcribe(samples, sample_rate=rate).text.endswith("ANY GOOD IN YOUR MIND")


def test_word_times_of_an_mp3_match_the_original(model, clip):
    original, coded = (
        [(word.start, word.end) for word in model.transcribe(path).words[1:]]
        for path in (clip, clip.with_name("cbr_44k_stereo.mp3"))
    )
    np.testing.assert_allclose(coded, original, atol=0.021)


def test_audio_longer_than_a_chunk(model, data):
    lines = (data / "long" / "chapter.segments.jsonl").read_text().splitlines()
    segments = [row for row in map(json.loads, lines) if row["end"] < 70]
    seconds = segments[-1]["end"]
    assert seconds > 44
    samples = read_audio(data / "long" / "chapter.opus", 16_000, offset=0, duration=seconds)
    result = model.transcribe(samples, sample_rate=16_000)
    cut = [samples[round(row["start"] * 16_000) : round(row["end"] * 16_000)] for row in segments]
    apart = " ".join(model.transcribe(each, sample_rate=16_000).text for each in cut)
    reference = [" ".join(row["text"] for row in segments)]
    assert score(reference, [result.text]).wer <= score(reference, [apart]).wer + 0.01
    assert seconds - 1 < result.words[-1].end <= seconds


def test_word_edges_are_near_those_of_another_aligner(model, data):
    lines = (data / "long" / "printing.segments.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines[:2]]
    samples = read_audio(data / "long" / "printing.mp3", 16_000, offset=0, duration=rows[1]["end"])
    expected = np.array([(word["start"], word["end"]) for row in rows for word in row["words"]])
    text = f"{rows[0]['text']}\nThis sentence was never read aloud.\n{rows[1]['text']}"
    words = model.align(samples, text, sample_rate=16_000).words
    assert " ".join(w.word for w in words if w.status != "aligned") == text.splitlines()[1]
    aligned = [word for word in words if word.status == "aligned"]
    for found in (aligned, model.transcribe(samples, sample_rate=16_000).words):
        assert np.abs([(word.start, word.end) for word in found] - expected).mean() < 0.03


@pytest.mark.parametrize(("precision", "divergence"), [("bfloat16", 2e-3), ("int8", 5e-2)])
def test_a_lower_precision_keeps_the_words_in_any_batch(model, data, precision, divergence):
    corpus = read_corpus(data / "librispeech" / "dev.jsonl")
    clips = [each.audio for each in corpus if 2.1 < each.duration < 4][:5]
    alone, together = (sonant.load(WAV2VEC2, precision=precision, batch_seconds=s) for s in (4, 32))
    exact, rounded = (np.concatenate(each.log_probs(clips)) for each in (model, alone))
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(axis=1).mean() < divergence
    np.testing.assert_array_equal(np.concatenate(together.log_probs(clips)), rounded)
    waves = [
        read_audio(clip, 16_000)[:length]
        for clip, length in zip(clips, (31_000, 20_000), strict=False)
    ]
    one, both = (alone.log_probs(some, sample_rate=16_000)[0] for some in (waves[:1], waves))
    np.testing.assert_array_equal(one, both)
    texts = ([result.text for result in each.transcribe_all(clips)] for each in (model, alone))
    assert score(*texts).cer < 0.01
