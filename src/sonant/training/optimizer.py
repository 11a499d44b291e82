"""The optimiser and its learning-rate schedule."""

from functools import partial
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import msgspec
import optax
from jaxtyping import Array, PyTree

from sonant import checks


class OptimizerConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How weights are updated.

    Attributes:
        type: "adamw", or "muon" (Jordan et al., 2024), which orthogonalises the updates of weight
            matrices and leaves the rest to Adam.
        learning_rate: The peak rate. It means the same for both types.
        warmup_share: The share of steps over which the rate rises from 0.
        decay_share: The share of steps, at the end, over which it falls to 0.
        weight_decay: Decoupled, and applied to weight matrices only.
        clip_norm: The largest global norm of a gradient.
    """

    type: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 1e-3
    warmup_share: float = 0.1
    decay_share: float = 0.5
    weight_decay: float = 0.01
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        checks.member("optimizer.type", self.type, ("adamw", "muon"))
        checks.between("optimizer.learning_rate", self.learning_rate, 0, 1e6, open_low=True)
        for name in ("warmup_share", "decay_share", "weight_decay"):
            checks.between(f"optimizer.{name}", getattr(self, name), 0, 1)
        checks.greater("optimizer.clip_norm", self.clip_norm, 0)


Optimizer: TypeAlias = OptimizerConfig | optax.GradientTransformation
"""One of Optax's has its own learning rate, schedule and clipping."""


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """The rate of a step, counted from 1: a straight rise, a plateau and a straight fall."""
    rise = step / max(1.0, config.warmup_share * steps)
    fall = (steps + 1 - step) / max(1.0, config.decay_share * steps)
    return config.learning_rate * min(1.0, rise, fall)


def build_optimizer(config: Optimizer) -> optax.GradientTransformationExtraArgs:
    """The update for a learning rate of 1.

    The rate is applied outside, so that one compiled update serves runs of every length. `update`
    takes the gradient's `norm` and the loss's `value` as keywords.
    """
    if not isinstance(config, OptimizerConfig):
        return optax.with_extra_args_support(config)
    if config.type == "muon":
        optimizer = optax.contrib.muon(
            1.0,
            beta=0.9,
            weight_decay=config.weight_decay,
            adam_b2=0.98,
            muon_weight_dimension_numbers=_matrix_axes,
            consistent_rms=0.2,
        )
    else:
        matrices = partial(jax.tree.map_with_path, _is_matrix)
        optimizer = optax.adamw(1.0, b2=0.98, weight_decay=config.weight_decay, mask=matrices)
    return optax.chain(_clip(config.clip_norm), optimizer)


def _clip(limit: float) -> optax.GradientTransformationExtraArgs:
    """Optax's own would find the norm again, which takes a copy of the gradient."""

    def update(
        gradient: PyTree, state: Any, _: PyTree, *, norm: Array, **__: Any
    ) -> tuple[PyTree, Any]:
        return optax.tree.scale(jnp.where(norm > limit, limit / norm, 1), gradient), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def _is_matrix(path: tuple[Any, ...], leaf: Array) -> bool:
    """By name as well as rank, since the biases of stacked layers have two axes too."""
    named_weight = jax.tree_util.keystr(path[-1:], simple=True).endswith("weight")
    return named_weight and leaf.ndim >= 2 and min(leaf.shape[-2:]) > 1


def _matrix_axes(model: PyTree) -> PyTree:
    axes = optax.contrib.MuonDimensionNumbers(-2, -1)
    return jax.tree.map_with_path(lambda *item: axes if _is_matrix(*item) else None, model)
