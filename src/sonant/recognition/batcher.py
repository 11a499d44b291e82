"""Running a model on the chunks of many recordings, which are read ahead and share batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.recording import Recording
from sonant.batching import group_by_size, prefetch
from sonant.errors import AudioError
from sonant.records import Progress

T = TypeVar("T")
Cut = Callable[[Iterator[Samples]], Iterator[Chunk]]


class _Item(NamedTuple):
    """A chunk of the recording of that number, or the error that ended it."""

    number: int
    recording: Recording
    chunk: Chunk | AudioError
    output: Any = None


def map_chunks(
    forward: Callable[[list[Chunk]], list[T]],
    recordings: Iterable[Recording],
    *,
    cut: Cut,
    lookahead: int,
    progress: Progress,
) -> Iterator[tuple[Recording, Iterator[tuple[Chunk, T]]]]:
    """Each recording with its chunks and their outputs, which must be read in turn.

    A thread reads the recordings and cuts them. `forward` gets consecutive chunks of about
    `lookahead` samples in all, which may belong to several recordings. A recording's `AudioError`
    is raised by its chunks, and the others go on. One with several chunks reports its `progress`.
    """
    groups = prefetch(group_by_size(_read(recordings, cut), _num_samples, lookahead), depth=1)
    computed = chain.from_iterable(_compute(forward, group) for group in groups)
    for _, items in groupby(computed, lambda item: item.number):
        first = next(rest := iter(items))
        yield first.recording, _outputs(chain([first], rest), progress)


def _read(recordings: Iterable[Recording], cut: Cut) -> Iterator[_Item]:
    for number, recording in enumerate(recordings):
        try:
            for chunk in cut(recording.blocks()):
                yield _Item(number, recording, chunk)
        except AudioError as error:
            yield _Item(number, recording, error)


def _num_samples(item: _Item) -> int:
    return len(item.chunk.samples) if isinstance(item.chunk, Chunk) else 0


def _compute(forward: Callable[[list[Chunk]], list[T]], group: list[_Item]) -> Iterator[_Item]:
    outputs = iter(forward([item.chunk for item in group if isinstance(item.chunk, Chunk)]))
    for item in group:
        yield item._replace(output=next(outputs)) if isinstance(item.chunk, Chunk) else item


def _outputs(items: Iterable[_Item], progress: Progress) -> Iterator[tuple[Chunk, Any]]:
    stage, total = "", 0.0
    for _, recording, chunk, output in items:
        if isinstance(chunk, AudioError):
            raise chunk
        if chunk.start or not chunk.is_last:
            seconds = (chunk.start + len(chunk.samples)) / recording.sample_rate
            total = max(total or recording.stated_seconds() or 0, seconds)
            stage = stage or f"Seconds of {Path(recording.path or 'audio').name}"
            progress(stage, round(seconds), round(total))
        yield chunk, output
