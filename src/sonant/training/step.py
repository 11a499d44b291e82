"""One optimiser step, on a mesh."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from sonant import checks
from sonant.core import Noise, Ratio, WeightedSum
from sonant.core.compiler import jit, with_full_precision
from sonant.errors import UsageError, name_some
from sonant.kernels.ffi import bfloat16_products, native_training
from sonant.kernels.matmul import PackedWeights
from sonant.nn import BatchNorm, gradient_and_statistics, update_statistics
from sonant.nn.inference import beats_xla
from sonant.tasks import Task
from sonant.tasks.protocol import PoolingTask
from sonant.training.mesh import AXES, BATCH_AXES, Partition, shard_weights
from sonant.weights.tensors import named_weights, weight_name

_ROWS, _WHOLE = PartitionSpec(BATCH_AXES), PartitionSpec()

Trainable = Callable[[str], bool]
"""Given a weight's name, whether it is trained."""

MatmulPrecision = Literal["float32", "bfloat16"]


def all_weights(name: str) -> bool:
    return True


class State(NamedTuple):
    """What a step changes. `model` has None in the place of all but the trained weights."""

    model: PyTree
    optimizer: optax.OptState


class _Pooled(NamedTuple):
    """What one part of an accumulated batch must know of the whole batch.

    Attributes:
        sums: Those of a `PoolingTask`.
        denominators: Those of the terms of a `WeightedSum`.
    """

    sums: PyTree = None
    denominators: list[Array] | None = None


