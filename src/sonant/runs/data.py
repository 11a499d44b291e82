"""The usable utterances of a corpus and their lengths, which is all that planning a run needs."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Int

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

Observer = Callable[[Utterance, np.ndarray, int], None]
"""Takes an utterance, its samples and their rate."""


class MeasuredCorpus(NamedTuple):
    """The utterances that can be trained on. If not `exact`, the lengths are upper bounds."""

    utterances: list[Utterance]
    num_samples: Int[np.ndarray, " utterances"]
    exact: bool

    def select(self, wanted: Bool[np.ndarray, " utterances"]) -> Self:
        utterances = list(compress(self.utterances, wanted))
        return self._replace(utterances=utterances, num_samples=self.num_samples[wanted])


def is_small(corpus: Sequence[Utterance], seconds: float | None = None) -> bool:
    """Whether to measure a corpus exactly. By default its `seconds` are those that it states."""
    seconds = sum(each.duration or 0 for each in corpus) if seconds is None else seconds
    return len(corpus) <= _DECODED_UTTERANCES and seconds <= _DECODED_SECONDS


def measure(
    utterances: Sequence[Utterance],
    *,
    sample_rate: int,
    max_seconds: float,
    problems: Problems,
    progress: Progress,
    exact: bool | None = None,
    read: Callable[[Utterance, int], np.ndarray] = read_utterance,
    observers: Sequence[Observer] = (),
) -> MeasuredCorpus:
    """Find the length of each utterance, and leave out the unusable. Each process does a share.

    Args:
        exact: Whether to decode them with `read`, or else trust their stated lengths. By default
            a small corpus is decoded.
        observers: Are given each utterance that is decoded, so that none has to decode it again.
    """
    exact = is_small(utterances) if exact is None else exact

    def length_of(each: Utterance) -> int:
        if not exact:
            return _stated_length(each, sample_rate)
        samples = read(each, sample_rate)
        for observe in observers:
            observe(each, samples, sample_rate)
        return len(samples)

    lengths, faults = np.zeros(len(utterances), np.int32), {}
    # Each takes a run of neighbours, so that it opens only its own shards.
    each_takes = -(-len(utterances) // jax.process_count())
    share = range(len(utterances))[jax.process_index() * each_takes :][:each_takes]
    for done, index in enumerate(share):
        if done % (1 + len(share) // 1_000) == 0:
            progress("Reading audio", done, len(share))
        try:
            lengths[index] = min(length_of(utterances[index]), _MAX_SAMPLES)
        except AudioError as error:
            lengths[index], faults[index] = _UNREADABLE, str(error)
    lengths = sum_over_processes(lengths)
    for index in np.flatnonzero(lengths == _UNREADABLE).tolist():
        fault = faults.get(index, f"Process {index // each_takes} cannot read it.")
        problems.unreadable(utterances[index], fault)
    problems.found |= dict.fromkeys(compress(utterances, lengths == 0), "Has no samples.")
    too_long = lengths > (max_seconds + _SLACK_SECONDS * (not exact)) * sample_rate
    problems.too_long(list(compress(utterances, too_long)), len(lengths), max_seconds)
    return MeasuredCorpus(list(utterances), lengths, exact).select((lengths > 0) & ~too_long)


def _stated_length(each: Utterance, sample_rate: int) -> int:
    seconds = each.duration or None
    if seconds is None and each.offset is None:
        seconds = stated_seconds(each.audio, each.track)
    if seconds is None:
        return len(read_utterance(each, sample_rate))
    return math.ceil(min(seconds + _SLACK_SECONDS, _MAX_SAMPLES) * sample_rate)
