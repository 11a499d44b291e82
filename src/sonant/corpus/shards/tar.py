"""The samples of a WebDataset shard: members whose names agree up to their first dot.

A sample has one recording, and its transcript in a .txt or among the fields of a .json.
"""

import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import msgspec

from sonant.audio.shards import embedded_path
from sonant.corpus.fields import EntryError, Row, name_as_id
from sonant.corpus.paths import has_audio_suffix
from sonant.corpus.shards.columns import make_row
from sonant.errors import CorpusError

MAX_TEXT_BYTES = 10_000_000
# An archive ends in two blocks of zeros, and then zeros up to a whole record.
_MAX_END_BYTES = tarfile.BLOCKSIZE + tarfile.RECORDSIZE


def read(shard: Path) -> Iterator[Row]:
    with shard.open("rb") as file, tarfile.TarFile(fileobj=file) as archive:
        samples: dict[str, list[tarfile.TarInfo]] = defaultdict(list)
        for member in archive:
            _check_member(shard, member)
            folder, slash, name = member.name.removeprefix("./").rpartition("/")
            if member.isfile() and not name.startswith((".", "__")):
                samples[folder + slash + name.partition(".")[0]].append(member)
        file.seek(archive.offset)
        _check_end(shard, file.read(_MAX_END_BYTES + 1))
        for key, members in samples.items():
            place = f"sample {name_as_id(key)[:100]!r}"
            try:
                if row := _row(shard, archive, members, id=name_as_id(key), place=place):
                    yield row
            except EntryError as error:
                raise error.at(shard, place) from None


def _check_end(shard: Path, end: bytes) -> None:
    """The library stops without a word at any header that is damaged, missing or zeroed."""
    if not end.startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("the archive has no end")
    if any(end):
        raise CorpusError(
            f"{shard} goes on after the mark of its end, so it is damaged or is several archives "
            "in one file. Copy it again, or keep each archive as a shard of its own."
        )
    if len(end) > _MAX_END_BYTES:
        raise CorpusError(
            f"{shard} ends in more zeros than pad an archive, as an unfinished download does. "
            "Copy or download it again, or write it with tar's default blocking factor."
        )


def _check_member(shard: Path, member: tarfile.TarInfo) -> None:
    paths = PurePosixPath(member.name), PureWindowsPath(member.name)
    if any(path.root or ".." in path.parts for path in paths):
        fault = "an unsafe name, which leads out of the archive"
    elif member.issparse() or not (member.isfile() or member.isdir()):
        fault = "a link, a device or a sparse file in the place of its own bytes"
    else:
        return
    raise CorpusError(
        f"{shard} has a member with {fault}: {member.name[:200]!r}. Nothing was unpacked. Write "
        "the shard again, from plain files with relative names."
    )


def _row(
    shard: Path, archive: tarfile.TarFile, members: list[tarfile.TarInfo], *, id: str, place: str
) -> Row | None:
    """None for members that are no sample, such as README.md."""

    def only(kind: str, found: list[tarfile.TarInfo]) -> tarfile.TarInfo | None:
        if len(found) > 1:
            names = " and ".join(repr(each.name[:100]) for each in found[:2])
            raise EntryError(
                f"{names} could both be its {kind}. A sample's name ends at its first dot, so "
                "rename or remove one."
            )
        return next(iter(found), None)

    audio = only("recording", [each for each in members if has_audio_suffix(each.name)])
    text, json = (
        only(kind, [each for each in members if each.name.lower().endswith(suffix)])
        for kind, suffix in (("transcript", ".txt"), ("fields", ".json"))
    )
    if audio is None:
        if text or json:
            raise EntryError("it has no audio. Add a recording of that name, or remove it.")
        return None
    fields: dict[str, Any] = {}
    if json:
        try:
            fields = msgspec.json.decode(_text(archive, json), type=dict[str, Any])
        except (msgspec.MsgspecError, RecursionError) as error:
            raise EntryError(f"{json.name[:100]!r} is not a JSON object ({error}).") from error
    if text:
        fields = {key: x for key, x in fields.items() if key.strip().lower() != "text"}
        fields["text"] = " ".join(_text(archive, text).split())
    return make_row(
        fields, audio=embedded_path(shard, audio.offset, audio.name), id=id, place=place
    )


def _text(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str:
    if member.size > MAX_TEXT_BYTES:
        raise EntryError(f"{member.name[:100]!r} has more than {MAX_TEXT_BYTES:,} bytes.")
    file = archive.extractfile(member)
    assert file is not None
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # As in UTF-16 with no byte-order mark.
        raise EntryError(f"{member.name[:100]!r} is not UTF-8 text. Save it as UTF-8.")
    return text
