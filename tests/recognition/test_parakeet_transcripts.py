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
    sentences = [[result.segments[0]]]
    for segment in result.segments[1:]:
        if sentences[-1][-1].text.endswith("."):
            sentences.append([])
        sentences[-1].append(segment)
    assert len(sentences) >= 3
    for parts in sentences:  # Only one of over 30 s is divided, and then after a clause.
        assert (len(parts) > 1) == (parts[-1].end - parts[0].start > 30)
        assert all(each.text.endswith((",", ";", ":")) for each in parts[:-1])
    cues = pysubs2.SSAFile.from_string(sonant.format_words(result, "srt"))
    assert " ".join(cue.plaintext for cue in cues).split() == result.text.split()
    assert {round(parts[0].start * 1000) for parts in sentences} <= {cue.start for cue in cues}
