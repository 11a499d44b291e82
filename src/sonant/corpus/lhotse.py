"""Lhotse manifests: cuts, or supervisions with the recordings beside them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from sonant.corpus.channels import Channel, as_channel, as_numbers
from sonant.corpus.fields import AUDIO_KEYS, EntryError, Row, make_utterance, refuse_command
from sonant.corpus.lines import JSON_SUFFIXES, PLAIN_JSON, plain_suffix, read_entries, read_head
from sonant.corpus.paths import WorkingDirectory
from sonant.errors import CorpusError

DESCRIPTION = "Lhotse cuts, or supervisions and recordings"

Kind = Literal["cuts", "supervisions", "recordings"]
_KINDS: dict[str, Kind] = {
    "supervisions": "cuts",
    "recording": "cuts",
    "tracks": "cuts",
    "recording_id": "supervisions",
    "sources": "recordings",
}
# These leave the words and their times as they are.
_HARMLESS_TRANSFORMS = {"Resample", "Volume", "LoudnessNormalization"}
_SLACK_SECONDS = 1e-3
_OWN_FIELDS = ("language", "gender", "custom")


class _Source(msgspec.Struct):
    source: str
    type: str = "file"
    channels: tuple[int, ...] = (0,)


class _Transform(msgspec.Struct):
    name: str


class _Recording(msgspec.Struct):
    id: str
    sources: tuple[_Source, ...]
    duration: float | None = None
    transforms: tuple[_Transform, ...] | None = None


class _Supervision(msgspec.Struct):
    id: str
    start: float
    duration: float | None
    recording_id: str = ""
    channel: Channel = None
    text: str | None = None
    speaker: str | None = None
    language: Any = None
    gender: Any = None
    custom: Any = None


class _Cut(msgspec.Struct):
    id: str
    type: str = "MonoCut"
    start: float = 0
    duration: float | None = None
    channel: Channel = None
    supervisions: tuple[_Supervision, ...] = ()
    recording: _Recording | None = None


_Entry = TypeVar("_Entry", _Recording, _Supervision, _Cut)
# A supervision with its recording, after the place of its entry. Times count from the file's start.
_Parts = Iterator[tuple[str, _Supervision, _Recording]]


def matches(path: Path) -> bool:
    """Whether `path` is a file whose first entry is a cut, a supervision or a recording."""
    return _kind(path) is not None


def listings(files: list[Path]) -> dict[Path, bool]:
    """Lhotse's among the files of a folder, each with whether it is a corpus in its own right."""
    kinds = {file: _kind(file) for file in files if plain_suffix(file) in JSON_SUFFIXES}
    is_supervised = bool({"supervisions", "cuts"} & set(kinds.values()))
    return {file: kind != "recordings" or not is_supervised for file, kind in kinds.items() if kind}


def read(path: Path, *, format_1: bool = False) -> Iterator[Row]:
    """Yield a row for each supervision, and for each cut or lone recording without any."""
    kind = _kind(path)
    if kind == "recordings" and (supervisions := _companion(path, kind, "supervisions")):
        path, parts = supervisions, _supervised(supervisions, path)
    elif kind == "recordings":
        whole = _read(path, _Recording)
        parts = ((place, _Supervision(each.id, 0, each.duration), each) for place, each in whole)
    elif kind == "cuts":
        parts = _cut_parts(path, format_1=format_1)
    elif recordings := _companion(path, "supervisions", "recordings"):
        parts = _supervised(path, recordings)
    else:
        raise CorpusError(
            f"{path} holds Lhotse supervisions, and their recordings were not found. Put those "
            "beside it, under the same name with recordings in the place of supervisions."
        )
    folder, cwd = path.parent.resolve(), WorkingDirectory(format_1=format_1)
    for place, part, recording in parts:
        try:
            source, channel = _source(recording, part.channel)
            fields = _fields(part, recording) | {"audio": source}
            utterance = make_utterance(fields, folder, locate=cwd.locate)
        except EntryError as error:
            raise error.at(path, place) from None
        utterance = msgspec.structs.replace(utterance, channel=channel)
        own = {name: value for name in _OWN_FIELDS if (value := getattr(part, name)) is not None}
        yield Row(utterance, place, tuple(own), tuple(own.values()))


def _kind(path: Path) -> Kind | None:
    head = read_head(path) if path.is_file() else ""
    if head.lstrip().startswith(("{", "[")) and any(f'"{key}"' in head for key in _KINDS):
        with suppress(CorpusError):  # The reader of manifests names the fault.
            _, entry = next(read_entries(path, PLAIN_JSON), ("", None))
            keys = {key.strip().lower() for key in entry} if isinstance(entry, dict) else set()
            if "id" in keys and keys.isdisjoint(AUDIO_KEYS):
                return next((kind for key, kind in _KINDS.items() if key in keys), None)
    return None


