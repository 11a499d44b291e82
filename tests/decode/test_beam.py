import dataclasses
import itertools
import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from sonant.decode import beam_python, library, lm_weight
from sonant.decode.beam import BeamSearch
from sonant.decode.options import LMWeights
from sonant.errors import LanguageModelError, ModelError, SonantWarning, UsageError
from sonant.text import Normalizer, Vocabulary

LOWER = Normalizer()
SMALL = Vocabulary(("_", "|", "a", "b"), delimiter="|")
SUBWORDS = Vocabulary(("a", " a", "b a", "_", "b", "<unk>"), blank=3, silent=(5,))
LETTERS = Vocabulary(("_", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"), delimiter="|")
UPPER = Normalizer("upper")
SMALL_TEXT = ["a ab", "ab b a", "ba", "a ab ba", "b"]
TEXT = ["the cat sat on the mat", "the cat ran", "a cat sat", "we cut the cake"]


def noise(frames, vocabulary, seed=0, scale=1.0):
    logits = scale * np.random.default_rng(seed).normal(size=(frames, len(vocabulary)))
    return log_softmax(logits, axis=1).astype(np.float32)


def spoken(text, rival="", lead=1.0, vocabulary=LETTERS):
    """Frames for `text`. Where `rival` differs, its character is `lead` behind."""
    logits = np.zeros((2 * len(text), len(vocabulary)))
    logits[1::2, vocabulary.blank] = 30
    for line, level in ((rival, 30 - lead), (text, 30)):
        logits[2 * np.arange(len(line)), [vocabulary.encode(c)[0] for c in line]] = level
    return log_softmax(logits, axis=1).astype(np.float32)


def decode(search, *pushes, count=1):
    state = search.start()
    for log_probs in pushes:
        state.push(log_probs)
    return state.hypotheses(count)


def scores(search, log_probs, vocabulary, count=2_000):
    found = decode(search, log_probs, count=count)
    texts = {vocabulary.decode(each.spikes.tokens.tolist()): each.score for each in found}
    assert list(texts.values()) == sorted((each.score for each in found), reverse=True)
    return texts


def reweighted(search, *weights):
    return search.with_options(dataclasses.replace(search.options, weights=LMWeights(*weights)))


def best_text(log_probs, vocabulary=LETTERS, **options):
    return next(iter(scores(BeamSearch(vocabulary, UPPER, **options), log_probs, vocabulary, 1)))


def tokens_of(hypothesis):
    return list(zip(*(field.tolist() for field in hypothesis.spikes), strict=True))


def tokens_on(path, log_probs, blank):
    runs = [
        (token, list(run)) for token, run in itertools.groupby(range(len(path)), path.__getitem__)
    ]
    return [(t, run[0], run[-1] + 1, log_probs[run, t].max()) for t, run in runs if t != blank]


def every_text(log_probs, vocabulary):
    """Each text's log-probability, summed over all its paths, and the likeliest of those."""
    paths = {}
    for path in itertools.product(range(len(vocabulary)), repeat=len(log_probs)):
        text = vocabulary.decode(token for token, _ in itertools.groupby(path))
        paths.setdefault(text, {})[path] = log_probs[range(len(path)), path].sum(dtype=float)
    return {text: (logsumexp(list(p.values())), max(p, key=p.get)) for text, p in paths.items()}


@pytest.fixture
def pruning(monkeypatch):
    """Override the limits of the searches that are made next."""

    def override(**limits):
        monkeypatch.setattr(beam_python, "Pruning", lambda *given: real(*given)._replace(**limits))

    real = beam_python.Pruning
    return override


@pytest.mark.parametrize(("vocabulary", "frames"), [(SMALL, 6), (SUBWORDS, 4), (SMALL, 0)])
def test_scores_and_spikes_are_those_of_brute_force(engine, pruning, vocabulary, frames):
    pruning(margin=1e3)
    log_probs = noise(frames, vocabulary)
    expected = every_text(log_probs, vocabulary)
    found = decode(BeamSearch(vocabulary, LOWER, beam=2_000), log_probs, count=2_000)
    assert len(found) == len(expected)
    for each in found:
        score, path = expected.pop(vocabulary.decode(each.spikes.tokens.tolist()))
        assert each.score == pytest.approx(score, abs=1e-9)
        assert tokens_of(each) == tokens_on(path, log_probs, vocabulary.blank)


@pytest.mark.parametrize("vocabulary", [SMALL, SUBWORDS])
def test_known_words_add_their_weighted_scores(engine, lm_of, pruning, vocabulary):
    def best_reading(context, words):
        if not words:
            return lm.score(context)[-1]
        on = lm.score([*context, words[0]])[-2]
        afresh = lm.score(context)[-1] + lm.score(words[:1])[0]
        return max(on, afresh) + best_reading([*context * int(on >= afresh), words[0]], words[1:])

    pruning(margin=1e3)
    lm, log_probs = lm_of(SMALL_TEXT), noise(4, vocabulary)
    search = BeamSearch(vocabulary, LOWER, beam=2_000, lm=lm, lm_weight=0.7, word_bonus=0.3)
    found, expected = scores(search, log_probs, vocabulary), every_text(log_probs, vocabulary)
    assert found.keys() == expected.keys()
    known = [text for text in expected if set(text.split()) <= set(lm.words)]
    assert len(known) > 10
    for text in known:
        added = 0.7 * math.log(10) * best_reading([], text.split()) + 0.3 * len(text.split())
        assert found[text] == pytest.approx(expected[text][0] + added, abs=1e-5)


def test_only_whole_hotwords_keep_a_bonus(engine, pruning):
    pruning(margin=1e3)
    log_probs, hotwords = noise(6, SMALL), ["ab", "a b", "b", "a a b"]
    search = BeamSearch(SMALL, LOWER, beam=2_000, hotwords=hotwords)
    plain = scores(BeamSearch(SMALL, LOWER, beam=2_000), log_probs, SMALL)
    for text, score in scores(search, log_probs, SMALL).items():
        ends = [f" {text} "[n:] for n in range(len(text))]
        matched = [each for each in hotwords for end in ends if end.startswith(f" {each} ")]
        assert score - plain[text] == pytest.approx(1.5 * len("".join(matched)), abs=1e-5)


@pytest.mark.parametrize("vocabulary", [SMALL, SUBWORDS])
@pytest.mark.parametrize("beam", [1, 4, 30])
def test_the_native_search_prunes_as_the_python_one(
    compiled, lm_of, pruning, monkeypatch, vocabulary, beam
):
    def run():
        options = {"beam": beam, "lm": lm_of(SMALL_TEXT), "hotwords": ["bb a"]}
        return decode(BeamSearch(vocabulary, LOWER, **options), log_probs, count=beam)

    pruning(settle_frames=16, max_tokens=4, margin=9.0)
    log_probs = noise(120, vocabulary, scale=3)
    native = run()
    monkeypatch.setattr(library, "native", lambda: None)
    for ours, theirs in zip(native, run(), strict=True):
        assert tokens_of(ours) == tokens_of(theirs)
        assert ours.score == pytest.approx(theirs.score, abs=1e-3)


def test_splitting_and_looking_change_nothing(engine, lm_of, pruning):
    pruning(settle_frames=7)
    options = {"beam": 5, "lm_weight": 0.65, "hotwords": ["ba b"]}
    search = BeamSearch(SMALL, LOWER, lm=lm_of(SMALL_TEXT), **options)
    log_probs = noise(30, SMALL, scale=2)
    whole = [(tokens_of(each), each.score) for each in decode(search, log_probs, count=3)]
    for cuts in [*([n] for n in range(31)), range(31)]:
        state = search.start()
        for chunk in np.split(log_probs, cuts):
            state.push(chunk)
            state.hypotheses(2)
        assert [(tokens_of(each), each.score) for each in state.hypotheses(3)] == whole


def test_a_sure_recogniser_keeps_a_word_that_the_language_model_lacks(engine, lm_of):
    log_probs, lm = spoken("THE CAT SAT ON THE BAT", "THE CAT SAT ON THE MAT", lead=6), lm_of(TEXT)
    assert best_text(log_probs, lm=lm) == "THE CAT SAT ON THE BAT"
    assert best_text(log_probs, lm=lm, lm_weight=1) == "THE CAT SAT ON THE MAT"


def test_an_unsure_recogniser_has_the_same_word_mended(engine, lm_of):
    unsure = spoken("THO KAT SAD ON ", "THE CAT SAT ON ", lead=0.2)
    log_probs = np.concatenate([unsure, spoken("THE BAT", "THE MAT", lead=6)])
    assert best_text(log_probs, lm=lm_of(TEXT)) == "THE CAT SAT ON THE MAT"


def test_the_weight_falls_with_the_share_of_sure_words_that_are_unknown(engine, lm_of):
    log_probs = spoken("THO KAT SAD ON THE MAT WE CUT THE CAKE", "THE CAT SAT", lead=0.2)
    texts = TEXT, ["the cat sat on"], ["one two three"]
    weights = [BeamSearch(LETTERS, UPPER, lm=lm_of(t)).lm_weight_for(log_probs) for t in texts]
    assert weights == [1.0, 0.4, 0.05]


@pytest.mark.parametrize("kept_frames", [0, 20, 1_000])
def test_the_derived_weight_is_that_of_all_frames_however_they_come(
    engine, lm_of, monkeypatch, kept_frames
):
    def listed(state):
        return [(tokens_of(each), each.score) for each in state.hypotheses(3)]

    monkeypatch.setattr(lm_weight, "_MAX_KEPT_FRAMES", kept_frames)
    search = BeamSearch(LETTERS, UPPER, beam=5, lm=lm_of(TEXT), hotwords=["kat"], word_bonus=2)
    log_probs = spoken("ZOO THE MAT THO KAT OX ELK", "ZOO THE MAT THE CAT", lead=0.2)
    state, reused, weights = search.start(), np.empty_like(log_probs[:2]), set()
    assert listed(state)[0][0] == []
    for end in range(2, len(log_probs) + 1, 2):
        reused[:] = log_probs[end - 2 : end]
        state.push(reused)
        weights.add(weight := search.lm_weight_for(log_probs[:end]))
        whole, fixed = search.start(), reweighted(search, weight, 2).start()
        whole.push(log_probs[:end])
        fixed.push(log_probs[:end])
        assert listed(state) == listed(whole) == listed(fixed)
    assert len(weights) > 2


@pytest.mark.parametrize(("given", "used"), [({}, (0.05, -0.05)), ({"lm_weight": 0.3}, (0.3, -1))])
def test_the_default_bonus_follows_only_a_derived_weight(engine, lm_of, given, used):
    search, log_probs = BeamSearch(LETTERS, UPPER, lm=lm_of(TEXT), **given), spoken("THE CAT")
    expected = scores(reweighted(search, *used), log_probs, LETTERS)
    assert scores(search, log_probs, LETTERS) == expected


def test_a_long_recording_keeps_no_frames(compiled, lm_of):
    state, frames = BeamSearch(LETTERS, UPPER, lm=lm_of(TEXT)).start(), spoken("THE CAT " * 50)
    tracemalloc.start()
    for _ in range(50):
        state.push(frames.copy())
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10 * frames.nbytes


def test_a_beam_of_one_is_greedy_in_a_large_vocabulary(engine):
    vocabulary = Vocabulary(("_", *(f" w{n}" for n in range(3_000))))
    log_probs = np.repeat(noise(20, vocabulary), 2, axis=0)
    (found,) = decode(BeamSearch(vocabulary, LOWER, beam=1), np.asfortranarray(log_probs, float))
    assert tokens_of(found) == tokens_on(log_probs.argmax(axis=1).tolist(), log_probs, 0)


def test_context_decides_between_words_that_sound_alike(engine, lm_of):
    log_probs = spoken("THE CUT SAT WE CAT THE CAKE", "THE CAT SAT WE CUT THE CAKE")
    assert best_text(log_probs, word_bonus=-20) == "THE CUT SAT WE CAT THE CAKE"
    assert best_text(log_probs, lm=lm_of(TEXT)) == "THE CAT SAT WE CUT THE CAKE"


def test_unknown_words_are_possible_and_spelled_like_known_ones(engine, lm_of):
    assert best_text(spoken("THE ZEBRA SAT"), lm=lm_of(TEXT)) == "THE ZEBRA SAT"
    assert best_text(spoken("THE RQT", "THE RAT"), lm=lm_of(TEXT)) == "THE RAT"


def test_looking_ahead_saves_a_word_in_the_narrowest_beam(engine, lm_of):
    assert best_text(spoken("CXKE", "CAKE"), lm=lm_of(TEXT), beam=1) == "CAKE"


def test_a_hotword_wins_even_if_the_language_model_lacks_it(engine, lm_of):
    log_probs = spoken("THE CAT SAT", "THE KYT SAT", lead=0.1)
    assert best_text(log_probs, lm=lm_of(TEXT), hotwords=["Kyt!"]) == "THE KYT SAT"
    assert best_text(log_probs, lm=lm_of(TEXT), hotwords=["kyte", "kyt ran"]) == "THE CAT SAT"


def test_without_spaces_characters_are_words_unless_the_model_has_longer_ones(engine, lm_of):
    vocabulary = Vocabulary(("_", *"我爱挨你"))
    log_probs = spoken("我挨你", "我爱你", vocabulary=vocabulary)
    assert best_text(log_probs, vocabulary) == "我挨你"
    assert best_text(log_probs, vocabulary, hotwords=["爱你"]) == "我爱你"
    assert best_text(log_probs, vocabulary, lm=lm_of(["我 爱 你", "挨"])) == "我爱你"
    assert best_text(log_probs, vocabulary, lm=lm_of(["我爱你", "挨你"])) == "我爱你"


def test_an_hour_in_the_search_is_as_sharp_as_at_the_start(compiled, lm_of):
    """Each sentence leaves a close runner-up, and the next needs room in the beam."""
    sentence = np.concatenate(
        [spoken("A MAT ", "A MAN ", 0.01), spoken("WE CAT THE CAKE ", "WE CUT")]
    )
    lm = lm_of([*TEXT, "a mat", "a man"])
    search = BeamSearch(LETTERS, UPPER, beam=8, lm=lm, lm_weight=0.65)
    first, second, last = (decode(search, *[sentence] * n)[0] for n in (1, 2, 4_000))
    text = LETTERS.decode(first.spikes.tokens.tolist())
    assert text.endswith("WE CUT THE CAKE")
    assert LETTERS.decode(last.spikes.tokens.tolist()) == " ".join([text] * 4_000)
    assert last.spikes.starts[-1] == first.spikes.starts[-1] + 3_999 * len(sentence)
    assert last.score == pytest.approx(first.score + 3_999 * (second.score - first.score), abs=1e-4)


def test_a_language_model_in_another_script_is_reported(lm_of):
    with pytest.warns(SonantWarning, match="cannot spell 2 of the 3 words.*'да'"):
        BeamSearch(LETTERS, UPPER, lm=lm_of(["да нет ok"]))
    with pytest.raises(LanguageModelError, match="no word of"):
        BeamSearch(LETTERS, UPPER, lm=lm_of(["да нет"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam must be a whole number from 1 to 2,000"),
        ({"beam": 2.5}, "beam must be"),
        ({"beam": 10**400}, "beam must be"),
        ({"lm_weight": math.nan}, "LM weight must be"),
        ({"word_bonus": "1"}, "word bonus must be"),
        ({"lm": "model.arpa"}, "takes a LanguageModel"),
        ({"hotwords": "cat"}, "takes a list"),
        ({"hotwords": ["a" * 201]}, "up to 200 characters"),
        ({"hotwords": ["?"]}, "has no letters"),
        ({"hotwords": ["cat", "café"]}, "hotword 'café': it has no token for 'É'"),
    ],
)
def test_wrong_settings_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        BeamSearch(LETTERS, UPPER, **options)


def test_wrong_frames_are_refused_and_leave_the_search_usable(engine):
    state = BeamSearch(SMALL, LOWER).start()
    with pytest.raises(UsageError, match=r"shape \(frames, 4\)"):
        state.push(np.zeros((3, 5)))
    for row in ([0, np.nan, 0, 0], [-np.inf] * 4):
        with pytest.raises(ModelError, match="not finite"):
            state.push(np.array([row]))
    state.push(np.array([[-np.inf, -np.inf, 0, -np.inf]]))
    assert [(tokens_of(each), each.score) for each in state.hypotheses(5)] == [([(2, 0, 1, 0)], 0)]
