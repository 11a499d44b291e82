"""A learned vector for each token."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.kernels.matmul import FrozenWeights, PackedWeights
from sonant.nn.linear import Linear, project
from sonant.nn.lora import LoRALinear
from sonant.nn.pointwise import pointwise


class Embedding(eqx.Module):
    """Ids `[batch, time]` to vectors `[batch, time, size]`. An id that it lacks gives NaN."""

    table: Float[Array, "count size"]

    def __init__(self, count: int, size: int, *, key: PRNGKeyArray) -> None:
        checks.count("count", count)
        checks.count("size", size)
        self.table = jax.random.normal(key, (count, size)) * size**-0.5

    @pointwise
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return _look_up(self.table, x)


def tied_embedding(head: Linear, x: Seq) -> Seq:
    """The vectors of ids, as the weights by which `head` scores them (Press and Wolf, 2017)."""
    weight = head.weight.forward if isinstance(head.weight, FrozenWeights) else head.weight
    if isinstance(weight, PackedWeights):
        vectors = x.with_values(weight.columns(x.cleaned()))
    else:
        vectors = _look_up(weight.T, x)
    if isinstance(head, LoRALinear):
        down, up = head.factors
        return vectors + project(_look_up(up.T, x), down.T)
    return vectors


def _look_up(table: Array, x: Seq) -> Seq:
    checks.instance("x", x, Seq)
    if not jnp.issubdtype(x.values.dtype, jnp.integer):
        raise ValueError(f"x must be integer ids, not {x.values.dtype}")
    rows = jnp.asarray(table).at[x.cleaned()]
    return x.with_values(rows.get(mode="fill", wrap_negative_indices=False))
