"""Writing the utterances that have no fault, with all their fields: `--write-clean`."""

import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path

from sonant.corpus.channels import channel_label, parse_channel_label
from sonant.corpus.fields import Row, as_text
from sonant.corpus.lines import Number
from sonant.corpus.times import may_have_source_times
from sonant.errors import CorpusError, UsageError
from sonant.files import OutputFile
from sonant.inspection.rules import SLACK_SECONDS

_UTTERANCE_KEYS = (
    "id",
    "audio",
    "text",
    "speaker",
    "offset",
    "duration",
    "channel",
    "channel_selector",
)


def check_clean_path(path: Path) -> OutputFile:
    """Check the output before the work, which may take hours."""
    file = OutputFile(path)
    if os.path.lexists(path):
        raise UsageError(f"{path} exists, and is never replaced. Give --write-clean a new name.")
    file.check("--write-clean")
    return file


def write_clean_manifest(file: OutputFile, rows: Iterable[tuple[Row, float]]) -> None:
    """Write each row with all its fields, given the seconds that its audio was found to last."""
    folder = file.path.parent.resolve()
    file.write(b"".join(_json_line(row, seconds=seconds, folder=folder) for row, seconds in rows))


def _json_line(row: Row, *, seconds: float, folder: Path) -> bytes:
    fields = _utterance_fields(row, seconds=seconds, folder=folder)
    values = list(row.values)
    for index, file in row.paths:
        values[index] = _path_from(folder, file)
    for key, value in zip(row.keys, values, strict=False):
        name = key.strip().lower()
        if name == "audio_filepath":
            fields[key] = fields["audio"]
        elif name in fields and name in _UTTERANCE_KEYS:
            fields[name] = value if _is_same(value, fields[name]) else fields[name]
        elif key or value != "":  # A table's column with no title is padding.
            fields[_free_name(key, fields) if fields.get(key, value) != value else key] = value
    try:
        # The bytes of a file name that is not UTF-8 are escaped, as Python does.
        return f"{_to_json(fields)}\n".encode(errors="backslashreplace")
    except RecursionError:
        raise CorpusError(
            f"The fields of {row.utterance.id} ({row.place}) are nested too deeply to be written."
        ) from None


def _utterance_fields(row: Row, *, seconds: float, folder: Path) -> dict[str, object]:
    """The fields that give this utterance again from `folder`, whatever the others say."""
    each = row.utterance
    # With an offset it chooses the samples, so any change would change them.
    is_right = each.offset is not None
    if each.duration is not None and not is_right:
        # Beside a start and an end, another duration would contradict them.
        is_right = abs(each.duration - seconds) <= SLACK_SECONDS or may_have_source_times(row)
    fields: dict[str, object] = {
        "id": each.id,
        "audio": _path_from(folder, each.audio),
        "text": each.text,
        "speaker": each.speaker,
        "offset": each.offset,
        "duration": each.duration if is_right else round(seconds, 4),
    }
    label = parse_channel_label(channel_label(row))
    if each.channel is None and label and not row.get("channelselector"):
        # Among fewer rows, a field that chose no channel could be taken to choose one.
        fields["channel_selector"] = "average"
    if label is not None:  # Otherwise the field holds a name, which stays.
        fields["channel"] = list(each.channel) if isinstance(each.channel, tuple) else each.channel
    return {name: value for name, value in fields.items() if value is not None}


def _path_from(folder: Path, file: Path) -> str:
    file = file.parent.resolve() / file.name
    # A path within the manifest's folder stays right when both move. One that starts with a tilde
    # or a space would be read as another.
    if file.is_relative_to(folder) and (inside := file.relative_to(folder)).parts[0][0].isalnum():
        file = inside
    return file.as_posix()


def _is_same(written: object, read: object) -> bool:
    """Whether a field was written as a number that says what was read, as the speaker 19 does."""
    if not isinstance(written, bytes) or isinstance(read, list):
        return False
    return as_text(written) == read if isinstance(read, str) else float(written) == read


def _free_name(title: str, fields: dict[str, object]) -> str:
    """Two columns of a table may have one title, and two keys may not."""
    names = (f"{title} ({number})" for number in itertools.count(2))
    return next(name for name in names if name not in fields)


def _to_json(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Number):
        return value
    if isinstance(value, list):
        return f"[{','.join(map(_to_json, value))}]"
    if isinstance(value, dict | tuple):  # The reader keeps an object as a tuple of its pairs.
        pairs = value.items() if isinstance(value, dict) else value
        return "{" + ",".join(f"{_to_json(key)}:{_to_json(each)}" for key, each in pairs) + "}"
    return json.dumps(value, ensure_ascii=False)
