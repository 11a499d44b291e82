"""Running a layer and its gradient on a layout: plainly, as a stream, or on several devices."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio, Seq
from sonant.core.compiler import cpu_options, with_full_precision
from sonant.testing.layouts import Layout
from sonant.testing.outcomes import Outcome

_AXIS = "rows"

# What there is of each frame, and what is summed over the batch, by name.
_Results = tuple[dict[str, Seq], dict[str, Array]]


class Programs:
    """The compiled programs of one layer."""

    def __init__(self, layer: Any) -> None:
        self._weights, self._rest = eqx.partition(layer, eqx.is_inexact_array)
        program = with_full_precision(self._on_devices)
        self._traced = jax.jit(program, static_argnums=(3, 4, 5), keep_unused=True)
        self._by_call: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self._by_text: dict[str, jax.stages.Compiled] = {}

    def run(self, layout: Layout, noisy: bool) -> Outcome:
        arguments = (self._weights, layout.x, layout.ids)
        options = (noisy, layout.push, layout.devices)
        call = (layout.x.values.shape, layout.x.packed, *options)
        if call not in self._by_call:
            self._by_call[call] = self._compiled(self._traced.lower(*arguments, *options))
        return Outcome.of(layout, *jax.device_get(self._by_call[call](*arguments)))

    def _compiled(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        # Found by its text, since a layer that draws nothing has the same program with noise on.
        name = f"{lowered.in_tree}{lowered.as_text()}"
        if name not in self._by_text:
            # It runs a few times, so optimising it would cost more than it saves.
            quick = cpu_options(xla_backend_optimization_level=0, xla_cpu_use_fusion_emitters=False)
            self._by_text[name] = lowered.compile(quick)
        return self._by_text[name]

    def _on_devices(
        self, weights: PyTree, x: Seq, ids: Array, noisy: bool, push: int | None, count: int | None
    ) -> _Results:
        run = functools.partial(self._with_gradients, noisy, push, _AXIS if count else None)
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
        self, noisy: bool, push: int | None, axis: str | None, weights: PyTree, x: Seq, ids: Array
    ) -> _Results:
        def forward(weights: PyTree, values: Array) -> tuple[Array, Seq | Ratio]:
            layer, frames = eqx.combine(weights, self._rest), Seq(values, x.segments, x.packed)
            noise = Noise.create(0, 0, ids, axis_name=axis) if noisy else None
            output = _stream(layer, frames, noise, push) if push else layer(frames, noise)
            wrong = f"what the layer returns, of type {type(output).__name__},"
            checks.instance("output", output, (Seq, Ratio), description=wrong)
            return output.total if isinstance(output, Ratio) else output.values, output

        values, pull_back, output = jax.vjp(forward, weights, x.values, has_aux=True)
        frames, totals = {}, {}
        if isinstance(output, Ratio):
            totals = {"total": output.total, "weight": jnp.asarray(output.weight)}
            draws = jnp.asarray(np.random.default_rng(0).uniform(0.6, 1, values.shape))
        else:
            frames["output"] = output
            draws = Noise.create(1, 0, ids).per_frame(output, *values.shape[2:])
        if jnp.issubdtype(values.dtype, jnp.inexact):
            of_weights, of_input = pull_back(jnp.asarray(2 * draws - 1, values.dtype))
            if jnp.issubdtype(x.values.dtype, jnp.inexact):
                frames["input gradient"] = Seq(of_input, x.segments, x.packed)
            for path, gradient in jax.tree.leaves_with_path(of_weights):
                name = jax.tree_util.keystr(path, simple=True, separator=".")
                totals[f"gradient of the weight {name}"] = gradient
        return frames, jax.lax.psum(totals, axis) if axis else totals


def _stream(layer: Any, x: Seq, noise: Noise | None, push: int) -> Seq:
    """Feed `x` to `layer.step` in pushes, and join what comes out, padding and all."""
    rows = len(x.segments)

    def step(carry: tuple[Any, Array], chunk: Seq) -> tuple[tuple[Any, Array], Seq]:
        state, heard = carry
        output, state = layer.step(chunk, state, noise and noise.after(heard))
        return (state, heard + chunk.lengths.astype(heard.dtype)), output

    chunks = jax.tree.map(lambda a: a.reshape(rows, -1, push, *a.shape[2:]).swapaxes(0, 1), x)
    _, outputs = jax.lax.scan(step, (layer.init_state(rows), jnp.zeros(rows, jnp.int32)), chunks)
    return jax.tree.map(lambda each: jax.lax.collapse(each.swapaxes(0, 1), 1, 3), outputs)
