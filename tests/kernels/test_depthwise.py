"""The native depthwise convolutions on each instruction set, against PyTorch."""

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional

from sonant.kernels.depthwise import gated_conv, strided_conv

# Where each utterance of a packed row lies. All start on a multiple of both strides.
SPANS = [(0, 1), (12, 55), (64, 70), (80, 149)]


def packed_row(rng, *frame):
    values, segments = np.full((2, 149, *frame), np.nan, np.float32), np.zeros((2, 149), np.int32)
    for number, (start, stop) in enumerate(SPANS, 1):
        values[1, start:stop], segments[1, start:stop] = (
            rng.normal(size=(stop - start, *frame)),
            number,
        )
    return values, segments


@pytest.mark.parametrize(("taps", "before"), [(9, 4), (4, 3), (1, 0)])
def test_a_gated_convolution_and_its_gradient(instruction_set, taps, before):
    rng = np.random.default_rng(taps)
    values, segments = packed_row(rng, 96)
    gain, shift, *weight = rng.normal(size=(2 + taps, 48)).astype(np.float32)
    weight, expected = np.stack(weight), np.zeros((2, 149, 48))
    cotangent, exact = packed_row(rng, 48)[0], torch.tensor(values, requires_grad=True)
    for start, stop in SPANS:
        padded = functional.pad(functional.glu(exact[1, start:stop]).T, (before, taps - 1 - before))
        mixed = functional.conv1d(padded, torch.tensor(weight.T[:, None]), groups=48).T
        output = functional.silu(mixed * torch.tensor(gain) + torch.tensor(shift))
        output.backward(torch.tensor(cotangent[1, start:stop]))
        expected[1, start:stop] = output.detach()
    options = {"gain": gain, "shift": shift, "instruction_set": instruction_set}
    result, backward = jax.vjp(
        lambda x: gated_conv(x, segments, weight, taps_before=before, **options), values
    )
    np.testing.assert_allclose(result, expected, atol=1e-5)
    np.testing.assert_allclose(backward(cotangent)[0], exact.grad, atol=2e-5)


@pytest.mark.parametrize("bands", [1, 7, 10])
@pytest.mark.parametrize("num_filters", [1, 2])
def test_a_strided_convolution_alone_and_after_another(instruction_set, num_filters, bands):
    rng, stride = np.random.default_rng(bands), 2**num_filters
    values, segments = packed_row(rng, bands, 32 if num_filters == 1 else 1)
    filters = rng.normal(size=(num_filters, 10, 32)).astype(np.float32)
    expected = np.zeros((2, -(-149 // stride), -(-bands // stride), 32))
    for start, stop in SPANS:
        x = torch.tensor(values[1, start:stop]).permute(2, 0, 1)
        for number, each in enumerate(torch.tensor(filters)):
            weight, x = each[:9].T.reshape(32, 1, 3, 3), x.relu() if number else x
            x = functional.conv2d(x, weight, each[9], stride=2, padding=1, groups=len(x))
        expected[1, start // stride : start // stride + x.shape[1]] = x.permute(1, 2, 0)
    result = strided_conv(values, segments, *filters, instruction_set=instruction_set)
    np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_width_that_is_not_whole_panels_is_refused(built):
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagree"):
        values, segments = np.ones((1, 4, 4, 8), np.float32), np.ones((1, 4), np.int32)
        strided_conv(values, segments, np.ones((10, 8), np.float32)).block_until_ready()
