"""Low-rank adapters: against PyTorch, merged, and over frozen weights."""

import equinox as eqx
import jax
import numpy as np
import pytest
import torch

from sonant import nn
from sonant.nn.inference import for_inference, why_not_native
from sonant.nn.lora import freeze_linear_layers
from sonant.weights.tensors import named_weights

KEY = jax.random.key(0)
X = nn.Seq.from_lengths(np.random.default_rng(0).normal(size=(2, 9, 32)).astype("f"), [9, 4])


def stack():
    return nn.Stack(lambda key: nn.FeedForward(32, 48, key=key), 3, key=KEY)


@pytest.fixture(scope="module")
def trained(randomized):
    return randomized(lambda: nn.add_adapters(stack(), 2, key=KEY))


def test_a_new_adapter_changes_nothing_and_only_chosen_layers_get_one(randomized):
    model = randomized(stack)
    first = next(name for name in named_weights(model)).rpartition(".")[0]
    adapted = nn.add_adapters(model, 2, where=lambda name: name == first, key=KEY)
    np.testing.assert_allclose(adapted(X).values, model(X).values, atol=1e-5)
    added = {name: x.shape for name, x in named_weights(adapted).items() if nn.is_adapter(name)}
    assert added == {f"{first}.down_weight": (3, 32, 2), f"{first}.up_weight": (3, 2, 48)}


def test_the_output_and_the_gradients_equal_those_of_pytorch(randomized):
    layer = randomized(lambda: nn.LoRALinear(nn.Linear(32, 5, key=KEY), 3, key=KEY))
    own = {
        k: torch.tensor(np.array(x), requires_grad=True) for k, x in named_weights(layer).items()
    }
    weight = own["weight"] + own["scale"] * own["down_weight"] @ own["up_weight"]
    expected = (torch.tensor(X.values[np.asarray(X.mask)]) @ weight + own["bias"]).square().sum()
    expected.backward()
    total, gradient = jax.value_and_grad(lambda layer: (layer(X).values ** 2).sum())(layer)
    np.testing.assert_allclose(total, expected.detach(), rtol=1e-5)
    for name in filter(nn.is_adapter, own):
        np.testing.assert_allclose(getattr(gradient, name), own[name].grad, rtol=1e-3, atol=1e-3)


def test_a_merged_model_computes_the_same_with_plain_layers(trained):
    merged = nn.merge_adapters(trained)
    assert jax.tree.structure(merged) == jax.tree.structure(jax.eval_shape(stack))
    np.testing.assert_allclose(merged(X).values, trained(X).values, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(why_not_native() is not None, reason="it needs the native kernels")
def test_frozen_weights_give_the_adapters_the_same_gradient(trained):
    def gradient(model):
        is_trained = jax.tree.map_with_path(lambda p, _: nn.is_adapter(f".{p[-1].name}"), model)
        adapters, rest = eqx.partition(model, is_trained)
        return jax.grad(lambda x: eqx.combine(x, rest)(X).values.sum())(adapters)

    frozen = freeze_linear_layers(trained, "float32")
    found = [jax.tree.leaves(gradient(each)) for each in (frozen, trained)]
    assert len(found[0]) == 4
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())
    with pytest.raises(ValueError, match="merged before its layer's weights are quantised"):
        nn.merge_adapters(frozen)
    with pytest.raises(ValueError, match="add adapters to the unpacked model"):
        nn.add_adapters(for_inference(nn.Linear(4, 4, key=KEY)), 2, key=KEY)


def test_a_second_adapter_and_a_rank_of_0_are_refused(trained):
    with pytest.raises(ValueError, match="has an adapter already"):
        nn.add_adapters(trained, 2, key=KEY)
    with pytest.raises(ValueError, match="rank"):
        nn.LoRALinear(nn.Linear(4, 4, key=KEY), 0, key=KEY)
