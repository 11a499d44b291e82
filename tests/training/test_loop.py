"""The loop, on a task that has nothing to do with speech."""

import itertools
import json
from functools import partial

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pytest
import torch
from jax.sharding import PartitionSpec

from sonant.errors import SonantWarning, TrainingError, UsageError
from sonant.losses import weighted_mean
from sonant.nn import BatchNorm, Dropout, LayerNorm, Linear, Seq
from sonant.training import Batch, Checkpoints, OptimizerConfig, Ratio, Task, fit, make_mesh
from sonant.training.mesh import partition_matrices, shard_batch
from sonant.training.optimizer import build_optimizer
from sonant.training.step import TrainStep

INPUTS = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
TARGETS = INPUTS @ np.arange(6, dtype=np.float32).reshape(3, 2)
MODEL = {"weight": jnp.ones((3, 2)), "bias": jnp.ones(2)}
CONSTANT = OptimizerConfig(learning_rate=0.1, warmup_share=0, decay_share=0, weight_decay=0.1)


class Regression:
    def __init__(self, poisoned=()):
        self.poisoned = poisoned

    def batches(self):
        for step in itertools.count(1):
            inputs = INPUTS * (np.nan if step in self.poisoned else 1)
            yield Batch([f"row-{n}" for n in range(7)], (inputs, TARGETS, np.ones(7, np.float32)))

    def loss(self, model, arrays, noise):
        inputs, targets, weights = arrays
        errors = ((inputs @ model["weight"] + model["bias"][None] - targets) ** 2).sum(axis=1)
        return {"loss": Ratio((errors * weights).sum(), weights.sum()), "rows": weights.sum()}

    def validate(self, model):
        return {"bias": float(model["bias"][0])}

    def diagnose(self, step, recent):
        return None


