"""Which channel and which track of its recording a row means."""

import functools
import re
import sys
from collections import Counter
from pathlib import Path

import msgspec

from sonant.audio.container import probe
from sonant.audio.options import MAX_CHANNELS, Track, parse_track
from sonant.corpus.fields import EntryError, Row, as_text
from sonant.errors import CorpusError, UsageError, warn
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
def parse_channel_label(label: str) -> tuple[int, ...] | None:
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


def as_numbers(channel: Channel) -> tuple[int, ...]:
    return channel if isinstance(channel, tuple) else () if channel is None else (channel,)


def channel_label(row: Row) -> str:
    """What the `channel` field says, in lower case. It need not be about the audio."""
    return _label(row.get("channel", "audiochannel", "channelindex", "channelid"))


class ChannelChooser:
    """Gives utterances the tracks and the channels that their rows name.

    A `channel` field may also be a broadcaster, or a count of channels, or the side of a call that
    has a file for each side. So it is judged by all of its values, and by the recordings' headers.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._labels: list[str] = []
        self._first_places: dict[str, str] = {}
        self._probe = functools.lru_cache(maxsize=1 << 12)(probe)

    def add(self, row: Row) -> Utterance:
        """The next row's utterance, with its track and NeMo's unambiguous `channel_selector`."""
        utterance = row.utterance
        if (track := self._track(row)) is not None:
            utterance = msgspec.structs.replace(utterance, track=track)
        selector = _label(row.get("channelselector"))
        self._labels.append(label := "" if selector else channel_label(row))
        if label:
            self._first_places.setdefault(label, row.place)
        if not selector:
            return utterance
        if (numbers := parse_channel_label(selector)) is None:
            raise EntryError(
                f'"channel_selector" is {selector[:40]!r}. Give a number counted from 0, a list of '
                'them, or "average".'
            ).at(self._path, row.place)
        return msgspec.structs.replace(utterance, channel=as_channel(numbers))

    def apply(self, utterances: list[Utterance]) -> None:
        """Apply the `channel` fields in place, given the utterances of all the rows."""
        if not self._first_places:
            return
        counts = Counter(filter(None, self._labels))
        names = [label for label in counts if parse_channel_label(label) is None]
        num_named = sum(counts[name] for name in names)
        if 2 * num_named >= counts.total() or 2 * len(names) > len(counts):
            self._check_names(utterances)
            return
        counts_from_zero = any(0 in (parse_channel_label(label) or ()) for label in counts)
        lacking = None
        for index, label in enumerate(self._labels):
            if (numbers := parse_channel_label(label)) == ():
                continue
            each = utterances[index]
            count = None if numbers == (0,) else self._num_channels(each)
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

    def _track(self, row: Row) -> Track:
        """The field may also be a place on an album, so it counts only if there is a choice."""
        label = as_text(row.get("track"))
        if not label or self._probe(row.utterance.audio).num_tracks < 2:
            return None
        try:
            return parse_track(label)
        except UsageError:
            raise EntryError(
                f'"track" is {label[:40]!r}, and the recording has several audio tracks. Give the '
                "number of one, counted from 0, or its language; or call the field something else."
            ).at(self._path, row.place) from None

    def _check_names(self, utterances: list[Utterance]) -> None:
        """A recording has one broadcaster. Two names, such as agent and caller, are its sides."""
        seen: dict[Path, str] = {}
        for each, label in zip(utterances, self._labels, strict=True):
            other = seen.setdefault(each.audio, label) if label else label
            if other != label and self._num_channels(each) > 1:
                raise self._error(label, f"and {other[:40]!r} for another part of {each.audio}")

    def _num_channels(self, utterance: Utterance) -> int:
        return self._probe(utterance.audio, utterance.track).num_channels

    def _error(self, label: str, cause: str) -> CorpusError:
        error = EntryError(f'"channel" is {label[:40]!r}, {cause}. {_FIX}')
        return error.at(self._path, self._first_places[label])


def _label(value: object) -> str:
    if value is None:
        return ""
    parts = value if isinstance(value, list) else [value]
    return sys.intern(",".join(as_text(part) or "" for part in parts).strip().lower())
