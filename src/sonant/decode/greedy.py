"""Greedy CTC decoding: the likeliest token of each frame."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sonant.records import Word
from sonant.text import Vocabulary


class _Emission(NamedTuple):
    character: str
    start_frame: int
    end_frame: int
    log_prob: float


def greedy_words(
    log_probs: Float[np.ndarray, "frames tokens"],
    vocabulary: Vocabulary,
    frame_seconds: float,
    duration: float,
    offset: float = 0,
) -> tuple[Word, ...]:
    """The words on the best path, once repeats are merged and blanks deleted.

    A word lasts from the first frame of its first token to the end of its last, and no later than
    `duration`. Its confidence is the geometric mean of its tokens' peak probabilities. Times count
    from `offset`.
    """
    words = []
    for is_space, group in groupby(
        _emissions(log_probs, vocabulary), lambda emission: emission.character.isspace()
    ):
        if not is_space:
            characters, starts, ends, peaks = zip(*group, strict=True)
            start, end = (
                offset + min(frame * frame_seconds, duration) for frame in (starts[0], ends[-1])
            )
            confidence = float(np.exp(np.mean(peaks)))
            words.append(
                Word("".join(characters), round(start, 3), round(end, 3), round(confidence, 4))
            )
    return tuple(words)


def _emissions(log_probs: np.ndarray, vocabulary: Vocabulary) -> Iterator[_Emission]:
    path, peaks = log_probs.argmax(axis=1), log_probs.max(axis=1)
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1)).tolist()
    for start, end in pairwise(edges):
        for character in vocabulary.spell(int(path[start])):
            yield _Emission(character, start, end, float(peaks[start:end].max()))
