"""A learned vector for each token."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.kernels.matmul import Precision


class Embedding(eqx.Module):
    """Ids `[batch, time]` to vectors `[batch, time, size]`. An id that it lacks gives NaN."""

    table: Float[Array, "count size"]

    def __init__(self, count: int, size: int, *, key: PRNGKeyArray) -> None:
        checks.count("count", count)
        checks.count("size", size)
        self.table = jax.random.normal(key, (count, size)) * size**-0.5

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        if not jnp.issubdtype(x.values.dtype, jnp.integer):
            raise ValueError(f"x must be integer ids, not {x.values.dtype}")
        rows = jnp.asarray(self.table).at[x.cleaned()]
        return x.with_values(upcast(rows.get(mode="fill", wrap_negative_indices=False)))

    def for_inference(self, precision: Precision = "float32") -> Self:
        """Beside quantised weights, a table in float32 would take as much memory as all of them."""
        if precision == "float32" or getattr(self.table, "dtype", None) == jnp.float16:
            return self
        table = jax.device_put(np.asarray(self.table).astype(np.float16))
        return eqx.tree_at(lambda layer: layer.table, self, table)
