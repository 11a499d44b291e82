import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import regex

import sonant
from sonant.errors import ModelError, SonantWarning, UsageError
from sonant.records import join_words
from sonant.text import score
from sonant.text.scoring_normalizers import normalize_english

STORED = Path(__file__).parents[1] / "store"
DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio"
RATE = 16_000


# A score by which a sample is better than the greedy text.
SAMPLES_WIN = property(lambda text: -1 - float(text.log_probs.mean()) / 100)


def in_order(result):
    times = [time for word in result.words for time in (word.start, word.end)]
    return all(a <= b for a, b in pairwise([0, *times, result.duration]))


def test_no_batch_or_order_changes_a_result_even_if_it_is_sampled(monkeypatch):
    monkeypatch.setattr("sonant.recognition.seq2seq.faults.UNSURE", 0)
    monkeypatch.setattr("sonant.generation.seq2seq.Generated.score", SAMPLES_WIN)
    clips = sorted(DEMO.glob("train-00[0-2].opus"))
    alone = sonant.load(STORED / "whisper", batch_seconds=30).transcribe_all(clips)
    model = sonant.load(STORED / "whisper")
    together = list(model.transcribe_all(clips[::-1]))[::-1]
    assert list(alone) == together
    assert [each.text for each in together] != [
        each.text for each in model.transcribe_all(clips, fallback=False)
    ]
    assert all(each.words and in_order(each) for each in together)
    assert all(join_words(each.words) == each.text for each in together)


@pytest.mark.parametrize("fallback", [False, True])
def test_alternatives_start_with_the_text(monkeypatch, fallback):
    monkeypatch.setattr("sonant.recognition.seq2seq.faults.UNSURE", 0)
    monkeypatch.setattr("sonant.generation.seq2seq.Generated.score", SAMPLES_WIN)
    result = sonant.load(STORED / "whisper", n_best=3, fallback=fallback).transcribe(
        DEMO / "train-000.opus"
    )
    texts, scores = zip(*((each.text, each.score) for each in result.alternatives), strict=True)
    assert texts[0] == result.text and len(set(texts)) == 3 and sorted(scores)[::-1] == [*scores]


def test_silence_with_a_prompt_has_no_text_and_a_long_prompt_warns_once():
    with pytest.warns(SonantWarning, match="--prompt is too long") as caught:
        model = sonant.load(STORED / "whisper", prompt="word " * 100)
        for vad in (True, False):
            result = model.transcribe(np.zeros(3 * RATE, np.float32), sample_rate=RATE, vad=vad)
            assert (result.text, result.language) == ("", None)
    assert len(caught) == 1


def test_a_stream_gives_the_text_of_its_phrase():
    model = sonant.load(STORED / "whisper", fallback=False, vad=False, language="jw")
    stream = model.stream(sample_rate=RATE)
    events = stream.push(sonant.read_audio(DEMO / "train-000.opus", RATE)) + stream.finish()
    assert events[-1].type == "final" and events[-1].text == join_words(events[-1].words) != ""


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            "whisper",
            {"task": "translate"},
            "whisper was trained only to transcribe. Use --model wh",
        ),
        ("whisper-tiny", {"language": "xx"}, "--language xx is not a language of whisper-tiny"),
        ("whisper-tiny", {"language": "yue"}, "--language yue is not a language"),
        ("whisper-tiny", {"task": "summarise"}, "--task must be transcribe or translate"),
        ("whisper-tiny", {"prompt": ["a"]}, "prompt must be a string"),
        ("whisper-tiny", {"prompt": "caf\udce9"}, "--prompt is not UTF-8"),
        ("parakeet", {"prompt": "a"}, "--prompt is Whisper's, and parakeet cannot honour it"),
        (STORED / "format-1", {"fallback": False}, "--no-fallback is Whisper's"),
        (STORED / "format-1", {"task": "translate"}, "--task translate cannot be honoured"),
        (STORED / "whisper", {"beam": 33}, "--beam is at most 32"),
        (STORED / "whisper", {"hotwords": list("abcdefghijklmnopq")}, "Give fewer"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_before_any_download(model, options, message):
    with pytest.raises(UsageError, match=message):
        sonant.load(model, **options)


def test_a_language_model_and_frame_scores_are_refused(tmp_path):
    sonant.build_lm(DEMO.parent / "train.jsonl", tmp_path / "words.arpa")
    with pytest.raises(UsageError, match="--lm cannot be honoured"):
        sonant.load(STORED / "whisper", lm=tmp_path / "words.arpa")
    with pytest.raises(ModelError, match="log_probs needs a model with a CTC head"):
        sonant.load(STORED / "whisper").log_probs([DEMO / "train-000.opus"])


@pytest.fixture(scope="module")
def model():
    return sonant.load("whisper-base")


def waves(data, name, count):
    clips = sonant.read_corpus(data / name)[:count]
    return [sonant.read_audio(clip.audio, RATE) for clip in clips]


@pytest.mark.slow
@pytest.mark.optimized
def test_a_chapter_at_batch_1_and_8_is_whole_and_punctuated_to_its_end(data):
    wave = sonant.read_audio(data / "long" / "chapter.opus", RATE)
    one, eight = (
        sonant.load("whisper-tiny", batch_seconds=seconds).transcribe(wave, sample_rate=RATE)
        for seconds in (30, 240)
    )
    assert one == eight and in_order(one)
    reference = normalize_english((data / "long" / "chapter.txt").read_text())
    assert score([reference], [normalize_english(one.text)]).wer < 0.1
    marked = [word.start for word in one.words if word.word[-1] in ".,?!;"]
    assert np.diff([0, *marked, one.duration]).max() < 20


@pytest.mark.slow
@pytest.mark.optimized
def test_music_or_silence_before_french(model, data):
    rows = map(json.loads, (data / "nonspeech" / "clips.jsonl").read_text().splitlines())
    path = data / "nonspeech" / next(row["audio"] for row in rows if row["id"] == "vibe-ace")
    music = np.resize(sonant.read_audio(path, RATE), 40 * RATE)
    for before in (music, 0 * music):
        wave = np.concatenate([before, *waves(data, "languages/fr.jsonl", 2)])
        result = model.transcribe(wave, sample_rate=RATE)
        assert result.language == "fr" and result.words[0].start > 39.9
    assert " the " in model.transcribe(wave, sample_rate=RATE, task="translate").text.lower()


@pytest.mark.slow
@pytest.mark.optimized
def test_a_sentence_three_times_and_a_word_that_is_cut_off(model, data):
    [wave] = waves(data, "librispeech/dev.jsonl", 1)
    thrice = model.transcribe(np.tile(wave, 3), sample_rate=RATE)
    assert thrice.text.count("apostle") == 3
    cut = model.transcribe(wave[:36_500], sample_rate=RATE)
    assert "apostle" in cut.text and in_order(cut)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("language", ["ja", "th", "hi", "ar"])
def test_other_scripts_have_words_and_cues_within_their_limits(model, data, language):
    wave = np.concatenate(waves(data, f"languages/{language}.jsonl", 4))
    result = model.transcribe(wave, sample_rate=RATE, language=language)
    assert "\N{REPLACEMENT CHARACTER}" not in result.text and in_order(result)
    assert join_words(result.words) == result.text and len(result.words) > 10
    cues = sonant.format_words(result, "vtt", line_width=24).split("\n\n")[1:-1]
    lines = [line for cue in cues for line in cue.split("\n")[1:]]
    assert max(len(regex.findall(r"\X", line.strip("\u200f"))) for line in lines) <= 24
    assert regex.sub("[ \u200f]", "", "".join(lines)) == result.text.replace(" ", "")
