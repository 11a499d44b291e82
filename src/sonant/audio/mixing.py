"""Mixing the channels of a file so that its speech is heard, whichever of them hold it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonant.audio.channels import Layout, channel_products, find_inverted, mix_down
from sonant.audio.turns import TurnSurvey

# Beside the centre. It is not 0, since a programme may have a stretch with speech only there.
_SIDE_GAIN = 0.05
# A channel with less than this share of the power of the loudest holds no speech of its own.
_DEAD = 1e-3
# Steadiness is the squared mean of a channel's envelope over its mean square. It is 1 for hiss or
# hum, about 0.75 for a band, and 0.35 to 0.7 for read speech.
_FRAME_SECONDS, _STEADY_AS_NOISE, _STEADY_AS_MUSIC, _STEADINESS_MARGIN = 0.02, 0.95, 0.65, 0.1
_BASS_HZ = 150


class Mix(NamedTuple):
    """How to make one channel of several: by `gains`, or else by an average."""

    gains: tuple[float, ...] | None
    inverted: tuple[bool, ...]

    @classmethod
    def expected(cls, layout: Layout) -> "Mix":
        """The best guess before any of the sound is known."""
        is_surround = layout.centre is not None and not layout.is_assumed
        return cls(_dialogue_gains(layout) if is_surround else None, (False,) * layout.num_channels)

    def __call__(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        if self.gains is None:
            return mix_down(samples, np.array(self.inverted))
        return (np.array(self.gains, np.float32)[:, None] * samples).sum(axis=0)


class ChannelSurvey:
    """Sums over the blocks of one layout, from which its mix is chosen."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._products = np.zeros((layout.num_channels, layout.num_channels))
        self._levels, self._powers, self._slopes = np.zeros((3, layout.num_channels))
        self._num_frames = 0
        self._turns = TurnSurvey(layout.num_channels, layout.centre or 0)

    def push(self, samples: NDArray[np.float32], sample_rate: int) -> None:
        self._products += channel_products(samples)
        if self._layout.centre is None:
            return
        self._turns.push(samples, sample_rate)
        wide, size = samples.astype(np.float64), round(_FRAME_SECONDS * sample_rate)
        count = wide.shape[1] // size
        powers = wide[:, : count * size].reshape(len(wide), count, size).var(axis=2)
        self._num_frames += count
        self._levels += np.sqrt(powers).sum(axis=1)
        self._powers += powers.sum(axis=1)
        self._slopes += np.square(np.diff(wide)).sum(axis=1) * (sample_rate / math.tau) ** 2

    def mix(self) -> Mix:
        if self._layout.centre is None:
            return self._average()
        if not self._powers.any():
            return Mix.expected(self._layout)
        if self._has_dialogue(self._layout.centre):
            return self._around_dialogue(self._layout.centre)
        if self._layout.is_assumed:
            return self._average()
        # Stereo in a surround track, most likely. Rumble is all that is left out.
        used = ~(self._is_bass() & self._is_lfe()) & (self._powers > 0)
        signs = np.where(find_inverted(self._products), -1, 1)
        gains = signs * used / max(used.sum(), 1)
        return Mix(tuple(gains.tolist()), (False,) * self._layout.num_channels)

    def _around_dialogue(self, centre: int) -> Mix:
        """FFmpeg calls any 4, 6 or 8 channels surround sound, so the others may be microphones."""
        gains = np.array(_dialogue_gains(self._layout))
        is_full = ~self._is_bass() & (self._powers > _DEAD * self._powers[centre])
        gains[is_full & self._is_lfe()] = _SIDE_GAIN
        spoken = self._turns.speakers() * is_full
        inverted = find_inverted(self._products)
        signs = np.where((inverted != inverted[centre]) & (spoken > 0), -1, 1)
        # A gain rises, in decibels, to the centre's. The level of the whole is that of an average.
        raised = gains ** (1 - spoken)
        gains = signs * raised / (1 + (raised - gains).sum())
        return Mix(tuple(gains.tolist()), (False,) * self._layout.num_channels)

    def _average(self) -> Mix:
        return Mix(None, tuple(find_inverted(self._products).tolist()))

    def _has_dialogue(self, centre: int) -> bool:
        """Whether the centre holds the speech, and the rest music and effects."""
        is_lfe, is_bass = self._is_lfe(), self._is_bass()
        is_live = self._powers > _DEAD * self._powers[~(is_lfe & is_bass)].max()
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

    def _is_lfe(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(self._layout.num_channels), self._layout.lfe)

    def _is_bass(self) -> NDArray[np.bool_]:
        """The power of the slope over that of the signal is its mean square frequency."""
        return self._slopes < _BASS_HZ**2 * self._products.diagonal()


def _dialogue_gains(layout: Layout) -> tuple[float, ...]:
    return tuple(
        1.0 if channel == layout.centre else 0.0 if channel in layout.lfe else _SIDE_GAIN
        for channel in range(layout.num_channels)
    )
