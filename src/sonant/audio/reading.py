"""A recording, or a window of it, as mono samples at a given rate."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from sonant.audio.channels import channel_products, find_inverted, mix_down
from sonant.audio.container import open_source
from sonant.audio.decoding import Block, Decoder
from sonant.audio.limits import check_rate
from sonant.errors import AudioError, UsageError, warn

# The resampler starts this long before a window, which is more than its filter reaches back.
_LEAD_IN_SECONDS = 1
# A stream decodes this much before it yields, so that a clip is decoded only once.
_HELD_SECONDS = 60


class _Window(NamedTuple):
    """Samples `start` to `stop` at `sample_rate`. `stop` is infinite for "to the end"."""

    sample_rate: int
    start: int
    stop: float

    @property
    def origin_seconds(self) -> int:
        """Where resampling starts: on a whole second, since there any two rates share a sample."""
        return max(self.start // self.sample_rate - _LEAD_IN_SECONDS, 0)


def read_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
) -> NDArray[np.float32]:
    """Read a local audio or video file as mono float32 samples.

    A window has the samples of the whole decode from `round(offset * sample_rate)` on, and only the
    window is kept in memory. A truncated or damaged file gives what it has, with a warning.

    Args:
        path: A file in any container, at any rate, with any number of channels.
        sample_rate: The rate of the result in Hz.
        offset: Where to start, in seconds.
        duration: The most to read, in seconds. It crops only together with `offset`, since a
            corpus often states lengths that are rounded or wrong.

    Raises:
        AudioError: The file is missing or cannot be decoded, or the window is not in it.
    """
    path = Path(path)
    chunks = _chunks(path, _window(path, sample_rate, offset, duration), held_seconds=math.inf)
    return np.concatenate([np.zeros(0, np.float32), *chunks])


def stream_audio(
    path: str | os.PathLike[str],
    sample_rate: int,
    *,
    offset: float | None = None,
    duration: float | None = None,
) -> Iterator[NDArray[np.float32]]:
    """The samples of `read_audio` in chunks, in memory that does not grow with the recording."""
    path = Path(path)
    yield from _chunks(path, _window(path, sample_rate, offset, duration), _HELD_SECONDS)


def _window(path: Path, sample_rate: int, offset: float | None, duration: float | None) -> _Window:
    if not check_rate(sample_rate, "sample_rate").is_integer():
        raise UsageError(f"sample_rate={sample_rate} must be a whole number of Hz.")
    rate = int(sample_rate)
    if offset is None:
        return _Window(rate, 0, math.inf)
    for name, seconds in (("offset", offset), ("duration", duration)):
        if seconds is not None and not 0 <= seconds < 2**31:
            raise AudioError(f"{path}: {name}={seconds} is not a time. Give seconds, from 0 up.")
    start = round(offset * rate)
    return _Window(rate, start, math.inf if duration is None else start + round(duration * rate))


def _chunks(path: Path, window: _Window, held_seconds: float) -> Iterator[NDArray[np.float32]]:
    reading, held, count = _Reading(path, window, inverted=None), [], 0
    chunks = iter(reading)
    while count < held_seconds * window.sample_rate and (chunk := next(chunks, None)) is not None:
        held.append(chunk)
        count += len(chunk)
    # Only the whole tells whether a channel is inverted. Decoding that rare kind twice, and long
    # files, spares the rest from keeping their channels apart.
    if len(reading.products) > 1:
        is_long = sum(1 for _ in chunks) > 0
        if (inverted := find_inverted(reading.products)).any() or is_long:
            reading = _Reading(path, window, inverted)
            held, chunks = [], iter(reading)
    yield from held
    yield from chunks
    if reading.fault:
        warn(f"{path} {reading.fault}. Copy or download it again.")
    elif count == 0 and window.stop > window.start:
        warn(f"{path} holds no samples.")


class _Reading:
    """One pass over a window. It leaves the channels' `products`, and the decoder's `fault`."""

    def __init__(self, path: Path, window: _Window, inverted: NDArray[np.bool_] | None) -> None:
        self._path, self._window, self._inverted = path, window, inverted
        self.products = np.zeros((1, 1))
        self.fault: str | None = None

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        window = self._window
        position = window.origin_seconds * window.sample_rate
        with open_source(self._path) as source:
            decoder = Decoder(self._path, source)
            blocks = _from_second(decoder.blocks(window.origin_seconds), window.origin_seconds)
            for chunk in _resampled(map(self._mixed, blocks), window.sample_rate):
                if position + len(chunk) > window.start:
                    stop = int(min(window.stop - position, len(chunk)))
                    yield chunk[max(window.start - position, 0) : stop]
                position += len(chunk)
                if position > window.stop:
                    break
        if position <= window.start > 0:
            raise AudioError(
                f"{self._path} ends before the offset of {window.start / window.sample_rate:g} s. "
                "Check that the offset is in seconds, and that the file is whole."
            )
        self.fault = decoder.fault

    def _mixed(self, block: Block) -> Block:
        if not np.isfinite(block.samples).all():
            raise AudioError(f"{self._path} holds NaN or infinite samples. Export it again.")
        if len(block.samples) > 1:
            self.products = self.products + channel_products(block.samples)
        return block._replace(samples=mix_down(block.samples, self._inverted))


def _from_second(blocks: Iterator[Block], second: int) -> Iterator[Block]:
    for samples, start, sample_rate in blocks:
        num_early = max(second * sample_rate - start, 0)
        if num_early < samples.shape[1]:
            yield Block(samples[:, num_early:], start + num_early, sample_rate)


def _resampled(blocks: Iterator[Block], sample_rate: int) -> Iterator[NDArray[np.float32]]:
    first = next(blocks, None)
    if first is None:
        return
    chunks = (block.samples for block in itertools.chain([first], blocks))
    if first.sample_rate == sample_rate:
        yield from chunks
        return
    resampler = soxr.ResampleStream(first.sample_rate, sample_rate, num_channels=1)
    yield from map(resampler.resample_chunk, chunks)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
