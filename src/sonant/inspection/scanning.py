"""Decoding each recording of a corpus once, however many utterances it holds."""

import functools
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

from sonant.audio.decoding import Decoder, check_channels
from sonant.audio.selection import Track, channel_numbers, parse_track
from sonant.errors import AudioError, CorpusError
from sonant.inspection.sound import Meter, Sound
from sonant.records import Progress, Utterance

# Each worker gets many turns, so that none is left with the long files, of a few files each.
_TURNS, _MAX_FILES_IN_TURN = 16, 32
_MAX_OFFSET_SECONDS = 2**31


class Span(NamedTuple):
    """A part of a recording, in seconds. `seconds` is infinite for "to the end".

    Attributes:
        channels: Those that are read. Empty for all of them.
    """

    start: float
    seconds: float
    channels: tuple[int, ...] = ()

    @classmethod
    def of(cls, utterance: Utterance) -> "Span":
        channels = channel_numbers(utterance.channel) or ()
        if utterance.offset is None or utterance.duration is None:
            return cls(utterance.offset or 0.0, math.inf, channels)
        return cls(utterance.offset, utterance.duration, channels)

    def samples(self, rate: int) -> tuple[int, int]:
        """Its first sample and the one after its last, rounded as `read_audio` does."""
        times = self.start, self.seconds
        start, count = (round(min(each, _MAX_OFFSET_SECONDS) * rate) for each in times)
        return start, start + count


class _Recording(NamedTuple):
    path: Path
    track: Track


ScoredUtterance = dict[Span, Sound | str]
"""The sound of each span, or why it has none."""


def scan(utterances: Sequence[Utterance], workers: int, progress: Progress) -> list[Sound | str]:
    """The sound of each utterance, or why it cannot be read."""
    files: dict[_Recording, list[int]] = defaultdict(list)
    for index, each in enumerate(utterances):
        files[_Recording(each.audio, parse_track(each.track))].append(index)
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
    recordings: list[_Recording], spans: list[list[Span]], workers: int
) -> Generator[ScoredUtterance, None, None]:
    if workers <= 1:
        yield from map(_scan_file, recordings, spans)
        return
    # Threads would wait for each other, since each packet passes through Python. A fork is not
    # safe once JAX runs.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    in_turn = min(1 + len(recordings) // (workers * _TURNS), _MAX_FILES_IN_TURN)
    try:
        yield from pool.map(_scan_file, recordings, spans, chunksize=in_turn)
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


def _scan_file(recording: _Recording, spans: list[Span]) -> ScoredUtterance:
    heard: ScoredUtterance = {}
    try:
        for span, sound in _measure(recording, spans):
            heard[span] = sound
    except AudioError as error:
        return dict.fromkeys(spans, str(error)) | heard
    return heard


def _measure(recording: _Recording, spans: list[Span]) -> Iterator[tuple[Span, Sound | str]]:
    """Yield each of the sorted `spans` as it ends."""
    path, decoder = recording.path, Decoder(recording.path, recording.track)
    refusal = functools.cache(functools.partial(_refusal, recording))
    waiting = spans[::-1]
    meters: dict[Span, Meter] = {}
    for block in decoder.blocks(min(spans[0].start, _MAX_OFFSET_SECONDS)):
        samples, first, rate, _ = block
        end = first + samples.shape[1]
        while waiting and waiting[-1].samples(rate)[0] < end:
            span = waiting.pop()
            if max(span.channels, default=0) >= len(samples) and (why := refusal(span.channels)):
                yield span, why
            else:
                meters[span] = Meter(rate, len(span.channels or samples))
        for span, meter in list(meters.items()):
            start, stop = span.samples(rate)
            part = block._replace(samples=samples[:, max(start - first, 0) : max(stop - first, 0)])
            meter.push(meter.conformed(part.select(span.channels or None).samples, rate))
            if stop <= end:
                yield span, meters.pop(span).sound(decoder.fault_between(start / rate, stop / rate))
        if not (waiting or meters):
            return
    for span, meter in meters.items():
        yield span, meter.sound(decoder.fault)
    for span in waiting:
        late = f"ends before the offset of {span.start:g} s. Check that the offset is in seconds"
        late += ". If the file is cut to the utterance already, give no offset, start or end"
        yield span, f"{path} {decoder.fault or (late if span.start else 'holds no samples')}."


def _refusal(recording: _Recording, channels: tuple[int, ...]) -> str | None:
    """A channel that the file lacks is the fault of one utterance, and not of the others in it."""
    try:
        check_channels(recording.path, track=recording.track, channels=channels)
    except AudioError as error:
        return str(error)
    return None
