"""From a recording to a transcript, for the heads that cut at pauses, on stored tiny models."""

import json
import pickle
import shutil
import tracemalloc
from itertools import pairwise, product, repeat
from pathlib import Path

import numpy as np
import pytest
import soundfile

import sonant
from sonant import catalog
from sonant.audio.recording import Recording
from sonant.decode.greedy import GreedySearch
from sonant.decode.options import DecodeOptions
from sonant.decode.words import Timeline, spans_of, timed_words
from sonant.errors import AudioError, ModelError, SonantWarning, UsageError
from sonant.recognition.batcher import map_chunks
from sonant.recognition.pauses import SpeechChunk
from sonant.recognition.transcriber import Decoded, Frames, join_passages
from sonant.recognition.transcripts import SegmentLimits
from sonant.records import Alternative, no_progress

STORE = Path(__file__).parents[1] / "store"
AUDIO = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio"
RATE = {"sample_rate": 16_000}
A, B = (np.resize(sonant.read_audio(AUDIO / f"test-00{n}.opus", 16_000), 40_000) for n in (0, 1))
GAP = np.zeros(80_000, np.float32)
TALK = np.concatenate([GAP, A, GAP, B])

pytestmark = pytest.mark.xdist_group("chunked")


@pytest.fixture(scope="module")
def models():
    loaded = {}
    return lambda name: loaded.get(name) or loaded.setdefault(name, sonant.load(STORE / name))


@pytest.fixture
def tdt(models):
    return models("parakeet-tdt")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chunked")
    for name, samples in {"talk": TALK, "a": A, "b": B}.items():
        soundfile.write(folder / f"{name}.wav", samples, 16_000, "FLOAT")
    return [folder / f"{name}.wav" for name in ("talk", "a", "b")]


@pytest.mark.parametrize("name", ["parakeet-tdt", "parakeet-ctc", "format-1"])
def test_words_keep_their_true_times_and_the_skipped_seconds_are_told(models, name, monkeypatch):
    # Random words leave gaps, whose parts would be tried again, and some rejected as noise.
    monkeypatch.setattr("sonant.recognition.retries._RETRIES", 0)
    result = models(name).transcribe(TALK, vad=True, **RATE)
    first = [word for word in result.words if 4 <= word.start <= word.end <= 8.5]
    second = [word for word in result.words if 11.5 <= word.start <= word.end <= 15]
    assert first and second and (*first, *second) == result.words
    assert result.duration == 15 and 7 <= result.skipped_seconds <= 10
    assert result.text == " ".join(w.word for w in result.words)
    assert result.text == " ".join(each.text for each in result.segments)
    assert json.loads(sonant.format_words(result, "json"))["skipped_seconds"] > 0
    default = models(name).transcribe(TALK, **RATE)
    assert default == result if name != "format-1" else default.skipped_seconds is None


@pytest.mark.parametrize("vad", [False, True])
@pytest.mark.parametrize("name", ["parakeet-tdt", "parakeet-ctc"])
def test_empty_and_very_short_audio_work(models, name, vad):
    for size in (0, 1, 159, 161, 1_300):
        result = models(name).transcribe(A[20_000:][:size], vad=vad, **RATE)
        assert result.duration == size / 16_000 and (size > 159 or not result.words)
        assert all(0 <= word.start <= word.end <= result.duration for word in result.words)


def test_no_batch_or_order_changes_a_result_and_a_bad_file_stops_no_other(tdt, files):
    alone = [tdt.transcribe(path) for path in files]
    assert len({each.text for each in alone}) == 3
    *together, missing, last = tdt.transcribe_all([*files[::-1], "missing.wav", files[0]])
    assert isinstance(missing, AudioError)
    for found, expected in zip([*together, last], [*alone[::-1], alone[0]], strict=True):
        assert found.segments == expected.segments


def test_an_utterance_counts_its_times_from_the_start_of_its_file(tdt, files):
    [found] = tdt.transcribe_all([sonant.Utterance("b", files[0], offset=12.5, duration=2.5)])
    alone = tdt.transcribe(files[2])
    assert found.text == alone.text
    assert [w.start for w in found.words] == pytest.approx([w.start + 12.5 for w in alone.words])


def test_split_channels_leave_out_a_copy_and_a_silent_one(tdt):
    other = np.concatenate([B, GAP, GAP, A])
    result = tdt.transcribe(np.stack([TALK, 0 * TALK, TALK, other]), channels="split", **RATE)
    assert {each.channel for each in result.segments} == {0, 3}
    for channel, samples in ((0, TALK), (3, other)):
        own = [w.word for each in result.segments if each.channel == channel for w in each.words]
        assert " ".join(own) == tdt.transcribe(samples, **RATE).text


