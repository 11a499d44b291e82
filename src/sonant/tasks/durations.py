"""From a teacher's attention to the number of frames that each symbol lasts.

Attention moves in steps about as long as a phoneme, and may run a symbol ahead of the sound. So the
best monotonic path through it is only the start. A hidden Markov model with one Gaussian for each
half of each sound then moves the edges to single frames, by Viterbi training.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft, ndimage

from sonant.text.symbols import Role

STATES_A_SOUND = 2
"""A sound lasts at least this many frames."""

_ITERATIONS, _CEPSTRA = 6, 13
# In nats. Without it, the closure of many a stop would count as a pause between two words.
_UNMARKED_PAUSE_COST = 40
# Each Gaussian is drawn toward that of all the frames, as if it had this many of them.
_PRIOR_FRAMES = 10
_ATTENTION_FLOOR, _BLUR_SYMBOLS, _DIAGONAL_WIDTH = 1e-3, 5, 0.1
_SILENCE = 0


class Clip(NamedTuple):
    """An utterance to align.

    Attributes:
        states: From `states_of`. There must be a frame for each that is not optional.
        features: From `cepstra`.
        attention: The teacher's, for each frame. None if it does not follow the text.
    """

    states: "States"
    features: Float[np.ndarray, "frames features"]
    attention: Float[np.ndarray, "frames symbols"] | None


class States(NamedTuple):
    """The chain of states of a text. Each array has an item for each state.

    Attributes:
        places: That of its symbol in the text.
        gaussians: The number of its Gaussian.
        costs: Of entering it.
        is_optional: Whether a path may leave it out, as it may a pause inside the text.
    """

    places: Int[np.ndarray, " states"]
    gaussians: Int[np.ndarray, " states"]
    costs: Float[np.ndarray, " states"]
    is_optional: np.ndarray
    num_symbols: int

    @property
    def fewest_frames(self) -> int:
        return int((~self.is_optional).sum())


class Gaussians(NamedTuple):
    means: Float[np.ndarray, "gaussians features"]
    variances: Float[np.ndarray, "gaussians features"]


def states_of(ids: Sequence[int], roles: Sequence[Role]) -> States:
    """Of several pauses in a row, the first takes the silence. A modifier has no state."""
    states: list[tuple[int, int, int]] = []
    for place, symbol in enumerate(ids):
        role = roles[symbol]
        if role is Role.SOUND:
            states += [(place, STATES_A_SOUND * symbol + n, 0) for n in range(STATES_A_SOUND)]
        elif role is not Role.MODIFIER and not (states and states[-1][1] == _SILENCE):
            states.append((place, _SILENCE, _UNMARKED_PAUSE_COST * (role is Role.SPACE)))
    places, gaussians, costs = np.array(states).T
    is_optional = gaussians == _SILENCE
    is_optional[[0, -1]] = False
    return States(places, gaussians, costs, is_optional, len(ids))


def cepstra(mels: Float[np.ndarray, "frames mels"]) -> Float[np.ndarray, "frames features"]:
    """Mel cepstra, with their first and second differences."""
    static = fft.dct(mels, norm="ortho")[:, :_CEPSTRA]
    slope = np.array([-2, -1, 0, 1, 2]) / 10
    deltas = ndimage.correlate1d(static, slope, axis=0, mode="nearest")
    return np.hstack([static, deltas, ndimage.correlate1d(deltas, slope, axis=0, mode="nearest")])


def fit_gaussians(clips: Sequence[Clip], num_symbols: int) -> Gaussians:
    """Viterbi training, from the paths through the attention."""
    frames, count = np.concatenate([each.features for each in clips]), STATES_A_SOUND * num_symbols
    mean, variance = frames.mean(axis=0), frames.var(axis=0) + 1e-6

    def estimated(paths: list[np.ndarray]) -> Gaussians:
        labels = np.concatenate([x.states.gaussians[p] for x, p in zip(clips, paths, strict=True)])
        sizes = np.bincount(labels, minlength=count)[:, None] + _PRIOR_FRAMES

        def average(values: np.ndarray, prior: np.ndarray) -> np.ndarray:
            sums = np.stack([np.bincount(labels, column, count) for column in values.T], axis=1)
            return (sums + _PRIOR_FRAMES * prior) / sizes

        means = average(frames, mean)
        return Gaussians(means, average(np.square(frames - means[labels]), variance))

    gaussians = estimated([best_path(_by_attention(each), each.states) for each in clips])
    for _ in range(_ITERATIONS - 1):
        gaussians = estimated([best_path(_by_sound(x, gaussians), x.states) for x in clips])
    return gaussians


def find_durations(clip: Clip, gaussians: Gaussians) -> Int[np.ndarray, " symbols"]:
    """The frames of each symbol. They add up to those of the clip."""
    places = clip.states.places[best_path(_by_sound(clip, gaussians), clip.states)]
    return np.bincount(places, minlength=clip.states.num_symbols)


def best_path(
    scores: Float[np.ndarray, "frames states"], states: States
) -> Int[np.ndarray, " frames"]:
    """The state of each frame, on the best path from the first state to the last."""
    num_frames, num_states = scores.shape
    # For a move from two states back, from one back, and for staying.
    moves = np.stack([-states.costs, -states.costs, np.zeros(num_states)])
    moves[0, ~np.r_[False, states.is_optional[:-1]]] = -np.inf
    totals = np.full((num_frames, 2 + num_states), -np.inf)
    totals[0, 2] = 0
    sources = np.lib.stride_tricks.sliding_window_view(totals, num_states, axis=1)
    for frame in range(1, num_frames):
        totals[frame, 2:] = (sources[frame - 1] + moves).max(axis=0) + scores[frame]
    back, path = 2 - (sources + moves).argmax(axis=1), [num_states - 1]
    for frame in range(num_frames - 2, -1, -1):
        path.append(path[-1] - back[frame, path[-1]])
    return np.array(path[::-1])


def _by_attention(clip: Clip) -> np.ndarray:
    """The diagonal spreads a step's frames over its symbols. It also serves alone."""
    times, shares = (np.linspace(0, 1, len(x)) for x in (clip.features, clip.states.places))
    scores = -np.square((times[:, None] - shares) / _DIAGONAL_WIDTH)
    if clip.attention is None:
        return scores
    near = ndimage.uniform_filter1d(clip.attention, 3, axis=1)
    return scores + np.log(near[:, clip.states.places] + _ATTENTION_FLOOR)


def _by_sound(clip: Clip, gaussians: Gaussians) -> np.ndarray:
    """Blurred, the attention leaves the edges free, and keeps the path near the right word."""
    means, variances = (each[clip.states.gaussians] for each in gaussians)
    x, constants = clip.features, (np.square(means) / variances + np.log(variances)).sum(axis=1)
    scores = x @ (means / variances).T - (np.square(x) @ (1 / variances).T + constants) / 2
    if clip.attention is None:
        return scores
    near = ndimage.maximum_filter1d(clip.attention, _BLUR_SYMBOLS, axis=1)
    return scores + np.log(near[:, clip.states.places] + _ATTENTION_FLOOR)
