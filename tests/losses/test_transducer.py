"""The RNN-T and TDT losses against brute force and Transformers, and under every transformation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy.special import log_softmax, logsumexp

from sonant.kernels import library
from sonant.kernels import transducer as native
from sonant.losses import rnnt_loss, tdt_loss, transducer_jax

LOADED = library.load()
SETS = LOADED.instruction_sets if isinstance(LOADED, library.Library) else ()
BACKENDS = ["jax", *["native"] * bool(SETS)]
DURATIONS = [(), (0, 1, 2, 3, 4), (3, 1)]


def random_batch(durations, lengths=(5, 3, 1, 0, 4, 0), label_lengths=(3, 0, 2, 0, 1, 1), blank=0):
    rng, rows = np.random.default_rng(0), len(lengths)
    nodes = rows, max(lengths), max(label_lengths) + 1
    logits = [rng.normal(0, 2, (*nodes, n)).astype("f") for n in (7, len(durations)) if n]
    labels = rng.choice([k for k in range(7) if k != blank], (rows, nodes[2] - 1))
    return logits, (np.array(lengths), labels, np.array(label_lengths))


def loss_of(logits, targets, durations, **options):
    if durations:
        return tdt_loss(*logits, *targets, durations, **options)
    return rnnt_loss(*logits, *targets, **options)


def loss_and_gradient(logits, targets, durations, **options):
    losses, backward = jax.vjp(lambda x: loss_of(x, targets, durations, **options), logits)
    return losses, backward(jnp.arange(1.0, len(losses) + 1))[0]


def brute_force(logits, length, labels, durations, blank):
    """Walks every path, in float64."""
    tokens, *by_duration = (log_softmax(each.astype(float), axis=-1) for each in logits)

    def paths(t, u, score):
        if t >= length:
            return
        for token, emits in [(blank, 0), *((label, 1) for label in labels[u : u + 1])]:
            moves = [(1 - emits, 0)]
            if durations:
                moves = [
                    (d, by_duration[0][t, u, n]) for n, d in enumerate(durations) if d or emits
                ]
            for frames, log_prob in moves:
                total = score + tokens[t, u, token] + log_prob
                if not emits and (t + frames, u) == (length, len(labels)):
                    yield total
                yield from paths(t + frames, u + emits, total)

    return -logsumexp([-np.inf, *paths(0, 0, 0.0)]) if length or len(labels) else 0.0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("durations", "blank"), [((), 0), ((0, 1, 2, 3, 4), 6), ((3, 1), 2)])
def test_the_loss_and_its_gradient_are_those_of_every_path(backend, durations, blank):
    logits, targets = random_batch(durations, blank=blank)
    losses, gradients = loss_and_gradient(logits, targets, durations, blank=blank, backend=backend)
    rng = np.random.default_rng(1)
    for row, (length, labels, count) in enumerate(zip(*targets, strict=True)):
        along = [rng.normal(size=each.shape[1:]) for each in logits]

        def exact(step, row=row, length=length, labels=labels[:count], along=along):
            moved = [x[row] + step * d for x, d in zip(logits, along, strict=True)]
            return brute_force(moved, length, labels, durations, blank)

        np.testing.assert_allclose(losses[row], exact(0), rtol=1e-5)
        slope = sum((g[row] * d).sum() for g, d in zip(gradients, along, strict=True)) / (row + 1)
        expected = (exact(1e-5) - exact(-1e-5)) / 2e-5 if np.isfinite(exact(0)) else 0
        np.testing.assert_allclose(slope, expected, atol=1e-4)
    assert np.isinf(losses[-1]) and losses[3] == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_long_tdt_lattice_agrees_with_transformers(backend):
    from transformers.loss.loss_tdt import tdt_loss as their_loss

    durations = 0, 1, 2, 3, 4
    logits, targets = random_batch(durations, (70, 41, 9), (37, 16, 20), blank=6)
    losses, gradients = loss_and_gradient(logits, targets, durations, blank=-1, backend=backend)
    leaves = [torch.tensor(each, requires_grad=True) for each in logits]
    lengths, labels, counts = map(torch.tensor, targets)
    theirs = their_loss(*leaves, labels, lengths, counts, 6, durations, reduction="none")
    theirs.backward(torch.arange(1.0, 4))
    np.testing.assert_allclose(losses, theirs.detach(), rtol=1e-5)
    for ours, leaf in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(ours, leaf.grad, atol=2e-4)


@pytest.mark.parametrize("instruction_set", SETS)
def test_each_instruction_set_agrees_with_jax_where_floats_would_underflow(instruction_set):
    arcs, rng = ((1, 0), (2, 0), (0, 1), (2, 1)), np.random.default_rng(0)
    logits = rng.normal(0, 30, (2, 50 * 36, 37)).astype("f")
    picks = rng.integers(0, 37, (2, 50 * 36, 2), "i4")
    lengths = np.array([50, 17], "i4"), np.array([35, 18], "i4")

    def total(logits, module, *options):
        log_probs = module.picked_log_softmax(logits, picks, *options).reshape(2, 50, 36, 2)
        return module.lattice_loss(log_probs.repeat(2, -1), *lengths, arcs, *options).sum()

    ours = jax.value_and_grad(total)(logits, native, instruction_set)
    with jax.enable_x64():
        exact = jax.value_and_grad(total)(logits.astype(float), transducer_jax)
    assert exact[0] > 1_000
    np.testing.assert_allclose(ours[0], exact[0], rtol=1e-6)
    np.testing.assert_allclose(ours[1], exact[1], atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("durations", DURATIONS[:2])
def test_padding_and_other_rows_change_nothing(backend, durations):
    logits, targets = random_batch(durations)
    lengths, labels, counts = targets
    clean = loss_and_gradient(logits, targets, durations, backend=backend)
    t, u = np.ogrid[:5, :4]
    valid = (t < lengths[:, None, None]) & (u <= counts[:, None, None])
    spoiled = [np.where(valid[..., None], each, np.nan) for each in logits]
    spoiled[-1][4, 1, 0, 0] = np.nan
    garbage = np.where(np.arange(3) < counts[:, None], labels, -99)
    losses, gradients = loss_and_gradient(
        spoiled, (lengths, garbage, counts), durations, backend=backend
    )
    others = np.arange(6) != 4
    np.testing.assert_array_equal(losses, np.where(others, clean[0], np.nan))
    for ours, expected in zip(gradients, clean[1], strict=True):
        np.testing.assert_array_equal(ours[others], expected[others])
        assert not ours[4].any() and not ours[~valid].any()


@pytest.mark.parametrize("backend", [None, "jax"])
def test_jit_vmap_and_meshes_give_the_same(backend):
    durations = 0, 1, 2
    logits, targets = random_batch(durations, (5, 3, 2, 4), (3, 0, 2, 1))

    def both(logits, targets):
        def total(logits):
            losses = loss_of(logits, targets, durations, backend=backend)
            return losses.sum(), losses

        return jax.grad(total, has_aux=True)(logits)

    expected = both(logits, targets)
    halves = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), (logits, targets))
    found = [jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.vmap(both)(*halves))]
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh, rows = jax.make_mesh((2,), ("rows",), axis_types=(kind,)), PartitionSpec("rows")
        sharded = jax.device_put((logits, targets), NamedSharding(mesh, rows))
        with jax.set_mesh(mesh):
            found.append(jax.jit(both)(*sharded))
    manual = jax.shard_map(both, mesh=mesh, in_specs=rows, out_specs=rows)
    for each in [*found, jax.jit(manual)(*sharded)]:
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), each, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_traced_bad_value_gives_nan_in_its_row_alone(backend):
    logits, (lengths, labels, counts) = random_batch((), (5, 3, 2, 4, 4), (3, 1, 2, 1, 1))
    lengths[0], counts[1], labels[2, 1], labels[3, 0] = 6, -1, 7, 0
    losses = jax.jit(functools.partial(rnnt_loss, backend=backend))(
        *logits, lengths, labels, counts
    )
    assert np.isnan(losses).tolist() == [True, True, True, True, False]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 1), (2, 3, 1)])
def test_empty_axes(backend, shape):
    labels = np.ones((shape[0], shape[2] - 1), int)
    losses = rnnt_loss(np.zeros((*shape, 4), "f"), None, labels, None, backend=backend)
    np.testing.assert_allclose(losses, np.full(shape[0], shape[1] * np.log(4)), rtol=1e-6)


def test_zero_infeasible_and_half_precision():
    logits, targets = random_batch(())
    rounded = jnp.asarray(logits[0], jnp.bfloat16)
    losses = rnnt_loss(rounded, *targets, zero_infeasible=True)
    assert losses.dtype == jnp.float32 and losses[-1] == 0
    np.testing.assert_array_equal(losses[:-1], rnnt_loss(rounded.astype("f4"), *targets)[:-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((1, 3, 4))}, r"logits must have shape \[batch, frames, labels \+ 1"),
        ({"labels": [[1, 2]]}, "one more position on axis 2"),
        ({"labels": [[0]]}, "which is the blank"),
        ({"lengths": [4]}, r"lengths\[0\] is 4"),
        ({"duration_logits": np.zeros((1, 3, 2, 3))}, r"duration_logits must have shape \[1, 3"),
        ({"durations": (1, 1)}, "durations must be distinct"),
        ({"durations": (0.5, 1)}, "durations must be Python integers"),
        ({"backend": "pallas"}, "backend must be"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    arguments = {
        "logits": np.zeros((1, 3, 2, 4), "f"),
        "duration_logits": np.zeros((1, 3, 2, 2), "f"),
        "lengths": [3],
        "labels": [[1]],
        "label_lengths": None,
        "durations": (0, 1),
    }
    with pytest.raises(ValueError, match=message):
        tdt_loss(**arguments | change)