@pytest.mark.parametrize("channels", ["mix", "split"])
@pytest.mark.parametrize("name", ["parakeet-tdt", "format-1"])
def test_segments_as_they_come_are_those_of_the_transcript(models, files, name, channels):
    model, announced = models(name), []
    result = model.transcribe(files[0], channels=channels)
    segments = tuple(model.transcribe_segments(files[0], channels=channels))
    [again] = model.transcribe_all(files[:1], channels=channels, on_segment=announced.append)
    assert segments == result.segments == tuple(announced) and again == result
    for each in (segments, pickle.loads(pickle.dumps(result)).segments):
        assert tuple(word for segment in each for word in segment.words) == result.words
    written = json.loads(sonant.format_words(result, "json"))["segments"][0]
    assert set(written) - {"channel"} == {"start", "end", "text"}


def test_only_a_model_that_punctuates_is_left_to_end_its_sentences(models):
    limits = [
        SegmentLimits.of(models(name).vocabulary) for name in ("parakeet-tdt", "parakeet-ctc")
    ]
    assert limits == [(2, 30), (0.8, 10)]


@pytest.mark.parametrize("name", ["parakeet-tdt", "format-1"])
def test_greedy_words_that_are_given_early_are_those_of_a_whole_search(models, monkeypatch, name):
    head, rng = models("format-1").tunable(), np.random.default_rng(0)
    monkeypatch.setattr(head, "vocabulary", models(name).vocabulary)
    size, timing = len(head.vocabulary), head.timing
    for _ in range(50):
        logits = rng.normal(size=(100, size)).repeat(rng.integers(1, 4, 100), axis=0)
        logits[:, head.vocabulary.blank] += rng.choice([0, 9], 20).repeat(15)[: len(logits)]
        levels = rng.normal(-40, 15, (len(logits), round(timing.frame_seconds * 100)))
        whole = Frames(
            np.float32(logits - 12), np.float32(levels), len(logits) * timing.frame_seconds
        )
        search = GreedySearch(head.vocabulary)
        search.push(whole.log_probs)
        spans = spans_of(search.hypotheses()[0].spikes, head.vocabulary)
        expected = timed_words(spans, Timeline(timing, whole.seconds, whole.levels, 3))
        edges = [0, *np.sort(rng.integers(0, len(logits), 8)), len(logits)]
        parts = [whole[start:stop] for start, stop in pairwise(edges)]
        assert join_passages(head._decode(parts, DecodeOptions(), 3), 1).words == expected


def test_a_wrong_call_for_segments_is_refused_at_once_and_a_bad_file_in_its_turn(tdt):
    with pytest.raises(UsageError, match="vad must be"):
        tdt.transcribe_segments(A, vad="no", **RATE)
    with pytest.raises(AudioError):
        list(tdt.transcribe_segments("missing.wav"))


@pytest.mark.parametrize("name", ["parakeet-tdt", "format-1"])
def test_the_first_segment_comes_before_most_of_an_hour_is_read(models, monkeypatch, name):
    read = []

    def blocks(_):
        for _ in range(240):
            read.append(15)
            yield TALK

    monkeypatch.setattr(Recording, "blocks", blocks)
    segments = models(name).transcribe_segments(A, **RATE)
    assert next(segments).end < 30
    segments.close()
    assert sum(read) <= 400


def test_memory_does_not_grow_with_a_recording(tdt, monkeypatch):
    def peak_bytes(minutes):
        monkeypatch.setattr(Recording, "blocks", lambda _: repeat(TALK, 4 * minutes))
        tracemalloc.start()
        assert tdt.transcribe(A, vad=False, **RATE).duration == 60 * minutes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    monkeypatch.setattr(tdt.tunable(), "_lookahead", 30 * 16_000)
    monkeypatch.setattr(tdt.tunable(), "_encode", lambda each: [np.zeros((0, 16))] * len(each))
    assert peak_bytes(10) < 1.3 * peak_bytes(3)


def test_groups_grow_within_the_first_recording_up_to_the_lookahead():
    def cut(blocks):
        [samples] = blocks
        starts = range(0, len(samples), 20)
        return (SpeechChunk(samples[n : n + 20], n, n == starts[-1]) for n in starts)

    def sizes(*lengths):
        recordings, found = [Recording(np.zeros(n), 1) for n in lengths], []
        results = map_chunks(
            lambda chunks, _: found.append(len(chunks)) or chunks,
            recordings,
            cut=cut,
            lookahead=320,
            progress=no_progress,
        )
        assert [len(list(chunks)) * 20 for _, chunks in results] == list(lengths)
        return found

    assert sizes(1_000) == [1, 3, 12, 16, 16, 2]
    assert sizes(*[20] * 20) == [16, 4]


@pytest.mark.parametrize("count", [2, 5, 30])
def test_the_best_texts_of_several_passages_are_those_of_brute_force(count):
    scores = -np.sort(np.random.default_rng(count).exponential(size=(3, 3)))
    lists = [[Alternative(*pair) for pair in zip("abc", row, strict=True)] for row in scores]
    passages = [Decoded(1, (), tuple(each)) for each in (lists[0], [], *lists[1:])]
    every = sorted(product(*lists), key=lambda choice: -sum(each.score for each in choice))
    found = join_passages(passages, count).alternatives
    assert [each.text for each in found] == [" ".join(e.text for e in c) for c in every[:count]]
    assert found[0].score == pytest.approx(scores[:, 0].sum(), abs=1e-3)


