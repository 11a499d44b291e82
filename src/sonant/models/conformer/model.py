"""A Conformer (Gulati et al., 2020) with rotary positions, and a CTC head or a transducer.

Log-mels pass through SpecAugment, two subsampling convolutions and a stack of `ConformerLayer`s.
The layer can also be causal, which is how the streaming family uses it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray
from msgspec import Meta

from sonant import checks, nn
from sonant.core import Noise, Seq
from sonant.kernels.depthwise import gated_conv
from sonant.kernels.matmul import PANEL_WIDTH, FrozenWeights, PackedWeights
from sonant.models.family import NetworkConfig
from sonant.models.sizes import Count, Durations, Rate, Width
from sonant.nn.statistics import standardize, utterance_mean
from sonant.nn.streaming import advance
from sonant.nn.window import Window


class ConformerConfig(NetworkConfig, frozen=True, tag="conformer"):
    """The shape of a Conformer. The recipe `conformer-small` explains each field."""

    num_mels: Count = 40
    subsampling_channels: Count = 32
    size: Width = 96
    num_layers: Count = 4
    num_heads: Count = 4
    hidden_size: Width = 192
    kernel_size: Count = 15
    conv_norm: Literal["layer", "group", "batch"] = "layer"
    conv_norm_groups: Count = 8
    dropout: Rate = 0.1
    band_masks: Annotated[int, Meta(ge=0, le=64)] = 2
    band_width: Count = 8
    time_masks: Annotated[int, Meta(ge=0, le=64)] = 4
    time_share: Rate = 0.06


class ConformerTransducerConfig(ConformerConfig, frozen=True, tag="conformer-transducer"):
    """The same with a transducer. The recipe `conformer-transducer` explains these fields."""

    prediction_size: Width = 64
    prediction_layers: Count = 1
    durations: Durations = (0, 1, 2, 3, 4)


class ConvolutionBlock(eqx.Module):
    """A gate, a depthwise convolution, a norm and a projection."""

    gate: nn.Linear
    depthwise: nn.Conv
    norm: nn.LayerNorm | nn.GroupNorm | nn.BatchNorm
    output: nn.Linear

    def __init__(
        self,
        size: int,
        window: Window,
        *,
        norm: nn.LayerNorm | nn.GroupNorm | nn.BatchNorm,
        use_bias: bool = True,
        key: PRNGKeyArray,
    ) -> None:
        keys = jax.random.split(key, 3)
        self.gate = nn.Linear(size, 2 * size, use_bias=use_bias, key=keys[0])
        self.depthwise = nn.Conv(size, size, window, groups=size, use_bias=use_bias, key=keys[1])
        self.norm = norm
        self.output = nn.Linear(size, size, use_bias=use_bias, key=keys[2])

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.step(x, None, noise)[0]

    def init_state(self, batch_size: int) -> Any:
        assert isinstance(self.norm, nn.GroupNorm)
        return self.depthwise.init_state(batch_size), self.norm.init_state(batch_size)

    def step(self, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, Any]:
        past, moments = state or (None, None)
        has_kernel = isinstance(self.gate.weight, PackedWeights | FrozenWeights) and state is None
        if (
            has_kernel
            and isinstance(self.norm, nn.BatchNorm)
            and (noise is None or self.norm.use_running)
            and x.values.shape[-1] % PANEL_WIDTH == 0
        ):
            return self.output(self._in_one_pass(self.gate(x), self.norm)), (past, moments)
        x, past = advance(self.depthwise, self.gate(x).map(jax.nn.glu), past)
        x, moments = advance(self.norm, x, moments, noise)
        return self.output(x.map(jax.nn.silu)), (past, moments)

    def _in_one_pass(self, x: Seq, norm: nn.BatchNorm) -> Seq:
        """All between the two linear layers, with the batch norm folded into the convolution."""
        conv, (gain, shift) = self.depthwise, norm.affine()
        assert not isinstance(conv.weight, PackedWeights)
        values = gated_conv(
            x.values,
            x.segments,
            conv.weight[:, 0],
            taps_before=conv.window.padding[0],
            gain=gain,
            shift=shift if conv.bias is None else shift + gain * conv.bias,
        )
        return Seq(values, x.segments, x.packed)


def _convolution(config: ConformerConfig, *, causal: bool, key: PRNGKeyArray) -> ConvolutionBlock:
    size, groups = config.size, config.conv_norm_groups
    norm: nn.LayerNorm | nn.GroupNorm | nn.BatchNorm
    match config.conv_norm:
        case "group":
            checks.divides("conv_norm_groups", groups, size, other_name="size")
            norm = nn.GroupNorm(size, num_groups=groups, cumulative=causal)
        case "batch":  # The usual 0.999 would remember the untrained model for a whole run.
            norm = nn.BatchNorm(size, decay=0.95)
        case _:
            checks.member("conv_norm", config.conv_norm, ("layer", "group", "batch"))
            norm = nn.LayerNorm(size)
    window = (Window.causal if causal else Window.centred)(config.kernel_size)
    return ConvolutionBlock(size, window, norm=norm, key=key)


class ConformerLayer(eqx.Module):
    """Half a feed-forward step, attention, convolution and the other half, each pre-normed.

    Given the frames in a `chunk`, it streams: attention sees that chunk and `left_chunks` more.
    """

    branches: tuple[nn.FeedForward, nn.SelfAttention, ConvolutionBlock, nn.FeedForward]
    branch_norms: tuple[nn.LayerNorm, ...]
    dropout: nn.Dropout
    norm: nn.LayerNorm

    def __init__(
        self,
        config: ConformerConfig,
        *,
        chunk: int | None = None,
        left_chunks: int = 0,
        key: PRNGKeyArray,
    ) -> None:
        size, keys = config.size, jax.random.split(key, 4)
        self.branches = (
            nn.FeedForward(size, config.hidden_size, activation=jax.nn.silu, key=keys[0]),
            nn.SelfAttention(
                size,
                config.num_heads,
                rotary=True,
                chunk=chunk,
                left_chunks=left_chunks,
                key=keys[1],
            ),
            _convolution(config, causal=chunk is not None, key=keys[2]),
            nn.FeedForward(size, config.hidden_size, activation=jax.nn.silu, key=keys[3]),
        )
        self.branch_norms = tuple(nn.LayerNorm(size) for _ in self.branches)
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(size)

    @property
    def streams(self) -> bool:
        return self.branches[1].streams

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.step(x, None, noise)[0]

    def init_state(self, batch_size: int) -> list[Any]:
        return [None, *(branch.init_state(batch_size) for branch in self.branches[1:3]), None]

    def step(self, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, list[Any]]:
        state = list(state or [None] * len(self.branches))
        normed, next_norms = self.branch_norms[0](x), (*self.branch_norms[1:], self.norm)
        for site, weight in enumerate((0.5, 1.0, 1.0, 0.5)):
            update, state[site] = advance(self.branches[site], normed, state[site], noise)
            update = update if noise is None else self.dropout(update, Noise.at(noise, site))
            x, normed = next_norms[site].after_residual(x, update, weight)
        return normed, state


class Conformer(eqx.Module):
    """Waveforms `[batch, samples]` to logits `[batch, frames, num_tokens]`, one every 40 ms.

    With a `transducer`, the frames are its joint's input.
    """

    config: ConformerConfig = eqx.field(static=True)
    log_mel: nn.LogMel
    augment: nn.SpecAugment
    subsampling: nn.Subsampling
    encoder: nn.Stack
    head: nn.Linear
    transducer: nn.Transducer | None

    def __init__(self, config: ConformerConfig, num_tokens: int, *, key: PRNGKeyArray) -> None:
        subsampling_key, encoder_key, head_key = jax.random.split(key, 3)
        self.config = config
        # The waveform has unit variance, so this floor is about 60 dB below the speech. It hides
        # the difference between digital silence, dither and the empty band of telephone audio.
        self.log_mel = nn.LogMel(config.sample_rate, config.num_mels, floor=1e-2)
        self.augment = nn.SpecAugment(
            config.band_masks, config.band_width, config.time_masks, config.time_share
        )
        self.subsampling = nn.Subsampling(
            config.num_mels, config.subsampling_channels, config.size, key=subsampling_key
        )
        self.encoder = nn.Stack(partial(ConformerLayer, config), config.num_layers, key=encoder_key)
        self.transducer, out_size = None, num_tokens
        if isinstance(config, ConformerTransducerConfig):
            out_size = config.prediction_size
            self.transducer = nn.Transducer(
                num_tokens,
                out_size,
                num_layers=config.prediction_layers,
                blank=0,
                durations=config.durations,
                key=jax.random.fold_in(head_key, 1),
            )
        self.head = nn.Linear(config.size, out_size, key=head_key)

    @property
    def window(self) -> Window:
        return self.log_mel.window.then(self.classify_window)

    @property
    def classify_window(self) -> Window:
        return self.subsampling.window.then(Window.centred(self.config.kernel_size))

    def features(self, waveform: Seq) -> Seq:
        """Log-mels less the utterance's mean, which takes out the gain and the microphone."""
        mels = self.log_mel(standardize(waveform, eps=1e-10))
        return mels.with_values((mels.values - utterance_mean(mels, mels.values)) / 3)

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        return self.encoder.outputs(self.subsampling(features), layers)

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        x = self.subsampling(self.augment(features, Noise.at(noise, "augment")))
        return self.classify_embedded(x, noise)

    def classify_embedded(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.head(self.encoder(x, Noise.at(noise, "encoder")))

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)
