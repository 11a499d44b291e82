"""Running a model on the chunks of many recordings, which are read ahead and share batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sonant.audio.chunks import Samples
from sonant.audio.recording import Recording
from sonant.errors import AudioError
from sonant.records import Progress
from sonant.threads import map_ahead, prefetch

# Clips are sorted into batches within this many batches' worth of audio.
LOOKAHEAD_BATCHES = 16
# If a job starts with a long recording, its first group is this short, so that words come soon.
# Each later one takes it several times as far, until the groups are whole.
_FIRST_GROUP_SECONDS, _GROWTH = 15, 4

C = TypeVar("C")  # A chunk, with `is_last`, and the sample at which it ends as `stop`.
T = TypeVar("T")


class _Item(NamedTuple):
    """A chunk of the recording of that number, or the error that ended it."""

    number: int
    recording: Recording
    chunk: Any
    output: Any = None

    @property
    def has_failed(self) -> bool:
        return isinstance(self.chunk, AudioError)

    @property
    def seconds(self) -> float:
        """Where the chunk ends."""
        return self.chunk.stop / self.recording.sample_rate


def map_chunks(
    forward: Callable[[list[C], list[Recording]], list[T]],
    recordings: Iterable[Recording],
    *,
    cut: Callable[[Iterator[Samples]], Iterator[C]],
    lookahead: int,
    progress: Progress,
    cost: Callable[[Any], int] = lambda chunk: len(chunk.samples),
) -> Iterator[tuple[Recording, Iterator[tuple[C, T]]]]:
    """Each recording with its chunks and their outputs, which must be read in turn.

    Threads read the recordings and cut them. `forward` gets consecutive chunks, whose `cost` is
    about `lookahead` samples in all, and the recording of each. A recording's `AudioError` is
    raised by its chunks, and the others go on. A long one reports its `progress`.
    """
    groups = prefetch(_group(_read(recordings, cut), lookahead, cost), depth=1)
    computed = chain.from_iterable(_compute(forward, group) for group in groups)
    for _, items in groupby(computed, lambda item: item.number):
        first = next(rest := iter(items))
        yield first.recording, _outputs(chain([first], rest), progress)


def _read(recordings: Iterable[Recording], cut: Callable[..., Iterator[Any]]) -> Iterator[_Item]:
    """Several recordings are begun at once, so that short clips are read and cut on all cores."""

    def read(number: int, recording: Recording) -> Iterator[_Item]:
        try:
            for chunk in cut(recording.blocks()):
                yield _Item(number, recording, chunk)
        except AudioError as error:
            yield _Item(number, recording, error)

    def begin(items: Iterator[_Item]) -> Iterator[_Item]:
        first = []
        for item in items:
            first.append(item)
            if item.has_failed or item.seconds >= _FIRST_GROUP_SECONDS:
                break
        return chain(first, items)

    return chain.from_iterable(map_ahead(begin, starmap(read, enumerate(recordings))))


def _group(
    items: Iterable[_Item], lookahead: int, cost: Callable[[Any], int]
) -> Iterator[list[_Item]]:
    group, size, done = [], 0, 0
    for item in items:
        group.append(item)
        if item.has_failed:
            continue
        size, limit = size + cost(item.chunk), lookahead
        if not item.chunk.is_last and not item.number:
            first = _FIRST_GROUP_SECONDS * item.recording.sample_rate
            limit = min(limit, max(first, (_GROWTH - 1) * done))
        if size >= limit:
            yield group
            group, size, done = [], 0, done + size
    if group:
        yield group


def _compute(forward: Callable[..., list[Any]], group: list[_Item]) -> Iterator[_Item]:
    read = [item for item in group if not item.has_failed]
    outputs = iter(forward([item.chunk for item in read], [item.recording for item in read]))
    for item in group:
        yield item if item.has_failed else item._replace(output=next(outputs))


def _outputs(items: Iterable[_Item], progress: Progress) -> Iterator[tuple[Any, Any]]:
    stage, total = "", 0.0
    for item in items:
        _, recording, chunk, output = item
        if item.has_failed:
            raise chunk
        seconds = item.seconds
        # A short clip may be cut too, where its speech starts and ends.
        if stage or (not chunk.is_last and seconds >= _FIRST_GROUP_SECONDS):
            total = max(total or recording.stated_seconds() or 0, seconds)
            stage = stage or f"Seconds of {Path(recording.path or 'audio').name}"
            progress(stage, round(seconds), round(total))
        yield chunk, output
