"""A convolutional text-to-speech network, after DC-TTS (Tachibana et al., 2017).

A text encoder makes a key and a value of each symbol. A causal audio encoder makes a query of the
frames so far, attention picks what to say, and a causal decoder gives the next few mel frames and
whether to stop. The paper's highway layers are gated residual ones here.
"""

from functools import partial
from typing import Annotated, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sonant.audio.griffin_lim import OVERLAP, hann
from sonant.core import Noise, Seq
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.models.sizes import Count, Rate, Width
from sonant.nn import Conv, Dropout, LayerNorm, Linear, Stack, Window
from sonant.nn.linear import gelu
from sonant.nn.log_mel import mel_filters
from sonant.nn.streaming import LeftContext, advance

_FRAMES_A_SECOND = 80
# Speech is levelled first, so fixed numbers bring its log magnitudes near mean 0 and deviation 1.
_FLOOR, _MEAN, _DEVIATION = 3e-3, -2.5, 1.6
_REFERENCE_SIZE = 800  # Magnitudes are scaled to those of a window of this many samples.

STOP_STEPS = 2
"""The steps at the end of an utterance that are labelled "stop". One alone is too easily missed."""

# In synthesis, attention may look this many symbols back, and stay this long on one.
_LOOK_BACK, _MAX_SECONDS_ON_A_SYMBOL = 1, 0.5


class DCTTSConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The shape of a voice. The recipe `voice-small` explains each field."""

    sample_rate: Annotated[int, msgspec.Meta(ge=8_000, le=48_000)] = 16_000
    num_mels: Annotated[int, msgspec.Meta(ge=8, le=128)] = 80
    frames_per_step: Annotated[int, msgspec.Meta(ge=1, le=8)] = 4
    size: Width = 128
    text_layers: Count = 6
    text_kernel: Count = 5
    audio_layers: Count = 4
    decoder_layers: Count = 6
    audio_kernel: Count = 3
    vocoder_size: Width = 256
    dropout: Rate = 0.1
    prenet_dropout: Rate = 0.5

    @property
    def spectra(self) -> "Spectra":
        return Spectra(self.sample_rate, self.num_mels, self.frames_per_step)


class Spectra(eqx.Module):
    """Waveforms to steps of a few frames. A frame is a Hann window of 50 ms, every 12.5 ms.

    A step holds the mels of each of its frames, and then the magnitudes of its first: those are
    enough to train the vocoder on. Both are scaled logarithms. The layer has no weights.
    """

    sample_rate: int = eqx.field(static=True)
    num_mels: int = eqx.field(static=True)
    frames_per_step: int = eqx.field(static=True)

    @property
    def hop(self) -> int:
        return self.sample_rate // _FRAMES_A_SECOND

    @property
    def num_bins(self) -> int:
        return OVERLAP * self.hop // 2 + 1

    @property
    def step_size(self) -> int:
        """The number of mel values in a step."""
        return self.frames_per_step * self.num_mels

    @property
    def window(self) -> Window:
        hop, frames = self.hop, self.frames_per_step
        return Window.causal((OVERLAP + frames - 1) * hop, frames * hop)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        spans, size = self.window.unfold(x), OVERLAP * self.hop
        starts = range(0, self.window.stride, self.hop)
        frames = jnp.stack([spans[..., start : start + size] for start in starts], axis=2)
        weights = hann(size)[None, None, None] * (_REFERENCE_SIZE / size)
        magnitudes = jnp.abs(jnp.fft.rfft(frames * weights))
        mels = jax.lax.collapse(magnitudes @ self.filters(), 2)
        both = jnp.concatenate([mels, magnitudes[:, :, 0]], axis=2)
        return self.window.output(x, (jnp.log(both + _FLOOR) - _MEAN) / _DEVIATION)

    def split(self, steps: Seq) -> tuple[Seq, Seq]:
        """The mels of some steps, and the magnitudes of their first frames."""
        mels, magnitudes = jnp.split(steps.values, [self.step_size], axis=2)
        return steps.with_values(mels), steps.with_values(magnitudes)

    def unscaled(
        self, values: Float[np.ndarray, "frames bins"]
    ) -> Float[np.ndarray, "frames bins"]:
        """Scaled log magnitudes as those of a plain Fourier transform."""
        gain = OVERLAP * self.hop / _REFERENCE_SIZE
        return gain * np.maximum(np.exp(values * _DEVIATION + _MEAN) - _FLOOR, 0)

    def filters(self) -> Float[np.ndarray, "bins mels"]:
        """Each mel is a weighted mean of its bins."""
        filters = mel_filters(self.sample_rate, OVERLAP * self.hop, self.num_mels)
        return (filters / filters.sum(axis=0).clip(1e-9)).astype(np.float32)


class GatedConv(eqx.Module):
    """A residual convolution with a gated linear unit (Dauphin et al., 2017)."""

    norm: LayerNorm
    conv: Conv
    dropout: Dropout

    def __init__(self, size: int, window: Window, dropout: float, *, key: PRNGKeyArray) -> None:
        self.norm, self.dropout = LayerNorm(size), Dropout(dropout)
        self.conv = Conv(size, 2 * size, window, key=key)

    @property
    def window(self) -> Window:
        return self.conv.window

    @property
    def streams(self) -> bool:
        return self.conv.streams

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.step(x, None, noise)[0]

    def init_state(self, batch_size: int) -> LeftContext:
        return self.conv.init_state(batch_size)

    def step(
        self, x: Seq, state: LeftContext | None, noise: Noise | None = None
    ) -> tuple[Seq, Any]:
        y, state = advance(self.conv, self.norm(x), state)
        return x + self.dropout(y.map(jax.nn.glu), noise), state


class MelToLinear(eqx.Module):
    """A frame's magnitudes: its mels, interpolated, plus the detail that a network adds."""

    hidden: tuple[Linear, Linear]
    detail: Linear
    spectra: Spectra = eqx.field(static=True)

    def __init__(self, spectra: Spectra, size: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.hidden = Linear(spectra.num_mels, size, key=keys[0]), Linear(size, size, key=keys[1])
        self.detail = Linear(size, spectra.num_bins, key=keys[2])
        self.spectra = spectra

    def __call__(self, mels: Seq, noise: Noise | None = None) -> Seq:
        hidden, filters = mels, self.spectra.filters()
        for layer in self.hidden:
            hidden = layer.activated(hidden, gelu)
        spread: Array = jnp.asarray(filters.T / filters.sum(axis=1).clip(1e-9))
        return self.detail(hidden) + mels.map(lambda values: values @ spread)


class Memory(NamedTuple):
    """The text encoder's output: a key and a value for each symbol."""

    keys: Seq
    values: Seq


class Prediction(NamedTuple):
    """For each step: its mel frames, the logits of going on and of stopping, and its attention."""

    mels: Seq
    stop: Seq
    attention: Float[Array, "batch steps symbols"]


class DecoderState(NamedTuple):
    """The states of the two causal stacks. With None for both, the call is the offline one."""

    audio: Any = None
    decoder: Any = None


class DCTTS(eqx.Module):
    """Symbols to mel frames, and mel frames to magnitudes."""

    embedding: Float[Array, "symbols size"]
    text_encoder: Stack
    text_norm: LayerNorm
    to_keys: Linear
    to_values: Linear
    prenet: tuple[Linear, Linear]
    prenet_dropout: Dropout
    audio_encoder: Stack
    audio_norm: LayerNorm
    to_queries: Linear
    mix: Linear
    decoder: Stack
    decoder_norm: LayerNorm
    to_mels: Linear
    to_stop: Linear
    vocoder: MelToLinear
    config: DCTTSConfig = eqx.field(static=True)

    def __init__(self, config: DCTTSConfig, num_symbols: int, *, key: PRNGKeyArray) -> None:
        keys, size = iter(jax.random.split(key, 13)), config.size
        step_size, causal = config.spectra.step_size, Window.causal(config.audio_kernel)

        def stack(window: Window, count: int) -> Stack:
            return Stack(partial(GatedConv, size, window, config.dropout), count, key=next(keys))

        def linear(in_size: int, out_size: int) -> Linear:
            return Linear(in_size, out_size, key=next(keys))

        self.embedding = jax.random.normal(next(keys), (num_symbols, size), jnp.float32)
        self.text_encoder = stack(Window.centred(config.text_kernel), config.text_layers)
        self.text_norm, self.audio_norm, self.decoder_norm = (LayerNorm(size) for _ in range(3))
        self.to_keys, self.to_values = linear(size, size), linear(size, size)
        self.prenet = linear(step_size, size), linear(size, size)
        self.prenet_dropout = Dropout(config.prenet_dropout)
        self.audio_encoder = stack(causal, config.audio_layers)
        self.to_queries, self.mix = linear(size, size), linear(2 * size, size)
        self.decoder = stack(causal, config.decoder_layers)
        self.to_mels, self.to_stop = linear(size, step_size), linear(size, 2)
        self.vocoder = MelToLinear(config.spectra, config.vocoder_size, key=next(keys))
        self.config = config

    @property
    def window(self) -> Window:
        """Sets the gap between packed utterances. Each step also reads the one before it."""
        return Window.causal(max(2, self.config.audio_kernel))

    def __call__(self, text: Seq, mels: Seq, noise: Noise | None = None) -> Prediction:
        """Predict each step of `mels` from the true ones before it, as training does."""
        before = mels.with_values(Window.causal(2).taps(mels)[0])
        same_utterance = mels.segments[:, :, None] == text.segments[:, None, :]
        memory, allowed = self.encode_text(text, noise), same_utterance & text.mask[:, None, :]
        return self.step(before, memory, allowed, DecoderState(), noise)[0]

    def encode_text(self, text: Seq, noise: Noise | None = None) -> Memory:
        """Encode `[batch, symbols]` ids."""
        embedded = text.with_values(self.embedding[text.cleaned()])
        encoded = self.text_norm(self.text_encoder(embedded, Noise.at(noise, "text")))
        return Memory(self.to_keys(encoded), self.to_values(encoded) + embedded)

    def init_state(self, batch_size: int) -> DecoderState:
        stacks = self.audio_encoder, self.decoder
        return DecoderState(*(each.init_state(batch_size) for each in stacks))

    def step(
        self,
        before: Seq,
        memory: Memory,
        allowed: Bool[Array, "batch steps symbols"],
        state: DecoderState,
        noise: Noise | None = None,
    ) -> tuple[Prediction, DecoderState]:
        """The steps that follow those of `before`, each attending to its `allowed` symbols."""
        x = before
        for number, layer in enumerate(self.prenet):
            site = Noise.at(noise, f"prenet {number}")
            x = self.prenet_dropout(layer.activated(x, jax.nn.relu), site)
        x, audio = advance(self.audio_encoder, x, state.audio, Noise.at(noise, "audio"))
        encoded = self.audio_norm(x)

        scores = self.to_queries(encoded).values @ memory.keys.values.mT * self.config.size**-0.5
        attention = jax.nn.softmax(scores, where=allowed & before.mask[..., None])
        both = jnp.concatenate([attention @ memory.values.values, encoded.values], axis=-1)

        mixed = self.mix(encoded.with_values(both))
        hidden, decoder = advance(self.decoder, mixed, state.decoder, Noise.at(noise, "decoder"))
        hidden = self.decoder_norm(hidden)
        prediction = Prediction(self.to_mels(hidden), self.to_stop(hidden), attention)
        return prediction, DecoderState(audio, decoder)


class SynthesisState(NamedTuple):
    """The state of the synthesis loop, for the sentence in each row."""

    decoder: DecoderState
    mels: Float[Array, "batch 1 step_size"]  # Its latest step.
    num_steps: Int[Array, " batch"]
    symbol: Int[Array, " batch"]  # The furthest that its attention has peaked on.
    waited: Int[Array, " batch"]  # The steps since that changed.
    remaining: Int[Array, " batch"]  # The steps left, once its end is known; until then, -1.
    stopped: Bool[Array, " batch"]  # False if it ended by lingering on the last symbol.


def init_synthesis(model: DCTTS, memory: Memory) -> SynthesisState:
    """The state before the first step. A row with no symbols has ended already."""
    rows = len(memory.keys.mask)
    zeros, mels = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, 1, model.config.spectra.step_size))
    remaining = jnp.where(memory.keys.lengths > 0, -1, zeros)
    return SynthesisState(model.init_state(rows), mels, zeros, zeros, zeros, remaining, zeros != 0)


