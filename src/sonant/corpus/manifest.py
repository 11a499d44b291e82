"""JSON Lines manifests: one object for each utterance."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sonant.corpus import columns, lines
from sonant.corpus.columns import Column
from sonant.corpus.fields import AUDIO_KEYS, BLANKS, EntryError, Row, as_text, make_utterance
from sonant.corpus.lines import EXAMPLE, JSON_SUFFIXES, plain_suffix, read_head
from sonant.corpus.paths import WorkingDirectory
from sonant.corpus.plain_text import read_transcript
from sonant.corpus.times import in_seconds, select_window
from sonant.errors import warn

DESCRIPTION = f"a JSON Lines manifest, with lines such as {EXAMPLE}"

_NAMES = ("id", "audio", "text", "speaker", "duration", "offset")
_FIELDS = {name: name for name in _NAMES} | {"audio_filepath": "audio"}
# A Hugging Face audio folder's. Beside "audio" they may mean something else, and are ignored.
_OTHER_TEXT = ("transcription", "transcript", "sentence")
_OTHER_AUDIO = tuple(key for key in AUDIO_KEYS if key not in _FIELDS)
# A bracket before a word, as in [Draft], opens a title.
_OPENING = re.compile(r'\s*(\{|\[\s*([{\["\]]|$))')
_DATE = re.compile(r"\s*\d{1,4}([-/])\d\d?\1\d\d")

_Entry = tuple[tuple[str, object], ...]


def matches(path: Path) -> bool:
    """Whether `path` is a file that starts as JSON does, or is named as if it did."""
    return path.is_file() and (
        plain_suffix(path) in JSON_SUFFIXES or bool(_OPENING.match(read_head(path)))
    )


def is_listing(path: Path) -> bool:
    """Whether a file that lies in a folder is a manifest, and not some other JSON."""
    if (suffix := plain_suffix(path)) != ".json":
        return suffix in JSON_SUFFIXES
    keys = "|".join(key for key in AUDIO_KEYS if "audio" in key)  # Much else has a "file_name".
    return bool(re.search(rf'"\s*({keys})\s*"\s*:', read_head(path), re.IGNORECASE))


def read(path: Path, *, format_1: bool = False) -> Iterator[Row]:
    """Yield the rows of a manifest. One JSON array of the same objects is taken too."""
    manifest, has_warned = _Manifest(path.parent.resolve(), format_1=format_1), False
    for place, entry in lines.read_entries(path, lines.LOSSLESS_JSON):
        try:
            row = manifest.row(entry, place)
        except EntryError as error:
            raise error.at(path, place) from None
        if not (format_1 or has_warned) and (key := _ignored_time(row)):
            has_warned = True
            warn(
                f"{path}, {place}: the key {key[:40]!r} is ignored. If it marks a part of the "
                'recording, give that part as "start" and "end", in seconds.'
            )
        yield row


class _Manifest:
    """Makes rows of the entries of a manifest that lies in `folder`."""

    def __init__(self, folder: Path, *, format_1: bool) -> None:
        self._folder, self._cwd = folder, WorkingDirectory(format_1=format_1)
        self._format_1 = format_1

    def row(self, entry: object, place: str) -> Row:
        if not isinstance(entry, tuple):
            raise EntryError(f"not an object. Write each utterance as {EXAMPLE}")
        keys, values = zip(*entry, strict=True) if entry else ((), ())
        fields = _fields(entry)
        if self._format_1:
            fields = _with_format_1_names(fields, entry)
        elif not {"audio", "text"} <= fields.keys() or "audio_filename" in keys:
            self._add_other_names(fields, entry)
        if not self._format_1 and (times := _other_times(keys)):
            _add_times(fields, times, values)
        utterance = make_utterance(fields, self._folder, locate=self._cwd.locate)
        paths = []
        for index, name in _other_paths(keys):
            if name != "text_filepath":
                if as_text(values[index]) == fields["audio"]:
                    paths.append((index, utterance.audio))
            elif file := self._text_file(as_text(values[index]) or ""):
                paths.append((index, file))
        return Row(utterance, place, keys, values, tuple(paths))

    def _add_other_names(self, fields: dict[str, str], entry: _Entry) -> None:
        """Fill in `audio` and `text` from the keys that NeMo and Hugging Face use."""
        given = {key.strip().lower(): as_text(value) for key, value in entry}

        def first(*names: str) -> str | None:
            return next((given[name] for name in names if given.get(name) is not None), None)

        text = first("normalized_text")
        if "audio" not in fields:
            if (audio := first(*_OTHER_AUDIO)) is None:
                keys = ", ".join(repr(key[:40]) for key, _ in entry[:10]) or "none"
                raise EntryError(
                    f'no "audio" is given (the keys are: {keys}). '
                    'Put the path of the recording under "audio" or "audio_filepath".'
                )
            fields["audio"], text = audio, first(*_OTHER_TEXT, "normalized_text")
        elif first("audio") is None and (name := first("audio_filename")):
            # NeMo takes this one. Others write the bare name under it, beside the path.
            by_name, by_path = self._locate(name), self._locate(fields["audio"])
            if not os.path.lexists(by_path) or (os.path.lexists(by_name) and by_name != by_path):
                fields["audio"] = name
        if "text" not in fields and (file := first("text_filepath")):
            if (found := self._text_file(file)) is None:
                raise EntryError(
                    f'"text_filepath" is {file[:200]!r}, and there is no such text file. Give its '
                    "path from this file's folder."
                )
            text = read_transcript(found).replace("\n", " ")
        if text is not None:
            fields.setdefault("text", text)

    def _locate(self, written: str) -> Path:
        return make_utterance({"audio": written}, self._folder, locate=self._cwd.locate).audio

    def _text_file(self, written: str) -> Path | None:
        try:
            file = self._locate(written)
        except EntryError:  # It is blank, a URL or a place on another machine.
            return None
        return file if os.path.isfile(file) else None  # noqa: PTH113 (never raises)


def _fields(entry: _Entry) -> dict[str, str]:
    fields: dict[str, str] = {}
    for key, value in entry:
        name = _FIELDS.get(key) or _FIELDS.get(key.strip().lower())
        if name is None or value is None:
            continue
        if not isinstance(value, str | bytes):
            raise EntryError(f'"{key}" must be a string or a number, as in {EXAMPLE}')
        if (text := as_text(value)) is not None and fields.setdefault(name, text) != text:
            raise EntryError(f'"{name}" is given twice, with different values. Keep one.')
    return fields


def _with_format_1_names(fields: dict[str, str], entry: _Entry) -> dict[str, str]:
    """Only Hugging Face's keys stand in, and of those the first in the entry."""
    names = {} if "audio" in fields else {"file_name": "audio"} | dict.fromkeys(_OTHER_TEXT, "text")
    given = ((names.get(key.strip().lower()), as_text(value)) for key, value in reversed(entry))
    return {name: text for name, text in given if name and text is not None} | fields


