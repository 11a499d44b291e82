"""Sentences in, audio out: DC-TTS predicts mel frames, and a vocoder turns them into samples.

The network is autoregressive and Griffin-Lim iterates, so a difference in the last bit would grow
into another waveform. Every compiled program therefore has one shape, whatever is in the batch.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float32

from sonant.audio.chunks import Samples
from sonant.audio.griffin_lim import griffin_lim
from sonant.batching import bucket_for, pad_rows
from sonant.core.compiler import jit
from sonant.models.dctts.model import DCTTS, init_synthesis, synthesize_steps
from sonant.synthesis.speech import Speech

BATCH_SIZE = 8
"""The number of sentences that are decoded at once."""

MAX_SYMBOLS = 200
"""The length to which each sentence is padded, and so the most that it may have."""

_STEPS_A_CALL, _FRAMES_A_CALL = 8, 128

Mels = Float32[np.ndarray, "frames mels"]


class PredictedMels(NamedTuple):
    """The frames of a sentence, and whether the network ended it before the limit on its length."""

    mels: Mels
    stopped: bool


class Synthesizer:
    """The compiled programs of a network. It is all that `Voice` knows of the architecture.

    Another `network` of the same shape may take its place, and nothing is compiled again.
    """

    max_symbols = MAX_SYMBOLS

    def __init__(self, network: DCTTS) -> None:
        self.network, self.sample_rate = network, network.config.sample_rate
        self._spectra = network.config.spectra
        self._encode, self._start = jit(DCTTS.encode_text), jit(init_synthesis)
        self._decode = jit(partial(synthesize_steps, num_steps=_STEPS_A_CALL))
        self._vocode = jit(lambda vocoder, mels: vocoder(mels).values[0])
        self._analyze = jit(lambda spectra, samples: spectra.split(spectra(samples))[0].values[0])

    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        """The audio of each sentence of symbol ids, computed only as it is asked for."""
        for first in range(0, len(sentences), BATCH_SIZE):
            for mels, stopped in self.predict_mels(sentences[first : first + BATCH_SIZE]):
                yield Speech(self.to_samples(mels, speed, seed), self.sample_rate, stopped)

    def resynthesize(self, samples: Samples) -> Samples:
        """A recording through the vocoder alone, which is the best that the voice could sound."""
        return self.to_samples(self.to_mels(samples))

    def predict_mels(self, sentences: Sequence[Sequence[int]]) -> list[PredictedMels]:
        """Predict the mel frames of up to `BATCH_SIZE` sentences."""
        network, rows = self.network, [np.array(ids, np.int32) for ids in sentences]
        encoded = jax.device_get(
            [self._encode(network, pad_rows([ids], 1, MAX_SYMBOLS)) for ids in rows]
        )
        encoded += [jax.tree.map(np.zeros_like, encoded[0])] * (BATCH_SIZE - len(rows))
        memory = jax.device_put(jax.tree.map(lambda *each: np.concatenate(each), *encoded))
        state, parts = self._start(network, memory), []
        while np.asarray(state.remaining).any():
            state, part = self._decode(network, memory, state)
            parts.append(part)
        steps, num_mels = np.concatenate(parts), self._spectra.num_mels
        counts, stopped = jax.device_get((state.num_steps, state.stopped))
        return [
            PredictedMels(steps[: counts[row], row].reshape(-1, num_mels), bool(stopped[row]))
            for row in range(len(rows))
        ]

    def to_samples(self, mels: Mels, speed: float = 1, seed: int = 0) -> Samples:
        """The vocoder. Speed changes the number of frames, and so leaves the pitch as it is."""
        if speed != 1:
            places = np.arange(0, len(mels) - 1, speed)
            before, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
            mels = (1 - share) * mels[before] + share * mels[before + 1]
        tiles = np.split(mels, range(_FRAMES_A_CALL, len(mels), _FRAMES_A_CALL))
        vocoder = self.network.vocoder
        scaled = [self._vocode(vocoder, pad_rows([each], 1, _FRAMES_A_CALL)) for each in tiles]
        magnitudes = self._spectra.unscaled(np.concatenate(scaled)[: len(mels)])
        return griffin_lim(magnitudes, np.random.default_rng(seed)).clip(-1, 1)

    def to_mels(self, samples: Samples) -> Mels:
        """The mel frames of a recording, which are the network's targets in training."""
        spectra = self._spectra
        length = bucket_for(len(samples), spectra.sample_rate, per_octave=1)
        steps = np.asarray(self._analyze(spectra, pad_rows([samples], 1, length)))
        return steps[: spectra.window.output_length(len(samples))].reshape(-1, spectra.num_mels)
