"""One optimiser step, on a mesh."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio
from sonant.core.compiler import jit, with_full_precision
from sonant.kernels.targets import native_training
from sonant.nn import gradient_and_statistics, update_statistics
from sonant.nn.prepared import beats_xla
from sonant.tasks import Task
from sonant.tasks.protocol import PoolingTask
from sonant.training.mesh import AXES, BATCH_AXES, Partition, place, weight_shardings
from sonant.weights.tensors import weight_name

_ROWS, _WHOLE = PartitionSpec(BATCH_AXES), PartitionSpec()


class State(NamedTuple):
    """What a step changes."""

    model: PyTree
    optimizer: optax.OptState


class Stepper:
    """The compiled programs of a run: a gradient for each batch shape, and one update.

    Each device holds a share of the weights and of the optimiser's state. For the gradient, the
    weights are gathered over "data" and each device takes its own rows, so that the task's code
    and its kernels see plain arrays. The compiler splits that work over "model".

    Attributes:
        names: Those of the weights, in order.
        template: The shape, dtype and sharding of each array of the state.
    """

    def __init__(
        self,
        model: PyTree,
        task: Task,
        optimizer: optax.GradientTransformationExtraArgs,
        seed: int,
        mesh: Mesh,
        partition: Partition,
    ) -> None:
        self._task, self._optimizer, self._seed = task, optimizer, np.uint32(seed)
        self._native = mesh.shape["model"] == 1 and beats_xla()
        weights, self._fixed = eqx.partition(model, _is_trained)
        self.names = [weight_name(path) for path, _ in jax.tree.leaves_with_path(weights)]
        shapes = jax.eval_shape(lambda each: State(each, optimizer.init(each)), weights)
        self._shardings = weight_shardings(shapes, mesh, partition)
        self.template = jax.tree.map(
            lambda leaf, on: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on),
            shapes,
            self._shardings,
        )
        self._whole = whole = NamedSharding(mesh, _WHOLE)
        over_rows = partial(
            jax.shard_map,
            mesh=mesh,
            in_specs=(_WHOLE, _WHOLE, _WHOLE, _ROWS, _WHOLE),
            out_specs=_WHOLE,
            axis_names=set(BATCH_AXES if mesh.shape["model"] > 1 else AXES),
            check_vma=False,
        )
        gradient = over_rows(self._gradient_of_rows)
        self.gradient = jit(gradient, out_shardings=(self._shardings.model, whole, whole))
        self._pool = jit(over_rows(self._sums_of_rows), out_shardings=whole)
        self._add = jit(optax.tree.add, donate_argnums=0)
        # The weights are not donated, as the caller may still hold them. XLA's default settings
        # suit this program: they find a norm without a copy of the squares.
        self.update = jax.jit(
            with_full_precision(self._updated),
            out_shardings=(self._shardings, whole),
            donate_argnums=1,
        )

    def start(self, model: PyTree) -> State:
        """The state before the first step. Only the model's float arrays are trained."""
        weights = jax.tree.map(place, eqx.filter(model, _is_trained), self._shardings.model)
        start = jax.jit(self._optimizer.init, out_shardings=self._shardings.optimizer)
        return State(weights, start(weights))

    def model(self, weights: PyTree) -> PyTree:
        """The whole model around the weights of a state."""
        return eqx.combine(weights, self._fixed)

    def local_model(self, weights: PyTree) -> PyTree:
        """The same, on one device of this process. Every process must call it."""
        whole = jax.device_put(weights, self._whole)
        return self.model(jax.tree.map(lambda leaf: leaf.addressable_data(0), whole))

    def __call__(
        self,
        state: State,
        parts: Sequence[PyTree],
        step: int,
        learning_rate: float,
        rate_factors: Sequence[float],
    ) -> tuple[State, dict[str, Array]]:
        """Start a step on the parts of a batch. Returns the next state, and the step's metrics."""
        keyed, whole, sums, statistics = (state.model, self._seed, np.uint32(step)), None, None, []
        if len(parts) > 1 and isinstance(self._task, PoolingTask):
            whole = reduce(self._add, (self._pool(*keyed, part, None) for part in parts))
        for part in parts:
            gradient, seen, terms = self.gradient(*keyed, part, whole)
            sums = self._add(sums, (gradient, terms)) if sums else (gradient, terms)
            statistics += [seen] if seen else []
        factors = np.array(rate_factors, np.float32)
        return self.update(*state, sums, statistics, np.float32(learning_rate), factors)

    def _sums_of_rows(
        self, model: PyTree, seed: Array, step: Array, placed: PyTree, _: None
    ) -> PyTree:
        assert isinstance(self._task, PoolingTask)
        ids, arrays = placed
        noise = Noise.create(seed, step, ids, axis_name=BATCH_AXES)
        with native_training(self._native):
            sums = self._task.batch_sums(self.model(model), arrays, noise)
        return jax.lax.psum(sums, BATCH_AXES)

    def _gradient_of_rows(
        self, model: PyTree, seed: Array, step: Array, placed: PyTree, whole: PyTree
    ) -> tuple[PyTree, PyTree, Mapping[str, Ratio | Array]]:
        ids, arrays = placed

        def total(model: PyTree) -> tuple[Array, Any]:
            noise = Noise.create(seed, step, ids, axis_name=BATCH_AXES)
            pooled = () if whole is None else (whole,)
            terms = self._task.loss(self.model(model), arrays, noise, *pooled)
            checks.instance('the term "loss"', terms.get("loss"), Ratio)
            return terms["loss"][0], dict(terms)

        # The kernels have one derivative, in reverse mode. A loss that asks for more is traced
        # again without them, which also brings back any fault of its own.
        gradient, own = partial(gradient_and_statistics, total), None
        if self._native:
            with native_training(True), suppress(ValueError, TypeError, NotImplementedError):
                own = jax.jit(gradient)(model)
        own = gradient(model) if own is None else own
        # Even over one device, a sum would copy the gradient.
        return jax.lax.psum(own, BATCH_AXES) if jax.lax.axis_size(BATCH_AXES) > 1 else own

    def _updated(
        self,
        model: PyTree,
        optimizer: optax.OptState,
        sums: tuple[PyTree, dict[str, Any]],
        statistics: list[PyTree],
        learning_rate: Array,
        rate_factors: Array,
    ) -> tuple[State, dict[str, Array]]:
        (totals, terms), state = sums, State(model, optimizer)
        factors = jax.tree.unflatten(jax.tree.structure(model), jnp.unstack(rate_factors))

        def mean(total: Array, factor: Array) -> Array:
            # A frozen weight counts neither towards clipping nor in the optimiser's averages.
            return jnp.where(factor > 0, Ratio(total, terms["loss"].weight).mean(), 0)

        gradient = jax.tree.map(mean, totals, factors)
        norm = optax.tree.norm(jax.tree.map(mean, jax.tree.map(optax.tree.norm, totals), factors))
        metrics = {name: t.mean() if isinstance(t, Ratio) else t for name, t in terms.items()}
        metrics["gradient_norm"] = norm
        updates, optimizer = self._optimizer.update(gradient, optimizer, model, norm=norm)
        updates = jax.tree.map(lambda update, f: learning_rate * f * update, updates, factors)
        model = optax.apply_updates(model, updates)
        model = update_statistics(model, *statistics) if statistics else model
        finite = jnp.isfinite(metrics["loss"]) & jnp.isfinite(norm)
        return optax.tree.where(finite, State(model, optimizer), state), metrics


def _is_trained(leaf: Any) -> bool:
    return eqx.is_inexact_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