@functools.lru_cache(maxsize=1 << 8)
def _other_paths(keys: tuple[str, ...]) -> list[tuple[int, str]]:
    """The index and the name of each key that may name a file, besides "audio"."""
    names = enumerate(key.strip().lower() for key in keys)
    return [(index, name) for index, name in names if name in (*_OTHER_AUDIO, "text_filepath")]


@functools.lru_cache(maxsize=1 << 8)
def _other_times(keys: tuple[str, ...]) -> list[Column]:
    """The keys that name a time as a table's columns do, besides "offset" and "duration"."""
    times = (each for each in columns.known_columns(keys) if each.field in columns.TIME_FIELDS)
    return [column for column in times if keys[column.position].strip().lower() not in _FIELDS]


def _add_times(fields: dict[str, str], times: list[Column], values: Sequence[object]) -> None:
    """Set `offset` and `duration` in place, from keys such as "start" and "end"."""
    own = {name: fields.get(name, "") for name in ("offset", "duration")}
    # Beside these two, other times say where a clip came from. Beside an onset, though,
    # "offset" is the end.
    has_onset = any(column.name.startswith("onset") for column in times)
    if (all(map(str.strip, own.values())) and not has_onset) or _date_key(times, values):
        return
    for name in own:
        fields.pop(name, None)
    cells = [*(as_text(value) or "" for value in values), *own.values()]
    offset, duration = (
        Column(index, name, name, in_milliseconds=False, title=name)
        for index, name in enumerate(own, start=len(values))
    )
    given = [column for column in (*times, offset, duration) if cells[column.position].strip()]
    # A manifest may state one time twice, as one that `check` has written does.
    if duration in given:
        given = [each for each in given if each.field != "duration" or each == duration]
    if offset in given:
        start = in_seconds(offset, own["offset"])
        given = [
            each
            for each in given
            if each == offset
            or each.field != "offset"
            or (each.name != "from" and in_seconds(each, cells[each.position]) != start)
        ]
    elif not any(column.field == "offset" for column in given):
        # As in a table, an empty start is the start of the recording.
        starts = (column for column in times if column.field == "offset")
        given += [column for column in starts if values[column.position] in BLANKS][:1]
    chosen = columns.choose_columns(given)
    fields |= {field: cells[column.position] for field, column in chosen.items()}
    select_window(fields, chosen)


def _date_key(times: list[Column], values: Sequence[object]) -> str | None:
    """The key of a time that is a date. Such times say when the recording was made."""
    dated = (each.title for each in times if _DATE.match(as_text(values[each.position]) or ""))
    return next(dated, None)


def _ignored_time(row: Row) -> str | None:
    """A key that selects nothing, and may hold a time which the row lacks."""
    if row.utterance.offset is not None and row.utterance.duration is not None:
        return None
    if key := _date_key(_other_times(row.keys), row.values):
        return key
    for index, is_known in _time_like(row.keys):
        value = row.values[index]
        if value not in BLANKS and not (is_known and as_text(value)):
            return row.keys[index]
    return None


@functools.lru_cache(maxsize=1 << 8)
def _time_like(keys: tuple[str, ...]) -> list[tuple[int, bool]]:
    """The index of each key that suggests a time, and whether that key is a known one."""
    known = {column.position for column in _other_times(keys)}
    return [(n, n in known) for n, key in enumerate(keys) if columns.suggests_a_time(key)]
