"""Telling a channel in which someone takes turns with the centre from one of music and effects."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_FRAME_SECONDS, _SEGMENT_FRAMES = 0.02, 50
_BASS_HZ, _VOICE_HZ = (0, 175), (250, 3000)
# The centre is quiet where it stays 10 dB under a channel for 0.4 s on either side.
_QUIET, _GUARD_FRAMES = 0.1, 20
# Under this share of a channel's power, the centre may only be picking up that channel's sound.
_LEAK = 0.05
# Each pair is where a measure of one second rules speech out, and where it fully allows it.
# Syllables make the envelope unsteady, vowels and consonants move the mean square frequency (in
# decades), and a voice has little bass.
_STEADINESS, _FREQUENCY_SPREAD, _BASS_SHARE = (0.85, 0.7), (0.15, 0.25), (0.7, 0.5)
# A headset makes a voice as bassy as a band, but its envelope stays less steady.
_STEADINESS_WITH_BASS = (0.65, 0.5)
# Likewise for the shares of a channel's energy that are like speech, and come while the centre is
# quiet. A sound that goes on under the dialogue would drown it, so it needs greater shares.
_SPOKEN_SHARE, _ALONE_SHARE = (0.4, 0.65), (0.1, 0.3)
_OVERLAP, _SPOKEN_DOUBT, _ALONE_DOUBT = (0.15, 0.6), 0.3, 0.2
_TINY = 1e-12


class TurnSurvey:
    """Sums over blocks, from which the channels that hold a speaker of their own are found."""

    def __init__(self, num_channels: int, centre: int) -> None:
        self._centre = centre
        self._pending = np.zeros((4, num_channels, 0))
        self._earlier = np.zeros(_GUARD_FRAMES)
        self._sums = np.zeros((7, num_channels))

    def push(self, samples: NDArray[np.float32], sample_rate: int) -> None:
        self._pending = np.concatenate([self._pending, _powers(samples, sample_rate)], axis=2)
        # One segment is held back, so that the last is never too short to judge.
        while self._pending.shape[2] >= 2 * _SEGMENT_FRAMES:
            self._sums += self._segment_sums(_SEGMENT_FRAMES)
            done, self._pending = np.split(self._pending, [_SEGMENT_FRAMES], axis=2)
            self._earlier = done[0, self._centre, -_GUARD_FRAMES:]

    def speakers(self) -> NDArray[np.float64]:
        """How surely each channel has speech while the centre is quiet, from 0 to 1."""
        count = self._pending.shape[2]
        sums = self._sums + (self._segment_sums(count) if count else 0)
        own, plain, bassy, alone, together, centre, num_frames = sums + _TINY**2
        # This is near 0 where two take turns, and 1 for a sound that pays the centre no heed.
        overlap = together * num_frames / (own * centre)
        doubt = _ramp(overlap, _OVERLAP)
        spoken = np.where(overlap < _OVERLAP[0], bassy, plain)
        is_speech = _ramp(spoken / (own + _TINY) - _SPOKEN_DOUBT * doubt, _SPOKEN_SHARE)
        return is_speech * _ramp(alone / (own + _TINY) - _ALONE_DOUBT * doubt, _ALONE_SHARE)

    def _segment_sums(self, count: int) -> NDArray[np.float64]:
        """The sums that `speakers` names, over the first `count` pending frames."""
        segment = self._pending[:, :, :count]
        voice, centre = segment[0], segment[0, self._centre]
        around = np.r_[self._earlier, self._pending[0, self._centre], np.zeros(_GUARD_FRAMES)]
        nearby = sliding_window_view(around, 2 * _GUARD_FRAMES + 1)[:count].max(axis=1)
        # Neither steady noise nor what leaks over from the centre is a channel's own sound.
        own = np.maximum(voice - voice.min(axis=1, keepdims=True) - _QUIET * centre, 0)
        spoken, alone = own * _speech_likeness(segment)[:, :, None], own * (nearby < _QUIET * voice)
        together = own * centre * (centre > _LEAK * voice)
        return np.sum(np.broadcast_arrays(own, *spoken, alone, together, centre, 1.0), axis=2)


def _powers(samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float64]:
    """Powers [4, C, frames]: of the voice band, of the bass, of all but the bass, and its slope."""
    size = round(_FRAME_SECONDS * sample_rate)
    count = samples.shape[1] // size
    frames = samples[:, : count * size].reshape(len(samples), count, size)
    spectra = np.abs(np.fft.rfft(frames * np.hanning(size)) / size) ** 2
    hertz = np.fft.rfftfreq(size, 1 / sample_rate)
    voice, bass = ((low <= hertz) & (hertz < high) for low, high in (_VOICE_HZ, _BASS_HZ))
    weights = np.stack([voice, bass, ~bass, ~bass * hertz**2])
    return np.einsum("kf,cnf->kcn", weights, spectra) + _TINY * weights.sum(axis=1)[:, None, None]


def _speech_likeness(segment: NDArray[np.float64]) -> NDArray[np.float64]:
    """From 0 to 1, as [2, C]: for a plain voice, and for one that may be through a headset."""
    voice, bass, rest, slope = segment
    steadiness = np.sqrt(voice).mean(axis=1) ** 2 / voice.mean(axis=1)
    spread = np.log10(slope / rest).std(axis=1)
    moving_bass = bass.mean(axis=1) - bass.min(axis=1)  # Hum does not count.
    bass_share = moving_bass / (moving_bass + rest.mean(axis=1))
    likeness = _ramp(steadiness, _STEADINESS) * _ramp(spread, _FREQUENCY_SPREAD)
    is_thin, is_unsteady = _ramp(bass_share, _BASS_SHARE), _ramp(steadiness, _STEADINESS_WITH_BASS)
    return likeness * np.stack([is_thin, np.maximum(is_thin, is_unsteady)])


def _ramp(values: NDArray[np.float64], ends: tuple[float, float]) -> NDArray[np.float64]:
    """0 at the first of `ends`, 1 at the second, and level beyond them."""
    return np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)
