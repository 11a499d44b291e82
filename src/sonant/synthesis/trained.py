"""The synthesisers of Sonant's own voices: a network predicts mels, and Griffin-Lim their phases.

Griffin-Lim iterates, so a difference in the last bit would grow into another waveform. The shapes
that a sentence is computed in therefore never depend on the other sentences.
"""

import abc
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Float32, Int

from sonant.audio.chunks import Samples
from sonant.audio.griffin_lim import griffin_lim
from sonant.audio.vocoder import roughen, sharpen, vocode
from sonant.batching import bucket_for, pad_rows
from sonant.core.compiler import jit
from sonant.models.dctts.model import DCTTS, init_synthesis, synthesize_steps
from sonant.models.fastpitch.model import FRAMES_PER_STEP, FastPitch, describe_frames
from sonant.synthesis.speech import Speech
from sonant.synthesis.synthesizer import MAX_SYMBOLS
from sonant.text.phonemes import Phonemes
from sonant.text.symbols import EncodedText, Role, Symbols

BATCH_SIZE = 8
"""The number of sentences that a DC-TTS decodes at once."""

_STEPS_A_CALL, _FRAMES_A_CALL = 8, 128
_SHORTEST_STEPS, _ITERATIONS = 256, 32
_FEWEST_FRAMES, _MOST_FRAMES = 2, 80  # Of one symbol, at a speed of 1.

Mels = Float32[np.ndarray, "frames mels"]


class PredictedMels(NamedTuple):
    """The frames of a sentence, and whether the network ended it before the limit on its length."""

    mels: Mels
    stopped: bool


class TrainedSynthesizer(abc.ABC):
    """The compiled programs of a network, beside those that a subclass has for its `synthesize`.

    Another `network` of the same shape may take its place, and nothing is compiled again.
    """

    def __init__(self, network: Any, symbols: Symbols | Phonemes) -> None:
        self.network, self.symbols, self.spectra = network, symbols, network.config.spectra
        self.sample_rate: int = network.config.sample_rate
        self._encode = jit(type(network).encode_text)
        self._vocode = jit(lambda vocoder, mels: vocoder(mels).values[0])
        self._analyze = jit(lambda spectra, samples: spectra.split(spectra(samples))[0].values[0])

    def encode(self, text: str) -> EncodedText:
        return self.symbols.encode_sentences(text, MAX_SYMBOLS)

    @abc.abstractmethod
    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        """As the protocol `Synthesizer` has it."""

    def resynthesize(self, samples: Samples) -> Samples:
        """A recording through the vocoder alone, which is the best that the voice could sound."""
        return self.to_samples(self.to_mels(samples))

    @abc.abstractmethod
    def to_samples(self, mels: Mels, seed: int = 0) -> Samples:
        """The vocoder."""

    def to_magnitudes(self, mels: Mels) -> Float[np.ndarray, "frames bins"]:
        tiles = np.split(mels, range(_FRAMES_A_CALL, len(mels), _FRAMES_A_CALL))
        vocoder = self.network.vocoder
        scaled = [self._vocode(vocoder, pad_rows([each], 1, _FRAMES_A_CALL)) for each in tiles]
        return self.spectra.unscaled(np.concatenate(scaled)[: len(mels)])

    def to_mels(self, samples: Samples) -> Mels:
        """The mel frames of a recording, which are the network's targets in training."""
        spectra = self.spectra
        length = bucket_for(len(samples), spectra.sample_rate, per_octave=1)
        steps = np.asarray(self._analyze(spectra, pad_rows([samples], 1, length)))
        return steps[: spectra.window.output_length(len(samples))].reshape(-1, spectra.num_mels)

    def _encode_text(self, ids: Sequence[int]) -> Any:
        return self._encode(self.network, pad_rows([np.array(ids, np.int32)], 1, MAX_SYMBOLS))


