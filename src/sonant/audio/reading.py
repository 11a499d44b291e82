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


class _Window(NamedTuple):
    """Samples `start` to `stop` at `sample_rate`. `stop` is infinite for "to the end"."""

    sample_rate: int
    start: int
    stop: float

    @property
    def origin_seconds(self) -> int:
        """Where resampling starts: on a whole second, since there any two rates share a sample."""
        return max(self.start // self.sample_rate - _LEAD_IN_SECONDS, 0)


class _Reading(NamedTuple):
    samples: NDArray[np.float32]
    inverted: NDArray[np.bool_]
    fault: str | None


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
    window = _window(path, sample_rate, offset, duration)
    reading = _read(path, window, inverted=None)
    if reading.inverted.any():
        # Decoding this rare kind twice spares every other file from keeping its channels apart.
        reading = _read(path, window, reading.inverted)
    if reading.fault:
        warn(f"{path} {reading.fault}. Copy or download it again.")
    elif reading.samples.size == 0 and window.stop > window.start:
        warn(f"{path} holds no samples.")
    return reading.samples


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


def _read(path: Path, window: _Window, inverted: NDArray[np.bool_] | None) -> _Reading:
    products = np.zeros((1, 1))

    def mix(block: Block) -> Block:
        nonlocal products
        if not np.isfinite(block.samples).all():
            raise AudioError(f"{path} holds NaN or infinite samples. Export it again.")
        if len(block.samples) > 1:
            products = products + channel_products(block.samples)
        return block._replace(samples=mix_down(block.samples, inverted))

    with open_source(path) as source:
        decoder = Decoder(path, source)
        blocks = _from_second(decoder.blocks(window.origin_seconds), window.origin_seconds)
        samples = _crop(_resampled(map(mix, blocks), window.sample_rate), window)
    if samples is None:
        raise AudioError(
            f"{path} ends before the offset of {window.start / window.sample_rate:g} s. "
            "Check that the offset is in seconds, and that the file is whole."
        )
    return _Reading(samples, find_inverted(products), decoder.fault)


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


def _crop(chunks: Iterator[NDArray[np.float32]], window: _Window) -> NDArray[np.float32] | None:
    """Join the parts of `chunks` that lie in the window. None if they end before it starts."""
    kept = [np.zeros(0, np.float32)]
    position = window.origin_seconds * window.sample_rate
    for chunk in chunks:
        if position + len(chunk) > window.start:
            stop = int(min(window.stop - position, len(chunk)))
            kept.append(chunk[max(window.start - position, 0) : stop])
        position += len(chunk)
        if position > window.stop:
            break
    return np.concatenate(kept) if position > window.start or window.start == 0 else None
