"""Sentences and subtitles from Parakeet on real speech. The first run downloads the model."""

import pysubs2
import pytest

import sonant

pytestmark = [pytest.mark.optimized, pytest.mark.slow]


def test_a_long_reading_gives_sentences_as_they_come_and_cues_that_follow_them(data):
    model = sonant.load("parakeet")
    samples = sonant.read_audio(data / "long" / "printing.mp3", 16_000, offset=0, duration=82)
    result = model.transcribe(samples, sample_rate=16_000)
    assert tuple(model.transcribe_segments(samples, sample_rate=16_000)) == result.segments
    assert result.text == " ".join(word.word for word in result.words)
    assert result.text.startswith("Printing") and result.skipped_seconds < 2
    sentences = [each for each in result.segments if each.text.endswith(".")]
    assert len(sentences) >= max(3, len(result.segments) - 1)
    cues = pysubs2.SSAFile.from_string(sonant.format_words(result, "srt"))
    assert " ".join(cue.plaintext for cue in cues).split() == result.text.split()
    assert {round(each.start * 1000) for each in sentences} <= {cue.start for cue in cues}
