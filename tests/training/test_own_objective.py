"""`fit` with a weighted sum of terms and Optax's optimisers, and the model of its checkpoints."""

import itertools

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import sonant
from sonant import losses, nn
from sonant.errors import SonantWarning
from sonant.losses import Ratio
from sonant.training import Batch, Checkpoints, OptimizerConfig, Task, fit, make_mesh

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 6, 5, 3)).astype("f")
LENGTHS = np.array([5, 1, 2, 4, 1, 3])
MODEL = nn.Linear(3, 3, key=jax.random.key(0))
ONE = {"mesh": make_mesh((1, 1, 1))}


class TwoTerms(Task):
    """One is a mean over frames, and the other over the utterances that the model picks."""

    def batches(self):
        return itertools.repeat(Batch(list("abcdef"), (X, Y, LENGTHS)))

    def loss(self, model, arrays, noise):
        x, y, lengths = arrays
        output = model(nn.Seq.from_lengths(x, lengths))
        first = output.values[:, 0, 0]
        picked = losses.weighted_mean.ratio(first**2, (first > 0) & (lengths > 0))
        return {"loss": 0.3 * losses.masked_l1.ratio(output, y) + 2 * picked, "picked": picked}

    def validate(self, model):
        return {"size": np.abs(model.weight).mean()}


def by_hand(model):
    output, mask = X @ model.weight + model.bias[None, None], np.arange(5) < LENGTHS[:, None]
    first = output[:, 0, 0]
    return 0.3 * abs(output - Y)[mask].mean() + 2 * (first**2 * (first > 0)).sum() / max(
        sum(first > 0), 1
    )


def test_ratios_pool_and_weighted_ones_keep_their_denominators():
    a, b = Ratio(1, 2), Ratio(3, 4)
    assert a + b == sum([a, b]) == Ratio(4, 6)
    for factor in (0.5, np.float32(0.5), jax.numpy.array(0.5)):
        assert (factor * a + b).mean() == (b + a * factor).mean() == 1
    assert (2 * (a + 2 * b)).mean() == 4 and (1 * a + 1 * Ratio(5, 0)).mean() == 0.5
    for wrong in (lambda: a + 1.5, lambda: a + (1, 2), lambda: a * b):  # noqa: RUF005
        with pytest.raises(TypeError, match="Ratio"):
            wrong()


@pytest.mark.parametrize(("mesh", "accumulate"), [((1, 1, 1), 1), ((2, 2, 2), 1), ((2, 1, 1), 3)])
def test_a_weighted_sum_under_optax_follows_a_plain_loop_in_any_layout(mesh, accumulate):
    optimizer = optax.sgd(optax.linear_schedule(0.05, 0.02, 3), momentum=0.5)
    model, state = MODEL, optimizer.init(MODEL)
    options = {"steps": 3, "mesh": make_mesh(mesh), "accumulate": accumulate}
    for step in fit(MODEL, TwoTerms(), optimizer, **options):
        loss, gradient = jax.value_and_grad(by_hand)(model)
        updates, state = optimizer.update(gradient, state)
        model = optax.apply_updates(model, updates)
        assert step.metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
        np.testing.assert_allclose(step.model.weight, model.weight, atol=1e-6)


def test_a_run_under_optax_resumes_and_its_models_are_loaded(tmp_path):
    def train(folder, steps, optimizer=optax.adam(0.1)):  # noqa: B008
        with Checkpoints(tmp_path / folder) as saved, sonant.TrainingLog(tmp_path / folder) as log:
            options = {"checkpoints": saved, "trainable": lambda name: name == "weight", **ONE}
            for step in fit(MODEL, TwoTerms(), optimizer, steps=steps, **options):
                log.log(step)
        return step.model

    early, resumed, whole = train("a", 2), train("a", 4), train("b", 4)
    saved = Checkpoints(tmp_path / "a")
    assert eqx.tree_equal(resumed, whole, saved.load_model(MODEL))
    assert eqx.tree_equal(early, saved.load_model(MODEL, step=2))
    page = (tmp_path / "a" / "report.html").read_text()
    assert all(f"<figcaption>{name}<" in page for name in ("loss", "picked", "size"))
    assert len((tmp_path / "a" / "metrics.jsonl").read_text().splitlines()) == 6
    with pytest.raises(ValueError, match=r"optimizer.type was 'optax'"):
        train("a", 6, OptimizerConfig())
    for network, step, message in [
        (MODEL, 3, "step 3 is not in"),
        (eqx.tree_at(lambda x: x.bias, MODEL, MODEL.bias + 1), None, "frozen weights"),
        (nn.Linear(2, 3, key=jax.random.key(0)), None, r"model.weight is float32\[2, 3\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            saved.load_model(network, step)
    with pytest.raises(ValueError, match="has no checkpoint"):
        Checkpoints(tmp_path / "none").load_model(MODEL)


def test_a_new_run_keeps_the_log_of_the_last(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("earlier")
    with pytest.warns(SonantWarning, match="earlier"), sonant.TrainingLog(tmp_path) as log:
        log.log(next(fit(MODEL, TwoTerms(), optax.adam(0.1), steps=2, **ONE)))
    assert (tmp_path / "metrics.earlier.jsonl").read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model", "model"),
        ("task", TwoTerms),
        ("task", [1]),
        ("optimizer", optax.adam),
        ("optimizer", 1e-3),
        ("steps", 1e3),
        ("seed", "0"),
        ("validate_at", 5),
        ("rate_factor", 0.5),
        ("mesh", (1, 1, 1)),
        ("checkpoints", "folder"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named_at_the_call(name, value):
    arguments = {"model": MODEL, "task": TwoTerms(), "optimizer": optax.adam(0.1), "steps": 1}
    with pytest.raises(ValueError, match=f"^{name} "):
        fit(**arguments | {name: value})


def test_a_pooled_ratio_in_a_weighted_sum_needs_a_factor():
    a, b, c = Ratio(1.0, 2.0), Ratio(3.0, 6.0), Ratio(1.0, 1.0)
    for ambiguous in (lambda: a + b + 2 * c, lambda: 2 * c + (a + b)):
        with pytest.raises(TypeError, match=r"Write 1 \* a \+ 1 \* b"):
            ambiguous()
    assert (2 * c + a + b).mean() == (1 * a + 1 * b + 2 * c).mean() == 3
    assert (1 * (a + b) + 2 * c).mean() == 2.5
    assert jax.lax.fori_loop(0, 2, lambda _, total: total + b, a) == Ratio(7, 14)