@pytest.mark.parametrize("name", ["parakeet-tdt", "parakeet-ctc"])
def test_alternatives_span_all_chunks(name):
    result = sonant.load(STORE / name, n_best=3, beam=4).transcribe(TALK, **RATE)
    assert len({each.text for each in result.alternatives}) == 3
    assert result.alternatives[0].text == result.text
    assert all(a.score >= b.score for a, b in pairwise(result.alternatives))


@pytest.mark.parametrize(
    ("name", "vad"), [("parakeet-tdt", None), ("format-1", True), ("format-1", None)]
)
def test_a_search_of_what_was_encoded_is_a_transcription(models, files, name, vad):
    model = models(name)
    head, options = model.tunable(), model._for_call(vad=vad)
    rows = [sonant.Utterance("a", path, offset=1, language="en") for path in (*files, Path("no"))]
    recordings = [Recording(row, model.sample_rate) for row in rows]
    *encoded, failed = (each for _, each in head.encode(recordings, options))
    assert isinstance(failed, AudioError)
    found = head.search(pickle.loads(pickle.dumps(encoded)), options)
    for each, (_, expected) in zip(
        found, head.transcribe(recordings[:3], options, no_progress), strict=True
    ):
        assert each._replace(levels=None) == expected._replace(levels=None) and each.words


def test_a_language_is_taken_as_people_type_it(tdt):
    plain, russian = (tdt.transcribe(A, language=each, **RATE) for each in (None, "ru"))
    assert (plain.language, russian.language) == (None, "ru") and plain.text != russian.text
    assert "language" not in json.loads(sonant.format_words(plain, "json"))
    for typed in ("RU", "ru-RU", "ru_RU", "ru_RU.UTF-8", " rus ", "Russian"):
        assert tdt.transcribe(A, language=typed, **RATE) == russian


def test_a_language_that_cannot_be_honoured_is_refused(models, tdt):
    for call, message in (
        (lambda: tdt.transcribe("unread.wav", language="ja"), "ja is not .* has bg, cs, .*, uk\\."),
        (lambda: tdt.stream(language="ja", **RATE), "ja is not"),
        (lambda: tdt.transcribe("unread.wav", language="de,fr"), "one ISO 639-1 code"),
        (lambda: tdt.transcribe("unread.wav", language=["de"]), "one ISO 639-1 code"),
        (lambda: sonant.load(STORE / "parakeet-ctc", language="de"), "which has en\\."),
        (lambda: sonant.load("wav2vec2@not-downloaded", language="de"), "which has en\\."),
        (lambda: models("format-1").transcribe("unread.wav", language="en"), "does not list"),
    ):
        with pytest.raises(UsageError, match=message):
            call()
    assert models("parakeet-ctc").transcribe(A, language="en-GB", **RATE).language == "en"


def test_an_utterance_has_its_own_language(models, tdt, files):
    rows = [sonant.Utterance("a", files[1], language=each) for each in ("ru-RU", None, "ja", "ja")]
    with pytest.warns(SonantWarning, match="lacks the language ja") as caught:
        found = list(tdt.transcribe_all(rows, language="de"))
    assert len(caught) == 1
    for result, language in zip(found, ("ru", "de", None, None), strict=True):
        alone = tdt.transcribe(files[1], language=language)
        assert (result.text, result.language) == (alone.text, language)
    assert {each.language for each in models("format-1").transcribe_all(rows)} == {None}


def test_a_transducer_refuses_frame_scores_with_the_fix_and_has_embeddings(tdt):
    with pytest.raises(ModelError, match=r'needs a model with a CTC.*load\("wav2vec2"\)'):
        tdt.log_probs([A], **RATE)
    assert tdt.embed(A, **RATE).shape == (32, 16)
    assert tdt.embed(np.tile(TALK, 3), layer=1, **RATE).shape == (563, 16)


def test_parakeet_with_a_ctc_head_scores_and_aligns_any_length(models):
    model, long = models("parakeet-ctc"), np.tile(TALK, 3)
    [log_probs] = model.log_probs([long], **RATE)
    assert log_probs.shape == (563, len(model.vocabulary))
    assert len(model.align(long, "a the", **RATE).words) == 2


@pytest.mark.filterwarnings("ignore::sonant.errors.SonantWarning")
def test_with_no_model_named_align_loads_its_own_default(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SONANT_MODEL", raising=False)
    shutil.copytree(STORE / "parakeet-tdt", catalog.DEFAULT_RECOGNIZER)
    model = sonant.load()
    shutil.copytree(STORE / "format-1", catalog.DEFAULT_ALIGNER)
    assert model.align(A, "a b", **RATE) == models("format-1").align(A, "a b", **RATE)
    shutil.rmtree(catalog.DEFAULT_ALIGNER)
    assert model.align(B, "a", **RATE).words
    monkeypatch.setenv("SONANT_MODEL", catalog.DEFAULT_RECOGNIZER)
    assert sonant.load().align(A, "a", **RATE) == models("parakeet-tdt").align(A, "a", **RATE)
    with pytest.raises(ModelError, match="SONANT_MODEL names this model"):
        sonant.load().log_probs([A], **RATE)