def test_steps_equal_pytorch():
    weight, bias = torch.ones(3, 2, requires_grad=True), torch.ones(2, requires_grad=True)
    groups = [{"params": [weight], "weight_decay": 0.1}, {"params": [bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=0.1, betas=(0.9, 0.98))
    for step in fit(MODEL, Regression(), CONSTANT, steps=10):
        optimizer.zero_grad()
        loss = (torch.tensor(INPUTS) @ weight + bias - torch.tensor(TARGETS)).square().sum(1).mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_([weight, bias], 1.0)
        optimizer.step()
        assert step.metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert step.metrics["gradient_norm"] == pytest.approx(norm.item(), rel=1e-4)
        assert step.metrics["rows"] == 7
    np.testing.assert_allclose(step.model["weight"], weight.detach(), atol=1e-4)


def test_clipping_can_be_turned_off():
    [step] = fit(MODEL, Regression(), OptimizerConfig(clip_norm=np.inf), steps=1)
    assert 0 < np.abs(step.model["weight"] - 1).max() < 0.01


@pytest.mark.parametrize(
    ("dtype", "penalty"),
    [
        (np.float32, 1),
        (jnp.bfloat16, 0),
        pytest.param(np.float32, 0, marks=pytest.mark.slow),
        pytest.param(jnp.bfloat16, 1, marks=pytest.mark.slow),
    ],
)
def test_layers_train_in_any_dtype_and_under_a_second_derivative(dtype, penalty):
    layers = Linear(16, 16, key=jax.random.key(0)), LayerNorm(16)
    layers = jax.tree.map(lambda leaf: leaf.astype(dtype), layers)
    inputs = np.random.default_rng(0).normal(size=(2, 3, 16)).astype(np.float32)

    def loss(layers, inputs):
        def total(inputs):
            return jnp.sin(layers[1](layers[0](Seq.from_lengths(inputs, [3, 2]))).values).sum()

        return (jax.grad(total)(inputs) ** 2).sum() if penalty else total(inputs)

    class Own(Task):
        def batches(self):
            yield Batch(["a", "b"], inputs)

        def loss(self, model, arrays, noise):
            return {"loss": Ratio(loss(model, arrays), jnp.ones(()))}

    [step] = fit(layers, Own(), CONSTANT, steps=1, mesh=make_mesh((1, 1, 1)))
    gradient = jax.tree.leaves(jax.jit(jax.grad(loss))(layers, inputs))
    norm = np.linalg.norm(np.concatenate([each.ravel() for each in gradient], dtype=np.float32))
    assert step.metrics["gradient_norm"] == pytest.approx(norm, rel=1e-2)


def test_schedule_and_validation():
    config = OptimizerConfig(learning_rate=1, warmup_share=0.2, decay_share=0.4)
    steps = list(fit(MODEL, Regression(), config, steps=10, validate_every=4))
    rates = [step.metrics["learning_rate"] for step in steps]
    assert rates == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert [step.number for step in steps if step.validation] == [4, 8, 10]
    assert steps[-1].validation == {"bias": float(steps[-1].model["bias"][0])}


def test_a_nan_batch_changes_nothing_and_names_its_utterances():
    with pytest.warns(SonantWarning, match="Step 3 was skipped.*row-0, row-1.*row-6"):
        *_, after_nan = fit(MODEL, Regression(poisoned={3}), CONSTANT, steps=6)
    *_, clean = fit(MODEL, Regression(), CONSTANT, steps=5)
    jax.tree.map(np.testing.assert_array_equal, after_nan.model, clean.model)


def test_a_run_that_stays_non_finite_stops():
    with pytest.warns(SonantWarning), pytest.raises(TrainingError, match="diverged"):
        list(fit(MODEL, Regression(poisoned=range(2, 100)), CONSTANT, steps=100))


def test_a_diagnosis_is_given_once_and_a_lasting_fatal_symptom_stops_the_run(tmp_path):
    task = Regression()
    task.diagnose = lambda step, recent: f"Stuck at step {step}."
    with pytest.warns(SonantWarning, match="Stuck"):
        alarms = [step.alarm for step in fit(MODEL, task, CONSTANT, steps=101) if step.alarm]
    assert alarms == ["Stuck at step 50."]

    task.fatal_symptom = lambda metrics: "It collapsed."
    with Checkpoints(tmp_path) as saved, pytest.raises(TrainingError, match=r"step 25.*collapsed"):
        list(fit(MODEL, task, CONSTANT, steps=30, validate_every=1, checkpoints=saved))
    assert saved.steps() == []


def test_packed_utterances_get_the_noise_that_they_get_in_rows_of_their_own():
    class Dropped(Task):
        def __init__(self, ids, segments):
            self.batch = Batch(ids, Seq(np.ones((*segments.shape, 9), np.float32), segments))

        def batches(self):
            return itertools.repeat(self.batch)

        def loss(self, model, x, noise):
            return {"loss": weighted_mean.ratio(Dropout(0.5)(x, noise).map(lambda v: v * model))}

    tasks = [
        Dropped([["a", "b", "c"]], np.repeat([[1, 2, 3]], 5, axis=1)),
        Dropped(["c", "a", "b"], np.ones((3, 5), int)),
    ]
    packed, padded = (
        [step.metrics["loss"] for step in fit(jnp.ones(()), task, CONSTANT, steps=3)]
        for task in tasks
    )
    np.testing.assert_allclose(packed, padded, rtol=1e-6)


def test_a_bad_optimizer_and_batches_that_end_are_refused():
    with pytest.raises(ValueError, match=r"optimizer\.type"):
        OptimizerConfig(type="sgd")
    task, batches = Regression(), itertools.islice(Regression().batches(), 3)
    task.batches = lambda: batches
    with pytest.raises(UsageError, match="ended before step 4 of 5"):
        list(fit(MODEL, task, CONSTANT, steps=5))


def test_a_rate_factor_of_zero_holds_a_weight_still_against_decay_too():
    def factor(name, done):
        return float(name == "bias" or done > 0.5)

    steps = list(fit(MODEL, Regression(), CONSTANT, steps=4, rate_factor=factor))
    assert [bool((step.model["weight"] == 1).all()) for step in steps] == [True, True, False, False]
    assert (steps[0].model["bias"] != 1).all()


def test_a_model_can_bring_its_own_partition():
    mesh = make_mesh((2, 1, 2), jax.devices("cpu"))

    def partition(name, shape):
        return PartitionSpec(*[None] * (len(shape) - 1), "model")

    sharded = list(fit(MODEL, Regression(), CONSTANT, steps=3, mesh=mesh, partition=partition))
    assert sharded[0].model["weight"].addressable_data(0).shape == (3, 1)
    *_, plain = fit(MODEL, Regression(), CONSTANT, steps=3)
    np.testing.assert_allclose(sharded[-1].model["weight"], plain.model["weight"], rtol=1e-5)


class Lazy(Regression):
    """Other rows at each step, loaded on request."""

    def __init__(self):
        self.loaded = []

    def batches(self):
        for step in itertools.count(1):
            ids = [f"row-{n}" for n in range(7)]
            whole = Batch(ids, (INPUTS, TARGETS, np.arange(7, dtype=np.float32) % (step + 1)))
            yield Batch(ids, partial(self.load, step, whole))

    def load(self, step, whole, rows):
        self.loaded.append((step, rows))
        return whole.load(rows)


def test_twenty_steps_equal_seven_and_thirteen_and_skipped_batches_are_not_loaded(tmp_path):
    def run(task, **options):
        mesh = make_mesh((2, 1, 1), jax.devices("cpu"))
        return fit(MODEL, task, OptimizerConfig(), steps=20, accumulate=3, mesh=mesh, **options)

    *_, unbroken = run(Lazy())
    asked, task = itertools.count(1), Lazy()
    with Checkpoints(tmp_path) as saved:
        assert len(list(run(Lazy(), checkpoints=saved, should_stop=lambda: next(asked) == 7))) == 7
        rest = list(run(task, checkpoints=saved))
        assert list(run(Lazy(), checkpoints=saved)) == []
    assert [step.number for step in rest] == list(range(8, 21))
    assert task.loaded[:3] == [(8, range(4)), (8, range(4, 8)), (9, range(4))]
    jax.tree.map(np.testing.assert_array_equal, rest[-1].model, unbroken.model)


def test_a_loss_that_pools_over_the_batch_gets_the_sums_of_all_its_parts():
    class Pooling(Regression):
        def batch_sums(self, model, arrays, noise):
            return arrays[2].sum()

        def loss(self, model, arrays, noise, whole=None):
            return super().loss(model, arrays, noise) | {"whole": Ratio(whole, jnp.ones(()))}

    [step] = fit(MODEL, Pooling(), CONSTANT, steps=1, mesh=make_mesh((2, 1, 1)), accumulate=2)
    assert step.metrics["whole"] == step.metrics["rows"] == 7


def test_batch_norm_under_accumulation_gets_a_warning():
    with pytest.raises(SonantWarning, match="accumulation changes the result"):
        next(fit(BatchNorm(2), Regression(), CONSTANT, steps=1, accumulate=2))


def test_a_resume_under_other_settings_is_refused_by_name(tmp_path):
    config = OptimizerConfig(clip_norm=np.inf)
    changed = partial(msgspec.structs.replace, config)
    with Checkpoints(tmp_path) as saved:
        run = partial(fit, MODEL, Regression(), checkpoints=saved, best_by="bias")
        list(run(config, steps=2))
        before = sorted(tmp_path.rglob("*"))
        for optimizer, options, message in [
            (config, {"seed": 1}, "seed was 0 and is now 1"),
            (config, {"best_by": "bais"}, "best_by was 'bias' and is now 'bais'"),
            (changed(type="muon"), {}, "optimizer.type was 'adamw' and is now 'muon'"),
            (changed(learning_rate=1, clip_norm=2), {}, "rate was 0.001 .*; .*clip_norm was inf"),
        ]:
            with pytest.raises(UsageError, match=message):
                next(run(optimizer, steps=3, **options))
        assert sorted(tmp_path.rglob("*")) == before
        assert [step.number for step in run(config, steps=3)] == [3]


def test_a_mistyped_best_by_is_refused_and_the_work_is_kept(tmp_path):
    with Checkpoints(tmp_path) as saved:
        run = partial(fit, MODEL, Regression(), CONSTANT, steps=4, validate_every=2)
        for _ in range(2):
            with pytest.raises(UsageError, match=r"'bais'.* one of 'bias'\. Step 2 is saved"):
                list(run(checkpoints=saved, best_by="bais"))
            assert saved.steps() == [2]
        steps = run(checkpoints=saved, best_by="bias")
        assert next(steps).number == 3
        saved.wait()
        assert saved.best_step() == 2


def test_best_by_is_allowed_where_there_is_nothing_to_validate_on():
    task = Regression()
    task.validate = lambda model: {}
    [step] = fit(MODEL, task, CONSTANT, steps=1, best_by="cer")
    assert step.validation == {}


def only_bias(name):
    return name == "bias"


def bias_alone_moves(name, done):
    return float(name == "bias")


def contents_of(checkpoint):
    return json.loads((checkpoint / "_CHECKPOINT_METADATA").read_text())


@pytest.mark.parametrize(
    ("shape", "accumulate"),
    [((2, 2, 2), 2), pytest.param((1, 1, 1), 1, marks=pytest.mark.slow)],
)
def test_freezing_gives_the_steps_of_a_rate_factor_of_zero_on_any_mesh(shape, accumulate):
    def partition(name, shape):
        return PartitionSpec(*[None] * (len(shape) - 1), "model")

    layout = {"mesh": make_mesh(shape), "accumulate": accumulate, "partition": partition}
    frozen = list(fit(MODEL, Regression(), CONSTANT, steps=3, trainable=only_bias, **layout))
    held = fit(MODEL, Regression(), CONSTANT, steps=3, rate_factor=bias_alone_moves)
    assert frozen[0].model["weight"].addressable_data(0).shape == (3, 2 // shape[2])
    for ours, theirs in zip(frozen, held, strict=True):
        assert ours.metrics | {"seconds": 0} == pytest.approx(theirs.metrics | {"seconds": 0})
        np.testing.assert_allclose(ours.model["bias"], theirs.model["bias"], rtol=1e-6)
        np.testing.assert_array_equal(ours.model["weight"], MODEL["weight"])


def test_a_frozen_weight_is_an_argument_with_no_gradient_and_no_optimiser_state():
    mesh, model = make_mesh((1, 1, 1)), MODEL | {"weight": jnp.full((3, 2), 1234.5)}
    options = {"seed": 0, "mesh": mesh, "partition": partition_matrices, "trainable": only_bias}
    step = TrainStep(model, Regression(), build_optimizer(CONSTANT), **options)
    [batch] = shard_batch(next(Regression().batches()), mesh, 1)
    numbers = np.uint32(0), np.uint32(1)
    program = step.gradient.lower(step.template.model, step.frozen, *numbers, batch, None)
    assert "1.2345" not in program.as_text()
    assert program.out_info[0]["weight"] is None
    assert (3, 2) not in [leaf.shape for leaf in jax.tree.leaves(step.template)]


def test_a_frozen_batch_norm_keeps_its_running_moments():
    class Normed(Task):
        def batches(self):
            yield Batch(["a"], Seq.from_lengths(3 + INPUTS[None]))

        def loss(self, model, x, noise):
            return {"loss": weighted_mean.ratio(model[1](model[0](x, noise), noise).map(jnp.exp))}

    norms, mesh = (BatchNorm(3), BatchNorm(3)), make_mesh((1, 1, 1))
    [step] = fit(norms, Normed(), CONSTANT, steps=1, mesh=mesh, trainable=lambda n: n[0] == "1")
    jax.tree.map(np.testing.assert_array_equal, step.model[0], norms[0])
    assert (step.model[1].running_variance != norms[1].running_variance).all()


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (["bias"], "must be a function of a weight's name, not a list"),
        ({"weight": False, "bias": True}, "not a dict"),
        (lambda name: None, "must return a bool, but gave None for 'bias'"),
        (lambda name: name == "bais", "no weight to train.* are: bias, weight"),
    ],
)
def test_a_bad_trainable_is_refused(trainable, message):
    with pytest.raises(UsageError, match=message):
        next(fit(MODEL, Regression(), CONSTANT, steps=1, trainable=trainable))


def test_a_checkpoint_holds_no_frozen_weight_and_resumes_only_with_the_same(tmp_path):
    *_, unbroken = fit(MODEL, Regression(), CONSTANT, steps=3, trainable=only_bias)
    with Checkpoints(tmp_path) as saved:
        run = partial(fit, task=Regression(), optimizer=CONSTANT, checkpoints=saved)
        list(run(MODEL, steps=2, trainable=only_bias))
        names = contents_of(tmp_path / "2")["custom_metadata"]["arrays"]
        assert "model.bias" in names and not any("weight" in name for name in names)
        for model, trainable, message in [
            (MODEL, lambda name: True, "trainable no longer freezes weight"),
            (MODEL, lambda name: name == "weight", "trainable now freezes bias"),
            (MODEL | {"weight": 1.01 * MODEL["weight"]}, only_bias, "other values .* weight"),
        ]:
            with pytest.raises(UsageError, match=message):
                next(run(model, steps=3, trainable=trainable))
        last_bit = MODEL | {"weight": jnp.nextafter(MODEL["weight"], 2)}
        [step] = run(last_bit, steps=3, trainable=only_bias)
    np.testing.assert_allclose(step.model["bias"], unbroken.model["bias"], rtol=1e-6)


@pytest.mark.parametrize("kind", ["adamw", pytest.param("muon", marks=pytest.mark.slow)])
def test_a_checkpoint_from_before_trainable_resumes_without_the_weights_that_never_moved(
    tmp_path, kind
):
    config, model = msgspec.structs.replace(CONSTANT, type=kind), MODEL | {"empty": jnp.ones(0)}
    run = partial(fit, model, Regression(), config)
    *_, unbroken = run(steps=3, rate_factor=bias_alone_moves)
    with Checkpoints(tmp_path / "new") as new, Checkpoints(tmp_path / "old") as old:
        list(run(steps=2, rate_factor=bias_alone_moves, checkpoints=new))
        step, state, metadata = new.restore(
            {"model": model, "optimizer": build_optimizer(config).init(model)}
        )
        del metadata["frozen"]
        old.save(step, state, metadata=metadata)
        run = partial(run, steps=3, checkpoints=old)
        with pytest.raises(UsageError, match="other values for the frozen bias"):
            next(run(trainable=lambda name: name == "weight"))
        [resumed] = run(trainable=only_bias)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), resumed.model, unbroken.model)
    assert "model.weight" not in contents_of(tmp_path / "old" / "3")["custom_metadata"]["arrays"]
