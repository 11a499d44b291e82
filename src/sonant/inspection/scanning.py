"""Measuring the audio of a corpus: its length, its levels and its clipping.

`read_utterance` would decode a file again for each utterance in it, and resample and downmix it.
Here each file is decoded once, and measured at its own rate with its channels apart.
"""

import functools
import hashlib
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

import msgspec
import numpy as np
from jaxtyping import Float32

from sonant.audio.arrays import resample
from sonant.audio.chunks import cut_frames
from sonant.audio.decoding import Decoder, check_channels
from sonant.audio.loudness import is_silent
from sonant.audio.options import Track, channel_numbers, parse_track
from sonant.audio.reading import MAX_SECONDS, sample_range
from sonant.errors import AudioError, CorpusError
from sonant.records import Progress, Utterance

_FRAME_SECONDS = 0.02
# Levels are in decibels of full scale. Their range is from the quietest tenth to the loudest.
_INAUDIBLE = -80
_CLICK_FRAMES = 2  # So many of the loudest are not counted.
_FAINT, _FAINT_RANGE = -55, 10
# Louder hiss or hum shows only in its spectrum. One vowel is as steady, so it has to last.
_STEADY_RANGE, _STEADY_SECONDS, _HELD_SECONDS = 15, 1, 40
# Clipping leaves samples level with the peak, at any later gain. Lossy coding and resampling
# scatter them around full scale, though never as far as `_UNSCALED`.
_NEAR_PEAK, _FULL_SCALE, _UNSCALED = 0.999, 0.98, 2
_FEW_SAMPLES = 20
# Each worker gets many small batches of files, so that none is left with all the long ones.
_BATCHES_PER_WORKER, _MAX_FILES_IN_BATCH = 16, 32


class AudioStats(msgspec.Struct, frozen=True, gc=False):
    """The few numbers that are kept of an utterance's samples.

    Attributes:
        clipped: The share of its samples that are clipped.
        digest: Equal for equal samples, whatever file holds them.
        damage: Why it may not be all that was recorded.
    """

    seconds: float
    sample_rate: int
    num_channels: int
    is_silent: bool
    clipped: float
    digest: bytes
    damage: str | None = None


