"""Long short-term memory (Hochreiter and Schmidhuber, 1997), as a cell and as a layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypedDict, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast, varying_like
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.nn.linear import add_bias, check_width, fan_in_uniform, precision_for_size


class LSTMState(NamedTuple):
    """The output h and the cell c."""

    output: Float[Array, "batch out_size"]
    cell: Float[Array, "batch hidden_size"]


class LSTMCell(eqx.Module):
    """One step, on plain `[batch, size]` arrays. With a = [inputs, h] @ weight + bias:

        c' = clip(sigmoid(a_f + forget_bias) c + sigmoid(a_i) tanh(a_g), ±cell_cap)
        h' = (sigmoid(a_o) tanh(c')) @ projection_weight

    The columns of `weight` are the blocks g, i, f and o, or g, f and o if the gates are coupled.

    Args:
        in_size: The width of the input, or of each of several.
        hidden_size: The width of c.
        projection_size: The width of h, if it is projected (Sak et al., 2014).
        cell_cap: None leaves c unclipped.
        forget_bias: A constant, which is not learned.
        output_tanh: If false, h' is made from c' itself.
        coupled: The input gate is 1 minus the forget gate (Greff et al., 2017).
        zoneout: In training, the chance that each element of h and c keeps its old value. In
            evaluation, the share of the old value in the new (Krueger et al., 2017).
    """

    weight: Float[Array, "in_size+out_size gates"] | PackedWeights
    bias: Float[Array, " gates"]
    projection_weight: Float[Array, "hidden_size out_size"] | None
    in_sizes: tuple[int, ...] = eqx.field(static=True)
    hidden_size: int = eqx.field(static=True)
    out_size: int = eqx.field(static=True)
    cell_cap: float | None = eqx.field(static=True)
    forget_bias: float = eqx.field(static=True)
    output_tanh: bool = eqx.field(static=True)
    coupled: bool = eqx.field(static=True)
    zoneout: float = eqx.field(static=True)

    def __init__(
        self,
        in_size: int | Sequence[int],
        hidden_size: int,
        *,
        projection_size: int | None = None,
        cell_cap: float | None = 10.0,
        forget_bias: float = 0.0,
        output_tanh: bool = True,
        coupled: bool = False,
        zoneout: float = 0.0,
        key: PRNGKeyArray,
    ) -> None:
        self.in_sizes = tuple(in_size) if isinstance(in_size, Sequence) else (in_size,)
        self.hidden_size = hidden_size
        self.out_size = hidden_size if projection_size is None else projection_size
        for size in self.in_sizes or (0,):
            checks.count("in_size", size)
        checks.count("hidden_size", hidden_size)
        checks.count("projection_size", self.out_size)
        if cell_cap is not None:
            checks.greater("cell_cap", cell_cap, 0)
        checks.between("forget_bias", forget_bias, -jnp.inf, jnp.inf, open_low=True, open_high=True)
        checks.between("zoneout", zoneout, 0, 1)
        weight_key, projection_key = jax.random.split(key)
        shape = (sum(self.in_sizes) + self.out_size, (3 if coupled else 4) * hidden_size)
        self.weight = fan_in_uniform(weight_key, shape, shape[0])
        self.bias = jnp.zeros(shape[1], jnp.float32)
        self.projection_weight = (
            None
            if projection_size is None
            else fan_in_uniform(projection_key, (hidden_size, projection_size), hidden_size)
        )
        self.cell_cap, self.forget_bias, self.zoneout = cell_cap, forget_bias, zoneout
        self.output_tanh, self.coupled = output_tanh, coupled

    def init_state(self, batch_size: int) -> LSTMState:
        """Zeros, in at least float32."""
        shapes = ((batch_size, self.out_size), (batch_size, self.hidden_size))
        return LSTMState(*(upcast(jnp.zeros(shape, self.bias.dtype)) for shape in shapes))

    def __call__(
        self,
        inputs: ArrayLike | Sequence[ArrayLike],
        state: LSTMState,
        *,
        mask: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        draws: ArrayLike | None = None,
    ) -> LSTMState:
        """The next state, in the dtype of this one.

        Args:
            inputs: `[batch, size]`, or a list with one for each declared size.
            state: The state before the step.
            mask: `[batch]`. A row where it is false keeps its state, and ignores `reset`.
            reset: `[batch]`. A row where it is true starts from zeros.
            draws: In training, uniform `[batch, out_size + hidden_size]` draws for zoneout.
        """
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        arrays, rows = [jnp.asarray(each) for each in listed], len(state[0])
        valid = _flags("mask", mask, (rows,), True)[:, None]
        restart = _flags("reset", reset, (rows,), False)[:, None]
        if draws is not None:
            draws = jnp.asarray(draws)
            checks.equal("the shape of draws", draws.shape, (rows, self.state_size))
            draws = draws[:, None]
        checks.equal("the number of inputs", len(arrays), len(self.in_sizes))
        for array, size in zip(arrays, self.in_sizes, strict=True):
            checks.equal("the shape of an input", array.shape, (rows, size))
        frame = jnp.concatenate(arrays, axis=-1)[:, None]
        return self._unroll(frame, state, valid, restart, draws)[1]

    def over(self, x: Seq) -> Seq:
        """The outputs for each utterance, from a state of zeros."""
        return x.with_values(_run(self, x, None)[0])

    def for_inference(self, precision: Precision = "float32") -> Self:
        """This cell on the native matmul, which skips masked rows, for inference on a CPU."""
        precision = precision_for_size(precision, self.weight.shape)
        packed = PackedWeights.pack(self.weight, rank=2, precision=precision)
        return eqx.tree_at(lambda cell: cell.weight, self, packed)

    @property
    def state_size(self) -> int:
        """The number of elements in h and c together."""
        return self.out_size + self.hidden_size

    def _unroll(
        self,
        inputs: Float[Array, "batch time size"],
        state: LSTMState,
        mask: Bool[Array, "batch time"],
        reset: Bool[Array, "batch time"],
        draws: Float[Array, "batch time state_size"] | None,
    ) -> tuple[Float[Array, "batch time out_size"], LSTMState]:
        state = LSTMState(*map(jnp.asarray, state))
        shapes = [(len(mask), self.out_size), (len(mask), self.hidden_size)]
        checks.equal("the shapes of state", [part.shape for part in state], shapes)
        frames, weight = upcast(jnp.where(mask[..., None], inputs, 0)), self.weight
        if not isinstance(weight, PackedWeights):
            # The inputs of all steps are multiplied at once, which leaves only h to the loop.
            from_input, from_output = jnp.split(weight.astype(frames.dtype), [frames.shape[-1]])
            frames = add_bias(frames @ from_input, self.bias)

        def gates(frame: Array, output: Array, valid: Array) -> Array:
            if isinstance(weight, PackedWeights):
                joined = jnp.concatenate([frame, output], axis=-1)
                return weight.matmul(joined[None], valid[None], bias=self.bias)[0]
            return frame + output @ from_output

        def advance(state: LSTMState, step: tuple[Array, ...]) -> tuple[LSTMState, Array]:
            frame, valid, restart, draws = step
            # A padded step starts from zeros too, so that its discarded result is finite.
            old = LSTMState(*(jnp.where((valid & ~restart)[:, None], s, 0) for s in state))
            new = self._zoneout(old, self._next(gates(frame, old.output, valid), old), draws)
            kept = jax.tree.map(lambda n, s: jnp.where(valid[:, None], n, s), new, state)
            return kept, new.output

        start = LSTMState(*(varying_like(part.astype(frames.dtype), frames) for part in state))
        steps = jax.tree.map(lambda each: each.swapaxes(0, 1), (frames, mask, reset, draws))
        last, outputs = jax.lax.scan(advance, start, steps)
        return outputs.swapaxes(0, 1), jax.tree.map(lambda a, b: a.astype(b.dtype), last, state)

    def _next(self, gates: Array, old: LSTMState) -> LSTMState:
        candidate, *write, forget, output = jnp.split(gates, 3 if self.coupled else 4, axis=-1)
        forget_gate = jax.nn.sigmoid(forget + self.forget_bias)
        input_gate = 1 - forget_gate if self.coupled else jax.nn.sigmoid(write[0])
        cell = forget_gate * old.cell + input_gate * jnp.tanh(candidate)
        if self.cell_cap is not None:
            cell = jnp.clip(cell, -self.cell_cap, self.cell_cap)
        hidden = jax.nn.sigmoid(output) * (jnp.tanh(cell) if self.output_tanh else cell)
        if self.projection_weight is not None:
            hidden = hidden @ self.projection_weight.astype(hidden.dtype)
        return LSTMState(hidden, cell)

    def _zoneout(self, old: LSTMState, new: LSTMState, draws: Array | None) -> LSTMState:
        if not self.zoneout:
            return new
        if draws is None:
            return jax.tree.map(lambda o, n: self.zoneout * o + (1 - self.zoneout) * n, old, new)
        keeps = LSTMState(*jnp.split(draws < self.zoneout, [self.out_size], axis=-1))
        return jax.tree.map(jnp.where, keeps, old, new)


class _CellOptions(TypedDict, total=False):
    projection_size: int | None
    cell_cap: float | None
    forget_bias: float
    output_tanh: bool
    coupled: bool
    zoneout: float


class LSTM(eqx.Module):
    """An `LSTMCell`, with any of its options, run over each utterance from a state of zeros.

    It takes a `Seq`, or a list of them that share their segments. If it is `bidirectional`, a
    second cell runs backwards, and its outputs follow the first's on the last axis.
    """

    forward: LSTMCell
    backward: LSTMCell | None

    def __init__(
        self,
        in_size: int | Sequence[int],
        hidden_size: int,
        *,
        bidirectional: bool = False,
        key: PRNGKeyArray,
        **options: Unpack[_CellOptions],
    ) -> None:
        keys = jax.random.split(key, 1 + bool(bidirectional))
        cells = [LSTMCell(in_size, hidden_size, **options, key=part) for part in keys]
        self.forward, self.backward = cells[0], cells[1] if bidirectional else None

    @property
    def streams(self) -> bool:
        """Whether `init_state` and `step` can be used."""
        return self.backward is None

    def __call__(self, x: Seq | Sequence[Seq], noise: Noise | None = None) -> Seq:
        x = self._joined(x)
        values, _ = _run(self.forward, x, Noise.at(noise, "forward"))
        if self.backward is not None:
            flipped = jax.tree.map(lambda each: each[:, ::-1], x)
            reverse, _ = _run(self.backward, flipped, Noise.at(noise, "backward"))
            values = jnp.concatenate([values, reverse[:, ::-1]], axis=-1)
        return x.with_values(values)

    def init_state(self, batch_size: int) -> LSTMState:
        """The state at the start of each stream."""
        self._check_streams()
        return self.forward.init_state(batch_size)

    def step(
        self,
        x: Seq | Sequence[Seq],
        state: LSTMState,
        noise: Noise | None = None,
        *,
        reset: ArrayLike | None = None,
    ) -> tuple[Seq, LSTMState]:
        """Continue each row's stream. Returns the outputs, and the state after its last frame.

        The state is zeroed before each valid frame where `reset` `[batch, time]` is true, and
        before each further utterance of a packed row.
        """
        self._check_streams()
        x = self._joined(x)
        values, state = _run(self.forward, x, Noise.at(noise, "forward"), state, reset)
        return x.with_values(values), state

    def for_inference(self, precision: Precision = "float32") -> Self:
        """Itself: unpacked, a cell reads its input weights once for all the frames."""
        return self

    def _check_streams(self) -> None:
        if not self.streams:
            raise ValueError("an LSTM cannot stream with bidirectional=True")

    def _joined(self, x: Seq | Sequence[Seq]) -> Seq:
        inputs: list[Any] = list(x) if isinstance(x, list | tuple) else [x]
        checks.equal("the number of inputs", len(inputs), len(self.forward.in_sizes))
        for each, size in zip(inputs, self.forward.in_sizes, strict=True):
            check_width(each, size, rank=3)
            inputs[0].check_aligned(each)
        return inputs[0].with_values(jnp.concatenate([each.cleaned() for each in inputs], axis=-1))


def _run(
    cell: LSTMCell,
    x: Seq,
    noise: Noise | None,
    state: LSTMState | None = None,
    reset: ArrayLike | None = None,
) -> tuple[Array, LSTMState]:
    state = cell.init_state(len(x.segments)) if state is None else state
    restarts = x.restarts | _flags("reset", reset, x.segments.shape, False)
    draws = None
    if noise is not None and cell.zoneout:
        x, draws = noise.flag_missing_ids(x), noise.per_frame(x, cell.state_size)
    values, state = cell._unroll(x.values, state, x.mask, restarts, draws)
    return values.astype(x.values.dtype), state


def _flags(name: str, flags: ArrayLike | None, shape: tuple[int, ...], default: bool) -> Array:
    array = jnp.full(shape, default) if flags is None else jnp.asarray(flags) != 0
    checks.equal(f"the shape of {name}", array.shape, shape)
    return array
