import dataclasses
import functools
import math
from collections import defaultdict

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import sonant
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions, LMWeights
from sonant.errors import UsageError
from sonant.generation import transducer as search_module
from sonant.generation.beam import Pruning
from sonant.generation.transducer import TransducerSearch
from sonant.text import Normalizer, Vocabulary, score

# "A b" and "a,b" are the same words, and " a" can also be written as two tokens.
SMALL = Vocabulary(("_", " a", "a", " ", "A", ",b"))
LETTERS = Vocabulary(("_", " ", *"aceikmnostyCKNSTд.-'", " the", "at"))
TDT = {"durations": (0, 1, 3), "max_symbols": 2}
RNNT = {"max_symbols": 2}


@pytest.fixture
def unpruned(monkeypatch):
    def pruning(**given):
        return Pruning(**given)._replace(beam=10**6, n_best=10**6, margin=1e3, duration_margin=1e3)

    monkeypatch.setattr(search_module, "Pruning", pruning)


@pytest.fixture
def lm_of(tmp_path):
    def build(sentences):
        (tmp_path / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
        return LanguageModel(sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa").path)

    return build


@pytest.fixture(scope="module")
def spoken(transducer_of):
    """Decodes frames that say `text`. Where `rival` differs, its character is `lead` behind."""
    size = len(LETTERS)
    echo = eqx.tree_at(
        lambda each: (each.joint.weight, each.projection.weight, each.projection.bias),
        transducer_of(size, size, max_symbols=1),
        (np.eye(size, dtype="f4"), np.zeros((size, size), "f4"), np.zeros(size, "f4")),
    )
    echo = eqx.tree_at(lambda each: each.joint.bias, echo, np.zeros(size, "f4"))

    def decode(text, rival="", lead=1.0, lm=None, **options):
        frames = np.zeros((len(text), size), np.float32)
        for line, level in ((rival, 30 - lead), (text, 30)):
            frames[np.arange(len(line)), [LETTERS.split(each)[0] for each in line]] = level
        search = TransducerSearch(echo, LETTERS, Normalizer("keep", False), lm)
        (found,) = search([frames], DecodeOptions(**options))
        return list(scores_of(found, LETTERS))

    return decode


def scores_of(found, vocabulary=SMALL):
    scores = {vocabulary.decode(each.spikes.tokens.tolist()): each.score for each in found}
    assert list(scores.values()) == sorted((each.score for each in found), reverse=True)
    return scores


def listed(found):
    return [([field.tolist() for field in each.spikes], each.score) for each in found]


@jax.jit
def one_step(transducer, state, token, frames):
    state = transducer.predict(token, state, mask=np.ones(1, bool))
    return state, transducer.join(frames, state, mask=np.ones(len(frames), bool))


def every_text(transducer, frames):
    """Each text's log-probability, summed over all its paths, and the likeliest path's tokens."""
    paths = defaultdict(list)

    @functools.cache
    def after(tokens):
        before = after(tokens[:-1])[0] if len(tokens) > 1 else transducer.init_state(1)
        state, logits = one_step(transducer, before, np.array(tokens[-1:]), frames)
        durations = log_softmax(logits[1], axis=1) if transducer.durations else 0 * frames[:, :1]
        return state, log_softmax(logits[0], axis=1).tolist(), durations.tolist()

    def walk(frame, symbols, timed, total):
        tokens = tuple(token for token, _ in timed)
        if frame >= len(frames):
            paths[SMALL.decode(tokens)].append((total, timed))
            return
        _, by_token, by_duration = after((0, *tokens))
        for token, log_prob in enumerate(by_token[frame]):
            for duration, more in zip(transducer.durations or [0], by_duration[frame], strict=True):
                if not token or symbols + 1 == transducer.max_symbols:
                    duration = max(duration, 1)
                longer = [*timed, (token, frame)] if token else timed
                count = 0 if duration else symbols + 1
                walk(frame + duration, count, longer, total + log_prob + more)

    walk(0, 0, [], 0)
    return {text: (logsumexp([p for p, _ in each]), max(each)[1]) for text, each in paths.items()}


@pytest.mark.parametrize(("kind", "length"), [(TDT, 2), (RNNT, 2), (TDT, 0)])
def test_scores_and_times_are_those_of_brute_force(
    transducer_of, chunks_of, unpruned, kind, length
):
    transducer, (frames,) = transducer_of(len(SMALL), **kind), chunks_of([length])
    expected = every_text(transducer, frames)
    (found,) = TransducerSearch(transducer, SMALL, Normalizer())([frames], DecodeOptions(beam=2))
    assert len(found) == len(scores_of(found)) == len(expected)
    assert logsumexp([each.score for each in found]) == pytest.approx(0, abs=1e-4)
    for (tokens, starts, _, _), found_score in found:
        total, best = expected[SMALL.decode(tokens.tolist())]
        assert found_score == pytest.approx(total, abs=1e-4)
        assert list(zip(tokens.tolist(), starts.tolist(), strict=True)) == best


def test_a_language_model_adds_its_score_whatever_the_case_and_punctuation(
    transducer_of, chunks_of, unpruned, lm_of
):
    transducer, chunks = transducer_of(len(SMALL), **RNNT), chunks_of([2])
    lm, weights = lm_of(["a b", "a b", "a b", "aa b"]), LMWeights(0.7, 0.3)
    plain, fused = (
        scores_of(TransducerSearch(transducer, SMALL, Normalizer(), each)(chunks, options)[0])
        for each, options in ((None, DecodeOptions(beam=2)), (lm, DecodeOptions(weights=weights)))
    )
    for text in ("a,b", "A ,b", "Aa,b"):
        words = Normalizer()(text).split()
        added = 0.7 * math.log(10) * lm.score(words).sum() + 0.3 * len(words)
        assert fused[text] - plain[text] == pytest.approx(added, abs=1e-4)


@pytest.mark.parametrize("kind", [TDT, RNNT])
def test_a_chunk_gets_the_same_texts_in_any_batch(transducer_of, chunks_of, lm_of, kind):
    transducer, chunks = transducer_of(len(SMALL), **kind), chunks_of([7, 0, 12, 1])
    search = TransducerSearch(transducer, SMALL, Normalizer(), lm_of(["a b", "aa"]))
    options = DecodeOptions(beam=16, n_best=3, hotwords=["aa b"])
    alone = [search([chunk], options)[0] for chunk in chunks]
    assert [len(scores_of(each)) for each in alone] == [3, 1, 3, 3]
    together = search(chunks[::-1] * 5, options)  # More than are searched at once.
    assert list(map(listed, together)) == list(map(listed, alone[::-1] * 5))


def test_a_beam_of_one_is_greedy(transducer_of, chunks_of):
    search = TransducerSearch(transducer_of(len(SMALL), **TDT), SMALL, Normalizer())
    one, greedy = (search(chunks_of([20]), DecodeOptions(beam=beam))[0] for beam in (1, None))
    assert listed(one) == listed(greedy)


def test_runners_up_may_differ_long_before_the_end(spoken):
    texts = spoken("a cat sat on a mat", "a cot sat on a mat", lead=6, n_best=5)
    assert texts == ["a cat sat on a mat", "a cot sat on a mat"]


def test_a_hotword_wins_only_whole_and_only_where_it_is_plausible(spoken):
    said = "a Katie sat.", "a Kytie sat."
    assert spoken(*said, lead=3, hotwords=["kytie"]) == ["a Kytie sat."]
    assert spoken(*said, lead=3, hotwords=["kyties", "kytie came"]) == ["a Katie sat."]
    assert spoken(*said, lead=20, hotwords=["kytie"]) == ["a Katie sat."]


def test_a_hotword_wins_even_if_the_language_model_lacks_it(spoken, lm_of):
    lm, said = lm_of(["a seacat sat", "a seacat came"]), ("a seacat sat", "a seacyt sat")
    options = {"lm": lm, "weights": LMWeights(1, 0, 8)}
    assert spoken(*said[::-1], **options) == ["a seacat sat"]
    assert spoken(*said, lead=0.1, hotwords=["seacyt"], **options) == ["a seacyt sat"]


def test_the_start_of_a_hotword_does_not_crowd_out_what_was_said(spoken):
    assert spoken("a caneaton sat", "a coneaton sat", hotwords=["coneatoy"]) == ["a caneaton sat"]


def test_a_hotword_keeps_its_possessive(spoken):
    assert spoken("Katie's cat", "Katie   cat", hotwords=["Katie"]) == ["Katie's cat"]


def test_by_default_a_language_model_neither_drops_words_nor_overrules_a_sure_one(spoken, lm_of):
    lm = lm_of(["a cat sat", "a cat came"] * 20)
    assert spoken("a cot", "a cat", lead=0.1, lm=lm) == ["a cat"]
    assert spoken("a cot", "a cat", lead=4, lm=lm) == ["a cot"]
    assert spoken("a a cat", "  a cat", lead=0.1, lm=lm) == ["a a cat"]


@pytest.mark.parametrize(
    ("said", "hotword", "written"),
    [
        ("a sonant.", "Sonant", "a Sonant."),
        ("Seacat", "seaCaT", "seaCaT"),
        ("SoNant sonant", "sonant", "Sonant sonant"),
        ("CNN", "cnn", "CNN"),
        ("a sin-kin sin", "Sin Kin", "a Sin-Kin sin"),
        ("a sonants", "Sonant", "a sonants"),
        ("a mean cat", "Mean", "a mean cat"),  # The model has no capital M.
    ],
)
def test_a_hotword_is_written_as_it_was_typed(spoken, said, hotword, written):
    assert spoken(said, hotwords=[hotword]) == [written]


def test_texts_that_differ_only_in_the_case_of_a_hotword_are_one(spoken):
    assert spoken("sonant", "Sonant", hotwords=["Sonant"], n_best=3) == ["Sonant"]


def test_other_weights_use_the_prepared_language_model(transducer_of, chunks_of, lm_of):
    lm = lm_of(["a b", "aa"])
    search = TransducerSearch(transducer_of(len(SMALL), **TDT), SMALL, Normalizer(), lm)
    options = DecodeOptions(weights=LMWeights(0.5))
    search.prepare(options)
    del lm.words
    heavier = dataclasses.replace(options, weights=LMWeights(2, 1, 4))
    assert listed(search(chunks_of([6]), options)[0]) != listed(search(chunks_of([6]), heavier)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hotwords": ["café"]}, "hotword 'café': it has no token for 'f'"),
        ({"hotwords": ["..."]}, "has no letters"),
        ({"hotwords": ["cat", "дat"], "language": "de"}, "'дat' is not in the script .* de"),
    ],
)
def test_a_hotword_that_cannot_be_written_is_refused(transducer_of, options, message):
    search = TransducerSearch(transducer_of(len(LETTERS)), LETTERS, Normalizer())
    with pytest.raises(UsageError, match=message):
        search.prepare(DecodeOptions(**options))


@pytest.mark.slow
def test_parakeet_takes_hotwords_and_leaves_the_other_words(data):
    names = {"Olbinett", "Mulrady", "Woongas", "Lombroso"}
    corpus = sonant.read_corpus(data / "librispeech" / "dev.jsonl")
    utterances = [each for each in corpus if names & set(each.text.title().split())]
    model = sonant.load("parakeet")
    plain, boosted = (
        [each.text for each in model.transcribe_all(utterances, hotwords=hotwords)]
        for hotwords in ([], sorted(names))
    )
    assert sum(name in " ".join(plain) for name in names) <= 2
    assert all(name in " ".join(boosted) for name in names)
    references, normalize = [each.text.lower() for each in utterances], Normalizer()
    before, after = (score(references, map(normalize, texts)).wer for texts in (plain, boosted))
    assert after < before
