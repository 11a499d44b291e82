"""Calls the C++ matmuls that train a linear layer or a convolution: on a CPU, with float32 sums."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Int32

from sonant.kernels.ffi import bfloat16_products, call, trains_natively
from sonant.kernels.matmul import PANEL_WIDTH


def suits_dense(values: Array, in_size: int, out_size: int) -> bool:
    """Whether a layer of these widths should give `values` to the kernel."""
    return trains_natively(values) and in_size % PANEL_WIDTH == out_size % PANEL_WIDTH == 0


def dense(
    frames: Float32[Array, "time in_size"],
    weight: Float32[Array, "window_times_in_size out_size"],
    bias: Float32[Array, " out_size"] | None,
    valid: Int32[Array, " windows"],
    instruction_set: str = "",
) -> Float32[Array, "windows out_size"]:
    """`window @ weight + bias` for the window that starts at each frame and fits in `frames`.

    A window has as many values as `weight` has rows, and may end inside a frame. One whose `valid`
    is 0 costs nothing, is not read, and gives zeros. There is a first derivative, in reverse mode.
    """
    weight, bias = jax.tree.map(lambda each: each.astype(jnp.float32), (weight, bias))
    options = _Options(bool(bfloat16_products.value), instruction_set)
    return _dense(frames, weight, bias, valid.astype(jnp.int32), options)


class _Options(NamedTuple):
    allow_bfloat16: bool
    instruction_set: str


def _forward(
    frames: Array,
    weight: Array,
    bias: Array | None,
    valid: Array,
    options: _Options,
    transposed: bool = False,
) -> Array:
    shape = len(valid), weight.shape[0 if transposed else 1]
    arrays = frames, weight, jnp.zeros(0, jnp.float32) if bias is None else bias, valid
    return call("sonant_dense", [shape], *arrays, transposed=transposed, **options._asdict())[0]


_dense = jax.custom_vjp(lambda *arguments: _forward(*arguments), nondiff_argnums=(4,))


def _backward(options: _Options, saved: tuple[Any, ...], cotangent: Array) -> tuple[Any, ...]:
    frames, weight, bias, valid = saved
    shapes, size = [weight.shape, weight.shape[1:]], frames.shape[1]
    window = -(-len(weight) // size)
    weight_grad, bias_grad = call(
        "sonant_dense_gradient", shapes, frames, cotangent, valid, **options._asdict()
    )
    if window == 1 or len(weight) % size:  # The gradient of each window, added to its frames.
        windows = _forward(cotangent, weight, None, valid, options, transposed=True)
        parts = jnp.split(windows, list(range(size, len(weight), size)), axis=1)
        spare = len(frames) - len(valid)
        frames_grad = functools.reduce(
            jnp.add,
            (jnp.pad(x, [(n, spare - n), (0, size - x.shape[1])]) for n, x in enumerate(parts)),
        )
    else:  # The same convolution, backwards in time.
        padded = jnp.pad(jnp.where(valid[:, None], cotangent, 0), [(window - 1,) * 2, (0, 0)])
        taps = weight.reshape(window, -1, weight.shape[1])[::-1].swapaxes(1, 2)
        every = jnp.ones(len(frames), jnp.int32)
        frames_grad = _forward(padded, jax.lax.collapse(taps, 0, 2), None, every, options)
    return frames_grad, weight_grad, None if bias is None else bias_grad, None


_dense.defvjp(lambda *arguments: (_forward(*arguments), arguments[:4]), _backward)
