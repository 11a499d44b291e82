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
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sonant.core import Noise, Seq
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.models.sizes import Count, Rate, Width
from sonant.models.spectra import MelToLinear, NumMels, Spectra, VoiceRate
from sonant.nn import Dropout, LayerNorm, Linear, Stack, Window
from sonant.nn.gated_conv import GatedConv
from sonant.nn.streaming import advance

STOP_STEPS = 2
"""The steps at the end of an utterance that are labelled "stop". One alone is too easily missed."""

# In synthesis, attention may look this many symbols back, and stay this long on one.
_LOOK_BACK, _MAX_SECONDS_ON_A_SYMBOL = 1, 0.5


class DCTTSConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The shape of a voice. The recipe `voice-small` explains each field."""

    sample_rate: VoiceRate = 16_000
    num_mels: NumMels = 80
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
    def spectra(self) -> Spectra:
        return Spectra(self.sample_rate, self.num_mels, self.frames_per_step)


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