def _companion(path: Path, own: Kind, wanted: Kind) -> Path | None:
    """The file beside `path` that is named like it, or else the only one of the wanted kind."""
    files = sorted(
        file
        for file in path.parent.iterdir()
        if plain_suffix(file) in JSON_SUFFIXES and not file.name.startswith(".")
    )
    name = _bare_name(path).replace(own, wanted)
    if named := [file for file in files if _bare_name(file) == name and file != path]:
        return named[0]
    found = [file for file in files if _kind(file) == wanted]
    # Supervisions under another name may be those of another split.
    is_safe = wanted == "recordings" or own not in path.name
    return found[0] if len(found) == 1 and is_safe else None


def _bare_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").removesuffix(plain_suffix(path))


def _read(path: Path, entry_type: type[_Entry]) -> Iterator[tuple[str, _Entry]]:
    for place, fields in read_entries(path, PLAIN_JSON):
        try:
            entry = msgspec.convert(fields, entry_type, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise CorpusError(
                f"{path}, {place}: not a Lhotse {entry_type.__name__[1:].lower()} ({error}). "
                "Mend the entry, or write the file again with Lhotse."
            ) from None
        recording = entry.recording if isinstance(entry, _Cut) else entry
        if isinstance(recording, _Recording) and (fault := _fault(recording)):
            raise fault.at(path, place)
        yield place, entry


def _supervised(path: Path, recordings_path: Path) -> _Parts:
    recordings: dict[str, _Recording] = {}
    for place, each in _read(recordings_path, _Recording):
        if recordings.setdefault(each.id, each) != each:
            fault = EntryError(f"another recording has the id {each.id[:60]!r} too. Keep one.")
            raise fault.at(recordings_path, place)
    for place, part in _read(path, _Supervision):
        if part.recording_id not in recordings:
            raise CorpusError(
                f"{path}, {place}: the recording {part.recording_id[:60]!r} is not in "
                f"{recordings_path}. Add it there, or remove this supervision."
            )
        yield place, part, recordings[part.recording_id]


def _cut_parts(path: Path, *, format_1: bool) -> _Parts:
    # A supervision that crosses the edge of a cut is listed by the next cut too.
    seen: set[tuple[str, str, float, Channel]] = set()
    for place, cut in _read(path, _Cut):
        if cut.recording is None:
            raise CorpusError(
                f"{path}, {place}: the {cut.type[:40]!r} {cut.id[:60]!r} has no recording of its "
                "own. Give cuts that are not mixed or padded and have audio, or the supervisions."
            )
        for part in cut.supervisions or [_Supervision(cut.id, 0, cut.duration)]:
            start = round(cut.start + part.start, 9)
            # A cut loads only its own channels, though its supervision may span more microphones.
            in_part, in_cut = set(as_numbers(part.channel)), set(as_numbers(cut.channel))
            channel = as_channel(tuple(sorted(in_part & in_cut or in_part or in_cut)))
            key = (part.id, cut.recording.id, round(start, 3), None if format_1 else channel)
            if key not in seen:
                seen.add(key)
                moved = msgspec.structs.replace(part, start=start, channel=channel)
                yield place, moved, cut.recording


def _fault(recording: _Recording) -> EntryError | None:
    for source in recording.sources:
        if source.type == "command":
            return refuse_command(recording.id, source.source)
        if source.type != "file":
            return EntryError(
                f"the recording {recording.id[:60]!r} has a source of type {source.type[:40]!r}. "
                'Save it as an audio file, and give that with the type "file".'
            )
    for transform in recording.transforms or ():
        if transform.name not in _HARMLESS_TRANSFORMS:
            return EntryError(
                f"the recording {recording.id[:60]!r} has the transform {transform.name[:40]!r}, "
                "which is not applied here. Give the manifests from before augmentation."
            )
    return None


def _source(recording: _Recording, channel: Channel) -> tuple[str, Channel]:
    """The file that holds the channels, and their places in it unless they are all of it."""
    wanted = set(as_numbers(channel) or (n for each in recording.sources for n in each.channels))
    for source in recording.sources:
        if wanted <= set(source.channels):
            places = tuple(place for place, id in enumerate(source.channels) if id in wanted)
            return source.source, as_channel(places) if len(places) < len(source.channels) else None
    raise EntryError(
        f"no one file of the recording {recording.id[:60]!r} holds the channels "
        f"{sorted(wanted)[:8]}. Name the channels of one of its sources."
    )


def _fields(part: _Supervision, recording: _Recording) -> dict[str, str]:
    is_whole = part.start == 0 and (
        part.duration is None
        or (recording.duration is not None and part.duration > recording.duration - _SLACK_SECONDS)
    )
    fields = {"id": part.id, "text": part.text, "speaker": part.speaker, "duration": part.duration}
    fields["offset"] = None if is_whole else part.start
    return {name: str(value) for name, value in fields.items() if value is not None}
