"""The native GELU and SiLU with their slopes, on each instruction set, against PyTorch."""

import jax
import numpy as np
import pytest
import torch

from sonant.kernels.activation import activated_sum


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_the_activation_of_a_sum_and_its_gradient(instruction_set, name, count):
    rng = np.random.default_rng(count)
    cotangent, *terms = rng.normal(0, 2, (1 + count, 3, 700, 48)).astype(np.float32)
    terms[0][0, 0, :6] = 0, -30, 30, -200, 200, 1e4
    total = torch.tensor(sum(terms)).double().requires_grad_()
    expected = getattr(torch.nn.functional, name)(total)
    expected.backward(torch.tensor(cotangent))

    output, backward = jax.vjp(lambda x: activated_sum(x, name, instruction_set), terms)
    np.testing.assert_allclose(output, expected.detach(), atol=1e-5)
    for gradient in backward(cotangent)[0]:
        np.testing.assert_allclose(gradient, total.grad, atol=2e-5)
