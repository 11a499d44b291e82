"""Kaldi data folders: wav.scp, and text, segments and the other lists where they are there."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sonant.audio.container import probe
from sonant.corpus.channels import SIDES
from sonant.corpus.fields import (
    EntryError,
    make_utterance,
    parse_seconds,
    refuse_command,
    seconds_between,
)
from sonant.corpus.lines import read_lines
from sonant.corpus.paths import WorkingDirectory
from sonant.errors import warn
from sonant.records import Utterance

DESCRIPTION = "a Kaldi data folder, with wav.scp and text"

RECORDINGS = "wav.scp"
_IN_AN_ARCHIVE = re.compile(r":\d+$")
_CHANNEL = re.compile(r"0|[1-9][0-9]?")
_TO_THE_END = re.compile(r"-1(\.0*)?")


def matches(path: Path) -> bool:
    """Whether `path` is a folder with a wav.scp, or one of that folder's main files."""
    if path.is_dir():
        return (path / RECORDINGS).is_file()
    name = path.name.removesuffix(".gz")
    return name in (RECORDINGS, "text", "segments") and path.with_name(RECORDINGS).is_file()


def read(path: Path, *, format_1: bool = False) -> Iterator[Utterance]:
    """Yield an utterance for each segment, or for each recording if there are no segments."""
    folder = path if path.is_dir() else path.parent
    recordings = _read_recordings(folder / RECORDINGS, WorkingDirectory(format_1=format_1))
    if not format_1:
        _choose_channels(_file(folder, "reco2file_and_channel"), recordings)
    if _is_there(listing := _file(folder, "segments")):
        parts = _read_segments(listing, recordings, format_1=format_1)
    else:
        listing = folder / RECORDINGS
        parts = _with_durations(_file(folder, "utt2dur"), recordings)
    transcripts = _file(folder, "text")
    texts, speakers = _read_table(transcripts), _read_table(_file(folder, "utt2spk"))
    languages = {} if format_1 else _read_table(_file(folder, "utt2lang"))
    for part in parts:
        _, text = texts.pop(part.id, (0, None))
        _, speaker = speakers.get(part.id, (0, None))
        _, language = languages.get(part.id, (0, None))
        yield msgspec.structs.replace(
            part, text=text, speaker=speaker or None, language=language or None
        )
    if texts:
        id, (number, _) = next(iter(texts.items()))
        warn(
            f"{len(texts)} of the ids in {transcripts} are not in {listing} and are left out, "
            f"first {id[:60]!r} on line {number}. List their audio, or remove them."
        )


def _file(folder: Path, name: str) -> Path:
    return folder / (name if _is_there(folder / name) else f"{name}.gz")


def _is_there(path: Path) -> bool:
    """A broken link counts, so that it is named and not passed over."""
    return path.is_file() or (path.is_symlink() and not path.exists())


def _read_table(path: Path) -> dict[str, tuple[int, str]]:
    """The line of each id, and what follows the id. A file that is not there has no lines."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in read_lines(path) if _is_there(path) else ():
        id, *rest = line.split(maxsplit=1)
        first_number, value = table.setdefault(id, (number, "".join(rest)))
        if value != "".join(rest):
            raise EntryError(
                f"the id {id[:60]!r} is on line {first_number} too, with another value. Keep one."
            ).at(path, f"line {number}")
    return table


def _read_recordings(path: Path, cwd: WorkingDirectory) -> dict[str, Utterance]:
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
            recordings[id] = make_utterance({"id": id, "audio": source}, folder, locate=cwd.locate)
        except EntryError as error:
            raise error.at(path, f"line {number}") from None
    return recordings


def _choose_channels(path: Path, recordings: dict[str, Utterance]) -> None:
    """Give each recording its side, in place, unless wav.scp names a file of that side alone."""
    sides = {}
    for id, (number, value) in _read_table(path).items():
        if len(fields := value.split()) != 2:
            fault = EntryError("not a channel. Write RECORDING FILE CHANNEL, as in: call-A call A")
            raise fault.at(path, f"line {number}")
        sides[id] = number, fields[1].lower()
    # Kaldi follows NIST in counting from 1, so a 0 shows that this list does not.
    first = int(all(side != "0" for _, side in sides.values()))
    for id, (number, side) in sides.items():
        if id not in recordings:
            continue
        channel = int(side) - first if _CHANNEL.fullmatch(side) else SIDES.get(side)
        if channel != 0 and probe(recordings[id].audio).num_channels == 1:
            continue
        if channel is None:
            fault = EntryError(f"the channel is {side[:40]!r}. Give A or B, or a number from 1.")
            raise fault.at(path, f"line {number}")
        recordings[id] = msgspec.structs.replace(recordings[id], channel=channel)


def _with_durations(path: Path, recordings: dict[str, Utterance]) -> Iterator[Utterance]:
    durations = _read_table(path)
    for id, recording in recordings.items():
        number, value = durations.get(id, (0, ""))
        try:
            yield msgspec.structs.replace(recording, duration=parse_seconds("duration", value))
        except EntryError as error:
            raise error.at(path, f"line {number}") from None


def _read_segments(
    path: Path, recordings: dict[str, Utterance], *, format_1: bool
) -> Iterator[Utterance]:
    cached_probe = functools.lru_cache(maxsize=1 << 12)(probe)
    for id, (number, value) in _read_table(path).items():
        try:
            if len(fields := value.split()) not in (3, 4):
                raise EntryError("not a segment. Write ID RECORDING START END, as in: a-1 a 0 2.5")
            name, start, end, *side = fields[:3] if format_1 else fields
            if name not in recordings:
                raise EntryError(f"the recording {name[:60]!r} is not in {RECORDINGS}. Add it.")
            offset = parse_seconds("start", start)
            duration = None if _TO_THE_END.fullmatch(end) else float(seconds_between(start, end))
            audio, channel = recordings[name].audio, recordings[name].channel
            if side and not (_CHANNEL.fullmatch(side[0]) or side[0].lower() in SIDES):
                raise EntryError(f"the channel is {side[0][:40]!r}. Give a number from 0.")
        except EntryError as error:
            raise error.at(path, f"line {number}") from None
        if side:
            # Here, unlike in reco2file_and_channel, Kaldi counts from 0.
            channel = int(side[0]) if side[0].isdecimal() else SIDES[side[0].lower()]
            channel = None if channel and cached_probe(audio).num_channels == 1 else channel
        yield Utterance(id, audio, duration=duration, offset=offset, channel=channel)
