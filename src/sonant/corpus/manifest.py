"""JSON Lines manifests: one object for each utterance."""

import re
from collections.abc import Iterator
from pathlib import Path

from sonant.corpus.fields import EntryError, make_utterance, suggests_a_time
from sonant.corpus.json_lines import EXAMPLE, JSON_SUFFIXES, make_decoder, read_entries
from sonant.corpus.lines import plain_suffix, read_head
from sonant.errors import warn
from sonant.records import Utterance

DESCRIPTION = f"a JSON Lines manifest, with lines such as {EXAMPLE}"

_FIELDS = {name: name for name in Utterance.__struct_fields__} | {"audio_filepath": "audio"}
# A Hugging Face audio folder's keys. Elsewhere they may mean something else, so they give way.
_STAND_INS = {"file_name": "audio"} | dict.fromkeys(
    ("transcription", "transcript", "sentence"), "text"
)
# Objects come as tuples of pairs, so that a repeated key shows.
_DECODER = make_decoder(tuple)
# A bracket before a word, as in [Draft], opens a title.
_OPENING = re.compile(r'\s*(\{|\[\s*([{\["\]]|$))')


def matches(path: Path) -> bool:
    """Whether `path` is a file that starts as JSON does, or is named as if it did."""
    return path.is_file() and (
        plain_suffix(path) in JSON_SUFFIXES or bool(_OPENING.match(read_head(path)))
    )


def is_listing(path: Path) -> bool:
    """Whether a file that lies in a folder is a manifest, and not some other JSON."""
    suffix = plain_suffix(path)
    return suffix in JSON_SUFFIXES and (suffix != ".json" or '"audio' in read_head(path).lower())


def read(path: Path) -> Iterator[Utterance]:
    """Yield the utterances of a manifest. One JSON array of the same objects is taken too."""
    folder, has_warned = path.parent.resolve(), False
    for place, entry in read_entries(path, _DECODER):
        try:
            if not isinstance(entry, tuple):
                raise EntryError(f"not an object. Write each utterance as {EXAMPLE}")
            utterance = make_utterance(_fields(entry), folder)
        except EntryError as error:
            raise error.at(path, place) from None
        if not has_warned and (utterance.offset is None or utterance.duration is None):
            times = [key[:40] for key, value in entry if suggests_a_time(key) and value is not None]
            if has_warned := bool(times):
                warn(
                    f"{path}, {place}: the key {times[0]!r} is ignored. If it marks a part of the "
                    'recording, give that part as "offset" and "duration", in seconds.'
                )
        yield utterance


def _fields(entry: tuple[tuple[str, object], ...]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for key, value in entry:
        name = _FIELDS.get(key) or _FIELDS.get(key.strip().lower())
        if name is None or value is None:
            continue
        if not isinstance(value, str):
            raise EntryError(f'"{key}" must be a string or a number, as in {EXAMPLE}')
        if fields.setdefault(name, value) != value:
            raise EntryError(f'"{name}" is given twice, with different values. Keep one.')
    if "audio" not in fields:
        for key, value in entry:
            if (name := _STAND_INS.get(key.strip().lower())) and isinstance(value, str):
                fields.setdefault(name, value)
    if "audio" not in fields:
        keys = ", ".join(repr(key[:40]) for key, _ in entry[:10]) or "none"
        raise EntryError(
            f'no "audio" is given (the keys are: {keys}). '
            'Put the path of the recording under "audio" or "audio_filepath".'
        )
    return fields
