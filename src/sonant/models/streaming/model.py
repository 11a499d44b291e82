"""Causal networks for live audio, with Conformer or LSTM layers.

They have the Conformer's stages, each in a causal form: log-mels less a running mean, subsampling,
a stack of layers and a CTC head. The offline call and `step` run the same code, so a stream gives
the logits of the whole recording.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray
from msgspec import Meta

from sonant import checks, nn
from sonant.core import Noise, Seq
from sonant.models.conformer.model import ConformerConfig, ConformerLayer
from sonant.models.family import NetworkConfig
from sonant.models.sizes import Count, Rate, Width
from sonant.nn.streaming import advance
from sonant.nn.window import Window

_Few = Annotated[int, Meta(ge=0, le=64)]

# About the power that rounding to 16 bits leaves in a mel band. A frame within 10% of it is empty.
_FLOOR, _EMPTY = 1e-7, math.log(1.1e-7)
_MELS_A_SECOND = 100
# In the mean, a frame that is 30 dB louder weighs ten times as much.
_EMPHASIS = 1 / 3


class _StreamingConfig(NetworkConfig, frozen=True):
    num_mels: Count = 40
    mean_seconds: Annotated[float, Meta(ge=0.1, le=600)] = 3.0
    subsampling_channels: Count = 32
    chunk_frames: Count = 8
    flush_frames: _Few = 10
    lag_frames: _Few = 0
    size: Width = 96
    num_layers: Count = 4
    hidden_size: Width = 192
    dropout: Rate = 0.1
    band_masks: _Few = 2
    band_width: Count = 8
    time_masks: _Few = 4
    time_share: Rate = 0.06


class StreamingConformerConfig(_StreamingConfig, frozen=True, tag="streaming-conformer"):
    """The recipe `conformer-streaming` explains each field."""

    num_heads: Count = 4
    left_chunks: _Few = 4
    kernel_size: Count = 15
    conv_norm_groups: Count = 8

    def build_layer(self, *, key: PRNGKeyArray) -> ConformerLayer:
        config = ConformerConfig(
            size=self.size,
            num_heads=self.num_heads,
            hidden_size=self.hidden_size,
            kernel_size=self.kernel_size,
            conv_norm="group",  # It is cumulative in a causal layer.
            conv_norm_groups=self.conv_norm_groups,
            dropout=self.dropout,
        )
        return ConformerLayer(
            config, chunk=self.chunk_frames, left_chunks=self.left_chunks, key=key
        )


class StreamingLSTMConfig(_StreamingConfig, frozen=True, tag="streaming-lstm"):
    """The recipe `lstm-streaming` explains each field."""

    def build_layer(self, *, key: PRNGKeyArray) -> "LSTMLayer":
        return LSTMLayer(self, key=key)


StreamingConfig = StreamingConformerConfig | StreamingLSTMConfig


class LSTMLayer(eqx.Module):
    """A norm, an LSTM and a projection, added to their input."""

    norm: nn.LayerNorm
    lstm: nn.LSTM
    output: nn.Linear
    dropout: nn.Dropout

    def __init__(self, config: StreamingLSTMConfig, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key)
        self.norm = nn.LayerNorm(config.size)
        self.lstm = nn.LSTM(config.size, config.hidden_size, forget_bias=1.0, key=keys[0])
        self.output = nn.Linear(config.hidden_size, config.size, key=keys[1])
        self.dropout = nn.Dropout(config.dropout)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.step(x, None, noise)[0]

    def init_state(self, batch_size: int) -> nn.LSTMState:
        return self.lstm.init_state(batch_size)

    def step(self, x: Seq, state: Any, noise: Noise | None = None) -> tuple[Seq, Any]:
        y, state = advance(self.lstm, self.norm(x), state)
        return x + self.dropout(self.output(y), noise), state


class _State(NamedTuple):
    """The first axis of every array is the row, and each starts as zeros."""

    log_mel: Any = None
    mean: Any = None
    subsampling: Any = None
    encoder: Any = None


class StreamingNetwork(eqx.Module):
    """Waveforms `[batch, samples]` to logits `[batch, frames, num_tokens]`, one every 40 ms.

    No frame depends on audio beyond the end of its chunk. Each push but a stream's last must hold
    whole chunks.
    """

    config: StreamingConfig = eqx.field(static=True)
    log_mel: nn.LogMel
    mean: nn.RunningMeanNorm
    augment: nn.SpecAugment
    subsampling: nn.Subsampling
    encoder: nn.Stack
    head: nn.Linear

    # SpecAugment needs the length of the utterance, so `step` is for inference.
    streams_in_training: ClassVar = False

    def __init__(self, config: StreamingConfig, num_tokens: int, *, key: PRNGKeyArray) -> None:
        keys, mels = jax.random.split(key, 3), config.num_mels
        self.config = config
        self.log_mel = nn.LogMel(config.sample_rate, mels, _FLOOR, causal=True)
        self.mean = nn.RunningMeanNorm(
            mels, config.mean_seconds * _MELS_A_SECOND, _EMPTY, _EMPHASIS
        )
        self.augment = nn.SpecAugment(
            config.band_masks, config.band_width, config.time_masks, config.time_share
        )
        self.subsampling = nn.Subsampling(
            mels, config.subsampling_channels, config.size, causal=True, key=keys[0]
        )
        self.encoder = nn.Stack(config.build_layer, config.num_layers, key=keys[1])
        self.head = nn.Linear(config.size, num_tokens, key=keys[2])

    @property
    def window(self) -> Window:
        return self.log_mel.window.then(self.classify_window)

    @property
    def classify_window(self) -> Window:
        return self.subsampling.window.then(Window.causal(getattr(self.config, "kernel_size", 1)))

    @property
    def chunk(self) -> int:
        return self.config.chunk_frames * self.window.stride

    @property
    def flush(self) -> int:
        return self.config.flush_frames * self.window.stride

    def features(self, waveform: Seq) -> Seq:
        """Log-mels less their running mean, which takes out the gain and the microphone."""
        return self._features(waveform, _State())[0]

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        return self.encoder.outputs(self.subsampling(features), layers)

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        features = self.augment(features, Noise.at(noise, "augment"))
        return self._classify(features, _State(), Noise.at(noise, "encoder"))[0]

    def classify_embedded(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.head(self.encoder(x, Noise.at(noise, "encoder")))

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.classify(self.features(x), noise)

    def init_state(self, batch_size: int) -> _State:
        """The state of streams before their first samples."""
        parts = self.log_mel, self.mean, self.subsampling, self.encoder
        state = _State(*(part.init_state(batch_size) for part in parts))
        return state._replace(encoder=_swapped(state.encoder))

    def step(self, x: Seq, state: _State, noise: None = None) -> tuple[Seq, _State]:
        """Continue each row's stream with the samples of `x`, which come before its padding."""
        checks.instance("noise", noise, type(None))
        return self._classify(*self._features(x, state), None)

    def _features(self, waveform: Seq, state: _State) -> tuple[Seq, _State]:
        mels, log_mel = advance(self.log_mel, waveform, state.log_mel)
        mels, mean = advance(self.mean, mels, state.mean)
        return mels.with_values(mels.values / 3), state._replace(log_mel=log_mel, mean=mean)

    def _classify(self, features: Seq, state: _State, noise: Noise | None) -> tuple[Seq, _State]:
        x, subsampling = advance(self.subsampling, features, state.subsampling)
        x, encoder = advance(self.encoder, x, _swapped(state.encoder), noise)
        return self.head(x), state._replace(subsampling=subsampling, encoder=_swapped(encoder))


def _swapped(state: Any) -> Any:
    """A `Stack` has its layers on the first axis, and its rows on the second."""
    return jax.tree.map(lambda each: each.swapaxes(0, 1), state)
