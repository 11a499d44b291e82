"""Reverberation and background noise for training audio, drawn for each utterance alone."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sonant.audio.chunks import Samples


class Sounds(NamedTuple):
    """So many noises or impulse responses, and the chance that an utterance gets one."""

    size: int
    read: Callable[[int], Samples]
    share: float


class Augmentation(NamedTuple):
    """Every draw follows from the seed, the epoch and the utterance's id, and from no batch.

    Attributes:
        snr: The lowest and the highest signal-to-noise ratio, in decibels.
    """

    noises: Sounds | None
    impulses: Sounds | None
    snr: Sequence[float]
    seed: int

    def draw(self, id: str, epoch: int) -> Callable[[Samples], Samples] | None:
        """What is done to an utterance in an epoch, or None if it stays clean."""
        name = int.from_bytes(hashlib.blake2s(id.encode(errors="surrogatepass")).digest()[:8])
        room, noise, place, level = np.random.default_rng([self.seed, epoch, name]).random((4, 2))
        impulse, background = _chosen(self.impulses, *room), _chosen(self.noises, *noise)
        if impulse is None and background is None:
            return None

        def augmented(samples: Samples) -> Samples:
            if impulse is not None:
                samples = reverberate(samples, impulse)
            if background is not None:
                snr = self.snr[0] + level[0] * (self.snr[1] - self.snr[0])
                samples = add_noise(samples, background, snr, start=int(place[0] * len(background)))
            return samples

        return augmented


def _chosen(sounds: Sounds | None, whether: float, which: float) -> Samples | None:
    return sounds.read(int(which * sounds.size)) if sounds and whether < sounds.share else None


def add_noise(samples: Samples, noise: Samples, snr: float, *, start: int = 0) -> Samples:
    """Add `noise` from `start` on, repeated as needed, `snr` decibels below the samples."""
    part = np.take(noise, np.arange(start, start + len(samples)), mode="wrap")
    # A quiet part of a noise stays quieter than the rest, so that its hiss is not blown up.
    power = max(_power(part), _power(noise))
    gain = np.sqrt(_power(samples) / power) * 0.1 ** (snr / 20) if power else 0
    return (samples + gain * part).astype(np.float32)


def reverberate(samples: Samples, impulse: Samples) -> Samples:
    """Convolve with a room's impulse response. The timing, the length and the power stay."""
    from scipy.signal import fftconvolve

    direct = int(np.abs(impulse).argmax())
    wet = fftconvolve(samples, impulse)[direct : direct + len(samples)]
    power = _power(wet)
    return (wet * np.sqrt(_power(samples) / power)).astype(np.float32) if power else samples


def _power(samples: np.ndarray) -> float:
    return float(np.square(samples, dtype=np.float64).mean()) if len(samples) else 0.0