class TrainStep:
    """The compiled programs of a run: a gradient for each batch shape, and one update.

    Each device holds a share of the weights and of the optimiser's state. For the gradient, the
    weights are gathered over "data" and each device takes its own rows, so that the task's code
    and its kernels see plain arrays. The compiler splits that work over "model".

    Attributes:
        names: Those of the trained weights, in order.
        template: The shape, dtype and sharding of each array of the state.
        frozen: The other weights, on the mesh. They are arguments of the programs, since a program
            that closed over them would hold a copy as constants.
    """

    def __init__(
        self,
        model: PyTree,
        task: Task,
        optimizer: optax.GradientTransformationExtraArgs,
        *,
        seed: int,
        mesh: Mesh,
        partition: Partition,
        trainable: Trainable = all_weights,
        matmul_precision: MatmulPrecision = "float32",
    ) -> None:
        self._task, self._optimizer, self._seed = task, optimizer, np.uint32(seed)
        self._shard = partial(shard_weights, mesh=mesh, partition=partition)
        self._native = mesh.shape["model"] == 1 and beats_xla()
        self._is_rounded = matmul_precision == "bfloat16"
        weights, self._static = eqx.partition(model, _is_argument, is_leaf=_is_packed)
        self._is_trained = _trained_mask(weights, trainable)
        trained, frozen = eqx.partition(weights, self._is_trained, is_leaf=_is_packed)
        self.names = [weight_name(path) for path, _ in jax.tree.leaves_with_path(trained)]
        self.template = self.template_of(trained)
        self.frozen = self._shard(State(frozen, None)).model

        self._whole = whole = NamedSharding(mesh, _WHOLE)
        shardings = jax.tree.map(lambda leaf: leaf.sharding, self.template)
        over_rows = partial(
            jax.shard_map,
            mesh=mesh,
            in_specs=(_WHOLE, _WHOLE, _WHOLE, _WHOLE, _ROWS, _WHOLE),
            out_specs=_WHOLE,
            axis_names=set(BATCH_AXES if mesh.shape["model"] > 1 else AXES),
            check_vma=False,
        )
        gradient = over_rows(self._gradient_of_rows)
        self.gradient = jit(gradient, out_shardings=(shardings.model, whole, whole))
        self._pool = jit(over_rows(self._sums_of_rows), out_shardings=whole)
        self._weigh = jit(over_rows(self._denominators_of_rows), out_shardings=whole)
        self._is_weighted_sum: bool | None = None
        self._add = jit(optax.tree.add, donate_argnums=0)
        self._init = jax.jit(optimizer.init, out_shardings=shardings.optimizer)
        # The weights are not donated, as the caller may still hold them. XLA's default settings
        # suit this program: they find a norm without a copy of the squares.
        self.update = jax.jit(
            with_full_precision(self._updated), out_shardings=(shardings, whole), donate_argnums=1
        )

    def initial_state(self, model: PyTree) -> State:
        arrays = eqx.filter(model, _is_argument, is_leaf=_is_packed)
        trained = eqx.filter(arrays, self._is_trained, is_leaf=_is_packed)
        weights = self._shard(State(trained, None)).model
        return State(weights, self._init(weights))

    def template_of(self, weights: PyTree) -> State:
        """What `template` would be if these weights were trained."""
        return self._shard(jax.eval_shape(lambda w: State(w, self._optimizer.init(w)), weights))

    def model(self, state: State) -> PyTree:
        """The whole model, with the trained weights of a state."""
        return _combined(state.model, self.frozen, self._static)

    def local_model(self, state: State) -> PyTree:
        """The same, on one device of this process. Every process must call it."""
        whole = jax.device_put((state.model, self.frozen), self._whole)
        local = jax.tree.map(lambda leaf: leaf.addressable_data(0), whole)
        return _combined(*local, self._static)

    def __call__(
        self,
        state: State,
        micro_batches: Sequence[PyTree],
        *,
        step: int,
        rate: float,
        factors: Sequence[float],
    ) -> tuple[State, dict[str, Array]]:
        """Start a step. Returns the next state, and the step's metrics.

        The learning rate of each trained weight is `rate` times its entry in `factors`.
        """
        shared = state.model, self.frozen, self._seed, np.uint32(step)
        whole, sums, statistics = None, None, []
        if len(micro_batches) > 1 and isinstance(self._task, PoolingTask):
            whole = reduce(self._add, (self._pool(*shared, each, None) for each in micro_batches))
        pooled = _Pooled(whole)
        if len(micro_batches) > 1 and self._is_weighted_sum is None:
            self._is_weighted_sum = bool(
                jax.eval_shape(self._weigh, *shared, micro_batches[0], pooled)
            )
        if len(micro_batches) > 1 and self._is_weighted_sum:
            parts = (self._weigh(*shared, each, pooled) for each in micro_batches)
            pooled = _Pooled(whole, reduce(self._add, parts))
        for each in micro_batches:
            gradient, seen, terms = self.gradient(*shared, each, pooled)
            sums = self._add(sums, (gradient, terms)) if sums else (gradient, terms)
            statistics += [seen] if seen else []
        return self.update(*state, sums, statistics, np.float32(rate), np.array(factors, "float32"))

    def _sums_of_rows(
        self, trained: PyTree, frozen: PyTree, seed: Array, step: Array, batch: PyTree, _: None
    ) -> PyTree:
        assert isinstance(self._task, PoolingTask)
        ids, arrays = batch
        noise = Noise.create(seed, step, ids, axis_name=BATCH_AXES)
        with native_training(self._native), self._precision():
            sums = self._task.batch_sums(_combined(trained, frozen, self._static), arrays, noise)
        return jax.lax.psum(sums, BATCH_AXES)

    def _terms(
        self, model: PyTree, seed: Array, step: Array, batch: PyTree, pooled: _Pooled | None
    ) -> dict[str, Any]:
        ids, arrays = batch
        noise = Noise.create(seed, step, ids, axis_name=BATCH_AXES)
        whole = () if pooled is None or pooled.sums is None else (pooled.sums,)
        terms = self._task.loss(model, arrays, noise, *whole)
        wrong = f"what task.loss returns, of type {type(terms).__name__},"
        checks.instance("terms", terms, Mapping, description=wrong)
        checks.instance('the term "loss"', terms.get("loss"), (Ratio, WeightedSum))
        return dict(terms)

    def _denominators_of_rows(
        self, trained: PyTree, frozen: PyTree, seed: Array, step: Array, batch: PyTree, pooled: Any
    ) -> list[Array]:
        """None for a `Ratio`. The compiler drops the network, unless they depend on its output."""
        model = _combined(trained, frozen, self._static)
        return _denominators(self._terms(model, seed, step, batch, pooled)["loss"])

    def _gradient_of_rows(
        self, trained: PyTree, frozen: PyTree, seed: Array, step: Array, batch: PyTree, pooled: Any
    ) -> tuple[PyTree, PyTree, Mapping[str, Ratio | Array]]:
        nodes, structure = _batch_norms_and_arrays(trained)

        def total(nodes: list[Any]) -> tuple[Array, Any]:
            model = _combined(structure.unflatten(nodes), frozen, self._static)
            terms = self._terms(model, seed, step, batch, pooled)
            if isinstance(loss := terms["loss"], Ratio):
                return loss.total, terms  # The update divides it.
            # One gradient serves all terms, so each is divided first, by its weight in all rows.
            weights = (pooled and pooled.denominators) or _denominators(loss)
            shares = (Ratio(x.total, w) for x, w in zip(loss.terms, weights, strict=True))
            return WeightedSum(tuple(shares)).mean(), terms

        # The kernels have one derivative, in reverse mode. A loss that asks for more is traced
        # again without them, which also brings back any fault of its own.
        differentiate, found = partial(gradient_and_statistics, total), None
        with self._precision():
            if self._native:
                with native_training(True), suppress(ValueError, TypeError, NotImplementedError):
                    found = jax.jit(differentiate)(nodes)
            gradient, statistics, terms = differentiate(nodes) if found is None else found
        own = structure.unflatten(gradient), statistics, terms
        # Even over one device, a sum would copy the gradient.
        return jax.lax.psum(own, BATCH_AXES) if jax.lax.axis_size(BATCH_AXES) > 1 else own

    def _precision(self) -> AbstractContextManager[Any]:
        if self._is_rounded and jax.default_backend() != "cpu":
            return jax.default_matmul_precision("bfloat16")
        return bfloat16_products(self._is_rounded)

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

        weight = terms["loss"].weight if isinstance(terms["loss"], Ratio) else jnp.float32(1)

        def mean(total: Array, factor: Array) -> Array:
            # At a factor of 0, a weight counts neither in clipping nor in the optimiser's averages.
            return jnp.where(factor > 0, Ratio(total, weight).mean(), 0)

        gradient = jax.tree.map(mean, totals, factors)
        norm = optax.tree.norm(jax.tree.map(mean, jax.tree.map(optax.tree.norm, totals), factors))
        metrics = {
            name: t.mean() if isinstance(t, Ratio | WeightedSum) else t for name, t in terms.items()
        }
        metrics["gradient_norm"] = norm
        extras = {"norm": norm, "value": metrics["loss"]}
        updates, optimizer = self._optimizer.update(gradient, optimizer, model, **extras)
        updates = jax.tree.map(lambda update, f: learning_rate * f * update, updates, factors)
        model = optax.apply_updates(model, updates)
        if statistics:
            nodes, structure = _batch_norms_and_arrays(model)
            model = structure.unflatten(update_statistics(nodes, *statistics))
        finite = jnp.isfinite(metrics["loss"]) & jnp.isfinite(norm)
        return optax.tree.where(finite, State(model, optimizer), state), metrics


