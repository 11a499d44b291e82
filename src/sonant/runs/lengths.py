"""How long each utterance is, which is all that planning a run needs from its audio."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from sonant.audio import read_utterance
from sonant.audio.reading import stated_seconds
from sonant.errors import AudioError
from sonant.records import Progress, Utterance
from sonant.runs.problems import Problems
from sonant.training.cluster import sum_over_processes

# A corpus within both limits is decoded in a few minutes, and its faults are named at the start.
_DECODED_UTTERANCES, _DECODED_SECONDS = 20_000, 36_000
# Stated lengths are rounded, and a codec may add a frame or two.
_SLACK_SECONDS = 0.1
_UNREADABLE, _MAX_SAMPLES = -1, 2**31 - 1


class Measured(NamedTuple):
    """The utterances that can be trained on. If not `exact`, the lengths are upper bounds."""

    utterances: list[Utterance]
    num_samples: Int[np.ndarray, " utterances"]
    exact: bool


def is_small(corpus: Sequence[Utterance], seconds: float | None = None) -> bool:
    """Whether to measure a corpus exactly. By default its `seconds` are those that it states."""
    seconds = sum(each.duration or 0 for each in corpus) if seconds is None else seconds
    return len(corpus) <= _DECODED_UTTERANCES and seconds <= _DECODED_SECONDS


def measure(
    utterances: Sequence[Utterance],
    sample_rate: int,
    max_seconds: float,
    problems: Problems,
    progress: Progress,
    *,
    exact: bool,
    read: Callable[[Utterance, int], np.ndarray] = read_utterance,
) -> Measured:
    """Decode each utterance or, unless `exact`, take it at its word. Each process does a share."""
    length_of = (lambda *each: len(read(*each))) if exact else _stated
    lengths, faults = np.zeros(len(utterances), np.int32), {}
    share = range(jax.process_index(), len(utterances), jax.process_count())
    for done, index in enumerate(share):
        if done % (1 + len(share) // 1_000) == 0:
            progress("Reading audio", done, len(share))
        try:
            lengths[index] = min(length_of(utterances[index], sample_rate), _MAX_SAMPLES)
        except AudioError as error:
            lengths[index], faults[index] = _UNREADABLE, str(error)
    lengths = sum_over_processes(lengths)
    for index in np.flatnonzero(lengths == _UNREADABLE).tolist():
        fault = faults.get(index, f"Process {index % jax.process_count()} cannot read it.")
        problems.unreadable(utterances[index], fault)
    for index in np.flatnonzero(lengths == 0).tolist():
        problems.no_samples(utterances[index])
    too_long = lengths > (max_seconds + _SLACK_SECONDS * (not exact)) * sample_rate
    problems.too_long(list(compress(utterances, too_long)), len(lengths), max_seconds)
    usable = (lengths > 0) & ~too_long
    return Measured(list(compress(utterances, usable)), lengths[usable], exact)


def _stated(each: Utterance, sample_rate: int) -> int:
    seconds = each.duration or None
    if seconds is None and each.offset is None:
        seconds = stated_seconds(each.audio, each.track)
    if seconds is None:
        return len(read_utterance(each, sample_rate))
    return math.ceil(min(seconds + _SLACK_SECONDS, _MAX_SAMPLES) * sample_rate)
