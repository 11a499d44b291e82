"""Packed weights, and the C++ matmul that reads them on a CPU. The weights have no gradient."""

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
from sonant.kernels.ffi import registered

Precision = Literal["float32", "bfloat16", "int8"]
NativeActivation = Literal["", "gelu", "relu", "silu"]

# native/kernels.h describes the layout.
PANEL_WIDTH = 16
_WORD_BYTES, _CHUNK_WORDS, _ALIGNMENT = 4, 16, 64
_HADAMARD = np.float32(-1) ** np.bitwise_count(np.bitwise_and.outer(*[np.arange(16)] * 2))
_DEPTH_STEPS = {"float32": 1, "bfloat16": 32, "int8": 256}
# A layer that is being packed holds a copy of its weights, so more would raise peak memory.
_LAYERS_AT_ONCE = 2


class PackedWeights(eqx.Module):
    """The weight of a linear layer or a convolution, packed for the native matmul.

    Attributes:
        matrices: One for each group of each layer, cut into panels of 16 columns.
        input_scales: For int8, what each input is multiplied by before it is quantised.
        scales: What each column is multiplied by: 1, unless it is int8.
        column_sums: The sum of each column of int8.
        layer: Which of several stacked layers this is. Choosing by index copies nothing.
        shape: That of one layer's weight: `[in_size, out_size]`, after a convolution's window.
    """

    matrices: Shaped[Array, "matrices panels words 16 values_per_word"]
    input_scales: Float32[Array, "matrices depth"]
    scales: Float32[Array, "matrices columns"]
    column_sums: Int32[Array, "matrices columns"]
    layer: Int32[ArrayLike, ""]
    shape: tuple[int, ...] = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    @classmethod
    def pack(
        cls, weight: Any, *, rank: int, groups: int = 1, precision: Precision = "float32"
    ) -> Self:
        """Pack a weight of `rank` axes, or a stack of them, which is read a layer at a time."""
        if isinstance(weight, cls):
            return weight
        shape, stacked = weight.shape[-rank:], len(weight.shape) > rank
        depth, columns, dtype = math.prod(shape[:-1]), shape[-1] // groups, jnp.dtype(precision)
        per_word = _WORD_BYTES // dtype.itemsize
        count = groups * (weight.shape[0] if stacked else 1)
        padded, width = _round_up(depth, _DEPTH_STEPS[precision]), _round_up(columns, PANEL_WIDTH)
        words = padded // per_word
        arrays: list[Any] = [
            _aligned((count, width // PANEL_WIDTH, words, PANEL_WIDTH, per_word), dtype),
            np.zeros((count, padded if precision == "int8" else 0), np.float32),
            np.ones((count, width), np.float32),
            np.zeros((count, width), np.int32),
        ]

        def pack_layer(layer: int) -> None:
            whole = np.asarray(weight[layer] if stacked else weight, np.float32)
            by_group = whole.reshape(depth, groups, columns).swapaxes(0, 1)
            for index, matrix in enumerate(by_group, layer * groups):
                _pack_matrix(matrix, precision, words, into=[array[index] for array in arrays])

        if isinstance(weight, jax.core.Tracer):
            assert precision == "float32", "a traced weight cannot be quantised"
            arrays[0] = _pack_traced(weight.reshape(-1, depth, groups, columns))
        else:
            with ThreadPoolExecutor(_LAYERS_AT_ONCE) as threads:
                list(threads.map(pack_layer, range(count // groups)))
        matrices, input_scales, scales, column_sums = jax.device_put(arrays)
        return cls(matrices, input_scales, scales, column_sums, np.int32(0), shape, groups)

    @property
    def is_quantized(self) -> bool:
        return self.matrices.dtype != jnp.float32

    def at(self, layer: Int[Array, ""]) -> Self:
        """The weight of one layer of a stack."""
        return dataclasses.replace(self, layer=layer.astype(jnp.int32))

    def columns(self, indices: Int[Array, "..."]) -> Float32[Array, "... in_size"]:
        """Some columns of a linear layer's weight, as they were rounded. Any others are NaN."""
        panels = self.matrices[self.layer, indices // PANEL_WIDTH, :, indices % PANEL_WIDTH]
        values, per_word = panels.astype(jnp.float32), panels.shape[-1]
        if per_word > 1:
            chunks = values.reshape(*indices.shape, -1, _CHUNK_WORDS, per_word)
            values = chunks.swapaxes(-1, -2)
        if per_word == 4:  # Undo `hadamard` of native/quantize.h, and both its scales.
            blocks = values.reshape(*indices.shape, -1, 16, 16)
            values = jnp.einsum("ij,...jk->...ik", _HADAMARD, blocks).reshape(*indices.shape, -1)
            values *= self.scales[self.layer, indices][..., None]
            values *= jnp.broadcast_to(self.input_scales[self.layer], values.shape)
        is_known = (indices >= 0) & (indices < self.shape[1])
        values = values.reshape(*indices.shape, -1)[..., : self.shape[0]]
        return jnp.where(is_known[..., None], values, jnp.nan)

    def matmul(
        self,
        values: Float[Array, "batch time in_size"],
        valid: Int32[Array, "batch windows"],
        stride: int = 1,
        *,
        gain: Float[Array, "*#batch out_size"] | None = None,
        bias: Float[Array, "*#batch out_size"] | None = None,
        activation: NativeActivation = "",
        instruction_set: str = "",
    ) -> Float32[Array, "batch windows out_size"]:
        """`activation(window @ weight * gain + bias)` for each window of frames.

        A window whose `valid` is 0 is not read, and gives zeros.
        """
        (rows, time, size), groups, windows = values.shape, self.groups, valid.shape[1]
        width, columns = self.shape[-1] // groups, self.scales.shape[1]

        def by_group(vector: Array) -> Array:
            whole = jnp.broadcast_to(vector, (rows, groups * width)).reshape(rows, groups, width)
            parts = whole.swapaxes(0, 1).reshape(groups * rows, width).astype(jnp.float32)
            return jnp.pad(parts, [(0, 0), (0, columns - width)]) if columns > width else parts

        inputs = jnp.moveaxis(values.reshape(rows, time, groups, size // groups), 2, 0)
        matrix_ids = self.layer * groups + np.arange(groups, dtype=np.int32).repeat(rows)
        scales = jax.lax.dynamic_slice_in_dim(self.scales, self.layer * groups, groups)
        scales = jnp.repeat(scales, rows, axis=0)
        result = jax.ShapeDtypeStruct((groups * rows, windows, columns), jnp.float32)
        outputs = jax.ffi.ffi_call(registered("sonant_matmul"), result)(
            jax.lax.collapse(inputs, 0, 2).astype(jnp.float32),
            self.matrices,
            self.input_scales,
            self.column_sums,
            matrix_ids,
            jnp.tile(valid, (groups, 1)).astype(jnp.int32),
            scales if gain is None else scales * by_group(gain),
            jnp.zeros_like(scales) if bias is None else by_group(bias),
            depth=np.int64(math.prod(self.shape[:-1])),
            stride=np.int64(stride),
            activation=activation,
            instruction_set=instruction_set,
        )
        outputs = outputs.reshape(groups, rows, windows, columns)[..., :width]
        return jax.lax.collapse(jnp.moveaxis(outputs, 0, 2), 2, 4)


class FrozenWeights(eqx.Module):
    """The weight of a linear layer that gradients pass through, as they do above an adapter.

    It is packed twice, since the gradient of the input is a matmul with its transpose.
    """

    forward: PackedWeights
    backward: PackedWeights

    @classmethod
    def pack(cls, weight: Any, precision: Precision) -> Self:
        """Pack a matrix, or a stack of them."""
        # In int8 a gradient loses its small channels, and those meet a Transformer's few huge
        # activations. Training then drifts where it cannot see, and Whisper's loss triples.
        backward = "bfloat16" if precision == "int8" else precision
        return cls(
            PackedWeights.pack(np.asarray(weight), rank=2, precision=precision),
            PackedWeights.pack(np.asarray(weight).swapaxes(-1, -2), rank=2, precision=backward),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.forward.shape

    def matmul(
        self,
        frames: Float[Array, "time in_size"],
        valid: Int32[Array, " time"],
        bias: Float[Array, " out_size"] | None,
    ) -> Float32[Array, "time out_size"]:
        """`frames @ weight + bias`. Only the frames have a derivative, in reverse mode."""
        return _frozen_matmul(frames.astype(jnp.float32), valid, self, bias)


@jax.custom_vjp
def _frozen_matmul(
    frames: Array, valid: Array, weights: FrozenWeights, bias: Array | None
) -> Array:
    return weights.forward.matmul(frames[None], valid[None], bias=bias)[0]


def _frozen_backward(saved: tuple[Array, FrozenWeights], cotangent: Array) -> tuple[Any, ...]:
    valid, weights = saved
    return weights.backward.matmul(cotangent[None], valid[None])[0], None, None, None


_frozen_matmul.defvjp(
    lambda *arguments: (_frozen_matmul.fun(*arguments), arguments[1:3]), _frozen_backward
)


class _WeightsToPack(ctypes.Structure):
    """`WeightsToPack` of native/kernels.h."""

    _fields_ = (
        ("precision", ctypes.c_int),
        ("values", ctypes.c_void_p),
        ("sizes", ctypes.c_int64 * 5),
        ("results", ctypes.c_void_p * 4),
    )


def _pack_matrix(
    matrix: np.ndarray, precision: Precision, words: int, into: list[np.ndarray]
) -> None:
    loaded = library.load()
    assert isinstance(loaded, library.Library)
    strides = (stride // matrix.itemsize for stride in matrix.strides)
    arguments = _WeightsToPack(
        get_args(Precision).index(precision),
        matrix.ctypes.data,
        (*matrix.shape, *strides, words),
        tuple(array.ctypes.data for array in into),
    )
    if loaded.symbols.sonant_pack_weights(ctypes.byref(arguments)) == 0:
        raise MemoryError("no memory to pack a model's weights")


def _pack_traced(weight: Float32[Array, "layers depth groups columns"]) -> Array:
    layers, depth, groups, columns = weight.shape
    padded = jnp.pad(weight, [(0, 0)] * 3 + [(0, -columns % PANEL_WIDTH)])
    panels = padded.reshape(layers, depth, -1, PANEL_WIDTH).swapaxes(1, 2)
    return panels.reshape(layers * groups, -1, depth, PANEL_WIDTH, 1)


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can use in place, so that a weight is in memory only once."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
