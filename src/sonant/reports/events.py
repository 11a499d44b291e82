"""Scalars for TensorBoard."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from sonant.files import writing


class EventFile:
    """The one event file of a folder: it replaces any earlier one, so that no step shows twice.

    It is written in the caller's thread, since the library's own thread would hide a full disk.
    """

    def __init__(self, folder: Path) -> None:
        for earlier in folder.glob("events.out.tfevents.*.sonant"):
            earlier.unlink()
        self._path = folder / f"events.out.tfevents.{time.time():.0f}.sonant"
        self._writer = RecordWriter(self._path.open("wb"))
        self._writer.write(
            Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )

    def write(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Add the numbers of some lines of metrics.jsonl."""
        with writing(self._path):
            for line in lines:
                self._writer.write(_event(line).SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _event(line: Mapping[str, Any]) -> Event:
    values = [
        Summary.Value(tag=name, simple_value=value)
        for name, value in line.items()
        if name != "step" and isinstance(value, int | float)
    ]
    return Event(wall_time=time.time(), step=line["step"], summary=Summary(value=values))
