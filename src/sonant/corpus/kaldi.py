"""Kaldi data folders: wav.scp, and text, segments, utt2spk and utt2dur where they are there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from sonant.corpus.fields import (
    EntryError,
    make_utterance,
    parse_seconds,
    refuse_command,
    seconds_between,
)
from sonant.corpus.lines import read_lines
from sonant.errors import warn
from sonant.records import Utterance

DESCRIPTION = "a Kaldi data folder, with wav.scp and text"

RECORDINGS = "wav.scp"
_IN_AN_ARCHIVE = re.compile(r":\d+$")
_TO_THE_END = re.compile(r"-1(\.0*)?")


class _Line(NamedTuple):
    number: int
    value: str


def matches(path: Path) -> bool:
    """Whether `path` is a folder with a wav.scp, or one of that folder's main files."""
    if path.is_dir():
        return (path / RECORDINGS).is_file()
    name = path.name.removesuffix(".gz")
    return name in (RECORDINGS, "text", "segments") and path.with_name(RECORDINGS).is_file()


def read(path: Path) -> Iterator[Utterance]:
    """Yield an utterance for each segment, or for each recording if there are no segments."""
    folder = path if path.is_dir() else path.parent
    recordings = _read_recordings(folder / RECORDINGS)
    if _is_there(listing := _file(folder, "segments")):
        parts = _read_segments(listing, recordings)
    else:
        listing = folder / RECORDINGS
        parts = _with_durations(_file(folder, "utt2dur"), recordings)
    transcripts = _file(folder, "text")
    texts, speakers = _read_table(transcripts), _read_table(_file(folder, "utt2spk"))
    for part in parts:
        text, speaker = texts.pop(part.id, None), speakers.get(part.id)
        yield msgspec.structs.replace(
            part,
            text=text.value if text else None,
            speaker=(speaker.value or None) if speaker else None,
        )
    if texts:
        id, line = next(iter(texts.items()))
        warn(
            f"{len(texts)} of the ids in {transcripts} are not in {listing} and are left out, "
            f"first {id[:60]!r} on line {line.number}. List their audio, or remove them."
        )


def _file(folder: Path, name: str) -> Path:
    return folder / (name if _is_there(folder / name) else f"{name}.gz")


def _is_there(path: Path) -> bool:
    """A broken link counts, so that it is named and not passed over."""
    return path.is_file() or (path.is_symlink() and not path.exists())


def _read_table(path: Path) -> dict[str, _Line]:
    """What follows each id. A file that is not there has no lines."""
    table: dict[str, _Line] = {}
    for number, line in read_lines(path) if _is_there(path) else ():
        id, *rest = line.split(maxsplit=1)
        first = table.setdefault(id, _Line(number, "".join(rest)))
        if first.value != "".join(rest):
            raise EntryError(
                f"the id {id[:60]!r} is on line {first.number} too, with another value. Keep one."
            ).at(path, f"line {number}")
    return table


def _read_recordings(path: Path) -> dict[str, Utterance]:
    folder, recordings = path.parent.resolve(), {}
    for id, (number, source) in _read_table(path).items():
        try:
            if source.endswith("|") or source.startswith("|"):
                raise refuse_command(id, source)
            if source == "-" or _IN_AN_ARCHIVE.search(source):
                raise EntryError(
                    f"the recording {id[:60]!r} is {source[:80]!r}, which is a stream or a place "
                    "in an archive. Save it as an audio file, and give that file's path."
                )
            recordings[id] = make_utterance({"id": id, "audio": source}, folder)
        except EntryError as error:
            raise error.at(path, f"line {number}") from None
    return recordings


def _with_durations(path: Path, recordings: dict[str, Utterance]) -> Iterator[Utterance]:
    durations = _read_table(path)
    for id, recording in recordings.items():
        number, value = durations.get(id, (0, ""))
        try:
            yield msgspec.structs.replace(recording, duration=parse_seconds("duration", value))
        except EntryError as error:
            raise error.at(path, f"line {number}") from None


def _read_segments(path: Path, recordings: dict[str, Utterance]) -> Iterator[Utterance]:
    names_channels = False
    for id, (number, value) in _read_table(path).items():
        try:
            if len(fields := value.split()) not in (3, 4):
                raise EntryError("not a segment. Write ID RECORDING START END, as in: a-1 a 0 2.5")
            name, start, end, *channel = fields
            if name not in recordings:
                raise EntryError(f"the recording {name[:60]!r} is not in {RECORDINGS}. Add it.")
            offset = parse_seconds("start", start)
            duration = None if _TO_THE_END.fullmatch(end) else float(seconds_between(start, end))
        except EntryError as error:
            raise error.at(path, f"line {number}") from None
        names_channels = names_channels or bool(channel)
        yield Utterance(id, recordings[name].audio, duration=duration, offset=offset)
    if names_channels:
        warn(
            f"{path} names channels, but all the channels of a file are mixed. If they hold "
            f"different speech, save each as a file of its own and list those in {RECORDINGS}."
        )
