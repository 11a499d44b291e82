"""JSON Lines manifests: one object for each utterance."""

import codecs
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from sonant.corpus.fields import EntryError, make_utterance
from sonant.corpus.lines import MAX_LINE_CHARACTERS, read_lines
from sonant.errors import CorpusError
from sonant.records import Utterance

_EXAMPLE = '{"audio": "clips/a.wav", "text": "hello"}'
DESCRIPTION = f"a JSON Lines manifest, with lines such as {_EXAMPLE}"

_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_HEAD_BYTES = 1 << 16
_FIELDS = {name: name for name in Utterance.__struct_fields__} | {"audio_filepath": "audio"}

# Objects come as tuples of pairs, so that a repeated key shows. Numbers stay as they were typed, so
# that the id 1.10 is not 1.1 and quotes around a duration make no difference. NaN is how a
# table's empty cell gets written.
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
)


def matches(path: Path) -> bool:
    """Whether `path` is a file that starts as JSON does, or is named as if it did."""
    return path.is_file() and (path.suffix.lower() in _SUFFIXES or _head(path)[:1] in (b"{", b"["))


def find_manifests(folder: Path) -> list[Path]:
    """The JSON files directly in `folder` that speak of audio, sorted."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
        if path.suffix.lower() != ".json" or b'"audio' in _head(path).lower()
    )


def read(path: Path) -> Iterator[Utterance]:
    """Yield the utterances of a manifest. One JSON array of the same objects is taken too."""
    folder = path.parent.resolve()
    for unit, number, entry in _entries(path):
        try:
            yield make_utterance(_fields(entry), folder)
        except EntryError as error:
            raise CorpusError(f"{path}, {unit} {number}: {error}") from None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()


def _entries(path: Path) -> Iterator[tuple[str, int, object]]:
    lines = read_lines(path)
    for index, (number, line) in enumerate(lines):
        if index == 0 and line.startswith("["):
            array = _parse_array(path, itertools.chain([(number, line)], lines))
            yield from (("entry", place, entry) for place, entry in enumerate(array, start=1))
        else:
            yield "line", number, _parse(path, line, [number])


def _parse_array(path: Path, lines: Iterator[tuple[int, str]]) -> list[object]:
    numbers, texts, num_characters = [], [], 0
    for number, text in lines:
        numbers.append(number)
        texts.append(text)
        num_characters += len(text)
        if num_characters > MAX_LINE_CHARACTERS:
            raise CorpusError(
                f"{path} is one JSON array of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Turn it into JSON Lines: jq -c '.[]' IN > OUT.jsonl"
            )
    array = _parse(path, "\n".join(texts), numbers)
    assert isinstance(array, list)
    return array


def _parse(path: Path, text: str, line_numbers: list[int]) -> object:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise CorpusError(
            f"{path}, line {line_numbers[0]}: nested too deeply. Write flat objects: {_EXAMPLE}"
        ) from None
    except json.JSONDecodeError as error:
        if "escape" in error.msg:
            fix = "Write paths with forward slashes, or double each backslash."
        else:
            fix = f"Write one whole object on each line, with double quotes: {_EXAMPLE}"
        raise CorpusError(
            f"{path}, line {line_numbers[error.lineno - 1]}: not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). {fix}"
        ) from None


def _fields(entry: object) -> dict[str, str]:
    if not isinstance(entry, tuple):
        raise EntryError(f"not an object. Write each utterance as {_EXAMPLE}")
    fields: dict[str, str] = {}
    for key, value in entry:
        name = _FIELDS.get(key) or _FIELDS.get(key.strip().lower())
        if name is None or value is None:
            continue
        if not isinstance(value, str):
            raise EntryError(f'"{key}" must be a string or a number, as in {_EXAMPLE}')
        if not value.isascii() and not _is_unicode(value):
            raise EntryError(f'"{key}" holds half of a \\u surrogate pair. Retype that character.')
        if fields.setdefault(name, value) != value:
            raise EntryError(f'"{name}" is given twice, with different values. Keep one.')
    if "audio" not in fields:
        keys = ", ".join(repr(key[:40]) for key, _ in entry[:10]) or "none"
        raise EntryError(
            f'no "audio" is given (the keys are: {keys}). '
            'Put the path of the recording under "audio" or "audio_filepath".'
        )
    return fields


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
