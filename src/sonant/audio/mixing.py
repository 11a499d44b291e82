"""Downmixing to mono so that the speech is kept, whichever channels hold it.

Plain channels are averaged, after flipping any that is in opposite phase. Surround sound gives its
centre, unless the signals show that the other channels are microphones or hold the speech.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sonant.audio.chunks import cut_frames

# Spaced microphones can correlate somewhat negatively; only inverted wiring goes this far.
_INVERTED_CORRELATION = -0.7

# The gain of the channels beside the centre. It is not 0, since speech may at times be only there.
_SIDE_GAIN = 0.05
# A channel with less than this share of the power of the loudest holds no speech of its own.
_SILENT_SHARE = 1e-3
# Steadiness is the squared mean of a channel's envelope over its mean square. It is 1 for hiss or
# hum, about 0.75 for a band, and 0.35 to 0.7 for read speech.
_STEADY_AS_NOISE, _STEADY_AS_MUSIC, _STEADINESS_MARGIN = 0.95, 0.65, 0.1
_FRAME_SECONDS = 0.02
_BASS_HZ = 150

# Turn-taking is judged in segments of one second.
_SEGMENT_FRAMES = 50
_BASS_BAND_HZ, _VOICE_BAND_HZ = (0, 175), (250, 3000)
# The centre is quiet where it stays 10 dB under a channel for 0.4 s on either side.
_QUIET, _GUARD_FRAMES = 0.1, 20
# Under this share of a channel's power, the centre may only be picking up that channel's sound.
_LEAK = 0.05
# In each pair, the first value rules speech out and the second fully allows it.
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


class ChannelLayout(NamedTuple):
    """What a file says of its channels.

    Attributes:
        centre: The number of the front centre channel, in surround sound.
        lfe: The numbers of the channels of low-frequency effects.
        is_assumed: Whether the format gives these roles to any file with so many channels.
    """

    num_channels: int
    centre: int | None = None
    lfe: tuple[int, ...] = ()
    is_assumed: bool = False


class Downmix(NamedTuple):
    """One channel from several: the sum of each times its gain, over `divisor`."""

    gains: tuple[float, ...]
    divisor: int = 1

    @classmethod
    def average(cls, gram: NDArray[np.float64]) -> "Downmix":
        """The mean of the channels, with the inverted ones flipped.

        A silent channel counts like any other. Leaving it out would make the level of a two-sided
        call depend on which part of it is read.
        """
        return cls(tuple(_polarities(gram).tolist()), len(gram))

    @classmethod
    def expected(cls, layout: ChannelLayout) -> "Downmix":
        """The best guess before any of the sound is known."""
        if layout.centre is not None and not layout.is_assumed:
            return cls(_dialogue_gains(layout))
        return cls((1,) * layout.num_channels, layout.num_channels)

    def __call__(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        total = self.gains[0] * samples[0]
        for gain, channel in zip(self.gains[1:], samples[1:], strict=True):
            total += gain * channel
        return total / self.divisor


def gram_matrix(channels: NDArray[np.float32]) -> NDArray[np.float64]:
    """The inner products [C, C] of channels [C, N]. Those of successive blocks add up."""
    return np.einsum("in,jn->ij", channels, channels, dtype=np.float64)


def _polarities(gram: NDArray[np.float64]) -> NDArray[np.int_]:
    """-1 for each channel that is in opposite phase to an earlier one, and 1 for the others."""
    norms = np.sqrt(gram.diagonal())
    opposed = gram < _INVERTED_CORRELATION * np.outer(norms, norms)
    inverted = np.zeros(len(gram), bool)
    for channel in range(1, len(gram)):
        inverted[channel] = (opposed[channel, :channel] & ~inverted[:channel]).any()
    return np.where(inverted, -1, 1)


class ChannelStats:
    """Running sums over the blocks of one layout, from which its downmix is chosen."""

    def __init__(self, layout: ChannelLayout) -> None:
        self._layout = layout
        self._is_lfe = np.isin(np.arange(layout.num_channels), layout.lfe)
        self._gram = np.zeros((layout.num_channels, layout.num_channels))
        self._levels, self._powers, self._slopes = np.zeros((3, layout.num_channels))
        self._num_frames = 0
        self._turn_taking = _TurnTakingStats(layout.num_channels, layout.centre or 0)

    def push(self, samples: NDArray[np.float32], sample_rate: int) -> None:
        self._gram += gram_matrix(samples)
        if self._layout.centre is None:
            return
        self._turn_taking.push(samples, sample_rate)
        wide = samples.astype(np.float64)
        powers = cut_frames(wide, round(_FRAME_SECONDS * sample_rate)).var(axis=2)
        self._num_frames += powers.shape[1]
        self._levels += np.sqrt(powers).sum(axis=1)
        self._powers += powers.sum(axis=1)
        self._slopes += np.square(np.diff(wide)).sum(axis=1) * (sample_rate / math.tau) ** 2

    def choose_downmix(self) -> Downmix:
        if self._layout.centre is None:
            return Downmix.average(self._gram)
        if not self._powers.any():
            return Downmix.expected(self._layout)
        if self._has_dialogue(self._layout.centre):
            return self._centre_and_speakers(self._layout.centre)
        if self._layout.is_assumed:
            return Downmix.average(self._gram)
        # Stereo in a surround track, most likely. Rumble is all that is left out.
        used = ~(self._is_bass() & self._is_lfe) & (self._powers > 0)
        gains = _polarities(self._gram) * used / max(used.sum(), 1)
        return Downmix(tuple(gains.tolist()))

    def _centre_and_speakers(self, centre: int) -> Downmix:
        """FFmpeg calls any 4, 6 or 8 channels surround sound, so the others may be microphones."""
        gains = np.array(_dialogue_gains(self._layout))
        is_full = ~self._is_bass() & (self._powers > _SILENT_SHARE * self._powers[centre])
        gains[is_full & self._is_lfe] = _SIDE_GAIN
        spoken = self._turn_taking.speakers() * is_full
        polarities = _polarities(self._gram)
        signs = np.where(spoken > 0, polarities * polarities[centre], 1)
        # The more like speech a channel is, the nearer its gain comes to the centre's, in decibels.
        # The sum is scaled to the level of an average.
        raised = gains ** (1 - spoken)
        gains = signs * raised / (1 + (raised - gains).sum())
        return Downmix(tuple(gains.tolist()))

    def _has_dialogue(self, centre: int) -> bool:
        """Whether the centre holds the speech, and the rest music and effects."""
        is_lfe, is_bass = self._is_lfe, self._is_bass()
        is_live = self._powers > _SILENT_SHARE * self._powers[~(is_lfe & is_bass)].max()
        is_other = is_live & ~(is_lfe & is_bass) & (np.arange(len(is_live)) != centre)
        steadiness = self._levels**2 / np.maximum(self._powers * self._num_frames, 1e-300)
        least_steady = steadiness[is_other].min(initial=1.0)
        is_hiss = steadiness[centre] > _STEADY_AS_NOISE
        if not is_live[centre] or (is_hiss and least_steady < _STEADY_AS_MUSIC):
            return False
        if not self._layout.is_assumed:
            return True
        # The channels may as well be microphones, so the sound itself has to be like a film's:
        # only the LFE lacks a full sound, or the centre comes and goes over steadier ones.
        if is_hiss or not is_other.any():
            return False
        has_true_lfe = is_lfe.any() and not is_other[is_lfe].any() and not is_bass[centre]
        if has_true_lfe and (is_live[is_lfe].any() or is_live[~is_lfe].all()):
            return True
        return bool(least_steady > max(_STEADY_AS_MUSIC, steadiness[centre] + _STEADINESS_MARGIN))

    def _is_bass(self) -> NDArray[np.bool_]:
        """A signal's mean square frequency is the power of its slope over its own power."""
        return self._slopes < _BASS_HZ**2 * self._gram.diagonal()


