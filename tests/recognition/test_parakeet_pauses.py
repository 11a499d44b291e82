"""Parakeet with the real detector: silence, noise, long audio and word times."""

import json
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np
import pytest
import regex

import sonant
from sonant.audio import resample
from sonant.text.scoring import align_words, score
from sonant.text.scoring_normalizers import normalize_basic, normalize_english

pytestmark = [pytest.mark.xdist_group("parakeet"), pytest.mark.optimized, pytest.mark.slow]

RATE = 16_000


@pytest.fixture(scope="module")
def transcribe(data):
    model = sonant.load("parakeet")
    return lambda samples, **options: model.transcribe(samples, **{"sample_rate": RATE} | options)


@pytest.fixture(scope="module")
def clips(data):
    """The samples and the text of twelve speakers' utterances."""
    corpus = sonant.read_corpus(data / "librispeech" / "test.jsonl")[::10]
    return [sonant.read_audio(each.audio, RATE) for each in corpus], [each.text for each in corpus]


@pytest.fixture(scope="module")
def apart(transcribe, clips):
    return wer(clips[1], [transcribe(samples).text for samples in clips[0]])


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def hiss(seconds, level):
    return level * np.random.default_rng(0).normal(size=round(seconds * RATE))


def wer(references, hypotheses):
    reference, hypothesis = (normalize_english(" ".join(e)) for e in (references, hypotheses))
    return score([reference], [hypothesis]).wer


def most_lost(references, hypothesis):
    pairs = align_words(normalize_english(" ".join(references)), normalize_english(hypothesis))
    runs = groupby(pairs, lambda pair: not pair[1])
    return max((len(list(run)) for is_lost, run in runs if is_lost), default=0)


@pytest.mark.parametrize("level", [0, 3e-4])
def test_a_short_clip_keeps_its_words_with_any_silence_around_it(transcribe, data, level):
    clip = sonant.read_audio(data / "audio-formats" / "speech" / "reference.flac", RATE)
    for seconds in (0, 0.1, 0.25, 0.5, 1, 2):
        silence = hiss(seconds, level)
        for parts in ((clip, silence), (silence, clip), (silence, clip, silence)):
            text = normalize_basic(transcribe(np.concatenate(parts)).text)
            assert text == "hello bertie any good in your mind", seconds


def test_no_shift_of_a_chapter_loses_five_words_in_a_row(transcribe, data):
    rows = [row for row in rows_of(data / "long" / "chapter.segments.jsonl") if row["start"] < 35]
    chapter = data / "long" / "chapter.opus"
    samples = sonant.read_audio(chapter, RATE, offset=0, duration=rows[-1]["end"])
    for seconds in (*np.arange(9) * 0.08, *np.linspace(1.3, 9.3, 10)):
        text = transcribe(np.r_[hiss(seconds, 0), samples]).text
        assert most_lost([row["text"] for row in rows], text) < 5, seconds


def test_clips_joined_with_silence_and_noise_are_as_good_as_apart(transcribe, clips, apart, data):
    rows = rows_of(data / "nonspeech" / "clips.jsonl")[1::10]
    gaps = [0.5 * sonant.read_audio(data / "nonspeech" / row["audio"], RATE) for row in rows[:4]]
    gaps += [hiss(seconds, level) for seconds in (0.2, 0.8, 2, 6) for level in (0, 3e-3)]
    joined = np.concatenate([each for pair in zip(clips[0], gaps, strict=True) for each in pair])
    text = transcribe(joined).text
    assert wer(clips[1], [text]) <= apart + 0.01
    assert most_lost(clips[1], text) < 5


def test_detection_clips_no_syllables(transcribe, clips, apart):
    whole = wer(clips[1], [transcribe(samples, vad=False).text for samples in clips[0]])
    assert apart == pytest.approx(whole, abs=0.005)


