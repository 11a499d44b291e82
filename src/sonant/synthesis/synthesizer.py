"""Symbols to samples. Every compiled program has one shape, so a batch changes no bit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float32

from sonant.audio.griffin_lim import griffin_lim
from sonant.batching import bucket_for, pad_rows
from sonant.core.compiler import jit
from sonant.models.dctts.model import DCTTS, speak_on, start_speaking

ROWS = 8
"""The sentences that are said at once."""

MAX_SYMBOLS = 200
"""The longest sentence. A longer one is cut at its commas, or else between words."""

_STEPS_A_CALL, _FRAMES_A_CALL = 8, 128

Mels = Float32[np.ndarray, "frames mels"]


class Synthesis(NamedTuple):
    """The frames of a sentence, and whether the model chose to end it."""

    mels: Mels
    stopped: bool


class Synthesizer:
    """The compiled programs of a voice. Another `network` of the same shape may take its place."""

    def __init__(self, network: DCTTS) -> None:
        self.network, self._spectra = network, network.config.spectra
        self._read, self._start = jit(DCTTS.read), jit(start_speaking)
        self._speak_on = jit(partial(speak_on, num_steps=_STEPS_A_CALL))
        self._vocode = jit(lambda vocoder, mels: vocoder(mels).values[0])
        self._analyse = jit(lambda spectra, samples: spectra.split(spectra(samples))[0].values[0])

    def say(self, sentences: Sequence[Sequence[int]]) -> list[Synthesis]:
        """Up to `ROWS` sentences."""
        network, rows = self.network, [np.array(ids, np.int32) for ids in sentences]
        read = jax.device_get([self._read(network, pad_rows([x], 1, MAX_SYMBOLS)) for x in rows])
        empty = [jax.tree.map(np.zeros_like, read[0])] * (ROWS - len(rows))
        memory = jax.device_put(jax.tree.map(lambda *each: np.concatenate(each), *read, *empty))
        speaking, parts = self._start(network, memory), []
        while np.asarray(speaking.remaining).any():
            speaking, part = self._speak_on(network, memory, speaking)
            parts.append(part)
        steps, num_mels = np.concatenate(parts), self._spectra.num_mels
        counts, stopped = jax.device_get((speaking.num_steps, speaking.stopped))
        return [
            Synthesis(steps[: counts[row], row].reshape(-1, num_mels), bool(stopped[row]))
            for row in range(len(rows))
        ]

    def to_samples(
        self, mels: Mels, speed: float = 1, seed: int = 0
    ) -> Float32[np.ndarray, " samples"]:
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

    def to_mels(self, samples: Float32[np.ndarray, " samples"]) -> Mels:
        """The true frames of a recording, which training would have the network predict."""
        spectra = self._spectra
        length = bucket_for(len(samples), spectra.sample_rate, per_octave=1)
        steps = np.asarray(self._analyse(spectra, pad_rows([samples], 1, length)))
        return steps[: spectra.window.output_length(len(samples))].reshape(-1, spectra.num_mels)
