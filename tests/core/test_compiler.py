import jax
import numpy as np
import pytest

from sonant.core.compiler import jit
from sonant.nn import Linear
from sonant.testing import check_invariance


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("sonant.core.compiler.cpu_options", lambda **_: None)
    monkeypatch.setattr("sonant.testing.runner.cpu_options", lambda **_: None)


@pytest.mark.parametrize(("chosen", "expected"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_an_accelerator_multiplies_in_float32_unless_told_otherwise(chosen, expected):
    program = jit(jax.grad(lambda x: (x @ x).sum()))
    with jax.default_matmul_precision(chosen):
        text = program.lower(np.ones((2, 2), np.float32)).as_text()
    assert text.count(f"precision = [{expected}, {expected}]") == text.count("dot_general") > 0


def test_the_contract_is_checked_at_that_precision():
    linear, seen = Linear(2, 2, key=jax.random.key(0)), set()

    def layer(x, noise):
        seen.add(jax.config.values["jax_default_matmul_precision"])
        return linear(x)

    with jax.default_matmul_precision(None):
        check_invariance(layer, [np.ones((3, 2)), np.ones((2, 2))], devices=[], training=False)
    assert seen == {"highest"}
