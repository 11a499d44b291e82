"""Cutting recordings of any length into crops for pretraining, with silence left out."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from sonant.audio import read_utterance, stream_utterance
from sonant.audio.chunks import cut_chunks
from sonant.audio.fingerprint import FRAMES_PER_SECOND, band_powers
from sonant.audio.loudness import find_silence, is_silent
from sonant.errors import AudioError
from sonant.records import Progress, Utterance
from sonant.runs.data import MeasuredCorpus, is_small, measure
from sonant.runs.problems import Problems
from sonant.runs.recipe import CropConfig
from sonant.runs.splitting import AudioFingerprints

_SCANNING_THREADS = 4
_PROBES, _OFTEN = 32, 0.1
# A long recording is scanned in chunks, which overlap by more than it takes to tell a silence.
# Other values would move the crops, and so no stored run would resume.
_CHUNK_SECONDS, _HOP_SECONDS, _UNCUT_SECONDS = 20, 16, 40


class _Scan(NamedTuple):
    """The (start, stop) samples of each span of sound, and band powers to fingerprint it by."""

    spans: list[tuple[int, int]]
    powers: np.ndarray | None = None


def crop_recordings(
    recordings: Sequence[Utterance],
    config: CropConfig,
    *,
    sample_rate: int,
    problems: Problems,
    progress: Progress,
    fingerprints: AudioFingerprints | None,
) -> MeasuredCorpus:
    """Cut each span of sound into equal crops that are no longer than `max_seconds`.

    A large corpus with little silence is cut by its stated lengths instead, without decoding it.
    The result is then not `exact`, and a crop is found to be silent only when it is read.
    Otherwise each crop is added to `fingerprints`, if they are wanted.
    """
    stated = measure(
        recordings,
        sample_rate=sample_rate,
        max_seconds=np.inf,
        problems=problems,
        progress=progress,
        exact=False,
    )
    exact = is_small(stated.utterances, stated.num_samples.sum() / sample_rate)
    exact = exact or (config.skip_silence and _is_often_silent(stated, sample_rate, config))
    scan = partial(_scan, sample_rate=sample_rate, config=config, with_powers=bool(fingerprints))
    scans = (
        _in_threads(scan, stated.utterances, progress)
        if exact
        else (_Scan([(0, length)]) for length in stated.num_samples.tolist())
    )
    longest, shortest = (round(s * sample_rate) for s in (config.max_seconds, config.min_seconds))
    crops, lengths, unused = [], [], defaultdict(list)
    for each, found in zip(stated.utterances, scans, strict=True):
        if isinstance(found, AudioError):
            problems.unreadable(each, str(found))
            continue
        kept = [(start, stop) for start, stop in found.spans if stop - start >= shortest]
        if not kept:
            reason = f"shorter than {config.min_seconds:g} s" if found.spans else "silent"
            unused[reason].append(each)
        for start, stop in kept:
            edges = np.linspace(start, stop, 1 - (start - stop) // longest).astype(int).tolist()
            for first, last in pairwise(edges):
                is_as_stated = not exact and len(edges) == 2
                crops.append(each if is_as_stated else _crop(each, first, last, sample_rate))
                lengths.append(last - first)
                if fingerprints and found.powers is not None:
                    stride = sample_rate // FRAMES_PER_SECOND
                    fingerprints.add(crops[-1], found.powers[first // stride : last // stride])
    for reason, those in unused.items():
        problems.left_out(those, len(recordings), reason)
    return MeasuredCorpus(crops, np.array(lengths, np.int32), exact)


def _is_often_silent(corpus: MeasuredCorpus, sample_rate: int, config: CropConfig) -> bool:
    """Judged by a few evenly spaced crops. Skipping many as they are read would empty batches."""
    ends = np.cumsum(corpus.num_samples, dtype=np.int64)
    size, silent = round(config.max_seconds * sample_rate), 0
    for place in ((np.arange(_PROBES) + 0.5) * ends[-1] / _PROBES).astype(int).tolist():
        index = int(np.searchsorted(ends, place, "right"))
        length = int(corpus.num_samples[index])
        first = max(0, min(place - int(ends[index]) + length, length - size))
        crop = _crop(corpus.utterances[index], first, min(first + size, length), sample_rate)
        with suppress(AudioError), warnings.catch_warnings(action="ignore"):  # Training names it.
            silent += is_silent(read_utterance(crop, sample_rate), sample_rate)
    return silent > _OFTEN * _PROBES


def _in_threads(
    scan: Callable[[Utterance], _Scan | AudioError],
    recordings: Sequence[Utterance],
    progress: Progress,
) -> Iterator[_Scan | AudioError]:
    pool = ThreadPoolExecutor(_SCANNING_THREADS)
    try:
        for done, found in enumerate(pool.map(scan, recordings)):
            progress("Finding silence", done, len(recordings))
            yield found
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _scan(
    each: Utterance, *, sample_rate: int, config: CropConfig, with_powers: bool
) -> _Scan | AudioError:
    stride, silences, length = sample_rate // FRAMES_PER_SECOND, [], 0
    shortest = config.min_seconds * sample_rate
    size, hop = (s * sample_rate // stride * stride for s in (_CHUNK_SECONDS, _HOP_SECONDS))
    blocks, powers, num_frames = stream_utterance(each, sample_rate), [], 0
    chunks = cut_chunks(blocks, size, hop=hop, whole=_UNCUT_SECONDS * sample_rate)
    try:
        for samples, start, is_last in chunks:
            length = start + len(samples)
            if with_powers:
                powers.append(band_powers(samples, sample_rate)[num_frames - start // stride :])
                num_frames += len(powers[-1])
            if not config.skip_silence:
                continue
            if is_last and not start and length >= shortest and is_silent(samples, sample_rate):
                return _Scan([])
            silent = find_silence(samples, sample_rate, stride, -(-len(samples) // stride))
            silences.append(start // stride + np.flatnonzero(silent))
    except AudioError as error:
        return error
    sound = np.ones(-(-length // stride), np.int8)
    for frames in silences:
        sound[frames] = 0
    edges = (np.flatnonzero(np.diff(sound, prepend=0, append=0)) * stride).clip(max=length).tolist()
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    return _Scan(spans, np.concatenate(powers) if with_powers else None)


def _crop(whole: Utterance, first: int, last: int, sample_rate: int) -> Utterance:
    offset = (round((whole.offset or 0) * sample_rate) + first) / sample_rate
    name = f"{whole.id}@{first / sample_rate:.3f}" if first else whole.id
    seconds = (last - first) / sample_rate
    return msgspec.structs.replace(whole, id=name, text=None, duration=seconds, offset=offset)
