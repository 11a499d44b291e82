"""The interface between `Recognizer` and a head, and the options of a call."""

from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.errors import AudioError, ModelError, UsageError
from sonant.recognition import recognizer
from sonant.recognition.transcriber import Decoded, Transcriber

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CLIP = CORPUS.parent / "audio" / "test-000.opus"
MODEL = Path(__file__).parents[1] / "store" / "format-1"


class Counting(Transcriber):
    """A head with no frames and no stream. It writes its hotwords, or else "one", each second."""

    languages = ()

    def __init__(self, model, **_):
        self.vocabulary, self.normalizer = model.vocabulary, model.normalizer

    def prepare(self, options):
        if options.beam:
            raise UsageError("This head takes no --beam.")

    def passages(self, recordings, options, progress):
        return ((each, self._count(each, options)) for each in recordings)

    def _count(self, recording, options):
        seconds = sum(map(len, recording.blocks())) / recording.sample_rate
        text = "".join(options.hotwords) or "one"
        for n in range(int(seconds)):
            yield Decoded(n + 1, (sonant.Word(text, n, n + 0.5, 1.0),))


def test_another_head_is_transcribed_subtitled_and_scored_with_no_other_change(monkeypatch):
    monkeypatch.setitem(recognizer.TRANSCRIBERS, "ctc", Counting)
    model, silence = sonant.load(MODEL), np.zeros(24_000, np.float32)
    result = model.transcribe(silence, sample_rate=8_000, hotwords=["two"])
    assert (result.text, result.duration) == ("two two two", 3)
    assert "00:00:00,000 --> " in sonant.format_words(result, "srt")
    missing, found = model.transcribe_all(["missing.wav", CLIP])
    assert isinstance(missing, AudioError) and set(found.text.split()) == {"one"}
    assert sonant.evaluate(CORPUS, model).utterances == len(sonant.read_corpus(CORPUS))
    stream = model.stream(sample_rate=16_000)
    assert (stream.push(sonant.read_audio(CLIP, 16_000)) + stream.finish())[-1].text == found.text
    assert model.align(CLIP, "One.").words[0].status == "aligned"
    with pytest.raises(ModelError, match="log_probs needs a model with a CTC head"):
        model.log_probs([CLIP])
    with pytest.raises(UsageError, match="no --beam"):
        sonant.load(MODEL, beam=4)


def test_the_hotwords_of_a_call_replace_those_of_load_for_that_call_alone(small_wav2vec2):
    def finals(stream):
        return [e.text for e in stream.push(samples) + stream.finish() if e.type == "final"]

    samples = sonant.read_audio(CLIP, 16_000)
    plain, favouring = sonant.load(small_wav2vec2), sonant.load(small_wav2vec2, hotwords=["cab"])
    greedy, favoured = plain.transcribe(CLIP), favouring.transcribe(CLIP)
    assert "CAB" in favoured.text.split() and "CAB" not in greedy.text.split()
    assert plain.transcribe(CLIP, hotwords=["cab"]) == favoured
    assert list(plain.transcribe_all([CLIP], hotwords=["cab"])) == [favoured]
    assert finals(plain.stream(sample_rate=16_000, hotwords=["cab"])) == finals(
        favouring.stream(sample_rate=16_000)
    )
    assert plain.transcribe(CLIP) == favouring.transcribe(CLIP, hotwords=[]) == greedy
    for hotwords, message in (("cab", "takes a list"), (["dog"], "no token for")):
        with pytest.raises(UsageError, match=message):
            plain.transcribe("never-opened.wav", hotwords=hotwords)
