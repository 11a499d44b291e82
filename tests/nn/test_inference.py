"""Whole networks on the native kernels: equal to the plain ones, and invariant to their layout."""

import jax
import numpy as np
import pytest

from sonant import models
from sonant.nn.inference import for_inference, why_not_native
from sonant.testing import layouts

SMALL = dict(  # noqa: C408
    conv_sizes=(8, 20), conv_kernels=(10, 3), conv_strides=(5, 4), position_kernel=4,
    position_groups=2, size=16, num_layers=2, num_heads=2, hidden_size=24,
)  # fmt: skip
CONFIGS = {
    "conformer": models.ConformerConfig(num_mels=8, size=16, num_layers=2, hidden_size=24),
    "group": models.Wav2Vec2Config(**SMALL, conv_bias=True),
    "layer": models.Wav2Vec2Config(**SMALL, conv_norm="layer", pre_norm=True),
}
# As shares of the largest logit: from the plain network, and between layouts.
TOLERANCES = {"float32": (1e-4, 1e-4), "bfloat16": (2e-2, 1e-2), "int8": (5e-2, 5e-2)}

pytestmark = pytest.mark.skipif(bool(why_not_native()), reason=str(why_not_native()))


@jax.jit
def run(network, x):
    return network(x)


def logits_of(network, layout):
    """Those of each utterance, once the padding is seen to be zero."""
    values, segments = jax.tree.leaves(jax.device_get(run(network, layout.x)))
    assert not values[segments == 0].any()
    return {
        n: values[row, segments[row] == segment] for n, (row, segment, _) in layout.places.items()
    }


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("group", "float32"),
        ("group", "int8"),
        pytest.param("group", "bfloat16", marks=pytest.mark.slow),
        pytest.param("layer", "int8", marks=pytest.mark.slow),
        pytest.param("conformer", "float32", marks=pytest.mark.slow),
    ],
)
def test_a_network_on_the_native_kernels(randomized, monkeypatch, kind, precision):
    monkeypatch.setattr("sonant.nn.linear._MIN_QUANTIZED_WEIGHTS", 100)
    monkeypatch.setattr("sonant.nn.inference.beats_xla", lambda: True)
    network = randomized(lambda: models.build_network(CONFIGS[kind], 5, key=jax.random.key(0)))
    fast, (accuracy, invariance) = for_inference(network, precision), TOLERANCES[precision]
    assert "sonant_attention" in run.lower(fast, layouts.tight([np.ones(3000, "f")]).x).as_text()
    assert precision in {leaf.dtype.name for leaf in jax.tree.leaves(fast)}
    rng = np.random.default_rng(0)
    waves = [rng.normal(0, level, n).astype(np.float32) for level, n in ((1, 3000), (1e-3, 1234))]

    alone = {n: x for each in layouts.alone(waves) for n, x in logits_of(fast, each).items()}
    largest = max(np.abs(each).max() for each in alone.values())
    for n, plain in logits_of(network, layouts.tight(waves)).items():
        np.testing.assert_allclose(alone[n], plain, atol=accuracy * largest)
    for layout in [*layouts.padded(waves, fast.window), layouts.packed(waves, fast.window)]:
        for n, found in logits_of(fast, layout).items():
            np.testing.assert_allclose(
                found, alone[n], atol=invariance * largest, err_msg=layout.name
            )
