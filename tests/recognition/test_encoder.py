"""A Parakeet that is wide enough for every kernel and for int8, against its own JAX layers."""

import functools

import jax
import numpy as np
import pytest

from sonant import models, nn
from sonant.nn.inference import beats_xla, for_inference
from sonant.recognition.encoder import Encoder

pytestmark = pytest.mark.skipif(not beats_xla(), reason="the native kernels do not run here")

CONFIG = models.ParakeetConfig(
    num_mels=16, subsampling_channels=16, size=240, num_layers=2, num_heads=2, hidden_size=256
)
LENGTHS = [0, 159, 160, 1_280, 31_000, 70_001, 9_000]
WAVES = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in LENGTHS]


@pytest.fixture(scope="module")
def network(randomized):
    def scaled(path, leaf):
        name = jax.tree_util.keystr(path)
        return 1 + leaf if "variance" in name or "scale" in name else leaf / 5

    build = functools.partial(models.Parakeet, CONFIG, 7, key=jax.random.key(0))
    return jax.tree.map_with_path(scaled, jax.device_get(randomized(build)))


def on_jax(network, wave):
    logits = jax.jit(models.Parakeet.__call__)(network, nn.Seq.from_lengths(wave[None]))
    return jax.nn.log_softmax(logits.values[0])


@pytest.mark.parametrize(
    ("precision", "error"),
    [("float32", 1e-4), pytest.param("bfloat16", 0.03, marks=pytest.mark.slow), ("int8", 0.1)],
)
def test_a_clip_gets_the_same_bits_in_any_batch(network, precision, error):
    encoder = Encoder(network, None, precision)
    together = encoder(WAVES)
    assert [len(each) for each in together] == [0, 0, 1, 1, 25, 55, 7]
    np.testing.assert_allclose(together[5], on_jax(network, WAVES[5]), atol=error)
    for others in (encoder(WAVES[::-1])[::-1], [encoder([wave])[0] for wave in WAVES]):
        for expected, actual in zip(together, others, strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [40.96, 41.5])
def test_a_clip_at_and_past_the_longest_that_the_attention_kernel_takes(network, seconds):
    wave = np.random.default_rng(0).normal(0, 0.1, round(seconds * 16_000)).astype(np.float32)
    [frames] = Encoder(for_inference(network), None, "float32")([wave])
    np.testing.assert_allclose(frames, on_jax(network, wave), atol=1e-4)
