"""The compiled token loop, against a search in Python over the decoder's offline logits."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from sonant.core import Seq
from sonant.errors import ModelError
from sonant.generation import filters
from sonant.generation.seq2seq import Request, TokenSearch
from sonant.nn.inference import for_inference
from sonant.store import load_model

LENGTH = 24


@pytest.fixture(scope="module")
def model():
    """The tiny Whisper with room for few tokens, and a leaning to end its texts."""
    network, vocabulary, _ = load_model(Path(__file__).parents[1] / "store" / "whisper")
    format = network.prompt_format(vocabulary)._replace(max_tokens=LENGTH)
    bias = jnp.zeros(len(vocabulary)).at[format.end].set(3.0)
    return eqx.tree_at(
        lambda each: each.head.bias, network, bias, is_leaf=lambda x: x is None
    ), format


@pytest.fixture(scope="module")
def frames():
    draws = np.random.default_rng(0).normal(size=(5, 1, 7, 16)).astype(np.float32)
    return [Seq.from_lengths(each) for each in draws]


def requests_for(network, format, frames, **options):
    prompts = [tuple(range(70, 70 + count)) for count in (0, 3, 12, 0, 5)]
    project = jax.jit(lambda network, each: network.project(each))
    return [
        Request(project(network, each), format.prefix(prompt, "de", None), **options)
        for each, prompt in zip(frames, prompts, strict=True)
    ]


@jax.jit
def all_logits(network, tokens, frames):
    return network.decode(Seq.from_lengths(tokens[None]), frames).values[0]


def slow_search(network, format, frames, prefix, beam):
    live, finished = [((), 0.0)], []
    while live and len(finished) < beam:
        candidates = []
        for tokens, score in live:
            whole = np.array([*prefix, *tokens], np.int32)
            logits = np.array(all_logits(network, np.resize(whole, LENGTH), frames))[len(whole) - 1]
            logits[[*format.suppressed, *format.suppressed_first * (not tokens)]] = -np.inf
            if len(whole) == LENGTH:
                logits = np.where(np.arange(len(logits)) == format.end, 0, -np.inf)
            scores = score + log_softmax(logits)
            candidates += [((*tokens, n), scores[n]) for n in np.flatnonzero(scores > -np.inf)]
        candidates.sort(key=lambda each: -each[1])
        finished += [each for each in candidates[:beam] if each[0][-1] == format.end]
        live = [each for each in candidates if each[0][-1] != format.end][:beam]
    ranked = sorted(finished, key=lambda t: (len(prefix) + len(t[0]) > LENGTH, -t[1] / len(t[0])))
    return [(list(tokens[:-1]), score / len(tokens)) for tokens, score in ranked[:beam]]


@pytest.mark.parametrize(("is_native", "beam"), [(True, 1), (True, 3), (False, 3)])
def test_each_window_of_a_batch_gets_the_texts_of_a_plain_search(model, frames, is_native, beam):
    network, format = model
    running = for_inference(network) if is_native else network
    requests = requests_for(running, format, frames)
    found = TokenSearch(running, format, batch_size=3)(requests, beam=beam)
    for texts, each, request in zip(found, frames, requests, strict=True):
        expected = slow_search(network, format, each, request.prefix, beam)
        assert [text.tokens.tolist() for text in texts] == [tokens for tokens, _ in expected]
        assert [text.score for text in texts] == pytest.approx([s for _, s in expected], abs=1e-4)
        np.testing.assert_allclose(texts[0].attention.sum(axis=1), 1, atol=1e-5)
    assert {text.is_truncated for texts in found for text in texts} == {False, True}


def test_samples_depend_on_the_seed_and_not_on_the_batch(model, frames):
    network, format = for_inference(model[0]), model[1]
    search, requests = TokenSearch(network, format, 3), requests_for(network, format, frames)

    def tokens(batch, seed):
        batch = [each._replace(temperature=1.0, seed=seed) for each in batch]
        return [texts[0].tokens.tolist() for texts in search(batch)]

    together = tokens(requests, seed=1)
    assert together == [tokens([each], seed=1)[0] for each in requests]
    assert together == tokens(requests[::-1], seed=1)[::-1]
    assert together != tokens(requests, seed=2)


def test_nan_is_an_error_and_not_a_text(model, frames):
    network, format = for_inference(model[0]), model[1]
    requests = requests_for(network, format, [each.map(lambda x: x * np.nan) for each in frames])
    with pytest.raises(ModelError, match="not finite"):
        TokenSearch(network, format, 3)(requests[:1])


@pytest.mark.parametrize(
    ("phrase", "times", "loops"),
    [(12, 4, False), (12, 5, True), (48, 5, True), (1, 32, False), (1, 33, True), (3, 11, False)],
)
def test_a_loop_is_more_repeats_than_people_say(phrase, times, loops):
    tokens = np.r_[100, 101, np.tile(np.arange(phrase), times)]
    latest = np.r_[tokens[::-1], -1 - np.arange(filters.HISTORY)][: filters.HISTORY]
    assert filters.is_looping(jnp.asarray(latest[None])).tolist() == [loops]
    assert filters.count_looped(tokens) == phrase * (times - 1)
