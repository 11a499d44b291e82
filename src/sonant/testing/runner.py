"""Running a layer and its gradient on a layout: plainly, as a stream, or on several devices."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio, Seq, WeightedSum
from sonant.core.compiler import cpu_options, with_full_precision
from sonant.testing.layouts import Layout

_AXIS = "rows"
# A program runs only a few times, so optimising it would cost more than it saves.
_COMPILER_OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}

# By name, the results that have frames, and those that are summed over the batch.
_Arrays = tuple[dict[str, Seq], dict[str, Array]]


class Results(NamedTuple):
    """What a layer gave, in float64 and sorted by utterance, so that layouts can be compared.

    Attributes:
        utterances: Outputs and input gradients, for each utterance.
        padding: The same for the whole batch, with its valid frames zeroed.
        totals: What is summed over the batch: the gradients of weights, and a loss's `Ratio`.
    """

    utterances: dict[str, dict[int, np.ndarray]]
    padding: dict[str, np.ndarray]
    totals: dict[str, np.ndarray]

    @classmethod
    def of(cls, layout: Layout, frames: Mapping[str, Seq], totals: Mapping[str, Any]) -> "Results":
        results = cls({}, {}, {name: np.asarray(a, np.float64) for name, a in totals.items()})
        # Outputs first, since a wrong output explains a wrong gradient.
        for name in sorted(frames, key=lambda name: name != "output"):
            values, segments = np.array(frames[name].values, np.float64), frames[name].segments
            results.utterances[name] = {
                index: values[row, segments[row] == segment]
                for index, (row, segment, _) in layout.places.items()
            }
            for row, segment, _ in layout.places.values():
                values[row, segments[row] == segment] = 0
            results.padding[name] = values
        return results

    def of_empty_batch(self) -> "Results":
        """What a batch of empty rows must give."""
        totals = {name: np.zeros_like(total) for name, total in self.totals.items()}
        return Results({name: {} for name in self.utterances}, {}, totals)

    def first_nan(self) -> str | None:
        """What holds NaN, if anything does."""
        arrays = {
            f"the {name} of utterance {index}": array
            for name, each in self.utterances.items()
            for index, array in each.items()
        } | {f"the {name}": total for name, total in self.totals.items()}
        return next((name for name, array in arrays.items() if np.isnan(array).any()), None)


class _Mode(NamedTuple):
    """What chooses a program, besides the shapes."""

    noisy: bool
    chunk_size: int | None
    devices: int | None


class Runner:
    """Runs one layer on layouts, and compiles each distinct program once."""

    def __init__(self, layer: Any) -> None:
        self._weights, self._rest = eqx.partition(layer, eqx.is_inexact_array)
        program = with_full_precision(self._on_devices)
        self._traced = jax.jit(program, static_argnums=0, keep_unused=True)
        self._by_call: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self._by_text: dict[str, jax.stages.Compiled] = {}

    def run(self, layout: Layout, noisy: bool) -> Results:
        inputs = (layout.x, *layout.others)
        arguments = (self._weights, inputs, layout.ids)
        mode = _Mode(noisy, layout.chunk_size, layout.devices)
        call = (*(x.values.shape for x in inputs), layout.x.packed, mode)
        if call not in self._by_call:
            self._by_call[call] = self._compiled(self._traced.lower(mode, *arguments))
        return Results.of(layout, *jax.device_get(self._by_call[call](*arguments)))

    def _compiled(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        # Found by its text, since a layer that draws nothing has the same program with noise on.
        name = f"{lowered.in_tree}{lowered.as_text()}"
        if name not in self._by_text:
            self._by_text[name] = lowered.compile(cpu_options(**_COMPILER_OPTIONS))
        return self._by_text[name]

    def _on_devices(self, mode: _Mode, weights: PyTree, x: Sequence[Seq], ids: Array) -> _Arrays:
        run, count = functools.partial(self._with_gradients, mode), mode.devices
        if count is None:
            return run(weights, x, ids)
        if count <= jax.local_device_count():
            mesh = Mesh(np.array(jax.local_devices()[:count]), (_AXIS,))
            rows, whole = PartitionSpec(_AXIS), PartitionSpec()
            specs: Any = {"in_specs": (whole, rows, rows), "out_specs": (rows, whole)}
            return jax.shard_map(run, mesh=mesh, check_vma=False, **specs)(weights, x, ids)
        shards = jax.tree.map(lambda a: a.reshape(count, -1, *a.shape[1:]), (x, ids))
        frames, totals = jax.vmap(run, (None, 0, 0), axis_name=_AXIS)(weights, *shards)
        joined = jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), frames)
        return joined, {name: total[0] for name, total in totals.items()}

    def _with_gradients(
        self, mode: _Mode, weights: PyTree, inputs: Sequence[Seq], ids: Array
    ) -> _Arrays:
        axis = _AXIS if mode.devices else None
        noise = Noise.create(0, 0, ids, axis_name=axis) if mode.noisy else None

        def like_inputs(values: Sequence[Array]) -> list[Seq]:
            return [Seq(v, x.segments, x.packed) for v, x in zip(values, inputs, strict=True)]

        def forward(weights: PyTree, values: Sequence[Array]) -> tuple[Array, Seq | Ratio]:
            layer, frames = eqx.combine(weights, self._rest), like_inputs(values)
            if mode.chunk_size:
                output = _stream(layer, frames[0], noise, mode.chunk_size)
            else:
                output = layer(*frames, noise)
            if isinstance(output, WeightedSum):  # Each of its terms must add up.
                output = Ratio(*(jnp.array(each) for each in zip(*output.terms, strict=True)))
            wrong = f"what the layer returns, of type {type(output).__name__},"
            checks.instance("output", output, (Seq, Ratio), description=wrong)
            return output.total if isinstance(output, Ratio) else output.values, output

        given = [x.values for x in inputs]
        values, backward, output = jax.vjp(forward, weights, given, has_aux=True)
        frames, totals = {}, {}
        if isinstance(output, Ratio):
            totals = {"total": output.total, "weight": jnp.asarray(output.weight)}
            draws = jnp.asarray(np.random.default_rng(0).uniform(0.6, 1, values.shape))
        else:
            frames["output"] = output
            draws = Noise.create(1, 0, ids).per_frame(output, *values.shape[2:])
        if jnp.issubdtype(values.dtype, jnp.inexact):
            weight_grads, input_grads = backward(jnp.asarray(2 * draws - 1, values.dtype))
            for number, (x, gradient) in enumerate(zip(inputs, input_grads, strict=True), 1):
                name = "input gradient" if len(inputs) == 1 else f"gradient of input {number}"
                if jnp.issubdtype(x.values.dtype, jnp.inexact):
                    frames[name] = Seq(gradient, x.segments, x.packed)
            for path, gradient in jax.tree.leaves_with_path(weight_grads):
                name = jax.tree_util.keystr(path, simple=True, separator=".")
                totals[f"gradient of the weight {name}"] = gradient
        return frames, jax.lax.psum(totals, axis) if axis else totals


def _stream(layer: Any, x: Seq, noise: Noise | None, chunk_size: int) -> Seq:
    """Feed `x` to `layer.step` in chunks, and join what comes out, padding and all."""
    rows = len(x.segments)

    def step(carry: tuple[Any, Array], chunk: Seq) -> tuple[tuple[Any, Array], Seq]:
        state, seen = carry
        output, state = layer.step(chunk, state, noise and noise.after(seen))
        return (state, seen + chunk.lengths.astype(seen.dtype)), output

    chunks = jax.tree.map(lambda a: a.reshape(rows, -1, chunk_size, *a.shape[2:]).swapaxes(0, 1), x)
    _, outputs = jax.lax.scan(step, (layer.init_state(rows), jnp.zeros(rows, jnp.int32)), chunks)
    return jax.tree.map(lambda each: jax.lax.collapse(each.swapaxes(0, 1), 1, 3), outputs)
