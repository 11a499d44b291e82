"""Scoring, tuning and checking with a tiny Parakeet, which writes capitals and punctuation."""

from pathlib import Path

import pytest

import sonant
from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.evaluation import lm_tuning

STORED = Path(__file__).parents[1] / "store"
DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CLIPS = [str(each.audio) for each in sonant.read_corpus(DEMO)[:2]]


@pytest.fixture(scope="module")
def model():
    return sonant.load(STORED / "parakeet-tdt")


@pytest.fixture
def writing(model, monkeypatch):
    """Make the model write these texts, one for each utterance."""

    def writing(*texts):
        results = [sonant.Transcript(None, 1.0, text, ()) for text in texts]
        monkeypatch.setattr(type(model), "transcribe_all", lambda *_, **__: iter(results))
        return model

    return writing


def test_each_row_is_transcribed_in_its_language(model, write):
    texts = {code: model.transcribe(CLIPS[0], language=code).text for code in ("en", "ru")}
    assert texts["en"] != texts["ru"]
    rows = [{"id": "a", "audio": CLIPS[0], "text": texts["ru"], "language": "ru-RU"}]
    rows += [{"id": "b", "audio": CLIPS[0], "text": texts["en"]}]
    with pytest.warns(SonantWarning, match="does not apply to 1"):
        result = sonant.evaluate(write("corpus.jsonl", *rows), model, language="en")
    assert (result.wer, result.normalize) == (0, "basic+english")


def test_a_language_that_the_model_lacks_stops_the_work_before_it_starts(model, write):
    rows = [
        {"audio": f"{code}.wav", "text": "a", "language": code} for code in ("de", "ja", "Thai")
    ]
    corpus = write("corpus.jsonl", *rows)
    for call in (sonant.evaluate, sonant.check_corpus):
        with pytest.raises(CorpusError, match=r"first ja\.wav, .* lacks: ja \(1\), th \(1\)"):
            call(corpus, model=model)
    with pytest.raises(UsageError, match="--language ja is not a language of"):
        sonant.evaluate(corpus, model, language="ja")


def test_a_language_is_refused_where_it_would_change_nothing():
    with pytest.raises(UsageError, match="--language tr cannot be honoured"):
        sonant.evaluate(DEMO, STORED / "format-1", language="tr")


def test_vad_reaches_a_loaded_model_for_that_call_alone(model, write, monkeypatch):
    def refuse():
        raise AssertionError("The detector was used.")

    monkeypatch.setattr("sonant.recognition.vad.load_detector", refuse)
    corpus = write("corpus.jsonl", {"audio": CLIPS[0], "text": "a"})
    assert sonant.evaluate(corpus, model, vad=False).utterances == 1
    with pytest.raises(AssertionError, match="The detector was used"):
        sonant.evaluate(corpus, model)


def test_check_takes_no_digit_capital_or_punctuation_for_a_fault(writing, write):
    texts = "ROOM ONE OH ONE DON'T KNOCK", "appuyez sur 25"
    rows = [{"audio": audio, "text": text} for audio, text in zip(CLIPS, texts, strict=True)]
    model = writing("Room 101. Don’t knock!", "Appuyez sur vingt-cinq.")
    result = sonant.check_corpus(write("corpus.jsonl", *rows), model=model)
    assert [each.misfit for each in result.ranking] == [0, 0]


def test_check_transcribes_english_texts_as_english(model, write, monkeypatch):
    def transcribe_all(_, utterances):
        languages.extend(each.language for each in utterances)
        return (sonant.Transcript(None, 1.0, each.text, ()) for each in utterances)

    languages, texts = [], ("That is the one.", "Это он.")
    monkeypatch.setattr(type(model), "transcribe_all", transcribe_all)
    rows = [{"audio": audio, "text": text} for audio, text in zip(CLIPS, texts, strict=True)]
    sonant.check_corpus(write("corpus.jsonl", *rows), model=model)
    assert languages == ["en", None]


@pytest.mark.parametrize("head", ["tdt", "ctc"])
def test_tuned_weights_give_the_tuned_score_however_the_outputs_are_grouped(
    head, write, monkeypatch
):
    def one_try(score_with, default_weight, grid):
        assert (grid is lm_tuning.TRANSDUCER_GRID) == (head == "tdt")
        assert score_with(weights) != score_with(lm_tuning.LMWeights(0, 0, 0))
        return weights

    weights = lm_tuning.LMWeights(1.0, 6.0, 4.0)
    monkeypatch.setattr(lm_tuning, "tune_lm", one_try)
    monkeypatch.setattr(lm_tuning, "_GROUP_BYTES", 1)
    rows = [{"audio": audio, "text": "the hat is in"} for audio in (CLIPS[0], "lost.wav", CLIPS[1])]
    corpus = write("dev.jsonl", *rows)
    options = {"model": STORED / f"parakeet-{head}", "beam": 2}
    options["lm"] = sonant.build_lm(DEMO, "words.arpa").path
    with pytest.warns(SonantWarning, match="Leaving out lost.wav"):
        tuned = sonant.evaluate(corpus, tune_lm=True, **options)
        plain = sonant.evaluate(corpus, **options, **vars(weights))
    assert (tuned.wer, tuned.cer, tuned.failed) == (plain.wer, plain.cer, ("lost.wav",))
    assert tuned.word_bonus == 6
