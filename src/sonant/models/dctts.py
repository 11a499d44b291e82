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
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from sonant.core import Noise, Seq
from sonant.models.sizes import Count, Rate, Width
from sonant.models.spectra import MelToLinear, Spectra
from sonant.nn import Conv, Dropout, LayerNorm, Linear, Stack, Window
from sonant.nn.streaming import Past, advance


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
    def spectra(self) -> Spectra:
        return Spectra(self.sample_rate, self.num_mels, self.frames_per_step)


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

    def init_state(self, batch_size: int) -> Past:
        return self.conv.init_state(batch_size)

    def step(self, x: Seq, state: Past | None, noise: Noise | None = None) -> tuple[Seq, Any]:
        y, state = advance(self.conv, self.norm(x), state)
        return x + self.dropout(y.map(jax.nn.glu), noise), state


class Memory(NamedTuple):
    """What the text encoder makes of each symbol."""

    keys: Seq
    values: Seq


class Prediction(NamedTuple):
    """For each step: its mel frames, the logits of going on and of stopping, and its attention."""

    mels: Seq
    stop: Seq
    attention: Float[Array, "batch steps symbols"]


class DecoderState(NamedTuple):
    """What the two causal stacks have seen. With None for both, the call is the offline one."""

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
        """Says how steps may be packed. Each also reads the one before it."""
        return Window.causal(max(2, self.config.audio_kernel))

    def __call__(self, text: Seq, mels: Seq, noise: Noise | None = None) -> Prediction:
        """Predict each step of `mels` from the true ones before it, as training does."""
        before = mels.with_values(Window.causal(2).taps(mels)[0])
        same_utterance = mels.segments[:, :, None] == text.segments[:, None, :]
        memory, allowed = self.read(text, noise), same_utterance & text.mask[:, None, :]
        return self.step(before, memory, allowed, DecoderState(), noise)[0]

    def read(self, text: Seq, noise: Noise | None = None) -> Memory:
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
        heard = before
        for number, layer in enumerate(self.prenet):
            site = Noise.at(noise, f"prenet {number}")
            heard = self.prenet_dropout(layer.activated(heard, jax.nn.relu), site)
        heard, audio = advance(self.audio_encoder, heard, state.audio, Noise.at(noise, "audio"))
        heard = self.audio_norm(heard)

        scores = self.to_queries(heard).values @ memory.keys.values.mT * self.config.size**-0.5
        attention = jax.nn.softmax(scores, where=allowed & before.mask[..., None])
        both = jnp.concatenate([attention @ memory.values.values, heard.values], axis=-1)

        mixed = self.mix(heard.with_values(both))
        hidden, decoder = advance(self.decoder, mixed, state.decoder, Noise.at(noise, "decoder"))
        hidden = self.decoder_norm(hidden)
        prediction = Prediction(self.to_mels(hidden), self.to_stop(hidden), attention)
        return prediction, DecoderState(audio, decoder)
