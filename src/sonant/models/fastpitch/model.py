"""A convolutional text-to-speech network with durations and pitch.

It follows SpeedySpeech (Vainer and Dušek, 2020) and FastPitch (Łańcucki, 2021). A text encoder
predicts how long each symbol lasts, and at what pitch. Each symbol is repeated for its frames, and
a decoder turns them all into mels at once, so no word can be skipped or repeated.

A network under an L1 loss blurs the harmonics, which sounds hoarse. So the decoder gives an
envelope and a depth for each band, and the harmonics of the pitch are added at that depth.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float, Float32, Int, PRNGKeyArray

from sonant.audio.griffin_lim import OVERLAP
from sonant.audio.pitch import MAX_HZ, MIN_HZ
from sonant.core import Noise, Seq
from sonant.models.sizes import Count, Rate, Width
from sonant.models.spectra import MelToLinear, NumMels, Spectra, VoiceRate
from sonant.nn import LayerNorm, Linear, Stack, Window
from sonant.nn.gated_conv import GatedConv

FRAMES_PER_STEP = 2
FRAME_SIZE = 7
"""The numbers that `describe_frames` gives for a frame."""

# The network has pitch in quarters of an octave from this one.
_CENTRE_HZ, _UNITS_AN_OCTAVE = 160, 4
_SMOOTHING = np.hanning(11)[1:-1] / np.hanning(11).sum()
_PROSODY_KERNEL = 3
# Between two harmonics the magnitude falls to this share of theirs.
_VALLEY = 0.05


class FastPitchLayers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The recipe `voice-small` explains each field."""

    size: Width
    text_layers: Count
    text_kernel: Count
    prosody_layers: Count
    decoder_layers: Count
    decoder_kernel: Count
    dropout: Rate


class FastPitchConfig(FastPitchLayers, frozen=True):
    """The shape of a voice: its own layers, and what it has in common with its teacher."""

    sample_rate: VoiceRate
    num_mels: NumMels
    vocoder_size: Width

    @property
    def spectra(self) -> Spectra:
        return Spectra(self.sample_rate, self.num_mels, FRAMES_PER_STEP)


class Encoded(NamedTuple):
    """For each symbol: its vector, log(1 + its number of frames), and its scaled pitch."""

    symbols: Seq
    log_durations: Seq
    pitch: Seq


class FastPitch(eqx.Module):
    """Symbols to durations and pitch, those to mel frames, and mel frames to magnitudes."""

    embedding: Float[Array, "symbols size"]
    text_encoder: Stack
    text_norm: LayerNorm
    prosody: Stack
    prosody_norm: LayerNorm
    to_prosody: Linear
    mix: Linear
    timing: Linear
    decoder: Stack
    decoder_norm: LayerNorm
    to_envelope: Linear
    to_depth: Linear
    vocoder: MelToLinear
    config: FastPitchConfig = eqx.field(static=True)

    def __init__(self, config: FastPitchConfig, num_symbols: int, *, key: PRNGKeyArray) -> None:
        keys, size, spectra = iter(jax.random.split(key, 10)), config.size, config.spectra

        def stack(kernel: int, count: int, dropout: float) -> Stack:
            block = partial(GatedConv, size, Window.centred(kernel), dropout)
            return Stack(block, count, key=next(keys))

        def linear(in_size: int, out_size: int) -> Linear:
            return Linear(in_size, out_size, key=next(keys))

        self.embedding = jax.random.normal(next(keys), (num_symbols, size), jnp.float32)
        self.text_encoder = stack(config.text_kernel, config.text_layers, config.dropout)
        self.prosody = stack(_PROSODY_KERNEL, config.prosody_layers, config.dropout)
        self.text_norm, self.prosody_norm, self.decoder_norm = (LayerNorm(size) for _ in range(3))
        self.to_prosody = linear(size, 2)
        self.mix = linear(FRAMES_PER_STEP * size, size)
        self.timing = linear(FRAMES_PER_STEP * (FRAME_SIZE - 2), size)
        self.decoder = stack(config.decoder_kernel, config.decoder_layers, config.dropout)
        self.to_envelope, self.to_depth = (linear(size, spectra.step_size) for _ in range(2))
        self.vocoder = MelToLinear(spectra, config.vocoder_size, key=next(keys))
        self.config = config

    @property
    def window(self) -> Window:
        """Sets the gap between the steps of packed utterances."""
        return self.decoder.window

    @property
    def text_gap(self) -> int:
        """The gap between packed texts."""
        return max(self.text_encoder.window.gap, self.prosody.window.gap)

    def encode_text(self, text: Seq, noise: Noise | None = None) -> Encoded:
        """Encode `[batch, symbols]` ids."""
        embedded = text.with_values(self.embedding[text.cleaned()])
        encoded = self.text_norm(self.text_encoder(embedded, Noise.at(noise, "text")))
        prosody = self.prosody_norm(self.prosody(encoded, Noise.at(noise, "prosody")))
        log_durations, pitch = jnp.moveaxis(self.to_prosody(prosody).values, 2, 0)
        return Encoded(encoded, text.with_values(log_durations), text.with_values(pitch))

    def decode(self, symbols: Seq, steps: Seq, noise: Noise | None = None) -> Seq:
        """The mels of the steps from `describe_frames`. An utterance has one segment in both."""
        frames = steps.cleaned()
        places, pitch, timing = frames[..., 0], frames[..., 1], frames[..., 2:]
        same_utterance = steps.segments[:, :, None, None] == symbols.segments[:, None, None]
        chosen = same_utterance & (places[..., None] == symbols.positions[:, None, None])
        repeated = jnp.einsum("btfs,bsd->btfd", chosen.astype(frames.dtype), symbols.cleaned())

        def by_step(values: Array) -> Seq:
            return steps.with_values(jax.lax.collapse(values, 2))

        x = self.mix(by_step(repeated)) + self.timing(by_step(timing))
        hidden = self.decoder_norm(self.decoder(x, Noise.at(noise, "decoder")))
        harmonics = by_step(_harmonics(self.config.spectra, pitch)).values
        return self.to_envelope(hidden) + self.to_depth(hidden).map(lambda x: x * harmonics)