def _denominators(loss: Ratio | WeightedSum) -> list[Array]:
    weights = [jnp.asarray(term.weight, float) for term in getattr(loss, "terms", ())]
    return jax.lax.psum(jax.lax.stop_gradient(weights), BATCH_AXES)


def _is_packed(node: Any) -> bool:
    return isinstance(node, PackedWeights)


def _is_argument(node: Any) -> bool:
    """The weights: float arrays, and packed ones, whatever their dtype."""
    return eqx.is_inexact_array(node) or isinstance(node, jax.ShapeDtypeStruct | PackedWeights)


def _combined(*parts: PyTree) -> PyTree:
    return eqx.combine(*parts, is_leaf=_is_packed)


def _trained_mask(weights: PyTree, trainable: Trainable) -> PyTree:
    """A bool in the place of each weight."""
    # A mask in Equinox's style has the model's type, and so may be callable too.
    if not callable(trainable) or isinstance(trainable, type(weights)):
        raise UsageError(
            f"trainable must be a function of a weight's name, not a {type(trainable).__name__}. "
            'For example: lambda name: name.startswith("head.")'
        )

    def answer(path: tuple[Any, ...], weight: Any) -> bool:
        if _is_packed(weight):  # It has no gradient.
            return False
        name = weight_name(path)
        if not isinstance(is_trained := trainable(name), bool | np.bool_):
            raise UsageError(f"trainable must return a bool, but gave {is_trained!r} for {name!r}.")
        return bool(is_trained)

    mask = jax.tree.map_with_path(answer, weights, is_leaf=_is_packed)
    if not any(jax.tree.leaves(mask)):
        if not (names := name_some(list(named_weights(weights)), 5)):
            raise UsageError("model has no weights: it must be a pytree with float arrays.")
        raise UsageError(f"trainable leaves no weight to train. The model's weights are: {names}.")
    return mask


def _batch_norms_and_arrays(trained: PyTree) -> tuple[list[Any], Any]:
    """Flatten all but the batch norms whose running moments move, which frozen ones do not."""

    def moves(node: Any) -> bool:
        is_norm = isinstance(node, BatchNorm)
        return is_norm and node.running_mean is not None and node.running_variance is not None

    return jax.tree.flatten(trained, is_leaf=moves)
