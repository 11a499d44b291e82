"""Choosing among the audio tracks of a container."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from sonant.audio.selection import Track
from sonant.errors import AudioError

_ROLES = {
    Disposition.comment: "commentary",
    Disposition.visual_impaired: "audio description",
    Disposition.descriptions: "audio description",
    Disposition.clean_effects: "music and effects",
    Disposition.karaoke: "karaoke",
}
_SECONDARY_TITLE = re.compile(r"comment|descri", re.IGNORECASE)
_TRIAL_PACKETS = 64
_MAX_LISTED = 20


def candidates(path: Path, container: InputContainer, track: Track) -> list[av.AudioStream]:
    """The tracks that `track` may mean, in the order that a player prefers them."""
    streams = container.streams.audio
    if not streams:
        raise AudioError(f"{path} has no audio track. Check that it is the file you meant.")
    if isinstance(track, str):
        named = _in_language(streams, track)
    else:
        named = [each for number, each in enumerate(streams) if track in (None, number)]
    if not named:
        wanted = f"in the language {track!r}" if isinstance(track, str) else track
        listed = [f"{n} ({_describe(each)})" for n, each in enumerate(streams[:_MAX_LISTED])]
        raise AudioError(
            f"{path} has no audio track {wanted}. Choose among those it has: "
            f"{', '.join(listed)}{', ...' * (len(streams) > _MAX_LISTED)}."
        )
    if not (decodable := [each for each in named if each.codec_context is not None]):
        raise AudioError(
            f"{path} is in an encoding that FFmpeg has no decoder for. "
            "Export it again as 16-bit WAV or FLAC."
        )
    return sorted(decodable, key=_rank) if len(decodable) > 1 else decodable


def first_with_sound(container: InputContainer, streams: Sequence[av.AudioStream]) -> int:
    """The index in `container` of the first of `streams` that decodes. This uses up its packets.

    Recorders and broadcasts declare tracks that they never fill.
    """
    waiting = {each.index: each for each in streams}
    heard, failures = set(), Counter[int]()
    try:
        for packet in demux(container, streams):
            index = packet.stream.index
            if index in waiting and index not in heard:
                try:
                    heard |= {index} if waiting[index].decode(packet) else set()
                except av.FFmpegError:
                    failures[index] += 1
                if failures[index] >= _TRIAL_PACKETS:
                    del waiting[index]
            if not waiting or next(iter(waiting)) in heard:
                break
    except av.InvalidDataError:  # Decoding the chosen track meets this damage again, and tells.
        pass
    return next((index for index in waiting if index in heard), streams[0].index)


def demux(container: InputContainer, streams: Sequence[av.stream.Stream]) -> Iterator[av.Packet]:
    """The packets of some tracks, and then an empty one for each, which flushes its decoder."""
    # After those, PyAV may fail to look up a track that appeared only in mid-file.
    with suppress(IndexError):
        yield from container.demux(list(streams))


def _rank(stream: av.AudioStream) -> tuple[bool, ...]:
    is_default = bool(stream.disposition & Disposition.default)
    return bool(_roles(stream)), not is_default, bool(_SECONDARY_TITLE.search(_title(stream)))


def _roles(stream: av.AudioStream) -> list[str]:
    return sorted({role for flag, role in _ROLES.items() if stream.disposition & flag})


def _title(stream: av.AudioStream) -> str:
    return stream.metadata.get("title") or stream.metadata.get("name") or ""


def _describe(stream: av.AudioStream) -> str:
    facts = [stream.language or "no language", *_roles(stream)]
    facts += ["default"] * bool(stream.disposition & Disposition.default)
    facts += [repr(_title(stream)[:60])] * bool(_title(stream))
    return ", ".join(facts)


def _in_language(streams: Sequence[av.AudioStream], language: str) -> list[av.AudioStream]:
    """The closest matches: "pt-BR" takes a track in "por" only if none is in "pt-BR"."""
    tags = [[_tags(code) for code in (each.language or "und").split(",")] for each in streams]
    for width, wanted in enumerate(_tags(language), 1):
        matches = [any(wanted in known[:width] for known in each) for each in tags]
        if any(matches):
            return list(itertools.compress(streams, matches))
    return []


def _tags(code: str) -> list[str]:
    """The standard form of a code, such as "fr" for "fre" or "fra", and then wider ones."""
    # Its tables take a tenth of a second to load.
    from langcodes import Language, tag_is_valid
    from langcodes.data_dicts import MACROLANGUAGES

    if not tag_is_valid(code) or not (parsed := Language.get(code)).language:
        return [code.lower()] * 3
    # "no" covers "nb" and "nn", and "zh" covers "cmn" and "yue".
    return [parsed.to_tag(), parsed.language, MACROLANGUAGES.get(parsed.language, parsed.language)]
