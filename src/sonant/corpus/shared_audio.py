"""Which utterances share audio: duplicates in any file or encoding, and overlapping segments."""

import functools
import hashlib
import io
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from sonant.corpus.channels import as_numbers
from sonant.records import Utterance

# Neighbouring segments are often padded into each other.
_SLACK_SECONDS = 0.5
# Two readings of a digit by one speaker of FSDD reach 0.973. A copy in MP3 or at 8 kHz has 0.999.
_MIN_SIMILARITY = 0.975
_COMPARED_AT_ONCE = 512
_SAMPLES_OF_A_FILE, _SAMPLE_BYTES = 8, 512


class SharedAudio:
    """The utterances of a list that have some of the same audio.

    Args:
        seconds: The length of each.
        fingerprints: Theirs, if they were decoded. Otherwise a copy is known only by its bytes.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        seconds: Float[np.ndarray, " utterances"],
        fingerprints: Float32[np.ndarray, "utterances speeds size"] | None,
    ) -> None:
        files = _file_keys(utterances, is_decoded=fingerprints is not None)
        starts = np.fromiter((each.offset or 0 for each in utterances), float)
        channels = np.fromiter(map(_channel_bits, utterances), np.int64)
        tenths = (np.round(10 * each).astype(np.int64) for each in (starts, starts + seconds))
        # However often a span of a file is listed, it is compared once.
        rows = np.stack([files, *tenths, channels], axis=1)
        spans, self._span = np.unique(rows, axis=0, return_inverse=True)
        pairs = [np.zeros((2, 0), int), *_overlapping(spans)]
        if fingerprints is not None:
            pairs += (self._span[each] for each in _matching_fingerprints(fingerprints))
        self._pairs, self._count = np.concatenate(pairs, axis=1), len(spans)

    def groups(self, labels: Int[np.ndarray, " utterances"] | None = None) -> np.ndarray:
        """A number for each utterance: the same for those joined by audio, or by a label."""
        from scipy.sparse import coo_array, csgraph  # `sonant check` needs no groups.

        pairs = self._pairs
        if labels is not None:
            pairs = np.concatenate([pairs, [self._span, self._count + labels]], axis=1)
        size = max(self._count, int(pairs.max(initial=0)) + 1)
        graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(size, size))
        return csgraph.connected_components(graph, directed=False)[1][self._span]

    def partners(self, chosen: Bool[np.ndarray, " utterances"]) -> Int[np.ndarray, " utterances"]:
        """For each other utterance, the index of one of `chosen` whose audio it has, or else -1.

        `chosen` must come first in the list, or be whole groups.
        """
        own = np.full(self._count, -1)
        own[self._span[chosen]] = np.flatnonzero(chosen)
        found = own.copy()
        for one, other in (self._pairs, self._pairs[::-1]):
            np.maximum.at(found, one, own[other])
        return np.where(chosen, -1, found[self._span])

    def partners_among_first(self, count: int) -> Int[np.ndarray, " rest"]:
        """`partners` of two lists that were joined: for the second, in the first `count`."""
        return self.partners(np.arange(len(self._span)) < count)[count:]


def _overlapping(spans: Int[np.ndarray, "spans 4"]) -> Iterator[np.ndarray]:
    """The pairs of sorted rows that overlap. A row is file, start, stop and channel bits."""
    file, start, stop, channels = spans.T
    first, distance = np.arange(len(spans)), 0
    while len(first):
        distance += 1
        first = first[first + distance < len(spans)]
        pair = np.stack([first, first + distance])
        pair = pair[:, (file[pair[0]] == file[pair[1]]) & (start[pair[1]] < stop[pair[0]])]
        first, second = pair
        shared = stop[pair].min(axis=0) - start[second]
        allowed = np.minimum(10 * _SLACK_SECONDS, (stop[pair] - start[pair]).min(axis=0) / 2)
        yield pair[:, (shared > allowed) & (channels[first] & channels[second] != 0)]


def _matching_fingerprints(fingerprints: np.ndarray) -> Iterator[np.ndarray]:
    """Pairs each utterance with the first that sounds the same."""
    for start in range(0, len(fingerprints), _COMPARED_AT_ONCE):
        stop = start + _COMPARED_AT_ONCE
        products = np.tensordot(fingerprints[start:stop], fingerprints[:stop, 0], (2, 1))
        alike = products.max(axis=1) > _MIN_SIMILARITY
        rows = np.flatnonzero(alike.any(axis=1))
        yield np.stack([start + rows, alike[rows].argmax(axis=1)])


def _file_keys(utterances: Sequence[Utterance], *, is_decoded: bool) -> np.ndarray:
    """A number for each utterance: the same for one track of one file, or of its copies.

    Opening a million files would take long. So in a corpus that is not decoded, bytes are compared
    only for recordings that are cut into segments, and clips with the text and length of another.
    """
    files = _hashes(canonical_path(each.audio) for each in utterances)
    described = _hashes((each.text, each.duration) for each in utterances)
    _, index, counts = np.unique(described, return_inverse=True, return_counts=True)
    is_segment = np.fromiter((bool(each.offset) for each in utterances), bool)
    compared = is_decoded | is_segment | (counts[index] > 1)
    keys, firsts, index = np.unique(files, return_index=True, return_inverse=True)
    for file in np.unique(index[compared]):
        keys[file] = _content_key(os.fspath(utterances[int(firsts[file])].audio)) or keys[file]
    return keys[index] ^ _hashes(each.track or 0 for each in utterances)


def canonical_path(path: Path) -> tuple[str, str]:
    """Splits often reach one recording by different paths, such as `train/../talk.wav`."""
    folder, separator, name = os.fspath(path).rpartition(os.sep)
    return _real_folder(folder + separator), name


# A million files have few folders, and asking the disk about each file would take minutes.
_real_folder = functools.lru_cache(maxsize=65_536)(os.path.realpath)


def _content_key(path: str) -> int | None:
    """From a file's size and a few samples of its bytes."""
    try:
        if not (size := os.path.getsize(path)):  # noqa: PTH202 (a Path takes longer to make)
            return None  # Opening a pipe would wait for ever.
        with io.FileIO(path) as file:
            places = (size * n // _SAMPLES_OF_A_FILE for n in range(_SAMPLES_OF_A_FILE))
            samples = [os.pread(file.fileno(), _SAMPLE_BYTES, place) for place in places]
            if len(set(samples)) <= 2:  # A header and digital silence, which many files may share.
                return hash(hashlib.file_digest(file, "sha256").digest())
            return hash((size, *samples))
    except OSError:  # It is named when its audio is read.
        return None


def _hashes(values: Iterable[Hashable]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)


def _channel_bits(utterance: Utterance) -> int:
    if (channel := utterance.channel) is None:
        return -1
    return sum({1 << n % 63 for n in as_numbers(channel)})