def synthesize_steps(
    model: DCTTS, memory: Memory, start: SynthesisState, num_steps: int
) -> tuple[SynthesisState, Float[Array, "num_steps batch step_size"]]:
    """Synthesise `num_steps` more steps. Those after a row's end are zeros.

    Attention sees only the symbols around its peak, and is pushed off one that it lingers on. So a
    sentence can neither skip nor repeat a word, and ends in a time that its length bounds.
    """
    spectra, last = model.config.spectra, memory.keys.lengths - 1
    patience = round(_MAX_SECONDS_ON_A_SYMBOL * spectra.sample_rate / spectra.window.stride)
    symbols = jnp.arange(memory.keys.mask.shape[1])[None]

    def step(now: SynthesisState, _: None) -> tuple[SynthesisState, Array]:
        is_active, is_stuck = now.remaining != 0, now.waited >= patience
        low = jnp.minimum(now.symbol + jnp.where(is_stuck, 1, -_LOOK_BACK), last)
        high = jnp.minimum(now.symbol + MAX_ADVANCE, last)
        allowed = (low[:, None] <= symbols) & (symbols <= high[:, None])
        before = Seq.from_mask(now.mels, is_active[:, None])
        (mels, stop, attention), state = model.step(before, memory, allowed[:, None], now.decoder)
        # The lower bound also holds if the weights give NaN.
        symbol = jnp.maximum(attention[:, 0].argmax(axis=1), jnp.maximum(now.symbol, low))
        is_open = now.remaining < 0
        stops = is_open & (stop.values[:, 0].argmax(axis=1) == 1) & (high == last)
        ends = stops | (is_open & is_stuck & (now.symbol == last))
        remaining = jnp.where(ends, STOP_STEPS, now.remaining)
        return SynthesisState(
            state,
            mels.values,
            now.num_steps + is_active,
            symbol,
            jnp.where(symbol == now.symbol, now.waited + 1, 0),
            remaining - (remaining > 0),
            now.stopped | stops,
        ), mels.values[:, 0]

    return jax.lax.scan(step, start, length=num_steps)
