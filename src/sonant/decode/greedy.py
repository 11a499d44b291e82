"""Greedy CTC decoding: the likeliest token of each frame."""

import math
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
    words, last = [], math.floor(round((offset + duration) * 1000, 6)) / 1000
    for is_space, group in groupby(
        _emissions(log_probs, vocabulary), lambda emission: emission.character.isspace()
    ):
        if not is_space:
            characters, starts, ends, peaks = zip(*group, strict=True)
            times = (round(offset + frame * frame_seconds, 3) for frame in (starts[0], ends[-1]))
            start, end = (min(time, last) for time in times)
            confidence = float(np.exp(min(np.mean(peaks), 0)))
            words.append(Word("".join(characters), start, end, round(confidence, 4)))
    return tuple(words)


def _emissions(log_probs: np.ndarray, vocabulary: Vocabulary) -> Iterator[_Emission]:
    path, peaks = log_probs.argmax(axis=1), log_probs.max(axis=1)
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1)).tolist()
    for start, end in pairwise(edges):
        for character in vocabulary.spell(int(path[start])):
            yield _Emission(character, start, end, float(peaks[start:end].max()))
