"""Weights laid out for the C++ matrix product, and calls of it: on a CPU, with no derivative."""

import ctypes
import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Float32, Int, Int32, Shaped

from sonant.kernels import library
from sonant.kernels.targets import registered

Precision = Literal["float32", "bfloat16", "int8"]

# native/work.h describes the layout.
_PANEL_WIDTH, _WORD_BYTES, _ALIGNMENT = 16, 4, 64
_DEPTH_STEPS = {"float32": 1, "bfloat16": 32, "int8": 256}
# Each holds a copy of its weights, so more would raise the peak of memory.
_LAYERS_AT_ONCE = 2


class PackedWeights(eqx.Module):
    """The weight of a linear layer or a convolution, laid out for the native product.

    Attributes:
        matrices: One for each group of each layer, cut into panels of 16 columns.
        balance: For int8, what each input is multiplied by before it is rounded.
        scales: What each column is multiplied by: 1, unless it is int8.
        totals: The sum of each column of int8.
        layer: Which of several stacked layers this is. Choosing by index copies nothing.
        shape: That of one layer's weight: `[in_size, out_size]`, after a convolution's window.
    """

    matrices: Shaped[Array, "matrices panels words 16 values_per_word"]
    balance: Float32[Array, "matrices depth"]
    scales: Float32[Array, "matrices columns"]
    totals: Int32[Array, "matrices columns"]
    layer: Int32[ArrayLike, ""]
    shape: tuple[int, ...] = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    @classmethod
    def of(cls, weight: Any, rank: int, groups: int = 1, precision: Precision = "float32") -> Self:
        """Lay out a weight of `rank` axes, or a stack of them, which is read a layer at a time."""
        if isinstance(weight, cls):
            return weight
        shape, stacked = weight.shape[-rank:], len(weight.shape) > rank
        depth, columns, dtype = math.prod(shape[:-1]), shape[-1] // groups, jnp.dtype(precision)
        per_word, count = (
            _WORD_BYTES // dtype.itemsize,
            groups * (weight.shape[0] if stacked else 1),
        )
        padded, width = _round_up(depth, _DEPTH_STEPS[precision]), _round_up(columns, _PANEL_WIDTH)
        words = padded // per_word
        arrays: list[Any] = [
            _aligned((count, width // _PANEL_WIDTH, words, _PANEL_WIDTH, per_word), dtype),
            np.zeros((count, padded if precision == "int8" else 0), np.float32),
            np.ones((count, width), np.float32),
            np.zeros((count, width), np.int32),
        ]

        def lay_out(layer: int) -> None:
            whole = np.asarray(weight[layer] if stacked else weight, np.float32)
            by_group = whole.reshape(depth, groups, columns).swapaxes(0, 1)
            for index, matrix in enumerate(by_group, layer * groups):
                _lay_out(matrix, precision, words, [array[index] for array in arrays])

        if isinstance(weight, jax.core.Tracer):
            assert precision == "float32", "only a weight that is known can be rounded"
            arrays[0] = _traced_panels(weight.reshape(-1, depth, groups, columns))
        else:
            with ThreadPoolExecutor(_LAYERS_AT_ONCE) as threads:
                list(threads.map(lay_out, range(count // groups)))
        matrices, balance, scales, totals = jax.device_put(arrays)
        return cls(matrices, balance, scales, totals, np.int32(0), shape, groups)

    @property
    def is_rounded(self) -> bool:
        return self.matrices.dtype != jnp.float32

    def at(self, layer: Int[Array, ""]) -> Self:
        """The weight of one layer of a stack."""
        return dataclasses.replace(self, layer=layer.astype(jnp.int32))

    def product(
        self,
        values: Float[Array, "batch time in_size"],
        valid: Int32[Array, "batch windows"],
        stride: int = 1,
        *,
        gain: Float[Array, "*#batch out_size"] | None = None,
        bias: Float[Array, "*#batch out_size"] | None = None,
        gelu: bool = False,
        instruction_set: str = "",
    ) -> Float32[Array, "batch windows out_size"]:
        """`window @ weight * gain + bias` for each window of frames, and then GELU if it is wanted.

        A window whose `valid` is 0 is not read, and gives zeros.
        """
        (rows, time, size), groups, windows = values.shape, self.groups, valid.shape[1]
        width, columns = self.shape[-1] // groups, self.scales.shape[1]

        def by_group(vector: Array) -> Array:
            whole = jnp.broadcast_to(vector, (rows, groups * width)).reshape(rows, groups, width)
            parts = whole.swapaxes(0, 1).reshape(groups * rows, width).astype(jnp.float32)
            return jnp.pad(parts, [(0, 0), (0, columns - width)]) if columns > width else parts

        inputs = jnp.moveaxis(values.reshape(rows, time, groups, size // groups), 2, 0)
        which = self.layer * groups + np.arange(groups, dtype=np.int32).repeat(rows)
        scales = jax.lax.dynamic_slice_in_dim(self.scales, self.layer * groups, groups)
        scales = jnp.repeat(scales, rows, axis=0)
        result = jax.ShapeDtypeStruct((groups * rows, windows, columns), jnp.float32)
        products = jax.ffi.ffi_call(registered("sonant_product"), result)(
            jax.lax.collapse(inputs, 0, 2).astype(jnp.float32),
            self.matrices,
            self.balance,
            self.totals,
            which,
            jnp.tile(valid, (groups, 1)).astype(jnp.int32),
            scales if gain is None else scales * by_group(gain),
            jnp.zeros_like(scales) if bias is None else by_group(bias),
            depth=np.int64(math.prod(self.shape[:-1])),
            stride=np.int64(stride),
            gelu=gelu,
            instruction_set=instruction_set,
        )
        products = products.reshape(groups, rows, windows, columns)[..., :width]
        return jax.lax.collapse(jnp.moveaxis(products, 0, 2), 2, 4)


class _Weights(ctypes.Structure):
    """`Weights` of native/work.h."""

    _fields_ = (
        ("precision", ctypes.c_int),
        ("values", ctypes.c_void_p),
        ("sizes", ctypes.c_int64 * 5),
        ("results", ctypes.c_void_p * 4),
    )


def _lay_out(matrix: np.ndarray, precision: Precision, words: int, into: list[np.ndarray]) -> None:
    loaded = library.load()
    assert isinstance(loaded, library.Library)
    strides = (stride // matrix.itemsize for stride in matrix.strides)
    work = _Weights(
        get_args(Precision).index(precision),
        matrix.ctypes.data,
        (*matrix.shape, *strides, words),
        tuple(array.ctypes.data for array in into),
    )
    if loaded.symbols.sonant_lay_out(ctypes.byref(work)) == 0:
        raise MemoryError("no memory to lay out a model's weights")


def _traced_panels(weight: Float32[Array, "layers depth groups columns"]) -> Array:
    layers, depth, groups, columns = weight.shape
    padded = jnp.pad(weight, [(0, 0)] * 3 + [(0, -columns % _PANEL_WIDTH)])
    panels = padded.reshape(layers, depth, -1, _PANEL_WIDTH).swapaxes(1, 2)
    return panels.reshape(layers * groups, -1, depth, _PANEL_WIDTH, 1)


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can use in place, so that a weight is in memory only once."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