@pytest.mark.parametrize(("gain", "rate"), [(10**-1.5, RATE), (1, 8_000)])
def test_quiet_and_narrowband_speech_is_kept(transcribe, clips, apart, gain, rate):
    results = [transcribe(gain * resample(each, RATE, rate), sample_rate=rate) for each in clips[0]]
    assert wer(clips[1], [each.text for each in results]) <= apart + 0.01
    assert all(0 <= each.skipped_seconds < 2 for each in results)


@pytest.mark.parametrize(("seconds", "level"), [(10, 0), (10, 3e-4), (600, 3e-4)])
def test_speech_between_long_silences_has_its_true_times(transcribe, data, seconds, level):
    row = rows_of(data / "librispeech" / "aligned.jsonl")[0]
    clip = sonant.read_audio(data / "librispeech" / row["audio"], RATE)
    result = transcribe(np.r_[hiss(seconds, level), clip, hiss(5, level), clip])
    for start in (seconds, seconds + len(clip) / RATE + 5):
        words = [word for word in result.words if start - 2 < word.start < start + 15]
        assert words[0].start == pytest.approx(start + row["words"][0]["start"], abs=0.2)
        assert words[-1].end == pytest.approx(start + row["words"][-1]["end"], abs=0.4)
    assert max(word.end - word.start for word in result.words) < 1.5
    assert result.skipped_seconds == pytest.approx(seconds + 5, abs=2)


def test_at_most_two_everyday_sounds_get_any_text(transcribe, data):
    paths = [data / "nonspeech" / r["audio"] for r in rows_of(data / "nonspeech" / "clips.jsonl")]
    texts = [transcribe(sonant.read_audio(path, RATE)).text for path in paths]
    assert len(list(filter(None, texts))) <= 2, texts


@pytest.mark.parametrize(("language", "script"), [("de", "Latin"), ("ru", "Cyrillic")])
def test_joined_clips_keep_to_their_script(transcribe, data, language, script):
    corpus = sonant.read_corpus(data / "languages" / f"{language}.jsonl")[:10]
    samples = np.concatenate([sonant.read_audio(each.audio, RATE) for each in corpus])
    foreign = regex.compile(rf"[^\P{{Letter}}\p{{{script}}}]")
    for told, share in ((None, 0.1), (language, 0)):
        words = transcribe(samples, language=told).text.split()
        assert len(words) > 40
        assert sum(bool(foreign.search(word)) for word in words) <= share * len(words)


def test_word_edges_are_within_50_ms_on_a_speaker_that_they_were_not_fitted_to(transcribe, data):
    words = transcribe(sonant.read_audio(data / "long" / "printing.mp3", RATE)).words
    given = [w for row in rows_of(data / "long" / "printing.segments.jsonl") for w in row["words"]]
    ours, theirs = [normalize_basic(w.word) for w in words], [w["word"] for w in given]
    errors = [
        (words[a + n].start - given[b + n]["start"], words[a + n].end - given[b + n]["end"])
        for a, b, size in SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        for n in range(size)
    ]
    assert len(errors) > 0.95 * len(given)
    assert np.abs(errors).mean() <= 0.05


@pytest.mark.parametrize("decibels", [30, 40])
def test_a_faint_speaker_beside_a_loud_one_keeps_their_words(transcribe, clips, decibels):
    waves, texts = (each[:6] for each in clips)
    gains = [1, 10 ** (-decibels / 20)] * 3
    parts = [
        np.r_[gain * w / w.std() / 12, hiss(0.5, 0)] for w, gain in zip(waves, gains, strict=True)
    ]
    assert most_lost(texts, transcribe(np.concatenate(parts)).text) < 5


def test_speech_in_another_script_than_the_languages_gets_a_warning(transcribe, data):
    clip = sonant.read_audio(data / "reports" / "two-turns.flac", RATE, offset=0, duration=3)
    with pytest.warns(sonant.SonantWarning, match="s of speech in the audio got no words"):
        assert not transcribe(clip, language="ru").text
