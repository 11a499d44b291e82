"""Cutting a long recording into overlapping windows, and joining their frames again."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# A recording up to this long, as any LibriSpeech utterance is, is heard whole.
WHOLE_SECONDS = 40
# A longer one is heard in windows nearer the length of the utterances that models are trained on.
WINDOW_SECONDS = 20
OVERLAP_SECONDS = 4
# A seam is judged by this many frames on each side.
_SEAM_FRAMES = 8


class Piece(NamedTuple):
    """Samples that a model hears at once. The first is number `start` of the recording."""

    samples: np.ndarray
    start: int
    is_last: bool


def cut_into_pieces(chunks: Iterable[np.ndarray], sample_rate: int, stride: int) -> Iterator[Piece]:
    """Pieces that start on a multiple of the model's stride, so that times never drift."""
    size, hop = (
        seconds * sample_rate // stride * stride
        for seconds in (WINDOW_SECONDS, WINDOW_SECONDS - OVERLAP_SECONDS)
    )
    held, start = np.zeros(0, np.float32), 0
    for chunk in chunks:
        held = np.concatenate([held, chunk]) if len(held) else chunk
        while len(held) > (size if start else WHOLE_SECONDS * sample_rate):
            yield Piece(held[:size], start, is_last=False)
            held, start = held[hop:], start + hop
    yield Piece(held, start, is_last=True)


def find_seam(
    before: Float[np.ndarray, "frames tokens"],
    after: Float[np.ndarray, "frames tokens"],
    blank: int,
) -> int:
    """The frame at which to pass from one window's log-probabilities to the next one's.

    Two windows may put a token a frame or two apart, so a fixed seam would lose or double it. This
    one is in the middle half of the overlap, where both have the same tokens on each side, and the
    longest silence between them.
    """
    count = len(before)
    if count < 4:
        return count // 2
    early, late = before.argmax(axis=1), after.argmax(axis=1)
    differ = (_neighbours(early, blank) != _neighbours(late, blank)).sum(axis=0)
    # A token that follows its like with no blank between is merged with it.
    differ[1:] += (late[1:] != blank) & ((late[1:] == early[:-1]) != (late[1:] == late[:-1]))
    busy = 1 - np.exp(before[:, blank] + after[:, blank])
    weights = np.bartlett(2 * _SEAM_FRAMES + 2) ** 4
    nearby = np.convolve(busy, weights / weights.sum())[_SEAM_FRAMES:][:count]
    off_centre = np.abs(np.arange(count) / count - 0.5)
    return int(np.where(off_centre <= 0.25, differ + nearby + 0.05 * off_centre, np.inf).argmin())


def _neighbours(path: np.ndarray, blank: int) -> np.ndarray:
    """For each frame, the last token to start before it and the first from it on, or -1."""
    starts = np.flatnonzero((path != blank) & (np.diff(path, prepend=-1) != 0))
    tokens, index = np.r_[-1, path[starts], -1], np.searchsorted(starts, np.arange(len(path)))
    return np.stack([tokens[index], tokens[index + 1]])