class FastPitchSynthesizer(TrainedSynthesizer):
    """It computes one sentence at a time."""

    def __init__(self, network: FastPitch, symbols: Symbols | Phonemes) -> None:
        super().__init__(network, symbols)
        self._decode, self._roles = jit(FastPitch.decode), np.array(symbols.roles)

    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        for ids in sentences:
            mels, rng = self.predict_mels(ids, speed), np.random.default_rng(seed)
            sharp = sharpen(mels)
            power, wanted = (np.square(self.spectra.unscaled(x)).sum() for x in (sharp, mels))
            magnitudes = self.to_magnitudes(sharp) * np.sqrt(wanted / max(power, 1e-12))
            samples = vocode(roughen(magnitudes, self.sample_rate, rng), self.sample_rate, rng)
            yield Speech(samples.clip(-1, 1), self.sample_rate)

    def to_samples(self, mels: Mels, seed: int = 0) -> Samples:
        magnitudes, rng = self.to_magnitudes(mels), np.random.default_rng(seed)
        return vocode(magnitudes, self.sample_rate, rng).clip(-1, 1)

    def predict_mels(self, ids: Sequence[int], speed: float = 1) -> Mels:
        symbols, *prosody = self._encode_text(ids)
        log_durations, pitch = (np.asarray(each.values)[0, : len(ids)] for each in prosody)
        steps = describe_frames(to_frames(log_durations, self._roles[list(ids)], speed), pitch)
        length = bucket_for(len(steps), _SHORTEST_STEPS, per_octave=1)
        mels = np.asarray(self._decode(self.network, symbols, pad_rows([steps], 1, length)).values)
        return mels[0, : len(steps)].reshape(-1, self.spectra.num_mels)


def to_frames(
    log_durations: Float[np.ndarray, " symbols"], roles: Int[np.ndarray, " symbols"], speed: float
) -> Int[np.ndarray, " symbols"]:
    """Whole frames that add up to whole steps. Whatever was predicted, every sound gets some."""
    frames = np.expm1(np.nan_to_num(log_durations).clip(0, np.log1p(_MOST_FRAMES)))
    is_sound, is_pause = roles == Role.SOUND, (roles != Role.MODIFIER) & (frames >= 1)
    frames = np.where(is_sound, np.maximum(frames, _FEWEST_FRAMES), frames * is_pause) / speed
    # Rounding the edges, and not the lengths, keeps the errors from adding up.
    whole = np.maximum(np.diff(np.rint(np.cumsum(frames)), prepend=0).astype(int), is_sound)
    whole[np.flatnonzero(whole)[-1]] += -whole.sum() % FRAMES_PER_STEP
    return whole


class DCTTSSynthesizer(TrainedSynthesizer):
    """It is autoregressive, so it decodes `BATCH_SIZE` rows at once, whatever they hold."""

    def __init__(self, network: DCTTS, symbols: Symbols | Phonemes) -> None:
        super().__init__(network, symbols)
        self._start = jit(init_synthesis)
        self._decode = jit(partial(synthesize_steps, num_steps=_STEPS_A_CALL))

    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        for first in range(0, len(sentences), BATCH_SIZE):
            for mels, stopped in self.predict_mels(sentences[first : first + BATCH_SIZE]):
                samples = self.to_samples(_at_speed(mels, speed), seed)
                yield Speech(samples, self.sample_rate, stopped)

    def to_samples(self, mels: Mels, seed: int = 0) -> Samples:
        """Its harmonics follow no one pitch, so Griffin-Lim starts from random phases."""
        magnitudes = self.to_magnitudes(mels)
        phases = 2 * np.pi * np.random.default_rng(seed).random(magnitudes.shape, np.float32)
        return griffin_lim(magnitudes, phases, _ITERATIONS).clip(-1, 1)

    def predict_mels(self, sentences: Sequence[Sequence[int]]) -> list[PredictedMels]:
        """Predict the mel frames of up to `BATCH_SIZE` sentences."""
        network, encoded = self.network, jax.device_get(list(map(self._encode_text, sentences)))
        encoded += [jax.tree.map(np.zeros_like, encoded[0])] * (BATCH_SIZE - len(sentences))
        memory = jax.device_put(jax.tree.map(lambda *each: np.concatenate(each), *encoded))
        state, parts = self._start(network, memory), []
        while np.asarray(state.remaining).any():
            state, part = self._decode(network, memory, state)
            parts.append(part)
        steps, num_mels = np.concatenate(parts), self.spectra.num_mels
        counts, stopped = jax.device_get((state.num_steps, state.stopped))
        return [
            PredictedMels(steps[: counts[row], row].reshape(-1, num_mels), bool(stopped[row]))
            for row in range(len(sentences))
        ]


def _at_speed(mels: Mels, speed: float) -> Mels:
    """It changes the number of frames, and so leaves the pitch as it is."""
    if speed == 1:
        return mels
    places = np.arange(0, len(mels) - 1, speed)
    before, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
    return (1 - share) * mels[before] + share * mels[before + 1]
