import functools

import jax
import numpy as np
import pytest

from sonant.kernels import library
from sonant.losses import ctc_loss


@pytest.fixture(params=["native", pytest.param("jax", marks=pytest.mark.slow)])
def backend(request):
    """The fallback compiles slowly, so the fast tier runs it only where a test names it."""
    # tests/kernels fails if the kernel is missing although a compiler is present.
    if request.param == "native" and isinstance(library.load(), library.Unavailable):
        pytest.skip(library.load().reason)
    with jax.default_device(jax.devices("cpu")[0] if request.param == "native" else None):
        yield request.param


@functools.partial(jax.jit, static_argnames=["blank", "backend", "zero_infeasible"])
def _loss_and_gradient(logits, *targets, **options):
    loss, backward = jax.vjp(lambda logits: ctc_loss(logits, *targets, **options), logits)
    return loss, *backward(np.ones(loss.shape, loss.dtype))


@pytest.fixture
def ctc(backend):
    """Gives each row's loss and gradient on one back end, with every array traced."""

    def run(*arrays, blank=0, zero_infeasible=False):
        options = {"blank": blank, "zero_infeasible": zero_infeasible}
        results = _loss_and_gradient(*map(np.asarray, arrays), backend=backend, **options)
        return tuple(map(np.asarray, results))

    return run


@pytest.fixture
def batch():
    """Four ragged, feasible rows. Tests share its shapes, and so their compilations."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4, 9, 5)).astype(np.float32)
    labels = np.array([[1, 2, 2, 4], [3, 3, 1, 1], [4, 1, 1, 1], [2, 1, 2, 1]])
    return logits, np.array([9, 6, 3, 7]), labels, np.array([4, 2, 1, 3])
