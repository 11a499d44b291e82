"""One optimiser step, with the rows of the batch shared out between devices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio, hash_ids
from sonant.core.compiler import jit
from sonant.nn import gradient_and_statistics, update_statistics
from sonant.tasks import Batch, Task

_AXIS = "data"
_ROWS, _WHOLE = PartitionSpec(_AXIS), PartitionSpec()


class State(NamedTuple):
    """What a step changes."""

    model: PyTree
    optimizer: optax.OptState


class Stepper:
    """The compiled programs of a run: a gradient for each batch shape, and one update."""

    def __init__(
        self,
        task: Task,
        optimizer: optax.GradientTransformation,
        seed: int,
        devices: Sequence[jax.Device],
    ) -> None:
        self._task, self._optimizer, self._seed = task, optimizer, np.uint32(seed)
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        self._gradient = jit(
            jax.shard_map(
                self._gradient_of_rows,
                mesh=self._mesh,
                in_specs=(_WHOLE, _WHOLE, _WHOLE, _ROWS),
                out_specs=_WHOLE,
                check_vma=False,
            )
        )
        self._update = jit(self._updated)

    def start(self, model: PyTree) -> State:
        """The state before the first step. Only the model's float arrays are trained."""
        model, self._fixed = eqx.partition(model, eqx.is_inexact_array)
        state = State(model, jax.jit(self._optimizer.init)(model))
        return jax.device_put(state, NamedSharding(self._mesh, _WHOLE))

    def model(self, weights: PyTree) -> PyTree:
        """The whole model around the weights of a state."""
        return eqx.combine(weights, self._fixed)

    def place(self, batch: Batch) -> PyTree:
        """Put a batch on the devices, with as many empty rows as make it divide evenly."""
        rows, names = len(jax.tree.leaves(batch.arrays)[0]), batch.ids_by_row
        checks.at_most(
            "the rows of a batch's ids", len(names), rows, other_name="those of its arrays"
        )
        # A power of two, so that packed batches have few shapes.
        ids = np.zeros((rows, 1 << (max([1, *map(len, names)]) - 1).bit_length()), np.uint32)
        for row, each in enumerate(names):
            ids[row, : len(each)] = hash_ids(each)
        rows += -rows % self._mesh.size

        def fill(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))

        filled = jax.tree.map(fill, (ids, batch.arrays))
        return jax.device_put(filled, NamedSharding(self._mesh, _ROWS))

    def __call__(
        self, state: State, placed: PyTree, step: int, learning_rate: float
    ) -> tuple[State, dict[str, Array]]:
        """Start a step. Returns the next state, and the step's metrics."""
        sums = self._gradient(state.model, self._seed, np.uint32(step), placed)
        return self._update(state, *sums, np.float32(learning_rate))

    def _gradient_of_rows(
        self, model: PyTree, seed: Array, step: Array, placed: PyTree
    ) -> tuple[PyTree, PyTree, Mapping[str, Ratio | Array]]:
        ids, arrays = placed

        def total(model: PyTree) -> tuple[Array, Any]:
            noise = Noise.create(seed, step, ids, axis_name=_AXIS)
            terms = self._task.loss(eqx.combine(model, self._fixed), arrays, noise)
            checks.instance('the term "loss"', terms.get("loss"), Ratio)
            return terms["loss"][0], dict(terms)

        return jax.lax.psum(gradient_and_statistics(total, model), _AXIS)

    def _updated(
        self,
        state: State,
        gradient: PyTree,
        statistics: PyTree,
        terms: dict[str, Any],
        learning_rate: Array,
    ) -> tuple[State, dict[str, Array]]:
        gradient = jax.tree.map(lambda part: Ratio(part, terms["loss"].weight).mean(), gradient)
        metrics = {name: t.mean() if isinstance(t, Ratio) else t for name, t in terms.items()}
        metrics["gradient_norm"] = optax.tree.norm(gradient)
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.model)
        model = optax.apply_updates(state.model, optax.tree.scale(learning_rate, updates))
        model = update_statistics(model, statistics)
        finite = jnp.isfinite(metrics["loss"]) & jnp.isfinite(metrics["gradient_norm"])
        return optax.tree.where(finite, State(model, optimizer), state), metrics