class AudioMeter:
    """Measures an utterance block by block, and holds no more than its first 40 s."""

    def __init__(self, sample_rate: int, num_channels: int) -> None:
        self._rate, self._num_channels, self._num_samples = sample_rate, num_channels, 0
        self._hash = hashlib.sha256(b"%d %d" % (sample_rate, num_channels))
        self._held: list[np.ndarray] = []
        self._powers: list[np.ndarray] = []
        self._peak, self._num_at_peak, self._num_at_full_scale = 0.0, 0, 0

    def push(self, samples: Float32[np.ndarray, "channels samples"], sample_rate: int) -> None:
        """Add a block, converted to the rate and channels of the first: a file may change them."""
        if len(samples) != self._num_channels:
            samples = np.tile(samples.mean(axis=0), (self._num_channels, 1))
        if sample_rate != self._rate and samples.size:
            samples = np.stack([resample(each, sample_rate, self._rate) for each in samples])
        if not samples.size:
            return
        self._num_samples += samples.shape[1]
        self._hash.update(np.ascontiguousarray(samples.T).data)
        if self._num_samples <= _HELD_SECONDS * self._rate:
            self._held.append(samples)
        else:
            self._held.clear()

        if (frames := cut_frames(samples, round(_FRAME_SECONDS * self._rate))).size:
            with np.errstate(over="ignore", invalid="ignore"):  # A float file may hold any number.
                self._powers.append(frames.var(axis=2).max(axis=0))

        heights = np.abs(samples)
        peak = float(heights.max())
        if _NEAR_PEAK * peak > self._peak:
            self._num_at_peak = 0
        self._peak = max(self._peak, peak)
        self._num_at_peak += int(np.count_nonzero(heights >= _NEAR_PEAK * self._peak))
        self._num_at_full_scale += int(np.count_nonzero(heights >= _FULL_SCALE))

    def stats(self, damage: str | None = None) -> AudioStats:
        count = max(self._num_at_peak, self._num_at_full_scale * (self._peak < _UNSCALED))
        total = self._num_samples * self._num_channels
        return AudioStats(
            seconds=self._num_samples / self._rate,
            sample_rate=self._rate,
            num_channels=self._num_channels,
            is_silent=self._is_silent(),
            clipped=count / total if count >= _FEW_SAMPLES else 0.0,
            digest=self._hash.digest()[:16],
            damage=damage,
        )

    def _is_silent(self) -> bool:
        if not self._powers:
            return True
        powers = np.nan_to_num(np.concatenate(self._powers)).astype(np.float64)
        levels = 10 * np.log10(np.sort(powers) + 1e-14)
        loudest = levels[-min(_CLICK_FRAMES + 1, len(levels))]
        spread = loudest - levels[len(levels) // 10]
        if loudest < _INAUDIBLE or (loudest < _FAINT and spread < _FAINT_RANGE):
            return True
        if spread >= _STEADY_RANGE or self._num_samples < _STEADY_SECONDS * self._rate:
            return False
        channels = np.concatenate(self._held, axis=1) if self._held else ()
        return bool(self._held) and all(is_silent(each, self._rate) for each in channels)


class _Window(NamedTuple):
    """What an utterance takes of its file. `channels` is empty for all of them."""

    offset: float
    duration: float
    channels: tuple[int, ...]

    @classmethod
    def of(cls, utterance: Utterance) -> "_Window":
        duration = None if utterance.offset is None else utterance.duration
        channels = channel_numbers(utterance.channel) or ()
        return cls(utterance.offset or 0.0, MAX_SECONDS if duration is None else duration, channels)

    def samples(self, rate: int) -> tuple[int, int]:
        return sample_range(self.offset, self.duration, rate=rate)


class _File(NamedTuple):
    path: Path
    track: Track


def scan(
    utterances: Sequence[Utterance], *, workers: int, progress: Progress
) -> list[AudioStats | str]:
    """The measurements of each utterance, or why it cannot be read."""
    files: dict[_File, list[int]] = defaultdict(list)
    for index, each in enumerate(utterances):
        files[_File(each.audio, parse_track(each.track))].append(index)
    windows = [sorted({_Window.of(utterances[n]) for n in indices}) for indices in files.values()]
    results: list[AudioStats | str] = [""] * len(utterances)
    progress("Reading audio", 0, len(files))
    with closing(_scan_files(list(files), windows, workers=min(workers, len(files)))) as scans:
        for done, (indices, found) in enumerate(zip(files.values(), scans, strict=True), 1):
            for index in indices:
                results[index] = found[_Window.of(utterances[index])]
            progress("Reading audio", done, len(files))
    return results


def _scan_files(
    files: list[_File], windows: list[list[_Window]], *, workers: int
) -> Generator[dict[_Window, AudioStats | str], None, None]:
    if workers <= 1:
        yield from map(_scan_file, files, windows)
        return
    # Threads would wait for each other, since each packet passes through Python. A fork is not
    # safe once JAX runs.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    size = min(1 + len(files) // (workers * _BATCHES_PER_WORKER), _MAX_FILES_IN_BATCH)
    try:
        yield from pool.map(_scan_file, files, windows, chunksize=size)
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


def _scan_file(file: _File, windows: list[_Window]) -> dict[_Window, AudioStats | str]:
    """An error in decoding is the result of each window that has not ended by then."""
    found: dict[_Window, AudioStats | str] = {}
    try:
        for window, result in _measure(file, windows):
            found[window] = result
    except AudioError as error:
        return dict.fromkeys(windows, str(error)) | found
    return found


def _measure(file: _File, windows: list[_Window]) -> Iterator[tuple[_Window, AudioStats | str]]:
    """Yield each of the sorted `windows` as it ends."""
    decoder = Decoder(file.path, file.track)
    channel_error = functools.cache(functools.partial(_channel_error, file))
    waiting = windows[::-1]
    meters: dict[_Window, AudioMeter] = {}
    for block in decoder.blocks(min(windows[0].offset, MAX_SECONDS)):
        samples, first, rate, _ = block
        end = first + samples.shape[1]
        while waiting and waiting[-1].samples(rate)[0] < end:
            channels = (window := waiting.pop()).channels
            if max(channels, default=0) >= len(samples) and (error := channel_error(channels)):
                yield window, error
            else:
                meters[window] = AudioMeter(rate, len(channels or samples))
        for window, meter in list(meters.items()):
            start, stop = window.samples(rate)
            part = block._replace(samples=samples[:, max(start - first, 0) : max(stop - first, 0)])
            meter.push(part.select(window.channels or None).samples, rate)
            if stop <= end:
                damage = decoder.fault_between(start / rate, stop / rate)
                yield window, meters.pop(window).stats(damage)
        if not (waiting or meters):
            return
    for window, meter in meters.items():
        yield window, meter.stats(decoder.fault)
    for window in waiting:
        late = (
            f"ends before the offset of {window.offset:g} s. Check that the offset is in seconds. "
            "If the file is cut to the utterance already, give no offset, start or end"
        )
        cause = decoder.fault or (late if window.offset else "holds no samples")
        yield window, f"{file.path} {cause}."


def _channel_error(file: _File, channels: tuple[int, ...]) -> str | None:
    """A channel that the file lacks is the fault of one utterance, and not of the others in it."""
    try:
        check_channels(file.path, track=file.track, channels=channels)
    except AudioError as error:
        return str(error)
    return None
