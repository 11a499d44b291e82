"""Which channel of its recording an entry means."""

import functools
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sonant.audio.limits import MAX_CHANNELS
from sonant.corpus.audio_headers import channels_in_header
from sonant.corpus.fields import EntryError
from sonant.corpus.rows import Row, as_text
from sonant.errors import warn
from sonant.records import Utterance

Channel = int | tuple[int, ...] | None

SIDES = {"a": 0, "b": 1, "left": 0, "right": 1, "l": 0, "r": 1}
_MIXES = ("average", "mix", "mixed", "both", "all", "mono", "stereo", "none", "null", "nan", "-1")
# pandas writes the whole numbers of a column that has gaps as 1.0.
_NUMBER = re.compile(r"(?:ch(?:annel)?[ _-]?)?(\d{1,2})(?:\.0+)?", re.ASCII)
_FIX = (
    'Give "channel" as a number counted from 0, or as A, B, left or right. If it is not a channel '
    "of the audio, call it something else."
)


@functools.lru_cache(maxsize=1 << 10)
def parse_channels(label: str) -> tuple[int, ...] | None:
    """The channels that a label names: none for the mix of all, or None if it is not one."""
    if label in _MIXES or not label:
        return ()
    if label in SIDES:
        return (SIDES[label],)
    found = [_NUMBER.fullmatch(part.strip()) for part in re.split("[,;+]", label.strip("[]()"))]
    numbers = [int(each[1]) for each in found if each and int(each[1]) < MAX_CHANNELS]
    return tuple(sorted(set(numbers))) if len(numbers) == len(found) else None


def as_channel(numbers: tuple[int, ...]) -> Channel:
    return numbers[0] if len(numbers) == 1 else numbers or None


def channel_label(row: Row) -> str:
    """What the `channel` field says, in lower case. It need not be about the audio."""
    return _label(row.get("channel", "audiochannel", "channelindex", "channelid"))


class Channels:
    """Gives utterances the channels that their rows name.

    The field may also be a broadcaster, or a count of channels, or the side of a call that has a
    file for each side. So it is judged by all of its values, and by the recordings' headers.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._labels: list[str] = []
        self._first_places: dict[str, str] = {}
        self._count = functools.lru_cache(maxsize=1 << 12)(channels_in_header)

    def add(self, row: Row) -> Utterance:
        """Take note of the next row. NeMo's `channel_selector` leaves no doubt, and goes first."""
        selector = _label(row.get("channelselector"))
        self._labels.append(label := "" if selector else channel_label(row))
        if label:
            self._first_places.setdefault(label, row.place)
        if not selector:
            return row.utterance
        if (numbers := parse_channels(selector)) is None:
            raise EntryError(
                f'"channel_selector" is {selector[:40]!r}. Give a number counted from 0, a list of '
                'them, or "average".'
            ).at(self._path, row.place)
        return msgspec.structs.replace(row.utterance, channel=as_channel(numbers))

    def apply(self, utterances: list[Utterance]) -> None:
        """Set the channels in place, given the utterances of all the rows that were added."""
        if not self._first_places:
            return
        counts = Counter(filter(None, self._labels))
        names = [label for label in counts if parse_channels(label) is None]
        if 2 * sum(counts[name] for name in names) >= counts.total() or 2 * len(names) > len(
            counts
        ):
            self._check_names(utterances)
            return
        counts_from_zero = any(0 in (parse_channels(label) or ()) for label in counts)
        lacking = None
        for index, label in self._labelled():
            each, numbers = utterances[index], parse_channels(label)
            count = None if numbers in ((), (0,)) else self._count(each.audio, each.track)
            if count == 1:
                lacking = lacking or (label if numbers and label not in SIDES else None)
                continue
            if numbers is None:
                raise self._error(label, "unlike that of the other rows")
            if count and numbers[-1] >= count and not counts_from_zero:
                raise self._error(label, f"but {each.audio} has the channels 0 to {count - 1}")
            utterances[index] = msgspec.structs.replace(each, channel=as_channel(numbers))
        if lacking:
            warn(
                f'{self._path}, {self._first_places[lacking]}: "channel" is {lacking} for '
                f"recordings that have only one, so that one is read. {_FIX}"
            )

    def _labelled(self) -> Iterator[tuple[int, str]]:
        return ((index, label) for index, label in enumerate(self._labels) if label)

    def _check_names(self, utterances: list[Utterance]) -> None:
        """A recording has one broadcaster. Two names, such as agent and caller, are its sides."""
        seen: dict[Path, str] = {}
        for index, label in self._labelled():
            audio, track = utterances[index].audio, utterances[index].track
            if (other := seen.setdefault(audio, label)) != label and self._count(audio, track) > 1:
                raise self._error(label, f"and {other[:40]!r} for another part of {audio}")

    def _error(self, label: str, cause: str) -> Exception:
        error = EntryError(f'"channel" is {label[:40]!r}, {cause}. {_FIX}')
        return error.at(self._path, self._first_places[label])


def _label(value: object) -> str:
    if value is None:
        return ""
    parts = value if isinstance(value, list) else [value]
    return sys.intern(",".join(as_text(part) or "" for part in parts).strip().lower())
