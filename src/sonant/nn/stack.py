"""Many layers of one shape, compiled once."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.noise import is_training
from sonant.kernels.ffi import native_training
from sonant.kernels.matmul import PackedWeights
from sonant.nn.window import Window

_MOST_UNROLLED = 4
_LOW_RANK = 64


class Stack(eqx.Module):
    """`count` layers that keep the shape of their input, applied one after another.

    Their weights are stacked on a first axis and scanned, so XLA compiles one layer, however many
    there are.

    Args:
        build: `build(key=...)` makes one layer.
        drop: In training, each utterance skips each layer with this probability: LayerDrop (Fan
            et al., 2020), drawn by utterance so that no layout of the batch changes it.
        remat: Keep only each layer's input for the gradient, and compute the rest again.
    """

    layers: Any
    count: int = eqx.field(static=True)
    drop: float = eqx.field(static=True)
    remat: bool = eqx.field(static=True)

    def __init__(
        self,
        build: Callable[..., Any],
        count: int,
        *,
        drop: float = 0.0,
        remat: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        checks.count("count", count)
        checks.between("drop", drop, 0, 1, open_high=True)
        self.layers = jax.vmap(lambda part: build(key=part))(jax.random.split(key, count))
        self.count, self.drop, self.remat = count, drop, remat

    @property
    def window(self) -> Window:
        # Each layer zeroes its padding, so the gap that one needs serves them all.
        return getattr(self.layers, "window", Window(1))

    @property
    def streams(self) -> bool:
        """Whether `init_state` and `step` can be used, as they can if its layers stream."""
        return streams(self.layers)

    @property
    def chunk(self) -> int | None:
        """The number of frames that each step must be a multiple of, if its layers have one."""
        return getattr(self.layers, "chunk", None)

    def __call__(self, x: Seq, noise: Noise | None = None, **context: Any) -> Seq:
        """Every layer also gets the `context`, such as the `memory` of cross attention."""

        def run(layer: Any, x: Seq, _: None, noise: Noise | None) -> tuple[Seq, None]:
            return layer(x, noise, **context), None

        return self._scan(run, x, None, noise)[0]

    def scan(
        self, body: Callable[[Any, Any, Array], tuple[Any, Any]], carry: Any
    ) -> tuple[Any, Any]:
        """`jax.lax.scan` over the layers, for inference, with `body(carry, layer, index)`."""
        packed, sliced = eqx.partition(self.layers, _is_packed, is_leaf=_is_packed)

        def apply(carry: Any, item: tuple[Any, Array]) -> tuple[Any, Any]:
            return body(carry, _one_layer(packed, *item), item[1])

        return jax.lax.scan(apply, carry, (sliced, jnp.arange(self.count)))

    def outputs(self, x: Seq, counts: Sequence[int], **context: Any) -> list[Seq]:
        """The output of the first so many layers, for each of `counts`, in one pass."""
        checks.between("counts", counts, 0, self.count)
        last = max(counts)
        keeps_all = any(0 < count < last for count in counts)

        def run(layer: Any, x: Seq, *_: None) -> tuple[Seq, Array | None]:
            y = layer(x, **context)
            return y, y.values if keeps_all else None

        y, every = self._scan(run, x, None, None, last)
        ends = {last: y, 0: x.with_values(x.values)}
        return [ends[n] if n in ends else x.with_values(every[n - 1]) for n in counts]

    def init_state(self, batch_size: int) -> Any:
        """The states of the layers, stacked on a first axis."""
        if not self.streams:
            raise ValueError("a Stack streams only if build makes layers that do")
        packed, sliced = eqx.partition(self.layers, _is_packed, is_leaf=_is_packed)

        def start(rest: Any) -> Any:
            return eqx.combine(rest, packed, is_leaf=_is_packed).init_state(batch_size)

        return jax.vmap(start, axis_size=self.count)(sliced)

    def step(self, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, Any]:
        """Continue each row's stream with the valid frames of `x`."""
        return self._scan(lambda layer, *rest: layer.step(*rest), x, state, noise)

    def _scan(
        self,
        run: Callable[..., tuple[Seq, Any]],
        x: Seq,
        state: Any,
        noise: Noise | None,
        count: int | None = None,
    ) -> tuple[Seq, Any]:
        checks.instance("x", x, Seq)
        packed, sliced = eqx.partition(self.layers, _is_packed, is_leaf=_is_packed)

        def apply(values: Array, item: tuple[Any, Any, Array]) -> tuple[Array, Any]:
            rest, state, index = item
            layer, before = _one_layer(packed, rest, index), Seq(values, x.segments, x.packed)
            y, state = run(layer, before, state, Noise.at(noise, index))
            checks.equal("the shape of a stacked layer's output", y.values.shape, values.shape)
            if self.drop and is_training(noise):
                draws = noise.site("drop").site(index).per_utterance(x, *(1,) * (values.ndim - 2))
                y = y.with_values(jnp.where(draws < self.drop, before.cleaned(), y.values))
            return y.values, state

        # On a CPU, a loop copies all that the gradient needs in and out of stacked arrays. So a
        # short one is unrolled, and a long one keeps only what is costly to compute again.
        body, native = apply, bool(native_training.value) and not self.remat
        unroll = native and self.count <= _MOST_UNROLLED
        if self.remat or (native and not unroll):
            body = jax.checkpoint(apply, prevent_cse=False, policy=_is_costly if native else None)
        items = sliced, state, jnp.arange(self.count)
        items = items if count is None else jax.tree.map(lambda each: each[:count], items)
        values, state = jax.lax.scan(body, x.values, items, unroll=unroll)
        return Seq(values, x.segments, x.packed), state


def restacked(layers: Any, *, drop: float = 0.0, remat: bool = False) -> Stack:
    """A `Stack` of layers whose weights are stacked already, such as a slice of another's."""
    count = len(jax.tree.leaves(layers)[0])
    stack = jax.eval_shape(
        lambda: Stack(lambda key: (), count, drop=drop, remat=remat, key=jax.random.key(0))
    )
    return eqx.tree_at(lambda each: each.layers, stack, layers)


def streams(layer: Any) -> bool:
    """Whether a layer has `init_state` and `step`, and does not say that it cannot use them."""
    return getattr(layer, "streams", hasattr(layer, "init_state") and hasattr(layer, "step"))


def _one_layer(packed: Any, rest: Any, index: Array) -> Any:
    """Packed weights are not sliced, which would copy them, but told their index."""
    chosen = jax.tree.map(lambda each: each.at(index), packed, is_leaf=_is_packed)
    return eqx.combine(rest, chosen, is_leaf=_is_packed)


def _is_costly(primitive: Any, *operands: Any, target_name: str = "", **_: Any) -> bool:
    is_low_rank = target_name == "sonant_dense" and operands[1].shape[0] <= _LOW_RANK
    if is_low_rank or target_name == "sonant_activation":
        return False
    return primitive.name in ("ffi_call", "dot_general", "conv_general_dilated")


def _is_packed(node: Any) -> bool:
    return isinstance(node, PackedWeights)
