"""From recordings of any length to the pieces that pretraining hears, with silence left out."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from sonant.audio import find_audio, read_audio, stream_audio
from sonant.audio.folders import AUDIO_SUFFIXES
from sonant.audio.loudness import find_silence, is_silent
from sonant.corpus import read_corpus
from sonant.corpus.fields import name_as_id
from sonant.corpus.folders import find_listings, is_metadata
from sonant.errors import AudioError, CorpusError, warn
from sonant.pipelines.lengths import Measured, is_small, measure
from sonant.pipelines.long_audio import cut_into_pieces
from sonant.pipelines.problems import Problems
from sonant.pipelines.recipe import CropConfig
from sonant.pipelines.recordings import Progress
from sonant.records import Utterance

_FRAMES_A_SECOND = 50
_SCANNING_THREADS = 4
_PROBES, _OFTEN = 32, 0.1


def list_recordings(corpus: str | os.PathLike[str]) -> list[Utterance]:
    """One recording, all those under a folder, or those of a corpus without their transcripts."""
    path = Path(corpus)
    if path.suffix.lower() in AUDIO_SUFFIXES and path.is_file():
        return [Utterance(name_as_id(path.name), path.absolute())]
    files, listings = (find_audio(path), find_listings(path)) if path.is_dir() else ([], [path])
    if not files and not listings:
        raise CorpusError(f"{path} holds no audio files. Give a folder of recordings, or a corpus.")
    if not files:
        return [msgspec.structs.replace(each, text=None) for each in read_corpus(path)]
    if parts := [listing for listing in listings if not is_metadata(listing)]:
        warn(
            f"All the audio under {path} is used, test sets too. To use only what a manifest "
            f"lists, name it, such as {parts[0]}"
        )
    return [
        Utterance(name_as_id(file.relative_to(path).as_posix()), file.absolute()) for file in files
    ]


def crop(
    recordings: Sequence[Utterance],
    sample_rate: int,
    config: CropConfig,
    problems: Problems,
    progress: Progress,
) -> Measured:
    """Cut each stretch of sound into equal pieces that are no longer than `max_seconds`.

    A large corpus with little silence is cut by its stated lengths instead, without decoding it.
    The result is then not `exact`, and a piece is found to be silent only when it is read.
    """
    stated = measure(recordings, sample_rate, np.inf, problems, progress, exact=False)
    exact = is_small(stated.utterances, stated.num_samples.sum() / sample_rate)
    exact = exact or (config.skip_silence and _is_often_silent(stated, sample_rate, config))
    stretches = (
        _scanned(stated.utterances, sample_rate, config, progress)
        if exact
        else ([(0, length)] for length in stated.num_samples.tolist())
    )
    longest, shortest = (round(s * sample_rate) for s in (config.max_seconds, config.min_seconds))
    pieces, lengths, unused = [], [], defaultdict(list)
    for each, found in zip(stated.utterances, stretches, strict=True):
        if isinstance(found, AudioError):
            problems.unreadable(each, str(found))
            continue
        kept = [(start, stop) for start, stop in found if stop - start >= shortest]
        if not kept:
            unused[f"shorter than {config.min_seconds:g} s" if found else "silent"].append(each)
        for start, stop in kept:
            edges = np.linspace(start, stop, 1 - (start - stop) // longest).astype(int).tolist()
            for first, last in pairwise(edges):
                is_as_stated = not exact and len(edges) == 2
                pieces.append(each if is_as_stated else _piece(each, first, last, sample_rate))
                lengths.append(last - first)
    for reason, those in unused.items():
        problems.left_out(those, len(recordings), reason)
    return Measured(pieces, np.array(lengths, np.int32), exact)


def _is_often_silent(corpus: Measured, sample_rate: int, config: CropConfig) -> bool:
    """Judged by a few evenly spaced pieces. Skipping many as they are read would empty batches."""
    ends, size = (
        np.cumsum(corpus.num_samples, dtype=np.int64),
        round(config.max_seconds * sample_rate),
    )
    silent = 0
    for place in ((np.arange(_PROBES) + 0.5) * ends[-1] / _PROBES).astype(int).tolist():
        index = int(np.searchsorted(ends, place, "right"))
        length = int(corpus.num_samples[index])
        first = max(0, min(place - int(ends[index]) + length, length - size))
        piece = _piece(corpus.utterances[index], first, min(first + size, length), sample_rate)
        with suppress(AudioError), warnings.catch_warnings(action="ignore"):  # Training names it.
            samples = read_audio(
                piece.audio, sample_rate, offset=piece.offset, duration=piece.duration
            )
            silent += is_silent(samples, sample_rate)
    return silent > _OFTEN * _PROBES


def _scanned(
    recordings: Sequence[Utterance], sample_rate: int, config: CropConfig, progress: Progress
) -> Iterator[list[tuple[int, int]] | AudioError]:
    scan = partial(_stretches_of_sound, sample_rate=sample_rate, config=config)
    pool = ThreadPoolExecutor(_SCANNING_THREADS)
    try:
        for done, found in enumerate(pool.map(scan, recordings)):
            progress("Finding silence", done, len(recordings))
            yield found
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _stretches_of_sound(
    each: Utterance, sample_rate: int, config: CropConfig
) -> list[tuple[int, int]] | AudioError:
    """The first sample of each, and the one after its last."""
    stride, silences, length = sample_rate // _FRAMES_A_SECOND, [], 0
    shortest = config.min_seconds * sample_rate
    chunks = stream_audio(each.audio, sample_rate, offset=each.offset, duration=each.duration)
    try:
        # The windows overlap by more than it takes to tell a silence.
        for samples, start, is_last in cut_into_pieces(chunks, sample_rate, stride):
            length = start + len(samples)
            if not config.skip_silence:
                continue
            if is_last and not start and length >= shortest and is_silent(samples, sample_rate):
                return []
            silent = find_silence(samples, sample_rate, stride, -(-len(samples) // stride))
            silences.append(start // stride + np.flatnonzero(silent))
    except AudioError as error:
        return error
    sound = np.ones(-(-length // stride), np.int8)
    for frames in silences:
        sound[frames] = 0
    edges = (np.flatnonzero(np.diff(sound, prepend=0, append=0)) * stride).clip(max=length).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _piece(whole: Utterance, first: int, last: int, sample_rate: int) -> Utterance:
    offset = (round((whole.offset or 0) * sample_rate) + first) / sample_rate
    name = f"{whole.id}@{first / sample_rate:.3f}" if first else whole.id
    return Utterance(name, whole.audio, None, whole.speaker, (last - first) / sample_rate, offset)
