"""Filling a model's windows with a recording's speech, and putting times back on its timeline.

A window costs the same however little it holds, so the chunks between pauses are joined.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from msgspec.structs import replace

from sonant.audio.chunks import Samples
from sonant.audio.loudness import measure_levels
from sonant.recognition.omissions import CERTAIN, LIKELY
from sonant.recognition.pauses import SpeechChunk, cut_at_pauses
from sonant.recognition.vad import samples_per_step
from sonant.records import Word

# Speech waits no longer than this for more, so that words and progress come in a sparse recording.
_LONGEST_SPAN_SECONDS = 120
# The detector is certain of most speech for this many steps of 10 ms, and of half of it.
_CERTAIN_STEPS = 20


class SpeechWindow(NamedTuple):
    """The speech of a recording from sample `start` up to `stop`.

    Attributes:
        speech: Its chunks in a row, on a timeline of their own. It is skipped if there is none.
        spans: The first sample of each chunk in the recording, and its length.
        levels: Of all that stretch of the recording, every 10 ms.
    """

    speech: SpeechChunk
    spans: tuple[tuple[int, int], ...]
    levels: Float[np.ndarray, " steps"]
    start: int
    stop: int
    is_last: bool


def fill_windows(
    blocks: Iterable[Samples], sample_rate: int, *, size: int, vad: bool
) -> Iterator[SpeechWindow]:
    """Windows of up to `size` samples, which account for the whole recording.

    A sound that the detector doubts gets a window of its own, so that it can be rejected whole.
    """
    step = samples_per_step(sample_rate)
    held: list[SpeechChunk] = []
    levels: list[np.ndarray] = []
    start = 0

    def close(stop: int, *, is_last: bool = False) -> SpeechWindow:
        nonlocal held, levels, start
        speech, spans = _joined(held), tuple((each.start, len(each.samples)) for each in held)
        window = SpeechWindow(speech, spans, np.concatenate(levels), start, stop, is_last)
        held, levels, start = [], [], stop
        return window

    for chunk in cut_at_pauses(blocks, sample_rate, vad=vad):
        count, is_kept = len(chunk.samples), len(chunk.samples) and not chunk.is_skipped
        if held and is_kept:
            is_full = sum(len(each.samples) for each in held) + count > size
            if is_full or is_doubtful(chunk) or is_doubtful(held[-1]):
                yield close(chunk.start)
        held += [chunk] * bool(is_kept)
        levels.append(measure_levels(chunk.samples, sample_rate, step, count // step).ravel())
        if chunk.is_last or chunk.stop - start > _LONGEST_SPAN_SECONDS * sample_rate:
            yield close(chunk.stop, is_last=chunk.is_last)


def is_doubtful(chunk: SpeechChunk) -> bool:
    """Whether the detector leaves it open that this is noise."""
    if chunk.speech is None:
        return False
    return bool(
        (chunk.speech > CERTAIN).sum() < max(_CERTAIN_STEPS, (chunk.speech > LIKELY).sum() / 2)
    )


def _joined(chunks: Sequence[SpeechChunk]) -> SpeechChunk:
    if not chunks:
        return SpeechChunk(np.zeros(0, np.float32), 0, is_last=True, is_skipped=True)
    samples = np.concatenate([each.samples for each in chunks])
    scores = [each.speech for each in chunks if each.speech is not None]
    is_whole = chunks[-1].is_last and not chunks[0].start
    return SpeechChunk(samples, 0, is_whole, speech=np.concatenate(scores) if scores else None)


def on_timeline(
    words: Iterable[Word], window: SpeechWindow, sample_rate: int, offset: float
) -> Iterator[Word]:
    """From a window's times to the recording's. No word spans audio that was left out."""
    spans: list[list[int]] = []
    for start, length in window.spans:
        if spans and sum(spans[-1]) == start:
            spans[-1][1] += length
        else:
            spans.append([start, length])
    starts, lengths = np.array(spans).reshape(-1, 2).T / sample_rate
    ends = np.cumsum(lengths)
    for word in words:
        n = min(int(np.searchsorted(ends, (word.start + word.end) / 2)), len(ends) - 1)
        within = np.clip(np.array([word.start, word.end]) - (ends[n] - lengths[n]), 0, lengths[n])
        latest = np.floor(round((offset + starts[n] + lengths[n]) * 1000, 6)) / 1000
        start, end = (offset + starts[n] + within).round(3).clip(max=latest).tolist()
        yield replace(word, start=start, end=end)
