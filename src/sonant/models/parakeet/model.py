"""Parakeet: a FastConformer (Rekesh et al., 2023) with a CTC head or a transducer.

Log-mels are subsampled to a frame every 80 ms, and pass through Conformer layers whose attention
has relative positions.
"""

import math
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.models.conformer.model import ConformerLayer, ConvolutionBlock
from sonant.models.parakeet.config import ParakeetConfig
from sonant.nn.log_mel import slaney_mel_filters
from sonant.nn.statistics import utterance_mean
from sonant.nn.window import Window

_FLOOR, _EPS = 2.0**-24, 1e-5


class NormalizedLogMel(nn.LogMel):
    """Pre-emphasis, Slaney's mels, and each band standardised over its utterance."""

    preemphasis: float = eqx.field(static=True, default=0.97)

    @property
    def window(self) -> Window:
        """Centred, with a frame for each whole 10 ms."""
        size, stride = self.sample_rate // 40, self.sample_rate // 100
        return Window(size, stride, (size // 2, size - size // 2 - stride))

    def taper(self) -> Float[np.ndarray, " samples"]:
        return np.hanning(self.window.size)

    def filters(self, fft_size: int) -> Float[np.ndarray, "bins mels"]:
        return slaney_mel_filters(self.sample_rate, fft_size, self.num_mels)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        previous, current = Window.causal(2).taps(x)
        mels = super().__call__(x.with_values(current - self.preemphasis * previous))
        # Counted from the floor, an empty band is zeros, and its mean has no rounding to amplify.
        values = mels.values - math.log(self.floor)
        centred = values - utterance_mean(mels, values)
        count = mels.utterance_sum(jnp.ones_like(values[..., :1]))
        variance = mels.utterance_sum(centred**2) / jnp.maximum(count - 1, 1)
        return mels.with_values(centred / (jnp.sqrt(variance + 1e-30) + _EPS))


class FastConformerLayer(ConformerLayer):
    """A Conformer layer with relative positions, and a batch norm after its convolution."""

    def __init__(self, config: ParakeetConfig, *, key: PRNGKeyArray) -> None:
        size, use_bias, keys = config.size, config.linear_bias, jax.random.split(key, 4)
        feed_forward = partial(
            nn.FeedForward, size, config.hidden_size, activation=jax.nn.silu, use_bias=use_bias
        )
        self.branches = (
            feed_forward(key=keys[0]),
            nn.SelfAttention(size, config.num_heads, relative=True, use_bias=use_bias, key=keys[1]),
            ConvolutionBlock(
                size,
                Window.centred(config.kernel_size),
                norm=nn.BatchNorm(size, decay=0.9, eps=_EPS),
                use_bias=config.conv_bias,
                key=keys[2],
            ),
            feed_forward(key=keys[3]),
        )
        self.branch_norms = tuple(nn.LayerNorm(size) for _ in self.branches)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(size)


class Parakeet(eqx.Module):
    """Waveforms `[batch, samples]` to CTC logits or, with a `transducer`, to its joint's input."""

    config: ParakeetConfig = eqx.field(static=True)
    log_mel: NormalizedLogMel
    subsampling: nn.SeparableSubsampling
    encoder: nn.Stack
    head: nn.Linear
    transducer: nn.Transducer | None

    def __init__(self, config: ParakeetConfig, num_tokens: int, *, key: PRNGKeyArray) -> None:
        keys, joint = jax.random.split(key, 4), config.transducer
        self.config = config
        self.log_mel = NormalizedLogMel(
            config.sample_rate, config.num_mels, floor=_FLOOR, preemphasis=config.preemphasis
        )
        self.subsampling = nn.SeparableSubsampling(
            config.num_mels, config.subsampling_channels, config.size, key=keys[0]
        )
        self.encoder = nn.Stack(partial(FastConformerLayer, config), config.num_layers, key=keys[1])
        self.head = nn.Linear(config.size, joint.size if joint else num_tokens, key=keys[2])
        self.transducer = None
        if joint:
            options = msgspec.structs.asdict(joint)
            self.transducer = nn.Transducer(num_tokens, **options, key=keys[3])

    @property
    def window(self) -> Window:
        return self.log_mel.window.then(self.subsampling.window, self.classify_window)

    @property
    def classify_window(self) -> Window:
        return Window.centred(self.config.kernel_size)

    def features(self, waveform: Seq) -> Seq:
        x = self.subsampling(self.log_mel(waveform))
        return x.with_values(x.values * self.config.size**0.5) if self.config.scale_input else x

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        return self.encoder.outputs(features, layers)

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        return self.head(self.encoder(features, Noise.at(noise, "encoder")))

    classify_embedded = classify

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)
