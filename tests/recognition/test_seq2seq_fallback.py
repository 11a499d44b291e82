"""Whisper's faults, each made by a scripted decoder that reads words from bursts of tones."""

from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.errors import SonantWarning
from sonant.generation.seq2seq import Generated, Opening
from sonant.recognition.vad import find_runs

TINY = Path(__file__).parents[1] / "store" / "whisper"
RATE, LETTERS = 16_000, "abcdefghijklmnopqrstuvwxyz"


def speak(*phrases, pause=0.5):
    """Each letter lasts 0.3 s. A number is that many seconds of silence."""
    parts = []
    for phrase in phrases:
        if not isinstance(phrase, str):
            parts.append(np.zeros(round(phrase * RATE)))
            continue
        for letter in phrase:
            tone = np.sin(2 * np.pi * (500 + 100 * LETTERS.index(letter)) * np.arange(4_160) / RATE)
            parts += [0.3 * tone, np.zeros(640)]
        parts.append(np.zeros(round(pause * RATE)))
    return np.concatenate(parts).astype(np.float32)


class Decoder:
    """Stands in for the encoder and the search. `script(words, request)` gives each result."""

    batch_size = 4

    def __init__(self, vocabulary, script, language):
        self.vocabulary, self.script, self.language, self.windows = vocabulary, script, language, []

    def encode(self, samples):
        self.windows.append(len(samples) / RATE)
        frames = np.resize(samples, (len(samples) // 320, 320))
        runs = find_runs(np.abs(frames).min(axis=1) + np.abs(frames).mean(axis=1) > 0.1)
        hertz = (np.abs(np.fft.rfft(frames[a:b].ravel(), RATE)).argmax() for a, b in runs)
        return [(LETTERS[round(f / 100) - 5], a) for f, (a, _) in zip(hertz, runs, strict=True)]

    def open(self, memories):
        return [Opening(self.language(words), 0.0) for words in memories]

    def __call__(self, requests, *, beam, cuts_loops):
        return [[self._generate(**self.script(each.memory, each))] for each in requests]

    def _generate(self, words, score=-0.1, stop=".", is_looping=False, is_truncated=False):
        pairs = [(id, frame) for word, frame in words for id in self.vocabulary.encode(word)]
        pairs += [(id, pairs[-1][1]) for id in self.vocabulary.split(stop if pairs else "")]
        attention = np.zeros((len(pairs) + 1, 1_500))
        for row, (_, frame) in zip(attention, pairs, strict=False):
            row[frame + 1 : frame + 5] = 0.2
        tokens, log_probs = np.array([id for id, _ in pairs], int), np.full(len(pairs) + 1, score)
        return Generated(tokens, log_probs, attention, is_looping, is_truncated)


@pytest.fixture
def transcribe(monkeypatch):
    def run(
        wave, script=lambda words, _: {"words": words}, language=lambda _: {"en": 1}, **options
    ):
        model = sonant.load(TINY, precision="float32")
        run.decoder = decoder = Decoder(model.vocabulary, script, language)
        keywords = model._transcriber._decoder.keywords
        monkeypatch.setitem(keywords, "encode", lambda waves: list(map(decoder.encode, waves)))
        monkeypatch.setitem(keywords, "search", decoder)
        return model.transcribe(wave, sample_rate=RATE, **options)

    return run


def letters(result):
    return "".join(filter(str.isalpha, result.text))


def test_windows_hold_speech_and_times_are_those_of_the_file(transcribe):
    phrases = ["".join(np.random.default_rng(n).choice([*LETTERS], 10)) for n in range(12)]
    result = transcribe(speak(*(each for phrase in phrases for each in (4.5, phrase))))
    assert letters(result) == "".join(phrases)
    assert len(transcribe.decoder.windows) == 2 and max(transcribe.decoder.windows) <= 30
    starts = 4.5 + 8 * np.arange(12)[:, None] + 0.3 * np.arange(10)
    np.testing.assert_allclose([word.start for word in result.words], starts.ravel(), atol=0.06)
    assert max(word.end - word.start for word in result.words) < 0.4
    assert result.skipped_seconds == pytest.approx(96 - sum(transcribe.decoder.windows), abs=0.01)


@pytest.mark.parametrize("kept", [slice(5), slice(-5, None)])
def test_omitted_speech_is_decoded_alone(transcribe, kept):
    wave = speak("abcde", "fghij", "abcde", "klmno", "abcde", "pqrst")

    def script(words, _):
        return {"words": words[kept]}

    assert letters(transcribe(wave, script)) == "abcdefghijabcdeklmnoabcdepqrst"
    assert len(letters(transcribe(wave, script, fallback=False))) == 5


def test_a_sentence_that_is_said_three_times_is_written_three_times(transcribe):
    assert letters(transcribe(speak(*["abcdef"] * 3))) == "abcdef" * 3


def test_a_sentence_that_is_written_over_other_speech_is_not(transcribe):
    def script(words, _):
        return {"words": [(words[n % 6][0], frame) for n, (_, frame) in enumerate(words)]}

    result = transcribe(speak("abcdef", "ghijkl", "mnopqr", "stuvwx", "cdefgh", "ijklmn"), script)
    assert letters(result) == "abcdefghijklmnopqrstuvwxcdefghijklmn"


def test_a_loop_is_sampled_anew_with_seeds_that_belong_to_its_audio(transcribe):
    seeds = []

    def script(words, request):
        seeds.append(request.seed)
        if request.temperature > 0.5:
            return {"words": words}
        return {"words": words[:2] + words[1:2] * 40, "stop": "", "is_looping": True}

    assert letters(transcribe(speak("abcde"), script)) == "abcde"
    transcribe(speak("abcde"), script), transcribe(speak("abcdf"), script)
    assert seeds[:3] == seeds[3:6] and len(set(seeds)) == 5


def test_a_loop_that_stays_is_cut_and_so_is_an_echo(transcribe):
    def loop(words, _):
        return {"words": words + words[-2:] * 20, "stop": "", "is_looping": True}

    with pytest.warns(SonantWarning, match="Speech just after 2 s in the audio may be missing"):
        assert letters(transcribe(speak("abcde"), loop)) == "abcde"
    assert letters(transcribe(speak("abcdef"), lambda words, _: {"words": words * 2})) == "abcdef"


def test_an_unsure_text_stays_unless_a_sample_is_surer(transcribe):
    def script(words, request):
        return {
            "words": words[: 5 - bool(request.temperature)],
            "score": -1.5 - request.temperature,
        }

    assert letters(transcribe(speak("abcde"), script)) == "abcde"


@pytest.mark.parametrize("fallback", [True, False])
def test_a_text_that_is_too_long_for_the_decoder_loses_no_word(transcribe, fallback):
    def script(words, _):
        return {"words": words[:14], "is_truncated": len(words) > 14}

    result = transcribe(speak(LETTERS[:13], LETTERS[13:]), script, fallback=fallback)
    assert letters(result) == LETTERS


def test_a_text_without_punctuation_gets_a_prompt_that_has_some(transcribe):
    def script(words, request):
        is_prompted = "." in transcribe.decoder.vocabulary.decode(request.prefix)
        return {"words": words, "stop": "." * is_prompted}

    assert transcribe(speak(LETTERS[:14]), script).text.endswith("m n.")
    assert transcribe(speak(LETTERS[:14]), script, prompt="as typed").text.endswith("m n")


def test_a_window_leaves_its_recordings_language_only_if_that_is_clear(transcribe):
    shares = {"a": 0.01, "b": 0.7, "c": 0.99}
    used = {}

    def script(words, request):
        used[words[0][0]] = transcribe.decoder.vocabulary.tokens[request.prefix[1]]
        return {"words": words}

    def language(words):
        return {"de": shares[words[0][0]], "en": 1 - shares[words[0][0]]}

    rng = np.random.default_rng(0)
    phrases = [first + "".join(rng.choice([*LETTERS], 60)) for first in "abc"]
    result = transcribe(speak(*phrases, pause=3), script, language)
    assert (used, result.language) == ({"a": "<|en|>", "b": "<|en|>", "c": "<|de|>"}, "en")


def test_a_copy_of_the_prompt_stays_only_if_it_is_said(transcribe):
    def script(words, request):
        is_prompted = len(request.prefix) > 4
        return {
            "words": list(zip("vwxyz", [n for _, n in words], strict=True))
            if is_prompted
            else words
        }

    assert letters(transcribe(speak("abcde"), script, prompt="U, v w x y z")) == "abcde"
    assert letters(transcribe(speak("vwxya"), script, prompt="U, v w x y z")) == "vwxyz"


@pytest.mark.parametrize(("score", "text"), [(-2.5, ""), (-0.1, "a.")])
def test_a_word_goes_only_if_the_model_doubts_it_too(transcribe, monkeypatch, score, text):
    def doubt(samples, sample_rate):
        return np.full(-(-len(samples) // 160), 0.8, np.float32)

    monkeypatch.setattr("sonant.recognition.vad.speech_probabilities", doubt)
    result = transcribe(speak("a"), lambda words, _: {"words": words, "score": score})
    assert (result.text, result.language) == (text, "en" if text else None)
