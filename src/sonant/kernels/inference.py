"""Calls the C++ matrix product and attention from JAX: on a CPU, in float32, with no derivative."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float32, Int, Int32

from sonant.kernels import library
from sonant.kernels.targets import registered

_PANEL_WIDTH = 16


def is_faster() -> bool:
    """Whether these kernels run here, on an instruction set where they were measured to win."""
    loaded = library.load()
    on_cpu = jax.default_backend() == "cpu"
    return on_cpu and isinstance(loaded, library.Library) and "AVX2" in loaded.instruction_sets


class Panels(eqx.Module):
    """The weight of a linear layer or a convolution, laid out for the native product.

    Attributes:
        matrices: One for each group of each layer, cut into panels of 16 columns.
        shape: That of one layer's weight: `[in_size, out_size]`, after a convolution's window.
        layer: Which of several stacked layers this is. Choosing by index copies nothing.
    """

    matrices: Float32[Array, "matrices panels depth 16"]
    layer: Int32[ArrayLike, ""]
    shape: tuple[int, ...] = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    @classmethod
    def of(cls, weight: Any, rank: int, groups: int = 1) -> Self:
        """Lay out a weight of `rank` axes, or a stack of them."""
        weight = np.asarray(weight, np.float32)
        shape, columns = weight.shape[-rank:], weight.shape[-1] // groups
        depth = int(np.prod(shape[:-1]))
        grouped = weight.reshape(-1, depth, groups, columns)
        if spare := -columns % _PANEL_WIDTH:
            grouped = np.pad(grouped, [(0, 0), (0, 0), (0, 0), (0, spare)])
        panels = grouped.reshape(len(grouped), depth, groups, -1, _PANEL_WIDTH)
        matrices = panels.transpose(0, 2, 3, 1, 4).reshape(-1, panels.shape[3], depth, _PANEL_WIDTH)
        return cls(jax.device_put(matrices), np.int32(0), shape, groups)

    def at(self, layer: Int[Array, ""]) -> Self:
        """The weight of one layer of a stack."""
        return dataclasses.replace(self, layer=layer.astype(jnp.int32))

    def product(
        self,
        values: Float32[Array, "batch time in_size"],
        valid: Int32[Array, "batch windows"],
        stride: int = 1,
        instruction_set: str = "",
    ) -> Float32[Array, "batch windows out_size"]:
        """Multiply each window of frames, read in place. One whose `valid` is 0 gives zeros."""
        (rows, time, size), groups, windows = values.shape, self.groups, valid.shape[1]
        by_group = jnp.moveaxis(values.reshape(rows, time, groups, size // groups), 2, 0)
        columns = self.matrices.shape[1] * _PANEL_WIDTH
        result = jax.ShapeDtypeStruct((groups * rows, windows, columns), jnp.float32)
        products = jax.ffi.ffi_call(registered("sonant_product"), result)(
            jax.lax.collapse(by_group, 0, 2),
            self.matrices,
            self.layer * groups + np.arange(groups, dtype=np.int32).repeat(rows),
            jnp.tile(valid, (groups, 1)),
            stride=np.int64(stride),
            instruction_set=instruction_set,
        )
        products = products.reshape(groups, rows, windows, columns)[..., : self.shape[-1] // groups]
        return jax.lax.collapse(jnp.moveaxis(products, 0, 2), 2, 4)


def native_attention(
    query: Float32[Array, "batch time heads size"],
    key: Float32[Array, "batch time heads size"],
    value: Float32[Array, "batch time heads size"],
    segments: Int32[Array, "batch time"],
    instruction_set: str = "",
) -> Float32[Array, "batch time heads size"]:
    """Scaled dot-product attention within each utterance. Padding costs nothing, and gives 0."""
    result = jax.ShapeDtypeStruct(query.shape, jnp.float32)
    return jax.ffi.ffi_call(registered("sonant_attention"), result)(
        query, key, value, segments, instruction_set=instruction_set
    )
