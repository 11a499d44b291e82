"""Low-rank adapters (LoRA: Hu et al., 2022) on the linear layers of any model."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Seq
from sonant.kernels.matmul import FrozenWeights, PackedWeights, Precision
from sonant.nn.inference import why_not_native
from sonant.nn.linear import (
    Activation,
    Linear,
    activate_natively,
    fan_in_uniform,
    precision_for_size,
    project,
)
from sonant.weights.tensors import weight_name

_Model = TypeVar("_Model")

DOWN, UP = "down_weight", "up_weight"
_SAMPLED_COLUMNS = 64


class LoRALinear(Linear):
    """A linear layer, or a stack of them, plus `scale * x @ down_weight @ up_weight`.

    `up_weight` starts at zero, so at first it computes what `layer` does. `scale` is the typical
    norm of a column of the layer's weight. So one learning rate suits all models, though
    Parakeet's weights are 25 times as large as Whisper's.
    """

    down_weight: Float[Array, "in_size rank"]
    up_weight: Float[Array, "rank out_size"]
    scale: Float[Array, "1 1"]

    def __init__(self, layer: Linear, rank: int, *, key: PRNGKeyArray) -> None:
        checks.count("rank", rank)
        if isinstance(layer, LoRALinear):
            raise ValueError("layer has an adapter already: merge that first")
        weight = layer.weight
        if isinstance(weight, PackedWeights | FrozenWeights):
            raise ValueError("layer is packed for inference: add adapters to the unpacked model")
        *layers, in_size, out_size = weight.shape
        self.weight, self.bias = weight, layer.bias
        self.down_weight = fan_in_uniform(key, (*layers, in_size, rank), in_size)
        self.up_weight = jnp.zeros((*layers, rank, out_size), jnp.float32)
        some = weight[..., :: max(1, out_size // _SAMPLED_COLUMNS)]
        self.scale = jnp.sqrt(in_size * (some**2).mean(axis=(-2, -1), keepdims=True))

    @property
    def factors(self) -> tuple[Array, Array]:
        """Two matrices whose product is what the adapter adds to the weight."""
        return self.down_weight, self.up_weight * self.scale

    def activated(self, x: Seq, activation: Activation | None) -> Seq:
        base, (down, up) = super().activated(x, None), self.factors
        update = project(project(x, down), up)
        if isinstance(self.weight, FrozenWeights):
            return activate_natively([base, update], activation)
        y = base + update
        return y if activation is None else y.map(activation)

    def merged(self) -> Linear:
        """A plain layer that computes the same."""
        if isinstance(self.weight, PackedWeights | FrozenWeights):
            raise ValueError("an adapter must be merged before its layer's weights are quantised")
        update = jnp.matmul(*self.factors, precision="highest")
        plain = jax.eval_shape(lambda: Linear(1, 1, key=jax.random.key(0)))
        return eqx.tree_at(lambda x: (x.weight, x.bias), plain, (self.weight + update, self.bias))


def add_adapters(
    model: _Model, rank: int, *, where: Callable[[str], bool] = lambda name: True, key: PRNGKeyArray
) -> _Model:
    """Make a `LoRALinear` of each `Linear` whose name, such as "head", satisfies `where`."""

    def adapted(path: tuple[Any, ...], node: Any) -> Any:
        if not _is_linear(node) or not where(name := weight_name(path)):
            return node
        return LoRALinear(node, rank, key=jax.random.fold_in(key, zlib.crc32(name.encode())))

    return jax.tree.map_with_path(adapted, model, is_leaf=_is_linear)


def is_adapter(name: str) -> bool:
    """Whether a weight belongs to an adapter. Pass it to `fit` as `trainable`."""
    return name.rpartition(".")[2] in (DOWN, UP)


def merge_adapters(model: _Model) -> _Model:
    """The model with plain layers again, each with its adapter added to its weight."""

    def merged(node: Any) -> Any:
        return node.merged() if isinstance(node, LoRALinear) else node

    return jax.tree.map(merged, model, is_leaf=_is_linear)


def scale_adapters(model: _Model, factor: float) -> _Model:
    """The model that lies this share of the way from its base to it (Wortsman et al., 2022)."""

    def scaled(node: Any) -> Any:
        if not isinstance(node, LoRALinear):
            return node
        return eqx.tree_at(lambda layer: layer.scale, node, factor * node.scale)

    return jax.tree.map(scaled, model, is_leaf=_is_linear)


def adapter_tensors(model: Any) -> dict[str, Array]:
    """The `factors` of every adapter, under the names of its two weights."""
    tensors: dict[str, Array] = {}
    for path, node in jax.tree.leaves_with_path(model, is_leaf=_is_linear):
        if isinstance(node, LoRALinear):
            tensors |= zip(
                (f"{weight_name(path)}.{x}" for x in (DOWN, UP)), node.factors, strict=True
            )
    return tensors


def freeze_linear_layers(model: _Model, precision: Precision) -> _Model:
    """Pack each linear layer's weight for the native matmul, so that only its input has a gradient.

    Where the kernels cannot run, the model is left as it is.
    """

    def frozen(node: Any) -> Any:
        if not _is_linear(node):
            return node
        packed = FrozenWeights.pack(
            node.weight, precision_for_size(precision, node.weight.shape[-2:])
        )
        return eqx.tree_at(lambda layer: layer.weight, node, packed)

    return jax.tree.map(frozen, model, is_leaf=_is_linear) if why_not_native() is None else model


def _is_linear(node: Any) -> bool:
    return isinstance(node, Linear)
