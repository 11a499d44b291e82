"""Clips that are cut already, and whose start and end say where they were cut from."""

import functools
from collections.abc import Sequence

import msgspec

from sonant.corpus.audio_headers import seconds_in_header
from sonant.corpus.rows import Row
from sonant.corpus.table_header import known_columns
from sonant.records import Utterance

# A codec pads the ends of a clip.
_SLACK_SECONDS = 0.1
_NUM_PROBES = 32


def may_have_source_times(row: Row) -> bool:
    """Whether the row has a start, and no "offset", which always counts within its own file."""
    return _names_a_start(row.keys) and row.get("offset") is None


def read_cut_clips_whole(utterances: list[Utterance], places: Sequence[int]) -> None:
    """Drop the offset, in place, of those at `places` whose file is just as long as their part.

    Such a file cannot hold the part at its offset. Most corpora have none, so every header is
    read only if a sample finds one.
    """
    step = len(places) // _NUM_PROBES + 1
    if not any(_is_cut(utterances[place]) for place in places[::step]):
        return
    for place in places:
        if _is_cut(each := utterances[place]):
            id = each.id.removesuffix(f"@{each.offset}")
            utterances[place] = msgspec.structs.replace(each, id=id, offset=None)


def _is_cut(utterance: Utterance) -> bool:
    if not (utterance.offset and utterance.duration):
        return False
    seconds = seconds_in_header(utterance.audio, utterance.track)
    slack = min(_SLACK_SECONDS, utterance.offset / 2)
    return seconds is not None and abs(seconds - utterance.duration) <= slack


@functools.lru_cache(maxsize=1 << 8)
def _names_a_start(keys: tuple[str, ...]) -> bool:
    return any(each.field == "offset" and each.name != "offset" for each in known_columns(keys))
