"""The Pallas kernels. tests/losses runs the CTC kernel on every case of the other back ends."""

import jax
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, use_abstract_mesh

from sonant import nn
from sonant.core.compiler import with_full_precision
from sonant.kernels import gpu
from sonant.losses import ctc_loss

# Since JAX 0.11, a kernel is lowered for a named GPU.
H100 = AbstractDevice("NVIDIA H100", None, "gpu")


@pytest.fixture
def attend(randomized):
    """The output and the gradients of attention on packed rows with NaN between."""
    layer = randomized(lambda: nn.SelfAttention(24, 2, rotary=True, key=jax.random.key(0)))
    segments = np.zeros((2, 70), np.int32)
    segments[0, :9], segments[0, 11:69] = 1, 2
    values, cotangent = np.random.default_rng(0).normal(size=(2, 2, 70, 24)).astype(np.float32)
    values[segments == 0] = np.nan

    def run():
        output, backward = jax.vjp(lambda f, x: f(nn.Seq(x, segments)).values, layer, values)
        return output, backward(cotangent)

    return run


def test_fused_attention_equals_the_plain_one(attend, monkeypatch):
    plain = jax.jit(with_full_precision(attend))()
    monkeypatch.setenv("SONANT_GPU_KERNELS", "1")
    assert gpu.is_enabled() == (jax.default_backend() == "gpu")
    monkeypatch.setattr(gpu, "is_enabled", lambda: True)
    fused = jax.jit(with_full_precision(attend))
    assert "pallas_call" in str(fused.trace().jaxpr)
    for found, expected in zip(*map(jax.tree.leaves, (fused(), plain)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_both_kernels_lower_for_a_gpu(attend, monkeypatch):
    monkeypatch.setenv("SONANT_GPU_KERNELS", "1")
    monkeypatch.setattr(gpu, "_is_interpreted", lambda: False)
    labels = np.ones((3, 41), np.int32)

    def both(logits):
        return attend(), jax.grad(lambda x: ctc_loss(x, None, labels, None).sum())(logits)

    with use_abstract_mesh(AbstractMesh((), (), abstract_device=H100)):
        traced = jax.jit(both).trace(np.zeros((3, 97, 7), np.float32))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert all(
        name in text for name in ("triton", "sonant_ctc_sweep", "mha_forward", "mha_backward")
    )


def test_the_ctc_kernel_lowers_for_a_gpu_on_each_device_s_own_rows(monkeypatch):
    monkeypatch.setattr(gpu, "_is_interpreted", lambda: False)
    mesh, rows = (
        AbstractMesh((2,), ("rows",), (AxisType.Auto,), abstract_device=H100),
        jax.P("rows"),
    )

    def loss(logits, labels):
        return ctc_loss(logits, None, labels, None, backend="pallas")

    sharded = jax.jit(jax.shard_map(loss, mesh=mesh, in_specs=rows, out_specs=rows))
    with use_abstract_mesh(mesh):
        traced = sharded.trace(np.zeros((4, 53, 7), np.float32), np.ones((4, 11), np.int32))
        assert "sonant_ctc_sweep" in traced.lower(lowering_platforms=("cuda",)).as_text()