def _dialogue_gains(layout: ChannelLayout) -> tuple[float, ...]:
    return tuple(
        1.0 if channel == layout.centre else 0.0 if channel in layout.lfe else _SIDE_GAIN
        for channel in range(layout.num_channels)
    )


class _TurnTakingStats:
    """Running sums that tell a speaker who takes turns with the centre from music and effects."""

    def __init__(self, num_channels: int, centre: int) -> None:
        self._centre = centre
        self._pending = np.zeros((4, num_channels, 0))
        self._earlier = np.zeros(_GUARD_FRAMES)
        self._sums = np.zeros((7, num_channels))

    def push(self, samples: NDArray[np.float32], sample_rate: int) -> None:
        self._pending = np.concatenate([self._pending, _band_powers(samples, sample_rate)], axis=2)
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
        # This is near 0 where two speakers take turns, and 1 for a sound unrelated to the centre.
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


def _band_powers(samples: NDArray[np.float32], sample_rate: int) -> NDArray[np.float64]:
    """Powers [4, C, frames]: of the voice band, of the bass, of all but the bass, and its slope."""
    size = round(_FRAME_SECONDS * sample_rate)
    spectra = np.abs(np.fft.rfft(cut_frames(samples, size) * np.hanning(size)) / size) ** 2
    hertz = np.fft.rfftfreq(size, 1 / sample_rate)
    voice, bass = ((low <= hertz) & (hertz < high) for low, high in (_VOICE_BAND_HZ, _BASS_BAND_HZ))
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