def scale_pitch(hertz: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return _UNITS_AN_OCTAVE * np.log2(hertz / _CENTRE_HZ)


def describe_frames(
    durations: Int[np.ndarray, " symbols"],
    pitch: Float[np.ndarray, " symbols"],
    frame_pitch: Float[np.ndarray, " frames"] | None = None,
) -> Float32[np.ndarray, "steps frames_per_step frame_size"]:
    """For each frame: its symbol's place, the pitch of its harmonics, and what the decoder sees.

    That is where the frame lies in its symbol, and a smooth line through the symbols' pitch. The
    harmonics follow that line too, unless training gives the true `frame_pitch`. The durations
    must add up to whole steps.
    """
    places = np.repeat(np.arange(len(durations)), durations)
    lengths = durations[places]
    since = np.arange(len(places)) - (np.cumsum(durations) - durations)[places]
    line = np.convolve(np.pad(pitch[places], len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    columns = [
        places,
        line if frame_pitch is None else frame_pitch,
        line,
        4 * (since + 0.5) / lengths - 2,
        2 * np.exp(-since / 2),
        2 * np.exp((since + 1 - lengths) / 2),
        np.log(lengths / 6),
    ]
    return np.stack(columns, axis=1, dtype=np.float32).reshape(-1, FRAMES_PER_STEP, FRAME_SIZE)


def _harmonics(spectra: Spectra, pitch: Float[Array, "..."]) -> Float[Array, "... mels"]:
    """How far the log mels of a pulse train at this pitch lie from those of a flat spectrum."""
    bin_hz = spectra.sample_rate / (OVERLAP * spectra.hop)
    hertz = jnp.clip(_CENTRE_HZ * jnp.exp2(pitch / _UNITS_AN_OCTAVE), MIN_HZ, MAX_HZ)
    spacing = (hertz / bin_hz)[..., None]
    bins = jnp.broadcast_to(jnp.arange(spectra.num_bins), (*pitch.shape, spectra.num_bins))
    distance = bins - spacing * jnp.maximum(jnp.round(bins / spacing), 1)
    # The main lobe of a Hann window is near this bell, whose area is 2 bins.
    comb = jnp.exp(-np.pi / 4 * distance**2) + _VALLEY
    return jnp.log(comb @ spectra.filters() / (2 / spacing + _VALLEY) + _VALLEY)
