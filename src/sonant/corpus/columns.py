"""Which field a table's column, or a manifest's key, holds."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from sonant.corpus.fields import EntryError, plain_name

_SYNONYMS = {
    "audio": "audiofilepath audiopath audiofile audiofilename file filename filepath path wav "
    "wavfile wavfilename wavpath",
    "text": "sentence transcription transcript normalizedtext normalisedtext wrd",
    "id": "utteranceid uttid",
    "speaker": "speakerid speakername clientid spk spkid",
    "offset": "start starttime begin begintime onset onsettime tmin xmin from",
    "end": "endtime stop stoptime tmax xmax to",
    "duration": "dur length",
}
# These may mean something else, such as two languages or a number of words.
VAGUE_NAMES = ("from", "to", "length")
_FIELDS = {name: field for field, names in _SYNONYMS.items() for name in (field, *names.split())}
TIME_FIELDS = ("offset", "end", "duration")
_UNIT = re.compile(r"(.+?)(?:(ms|msecs?|millis|milliseconds)|s|secs?|seconds)")
_TIME_WORD = re.compile(r"(?<![a-z])(start|begin|onset|end|stop)(time|sample|frame|ms)?s?(?![a-z])")


class Column(NamedTuple):
    """A column that holds `field`. `name` is its `title` without case, punctuation and unit."""

    position: int
    field: str
    name: str
    in_milliseconds: bool
    title: str


def known_columns(titles: Sequence[str]) -> list[Column]:
    """Those of a table's titles, or of a manifest's keys, that name a field."""
    known = []
    for index, title in enumerate(titles):
        name, in_milliseconds = plain_name(title), False
        if (unit := _UNIT.fullmatch(name)) and _FIELDS.get(unit[1]) in TIME_FIELDS:
            name, in_milliseconds = unit[1], bool(unit[2])
        if name in _FIELDS:
            known.append(Column(index, _FIELDS[name], name, in_milliseconds, title.strip()[:40]))
    return known


def choose_columns(known: Sequence[Column]) -> dict[str, Column]:
    """The column of each field. A field's own name goes before its synonyms."""
    chosen = {}
    for field in _SYNONYMS:
        found = [each for each in known if each.field == field and each.name not in VAGUE_NAMES]
        # Beside an onset, "offset" is the end.
        if field != "offset":
            found = [column for column in found if column.name == field] or found
        if len(found) > 1:
            first, second = (column.title for column in found[:2])
            name, other = (field, "something else")
            if field == "offset":
                name, other = "start", '"end" if it is the end, or else something else'
            raise EntryError(
                f'the columns {first!r} and {second!r} could both be "{name}". '
                f'Call one of them "{name}", and the other {other}.'
            )
        if found:
            chosen[field] = found[0]
    vague = {each.field: each for each in known if each.name in VAGUE_NAMES}
    if "offset" in vague and ("end" in vague or "end" in chosen):
        chosen.setdefault("offset", vague["offset"])
    last = vague.get("end") or vague.get("duration")
    if last and "offset" in chosen and not chosen.keys() & {"end", "duration"}:
        chosen[last.field] = last
    if "end" in chosen and "offset" not in chosen:
        raise EntryError(
            f"the column {chosen['end'].title!r} gives ends, but none "
            'is known to give starts. Call that one "start", or add it.'
        )
    return chosen


def names_text(cell: str) -> bool:
    """Whether a cell is what a header calls a column of transcripts."""
    return _FIELDS.get(plain_name(cell)) == "text"


@functools.lru_cache(maxsize=1 << 8)
def suggests_a_time(name: str) -> bool:
    """Whether a key or column that is not known may say where an utterance starts or ends."""
    # `align --clips` notes where each clip was cut from, as "source_start".
    return not name.startswith("source_") and bool(_TIME_WORD.search(name.lower()))
