"""The few numbers that are kept of an utterance's samples."""

import hashlib

import msgspec
import numpy as np
from jaxtyping import Float32

from sonant.audio import resample
from sonant.audio.loudness import is_silent

_FRAME_SECONDS = 0.02
# Levels are in decibels of full scale. Their range is from the quietest tenth to the loudest.
_INAUDIBLE = -80
_CLICK_FRAMES = 2  # So many of the loudest are not counted.
_FAINT, _FAINT_RANGE = -55, 10
# Louder hiss or hum shows only in its spectrum. One vowel is as steady, so it has to last.
_STEADY_RANGE, _STEADY_SECONDS, _HELD_SECONDS = 15, 1, 40
# Clipping leaves samples level with the peak, at any later gain. Lossy coding and resampling
# scatter them around full scale, though never as far as `_UNSCALED`.
_NEAR_PEAK, _FULL_SCALE, _UNSCALED = 0.999, 0.98, 2
_FEW_SAMPLES = 20


class Sound(msgspec.Struct, frozen=True, gc=False):
    """What an utterance's audio is like.

    Attributes:
        clipped: The share of its samples that are.
        digest: Equal for equal samples, whatever file holds them.
        damage: Why it may not be all that was recorded.
    """

    seconds: float
    sample_rate: int
    num_channels: int
    is_silent: bool
    clipped: float
    digest: bytes
    damage: str | None = None


class Meter:
    """Takes an utterance block by block, and holds no more than its first 40 s."""

    def __init__(self, sample_rate: int, num_channels: int) -> None:
        self._rate, self._num_channels, self._num_samples = sample_rate, num_channels, 0
        self._hash = hashlib.sha256(b"%d %d" % (sample_rate, num_channels))
        self._held: list[np.ndarray] = []
        self._powers: list[np.ndarray] = []
        self._peak, self._num_at_peak, self._num_at_full_scale = 0.0, 0, 0

    def conformed(
        self, samples: Float32[np.ndarray, "channels samples"], sample_rate: int
    ) -> Float32[np.ndarray, "channels samples"]:
        """A block at the rate and with the channels of the first, as a file may change them."""
        if len(samples) != self._num_channels:
            samples = np.tile(samples.mean(axis=0), (self._num_channels, 1))
        if sample_rate != self._rate and samples.size:
            samples = np.stack([resample(each, sample_rate, self._rate) for each in samples])
        return samples

    def push(self, samples: Float32[np.ndarray, "channels samples"]) -> None:
        if not samples.size:
            return
        self._num_samples += samples.shape[1]
        self._hash.update(np.ascontiguousarray(samples.T).data)
        if self._num_samples <= _HELD_SECONDS * self._rate:
            self._held.append(samples)
        else:
            self._held.clear()

        size = round(_FRAME_SECONDS * self._rate)
        if count := samples.shape[1] // size:
            frames = samples[:, : count * size].reshape(len(samples), count, size)
            with np.errstate(over="ignore", invalid="ignore"):  # A float file may hold any number.
                self._powers.append(frames.var(axis=2).max(axis=0))

        heights = np.abs(samples)
        peak = float(heights.max())
        if _NEAR_PEAK * peak > self._peak:
            self._num_at_peak = 0
        self._peak = max(self._peak, peak)
        self._num_at_peak += int(np.count_nonzero(heights >= _NEAR_PEAK * self._peak))
        self._num_at_full_scale += int(np.count_nonzero(heights >= _FULL_SCALE))

    def sound(self, damage: str | None = None) -> Sound:
        count = max(self._num_at_peak, self._num_at_full_scale * (self._peak < _UNSCALED))
        return Sound(
            self._num_samples / self._rate,
            self._rate,
            self._num_channels,
            self._is_silent(),
            count / (self._num_samples * self._num_channels) if count >= _FEW_SAMPLES else 0.0,
            self._hash.digest()[:16],
            damage,
        )

    def _is_silent(self) -> bool:
        if not self._powers:
            return True
        powers = np.nan_to_num(np.concatenate(self._powers)).astype(np.float64)
        levels = 10 * np.log10(np.sort(powers) + 1e-14)
        loudest = levels[-min(_CLICK_FRAMES + 1, len(levels))]
        spread = loudest - levels[len(levels) // 10]
        if loudest < _INAUDIBLE or (loudest < _FAINT and spread < _FAINT_RANGE):
            return True
        if spread >= _STEADY_RANGE or self._num_samples < _STEADY_SECONDS * self._rate:
            return False
        channels = np.concatenate(self._held, axis=1) if self._held else ()
        return bool(self._held) and all(is_silent(each, self._rate) for each in channels)
