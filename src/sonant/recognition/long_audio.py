"""Cutting a long recording into overlapping chunks, and merging their frames again."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from sonant.audio.chunks import Chunk, Samples, cut_chunks
from sonant.recognition.transcriber import Frames

# A recording up to this long, as any LibriSpeech utterance is, is not cut.
WHOLE_SECONDS = 40
# A longer one is cut into chunks nearer the length of the utterances that models are trained on.
CHUNK_SECONDS = 20
OVERLAP_SECONDS = 4
# A merge point is judged by this many frames on each side.
_NEARBY_FRAMES = 8

T = TypeVar("T", Frames, np.ndarray)


def cut_long_audio(
    blocks: Iterable[Samples], sample_rate: int, stride: int, longest: int | None = None
) -> Iterator[Chunk]:
    """Chunks that start on a multiple of the model's stride, so that times never drift.

    `longest` is the most samples that the model takes, if it has such a limit.
    """
    size, hop = (
        seconds * sample_rate // stride * stride
        for seconds in (CHUNK_SECONDS, CHUNK_SECONDS - OVERLAP_SECONDS)
    )
    return cut_chunks(blocks, size, hop=hop, whole=longest or WHOLE_SECONDS * sample_rate)


def merge_chunks(
    outputs: Iterable[tuple[Chunk, T]], stride: int, merge_point: Callable[[T, T], int]
) -> Iterator[T]:
    """Every frame of a recording once, from the frames of its overlapping chunks.

    `merge_point` gets the overlap as the earlier chunk has it, and the whole later chunk. It gives
    the frame of the overlap from which the later one is used.
    """
    earlier, earlier_start, done = None, 0, 0
    for chunk, frames in outputs:
        start = chunk.start // stride
        if earlier is not None:
            point = start + merge_point(earlier[start - earlier_start :], frames)
            yield earlier[done - earlier_start : point - earlier_start]
            done = point
        if chunk.is_last:
            yield frames[done - start :]
        earlier, earlier_start = frames, start


def find_merge_point(
    before: Float[np.ndarray, "frames tokens"],
    after: Float[np.ndarray, "frames tokens"],
    blank: int,
) -> int:
    """The frame at which to pass from one chunk's CTC log-probabilities to the next one's.

    `before` is the overlap, and `after` starts with it. Two chunks may put a token a frame or two
    apart, so a fixed point would lose or double it. This one is in the middle half of the overlap,
    where both have the same tokens on each side, and the longest silence between them.
    """
    count, after = len(before), after[: len(before)]
    if count < 4:
        return count // 2
    early, late = before.argmax(axis=1), after.argmax(axis=1)
    differ = (_neighbours(early, blank) != _neighbours(late, blank)).sum(axis=0)
    # A token that follows its like with no blank between is merged with it.
    differ[1:] += (late[1:] != blank) & ((late[1:] == early[:-1]) != (late[1:] == late[:-1]))
    busy = 1 - np.exp(before[:, blank] + after[:, blank])
    weights = np.bartlett(2 * _NEARBY_FRAMES + 2) ** 4
    nearby = np.convolve(busy, weights / weights.sum())[_NEARBY_FRAMES:][:count]
    off_centre = np.abs(np.arange(count) / count - 0.5)
    return int(np.where(off_centre <= 0.25, differ + nearby + 0.05 * off_centre, np.inf).argmin())


def _neighbours(path: np.ndarray, blank: int) -> np.ndarray:
    """For each frame, the last token to start before it and the first from it on, or -1."""
    starts = np.flatnonzero((path != blank) & (np.diff(path, prepend=-1) != 0))
    tokens, index = np.r_[-1, path[starts], -1], np.searchsorted(starts, np.arange(len(path)))
    return np.stack([tokens[index], tokens[index + 1]])
