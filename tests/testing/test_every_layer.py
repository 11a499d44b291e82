"""Every exported layer and model keeps the contract."""

import inspect
from functools import partial

import jax
import numpy as np
import pytest

from sonant import models, nn
from sonant.testing import check_invariance

KEY = jax.random.key(0)
FRAMES = [(7, 8), (12, 8), (1, 8)]
WAVEFORMS = [(2900,), (1300,)]

CONFORMER = models.ConformerConfig(
    num_mels=8, subsampling_channels=2, size=8, num_layers=2, num_heads=2, hidden_size=8,
    kernel_size=3, band_width=3, time_share=0.3,
)  # fmt: skip


def wav2vec2(**options):
    config = models.Wav2Vec2Config(
        conv_sizes=(4, 4), conv_kernels=(10, 3), conv_strides=(5, 2), position_kernel=4,
        position_groups=2, size=8, num_layers=1, num_heads=2, hidden_size=8, **options,
    )  # fmt: skip
    return models.Wav2Vec2(config, 5, key=KEY)


CASES = {
    "Linear": (lambda: nn.Linear(8, 3, key=KEY), FRAMES),
    "FeedForward": (lambda: nn.FeedForward(8, 6, dropout=0.3, key=KEY), FRAMES),
    "Dropout": (lambda: nn.Dropout(0.4), FRAMES),
    "LayerNorm": (lambda: nn.LayerNorm(8), FRAMES),
    "GroupNorm": (lambda: nn.GroupNorm(8, num_groups=2), FRAMES),
    "GroupNorm-rank4": (lambda: nn.GroupNorm(4, num_groups=2), [(5, 3, 4), (2, 3, 4)]),
    "Conv-strided": (lambda: nn.Conv(8, 3, nn.Window(3, 2), key=KEY), FRAMES),
    "Conv-grouped": (lambda: nn.Conv(8, 4, nn.Window.centred(4), groups=2, key=KEY), FRAMES),
    "Conv-depthwise": (lambda: nn.Conv(8, 8, nn.Window.centred(5), groups=8, key=KEY), FRAMES),
    "SelfAttention": (lambda: nn.SelfAttention(8, 2, rotary=True, dropout=0.3, key=KEY), FRAMES),
    "LogMel": (lambda: nn.LogMel(num_mels=8), WAVEFORMS),
    "SpecAugment": (lambda: nn.SpecAugment(1, 3, 2, 0.3), FRAMES),
    "Stack": (
        lambda: nn.Stack(partial(nn.Conv, 8, 8, nn.Window.centred(3)), 2, key=KEY),
        FRAMES,
    ),
    "Subsampling": (lambda: nn.Subsampling(8, 3, 4, key=KEY), FRAMES),
    "Conformer": (lambda: models.Conformer(CONFORMER, 5, key=KEY), WAVEFORMS),
    "Wav2Vec2-group": (wav2vec2, [(731,), (64,)]),
    "Wav2Vec2-layer": (
        lambda: wav2vec2(conv_norm="layer", conv_bias=True, pre_norm=True),
        [(131,), (64,)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_contract(case, randomized):
    build, shapes = CASES[case]
    layer = randomized(build)
    assert type(layer).__name__ == case.partition("-")[0]
    rng = np.random.default_rng(0)
    check_invariance(layer, [rng.normal(1, 1, shape).astype(np.float32) for shape in shapes])


def test_every_exported_layer_has_a_case():
    exported = {name: getattr(module, name) for module in (nn, models) for name in module.__all__}
    layers = {
        name
        for name, value in exported.items()
        if inspect.isclass(value) and "__call__" in dir(value)
    }
    assert layers == {case.partition("-")[0] for case in CASES}
