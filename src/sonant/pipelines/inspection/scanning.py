"""Decoding each recording of a corpus once, however many utterances it holds."""

import math
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonant.audio.container import open_source
from sonant.audio.decoding import Decoder
from sonant.errors import AudioError, CorpusError
from sonant.pipelines.inspection.sound import Meter, Sound
from sonant.pipelines.recordings import Progress
from sonant.records import Utterance

# Each worker gets many turns, so that none is left with the long files, of a few files each.
_TURNS, _MAX_FILES_IN_TURN = 16, 32
_MAX_OFFSET_SECONDS = 2**31


class Span(NamedTuple):
    """A part of a recording, in seconds. `seconds` is infinite for "to the end"."""

    start: float
    seconds: float

    @classmethod
    def of(cls, utterance: Utterance) -> "Span":
        if utterance.offset is None or utterance.duration is None:
            return cls(utterance.offset or 0.0, math.inf)
        return cls(utterance.offset, utterance.duration)

    def samples(self, rate: int) -> tuple[int, int]:
        """Its first sample and the one after its last, rounded as `read_audio` does."""
        start, count = (round(min(each, _MAX_OFFSET_SECONDS) * rate) for each in self)
        return start, start + count


Heard = dict[Span, Sound | str]
"""The sound of each span, or why it has none."""


def scan(utterances: Sequence[Utterance], workers: int, progress: Progress) -> list[Sound | str]:
    """The sound of each utterance, or why it cannot be read."""
    files: dict[Path, list[int]] = defaultdict(list)
    for index, each in enumerate(utterances):
        files[each.audio].append(index)
    spans = [sorted({Span.of(utterances[n]) for n in indices}) for indices in files.values()]
    sounds: list[Sound | str] = [""] * len(utterances)
    progress("Reading audio", 0, len(files))
    with closing(_scan_files(list(files), spans, min(workers, len(files)))) as results:
        for done, (indices, heard) in enumerate(zip(files.values(), results, strict=True), 1):
            for index in indices:
                sounds[index] = heard[Span.of(utterances[index])]
            progress("Reading audio", done, len(files))
    return sounds


def _scan_files(
    paths: list[Path], spans: list[list[Span]], workers: int
) -> Generator[Heard, None, None]:
    if workers <= 1:
        yield from map(_scan_file, paths, spans)
        return
    # Threads would wait for each other, since each packet passes through Python. A fork is not
    # safe once JAX runs.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    in_turn = min(1 + len(paths) // (workers * _TURNS), _MAX_FILES_IN_TURN)
    try:
        yield from pool.map(_scan_file, paths, spans, chunksize=in_turn)
    except BrokenProcessPool as error:
        raise CorpusError(
            "A process that was reading audio died. Try again with --workers 1. In a script, "
            'put the call under `if __name__ == "__main__":`.'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _scan_file(path: Path, spans: list[Span]) -> Heard:
    heard: Heard = {}
    try:
        with open_source(path) as source:
            for span, sound in _measure(path, Decoder(path, source), spans):
                heard[span] = sound
    except AudioError as error:
        return dict.fromkeys(spans, str(error)) | heard
    return heard


def _measure(path: Path, decoder: Decoder, spans: list[Span]) -> Iterator[tuple[Span, Sound | str]]:
    """Yield each of the sorted `spans` as it ends."""
    waiting = spans[::-1]
    meters: dict[Span, Meter] = {}
    for samples, first, rate in decoder.blocks(min(spans[0].start, _MAX_OFFSET_SECONDS)):
        if not np.isfinite(samples).all():
            raise AudioError(f"{path} holds NaN or infinite samples. Export it again.")
        end = first + samples.shape[1]
        while waiting and waiting[-1].samples(rate)[0] < end:
            meters[waiting.pop()] = Meter(rate, len(samples))
        for span, meter in list(meters.items()):
            start, stop = span.samples(rate)
            meter.push(samples[:, max(start - first, 0) : max(stop - first, 0)])
            if stop <= end:
                yield span, meters.pop(span).sound(decoder.fault)
        if not (waiting or meters):
            return
    for span, meter in meters.items():
        yield span, meter.sound(decoder.fault)
    for span in waiting:
        late = f"ends before the offset of {span.start:g} s. Check that the offset is in seconds"
        yield span, f"{path} {decoder.fault or (late if span.start else 'holds no samples')}."
