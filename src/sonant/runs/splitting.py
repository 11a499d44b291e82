"""Dividing a corpus into training and validation utterances that have no audio in common."""

import hashlib
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int

from sonant.audio import fingerprint
from sonant.corpus.shared_audio import SharedAudio
from sonant.errors import CorpusError
from sonant.records import Utterance
from sonant.runs.data import MeasuredCorpus
from sonant.runs.problems import Problems
from sonant.training.cluster import sum_over_processes

MAX_HELD_OUT = 1_000
_ENOUGH_SPEAKERS = 10
# However small a corpus is, something has to show whether a run made its --init worse.
_FEWEST_TO_COMPARE = 3


class DataSplit(NamedTuple):
    """The training and validation sets, and how the second was chosen."""

    train: MeasuredCorpus
    valid: MeasuredCorpus
    method: str


class AudioFingerprints:
    """Those of the audio of each utterance that is decoded. Each process may decode a share."""

    def __init__(self) -> None:
        self._found: dict[Utterance, np.ndarray] = {}

    def add(self, utterance: Utterance, powers: Float32[np.ndarray, "frames speeds bands"]) -> None:
        self._found[utterance] = fingerprint.fingerprint(powers)

    def add_samples(self, utterance: Utterance, samples: np.ndarray, sample_rate: int) -> None:
        self.add(utterance, fingerprint.band_powers(samples, sample_rate))

    def of(self, utterances: Sequence[Utterance]) -> Float32[np.ndarray, "utterances speeds size"]:
        """Every process must call it."""
        none = np.zeros((len(fingerprint.SPEEDS), fingerprint.SIZE), np.float32)
        total = sum_over_processes(np.stack([self._found.get(each, none) for each in utterances]))
        return total / np.linalg.norm(total, axis=-1, keepdims=True).clip(min=1e-6)


class Splitter:
    """Splits measured utterances. `fingerprints` must be given each one that is decoded."""

    def __init__(self, sample_rate: int, problems: Problems) -> None:
        self._sample_rate, self._problems = sample_rate, problems
        self.fingerprints = AudioFingerprints()

    def hold_out(self, corpus: MeasuredCorpus, share: float, *, has_init: bool) -> DataSplit:
        """Split off about `share` of a corpus. Neither its order nor the seed changes which."""
        size = len(corpus.utterances)
        at_least = min(_FEWEST_TO_COMPARE, size // 4) if has_init and share else 0
        count = min(max(int(share * size), at_least), MAX_HELD_OUT)
        if not count:
            return DataSplit(corpus, corpus.select(np.zeros(size, bool)), "held out")
        shared = self._shared(corpus)
        held, method = _choose(corpus.utterances, shared, count)
        neighbours = shared.partners(held) >= 0
        dropped = corpus.select(neighbours).utterances
        self._problems.left_out(dropped, size, "partly in the held-out audio")
        return DataSplit(corpus.select(~held & ~neighbours), corpus.select(held), method)

    def remove_overlap(self, train: MeasuredCorpus, valid: MeasuredCorpus) -> DataSplit:
        """Leave out of `train` the utterances that share audio with `valid`."""
        if not (train.utterances and valid.utterances):
            return DataSplit(train, valid, "from --valid")
        count, lengths = len(valid.utterances), np.r_[valid.num_samples, train.num_samples]
        exact = train.exact and valid.exact
        both = MeasuredCorpus(valid.utterances + train.utterances, lengths, exact)
        in_both = self._shared(both).partners_among_first(count) >= 0
        if in_both.all():
            raise CorpusError(
                "All the training audio is in --valid too, so it would show nothing about unseen "
                "speech. Give --valid other recordings, or leave it out to have some held out."
            )
        dropped = train.select(in_both).utterances
        self._problems.left_out(dropped, len(in_both), "also in --valid, wholly or in part")
        return DataSplit(train.select(~in_both), valid, "from --valid")

    def _shared(self, corpus: MeasuredCorpus) -> SharedAudio:
        fingerprints = self.fingerprints.of(corpus.utterances) if corpus.exact else None
        return SharedAudio(corpus.utterances, corpus.num_samples / self._sample_rate, fingerprints)


def _choose(
    utterances: Sequence[Utterance], shared: SharedAudio, count: int
) -> tuple[Bool[np.ndarray, " utterances"], str]:
    """About `count` utterances to hold out, and how they were chosen."""
    size = len(utterances)
    digests = (hashlib.blake2s(each.id.encode()).digest()[:8] for each in utterances)
    draws = np.fromiter(map(int.from_bytes, digests), np.uint64)
    speakers, num_speakers = _number_speakers(utterances)
    if num_speakers >= _ENOUGH_SPEAKERS:
        most = max(2 * count, min(size // 8, 2 * MAX_HELD_OUT))
        held = _draw_groups(shared.groups(speakers), draws, count=count, most=most)
        if 2 * held.sum() >= count:
            taken = len({each.speaker for each in compress(utterances, held)} - {None})
            return held, f"held out as whole speakers, {taken:,} of {num_speakers:,}"
    groups = shared.groups()
    held = _draw_groups(groups, draws, count=count, most=max(2 * count, size // 4))
    if 2 * held.sum() < count:  # Windows that each overlap the next make a recording one group.
        starts = np.fromiter((each.offset or 0 for each in utterances), float)
        # The groups' own numbers differ from process to process, so they must break no tie.
        largest = groups == groups[np.lexsort((draws, np.bincount(groups)[groups]))[-1]]
        ordered = np.sort(starts[largest])
        if (cut := ordered[-min(count, len(ordered))]) > ordered[0]:
            return held | (largest & (starts >= cut)), "held out as the end of a recording"
    reason = "no speakers are named"
    if num_speakers:
        few = num_speakers < _ENOUGH_SPEAKERS
        reason = "there are too few speakers" if few else "no speaker's share is small enough"
    return held, f"held out by utterance, since {reason}"


def _number_speakers(utterances: Sequence[Utterance]) -> tuple[np.ndarray, int]:
    """A number for each utterance's speaker, and how many speakers have a name."""
    names: dict[str, int] = {}
    speakers = enumerate(each.speaker for each in utterances)
    numbers = np.fromiter((names.setdefault(name, n) if name else n for n, name in speakers), int)
    # Kaldi makes each utterance its own speaker where they are unknown.
    named = sum(each.speaker not in (None, "", each.id) for each in utterances)
    return numbers, len(names) if 2 * named > len(utterances) else 0


def _draw_groups(
    groups: Int[np.ndarray, " utterances"], draws: np.ndarray, *, count: int, most: int
) -> Bool[np.ndarray, " utterances"]:
    """Whole groups, in the order of their draws, until they have from `count` to `most` members."""
    sizes = np.bincount(groups)
    order = np.zeros(len(sizes), np.uint64)
    np.add.at(order, groups, draws)  # It wraps around, so a large group is no likelier.
    taken, total = np.zeros(len(sizes), bool), 0
    for group in order.argsort():
        if total >= count:
            break
        if total + sizes[group] <= most:
            taken[group], total = True, total + sizes[group]
    return taken[groups]
