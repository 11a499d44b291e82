"""Streams that are decoded by phrase: on tones whose words are known, and on tiny Parakeets."""

import functools
import gc
import itertools
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import sonant
from sonant.decode.options import DecodeOptions
from sonant.recognition import vad
from sonant.recognition.partials import merge_partial
from sonant.recognition.phrases import PhraseStream
from sonant.recognition.scheduling import PartialBudget
from sonant.recognition.stream import QueuedStream
from sonant.recognition.transcriber import Decoded
from sonant.text.scoring_normalizers import normalize_english

STORE = Path(__file__).parents[1] / "store"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"
RATE, WORD_SECONDS = 16_000, 0.3


class ToneReader:
    """A head that writes each tone's pitch, with a "-" if the tone is cut off."""

    def __init__(self):
        self.batches = []

    def transcribe(self, recordings, options, progress):
        self.batches.append([len(each.source) / RATE for each in recordings])
        for each in recordings:
            words = []
            for start, stop in vad.join_runs(vad.find_runs(np.abs(each.source) > 0.05), 80):
                pitch = np.abs(np.fft.rfft(each.source[start:stop], RATE // 2)).argmax() // 25
                mark = "-" * int(stop - start < (WORD_SECONDS - 0.002) * RATE)
                text = "".join(options.hotwords) + f"{pitch}{mark}"
                words.append(sonant.Word(text, start / RATE, stop / RATE, 1.0))
            yield each, Decoded(len(each.source) / RATE, tuple(words))


def tones(gaps, *, last=0.0, rate=RATE):
    """A tone after each gap, and each tone's word and start."""
    parts, words, time = [], [], np.arange(round(WORD_SECONDS * rate)) / rate
    for number, gap in enumerate(gaps):
        parts.append(np.zeros(round(gap * rate)))
        words.append((str(pitch := 10 + number % 90), sum(map(len, parts)) / rate))
        parts.append(0.5 * np.sin(2 * np.pi * (50 * pitch + 25) * time))
    return np.concatenate([*parts, np.zeros(round(last * rate))], dtype=np.float32), words


def start(head=None, *, rate=RATE, pause_seconds=0.8, vad=True, **options):
    options = DecodeOptions(vad=vad, **options)
    return PhraseStream(
        head or ToneReader(),
        options,
        sample_rate=rate,
        model_rate=RATE,
        pause_seconds=pause_seconds,
    )


def streamed(stream, samples, sizes=(10**9,)):
    edges = itertools.accumulate(itertools.cycle(sizes))
    parts = np.split(samples, list(itertools.takewhile(lambda at: at < len(samples), edges)))
    return [event for part in parts for event in stream.push(part)] + stream.finish()


def finals(events):
    return [event for event in events if event.type == "final"]


def check_words(events, expected):
    words = [word for event in finals(events) for word in event.words]
    assert [word.word for word in words] == [text for text, _ in expected]
    np.testing.assert_allclose([w.start for w in words], [at for _, at in expected], atol=0.003)


@pytest.mark.parametrize(("seed", "detects"), [(0, True), (1, False), (2, True)])
def test_pauses_end_phrases_and_every_word_comes_once_at_its_time(seed, detects):
    gaps = np.random.default_rng(seed).choice([0.1, 0.2, 0.6, 0.95, 5], 20, p=[0.4, *[0.15] * 4])
    samples, expected = tones(gaps, last=seed)
    events = streamed(start(vad=detects), samples)
    check_words(events, expected)
    firsts = [text for n, (text, _) in enumerate(expected) if not n or gaps[n] > 0.8]
    assert [event.words[0].word for event in finals(events)] == firsts
    assert all(event.seconds - event.words[-1].end < 1.15 for event in finals(events))
    assert streamed(start(vad=detects), samples, [0, 1, 3_999, 17_003]) == events


def test_the_pause_can_be_chosen_and_the_audio_have_any_rate():
    samples, expected = tones([0.5, 0.1, 0.55, 0.1, 1.5, 3], rate=44_100)
    for pause_seconds, counts in ((0.4, [2, 2, 1, 1]), (0.8, [4, 1, 1]), (2, [5, 1]), (30, [6])):
        events = streamed(start(rate=44_100, pause_seconds=pause_seconds), samples, [4_410])
        check_words(events, expected)
        assert [len(event.words) for event in finals(events)] == counts


@pytest.mark.parametrize("detects", [True, False])
def test_a_long_phrase_is_cut_at_its_best_pause_and_partials_cost_the_same_throughout(detects):
    samples, expected = tones([0.5 if n == 28 else 0.1 for n in range(100)])
    events = streamed(start(head := ToneReader(), vad=detects), samples)
    check_words(events, expected)
    assert len(finals(events)[0].words) == 28
    assert all(event.seconds - event.words[-1].end < 2.6 for event in finals(events))
    written = []
    for event in events:  # No partial loses the words between a cut and its own window.
        words = written + event.text.split()
        assert words == [text for text, _ in expected[: len(words)]]
        written = words if event.type == "final" else written
    lengths = [seconds for batch in head.batches for seconds in batch]
    assert max(lengths) <= 20.25 and sum(lengths) < 6 * len(samples) / RATE
    assert sum(seconds > 5 for seconds in lengths) <= len(finals(events))


def test_a_partial_has_the_whole_words_of_its_phrase_within_the_stated_delay():
    samples, expected = tones([3] + [0.13] * 39, last=1.5)
    *partials, final = streamed(stream := start(), samples)
    assert len(final.words) == 40 and len(partials) > 15
    for partial in partials:
        assert partial.type == "partial" and f"{final.text} ".startswith(f"{partial.text} ")
        assert [w.start for w in partial.words] == pytest.approx(
            [at for _, at in expected[: len(partial.words)]], abs=0.003
        )
    for number, word in enumerate(final.words):
        shown = next(each.seconds for each in [*partials, final] if len(each.words) > number)
        assert shown - word.end <= stream.delay_seconds


def test_streams_share_batches_and_give_what_each_gives_alone():
    recordings = [tones([0.1, 0.1, 0.2, 1 + n / 7, 0.1, 0.1][: 2 + n])[0] for n in range(5)]
    hotwords, head = [["a"], [], ["a"], [], []], ToneReader()
    events = advanced([start(head, hotwords=each) for each in hotwords], recordings)
    alone = [streamed(start(hotwords=h), s) for h, s in zip(hotwords, recordings, strict=True)]
    assert events == alone and max(map(len, head.batches)) > 1


def advanced(streams, recordings, budget=None):
    """The events of each in shared steps, up to any fault, which is then its last."""
    events = {QueuedStream(each): [] for each in streams}
    for each, samples in zip(events, recordings, strict=True):
        each.add(samples)
        each.close()
    going = list(events)
    while going := [each for each in going if each.is_ready]:
        for each, new in zip(list(going), QueuedStream.advance(going, budget), strict=True):
            if isinstance(new, Exception):
                going.remove(each)
            events[each] += new if isinstance(new, list) else [new]
    return list(events.values())


def test_under_load_partials_thin_out_and_lose_no_word_and_finals_stay():
    samples, expected = tones([0.1] * 45 + [1.5] + [0.1] * 9)
    ticks = itertools.count()  # Work takes 70 ticks, and each step that follows it one.

    class Slow(ToneReader):
        def transcribe(self, *arguments):
            list(itertools.islice(ticks, 70))
            return super().transcribe(*arguments)

    [thinned] = advanced([start(Slow())], [samples], PartialBudget(lambda: next(ticks)))
    alone, partials = streamed(start(), samples), [e for e in thinned if e.type == "partial"]
    assert finals(thinned) == finals(alone) and 1 < len(partials) < len(alone) / 4
    assert partials[1].seconds - partials[0].seconds > 5
    words = partials[1].text.split()
    assert words == [text for text, _ in expected[: len(words)]] and len(words) > 15


def test_one_streams_fault_is_its_own():
    class Failing(ToneReader):
        def transcribe(self, recordings, *arguments):
            if any(np.abs(each.source).max() > 0.7 for each in recordings):
                raise ZeroDivisionError
            return super().transcribe(recordings, *arguments)

    head, samples = Failing(), tones([0.1] * 9)[0]
    [fault], spared = advanced([start(head), start(head)], [1.6 * samples, samples])
    assert isinstance(fault, ZeroDivisionError) and spared == streamed(start(), samples)


def test_stable_words_stay_while_the_model_changes_its_mind():
    class Wavering(ToneReader):
        def transcribe(self, *arguments):
            for recording, found in super().transcribe(*arguments):
                words = (replace(w, word=w.word + "?" * (rng.random() < 0.2)) for w in found.words)
                yield recording, found._replace(words=tuple(words))

    rng, (samples, expected) = np.random.default_rng(0), tones([0.1] * 40)
    *partials, final = streamed(start(Wavering()), samples)
    for before, after in itertools.pairwise(partials):
        assert after.words[: before.stable] == before.words[: before.stable]
        assert before.stable <= after.stable < len(after.words)
        said = after.text.replace("?", "").split()
        assert said == [text for text, _ in expected[: len(said)]]
    assert partials[-1].stable > 25 and final.stable == 40


def test_what_is_not_speech_never_reaches_the_model(monkeypatch):
    head, hiss = ToneReader(), np.random.default_rng(0).normal(0, 0.1, 8 * RATE)
    for samples in (hiss, 0 * hiss, hiss[:1], hiss[:0]):
        assert streamed(start(head, vad=False), samples) == []
    monkeypatch.setattr(vad, "speech_probabilities", lambda x, _: np.zeros(-(-len(x) // 160)))
    assert streamed(start(head), tones([0.1] * 20)[0]) == head.batches == []


def test_a_partial_is_taken_back_if_its_sound_turns_out_not_to_be_speech(monkeypatch):
    def detect(samples, _):
        return np.full(-(-len(samples) // 160), float(len(samples) < 1.5 * RATE))

    monkeypatch.setattr(vad, "speech_probabilities", detect)
    events = streamed(start(), tones([0.1] * 9)[0])
    assert [(event.type, event.text) for event in events] == [("partial", "10"), ("final", "")]


def test_doubtful_speech_gets_a_final_and_no_partial(monkeypatch):
    monkeypatch.setattr(vad, "speech_probabilities", lambda x, _: np.full(-(-len(x) // 160), 0.9))
    samples, expected = tones([0.1] * 9)
    check_words(events := streamed(start(), samples), expected)
    assert [event.type for event in events] == ["final"]


def test_a_partial_is_joined_where_punctuation_and_capitals_agree_and_loses_no_word():
    def timed(text, first):
        return tuple(sonant.Word(w, n, n + 0.9, 1.0) for n, w in enumerate(text.split(), first))

    before = timed("We are home it is", 0)
    merge = functools.partial(merge_partial, overlap=2.5, unfinished=0.25)
    merged = merge(before, timed("are home. It is late", 1), (1.2, 6.2))
    assert " ".join(word.word for word in merged) == "We are home. It is late"
    assert merge(merged, timed("late now", 5), (2.2, 7.2)) == merged + timed("now", 6)


def test_without_the_detector_speech_in_loud_noise_is_not_skipped():
    clip = sonant.read_audio(CLIP, RATE)
    noisy = np.random.default_rng(0).normal(0, clip.std(), 12 * RATE)
    noisy[6 * RATE :][: len(clip)] += clip
    streamed(start(head := ToneReader(), vad=False), 0.01 * noisy)
    assert max(map(max, head.batches)) >= len(clip) / RATE


def test_memory_does_not_grow():
    stream, sizes = start(), []
    samples, _ = tones([0.1] * 8, last=6)
    tracemalloc.start()
    for _ in range(4):
        for part in np.split(samples, 20):
            stream.push(part)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 50_000  # The samples of one round take 600 kB.


@pytest.mark.parametrize(
    ("name", "detects"),
    [("parakeet-tdt", None), ("parakeet-ctc", False), ("format-1", True)],
)
def test_a_final_is_the_offline_result_for_its_phrase(name, detects):
    model, clip = sonant.load(STORE / name), sonant.read_audio(CLIP, RATE)
    events = streamed(model.stream(sample_rate=RATE, vad=detects), clip, [1_600])
    offline = model.transcribe(clip, sample_rate=RATE, vad=detects)
    assert offline.words and [event.words for event in finals(events)] == [offline.words]


@pytest.mark.parametrize("name", ["parakeet-tdt", "parakeet-ctc"])
def test_the_options_of_the_search_reach_a_stream(name, tmp_path):
    clip, plain = sonant.read_audio(CLIP, RATE), sonant.load(STORE / name)
    greedy = plain.transcribe(clip, sample_rate=RATE)
    (tmp_path / "text.txt").write_text("a b ab\nba a\nb b aba\n")
    with warnings.catch_warnings(action="ignore"):  # So little text gives no discounts.
        sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa", order=2)
    model = sonant.load(STORE / name, lm=tmp_path / "lm.arpa", beam=4)
    [final] = finals(streamed(model.stream(sample_rate=RATE, hotwords=["ab"]), clip))
    assert final.words == model.transcribe(clip, sample_rate=RATE, hotwords=["ab"]).words
    assert final.words != greedy.words


@pytest.mark.optimized
@pytest.mark.slow
def test_parakeet_streams_real_speech_as_it_transcribes_it_and_writes_nothing_for_noise(data):
    model, utterances = sonant.load("parakeet"), sonant.read_corpus(data / "librispeech/dev.jsonl")
    clips = [sonant.read_audio(each.audio, RATE) for each in utterances[:3]]
    hiss = np.random.default_rng(0).normal(0, 0.02, 4 * RATE)
    parts = [part for clip in clips for part in (hiss, clip)]
    events = streamed(model.stream(sample_rate=RATE), np.concatenate(parts), [1_600])
    edges = np.cumsum([len(part) for part in parts]).reshape(-1, 2) / RATE
    phrases = [[e for e in finals(events) if a < e.words[0].end < b] for a, b in edges]
    assert sum(map(len, phrases)) == len(finals(events))
    for found, clip, (first, last) in zip(phrases, clips, edges, strict=True):
        offline, text = model.transcribe(clip, sample_rate=RATE), " ".join(e.text for e in found)
        # The phrase has hiss at its edges and the clip has none, so "M A" may become "MA".
        assert len({normalize_english(each).replace(" ", "") for each in (text, offline.text)}) == 1
        assert found[0].words[0].start == pytest.approx(first + offline.words[0].start, abs=0.25)
        assert found[-1].seconds < last + 1.25
    assert events[0].type == "partial" and events[0].seconds > 4
