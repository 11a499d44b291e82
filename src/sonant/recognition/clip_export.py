"""Cutting an aligned recording into a corpus of sentence-sized clips that are fit to train on."""

import glob
import os
import shutil
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from sonant.audio.chunks import cut_spans
from sonant.audio.encoding import to_flac
from sonant.audio.recording import Recording
from sonant.decode.align.transcript import find_breaks, is_digit_or_symbol
from sonant.errors import UsageError, warn
from sonant.files import check_local, check_writable, read_records, write_atomically
from sonant.records import AlignedWord, Alignment, to_json

MANIFEST, _UNFINISHED = "manifest.jsonl", ".unfinished-clips"
LONGEST_SECONDS, _SHORTEST_SECONDS = 15.0, 1.0
# A full stop with no pause is an abbreviation's, and a line end with none is a wrapped line's.
_PAUSE_AT_BREAK, _PAUSE_ANYWHERE = 0.1, 1.0
_PADDING_SECONDS = 0.2
# A hard name that is read correctly stays above this. A wrong or foreign word does not.
_LEAST_CONFIDENCE = 0.01


class Clip(NamedTuple):
    """Some words, and their time with a little of the pause on each side."""

    start: float
    end: float
    words: tuple[AlignedWord, ...]


def select_clips(alignment: Alignment) -> Iterator[Clip]:
    """The sentences with no unspoken, unlikely or guessed word, and no untranscribed speech."""
    words = alignment.words
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    pauses = np.r_[np.inf, starts[1:] - ends[:-1], np.inf]
    unspoken = np.array([word.status == "unspoken" for word in words])
    breaks = find_breaks(alignment.text)
    # These say what lies before each word, and after the last.
    before = ends.searchsorted([each.start for each in alignment.untranscribed], "right")
    has_speech = np.isin(range(len(pauses)), before)
    mismatch = has_speech | np.r_[unspoken, False] | np.r_[False, unspoken]
    cuts = np.flatnonzero(breaks & (mismatch | (pauses >= _PAUSE_AT_BREAK)))
    clauses = np.array([False, *(unicodedata.category(word.word[-1])[0] == "P" for word in words)])
    scores = np.minimum(pauses, _PAUSE_ANYWHERE) + 0.2 * clauses + 0.2 * breaks + has_speech
    sounds = [(word.start, word.end) for word in words if word.start < word.end]
    sounds += [(each.start, each.end) for each in alignment.untranscribed]
    onsets, offsets = np.sort([(np.inf, -np.inf), *sounds], axis=0).T

    for sentence in pairwise(cuts.tolist()):
        for first, stop in _split(*sentence, starts=starts, ends=ends, scores=scores):
            part, start, end = words[first:stop], starts[first], ends[stop - 1]
            if has_speech[first + 1 : stop].any() or not all(map(_is_reliable, part)):
                continue
            # A cut within a sentence, beside a mismatch, is likely to be a word or two out.
            if (mismatch & ~breaks)[[first, stop]].any():
                continue
            room_before = start - offsets[offsets.searchsorted(start, "right") - 1]
            room_after = onsets[onsets.searchsorted(end)] - end
            start = max(0, start - min(_PADDING_SECONDS, room_before / 2))
            end = min(alignment.duration, end + min(_PADDING_SECONDS, room_after / 2))
            if _SHORTEST_SECONDS / 2 <= end - start < LONGEST_SECONDS + 1:
                yield Clip(round(float(start), 3), round(float(end), 3), part)


def _is_reliable(word: AlignedWord) -> bool:
    if word.status == "estimated" and any(map(is_digit_or_symbol, word.word)):
        return False
    is_dash = word.status == "estimated" and word.start == word.end
    return is_dash or word.confidence >= _LEAST_CONFIDENCE


def _split(
    first: int, stop: int, *, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Words `first` to `stop`, cut at the places of highest score until no part is too long."""
    while stop - first > 1 and ends[stop - 1] - starts[first] > LONGEST_SECONDS:
        last = ends.searchsorted(starts[first] + LONGEST_SECONDS, "right").clip(first + 1, stop - 1)
        places = np.arange(first + 1, last + 1)
        shorter = np.minimum(ends[places - 1] - starts[first], ends[stop - 1] - starts[places])
        merits = scores[places] + 0.01 * shorter - (shorter < _SHORTEST_SECONDS)
        cut = int(places[merits.argmax()])
        yield first, cut
        first = cut
    yield first, stop


class ClipFolder:
    """A manifest and its clips. The recordings of a book can be added one by one."""

    def __init__(self, folder: Path, recording: Recording) -> None:
        check_local(folder, "--clips")
        self._folder, self._recording = folder, recording
        choices = {"track": recording.track, "channel": recording.channel}
        self._chosen = {name: value for name, value in choices.items() if value is not None}
        # Both sides of a call can then share a folder.
        suffix = "".join(f"-{name}-{value}" for name, value in self._chosen.items())
        self._name = _as_text(Path(recording.path or "clip").stem) + suffix
        self._check()

    def add(self, alignment: Alignment) -> None:
        """Write the clips of an alignment and their lines in the manifest: all, or none."""
        clips = list(select_clips(alignment))
        if not clips:
            warn(f"No sentence matches the audio well enough, so {self._folder} gets no clips.")
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / ".lock"):
            self._check()
            # Clips that no manifest lists would make a second attempt fail.
            unfinished = self._folder / _UNFINISHED
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                names, manifest = self._write(clips, alignment, unfinished)
                for name in names:
                    (unfinished / name).replace(self._folder / name)
                try:
                    write_atomically(self._folder / MANIFEST, manifest)
                except OSError:
                    for name in names:
                        (self._folder / name).unlink()
                    raise
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)

    def _write(
        self, clips: list[Clip], alignment: Alignment, folder: Path
    ) -> tuple[list[str], bytes]:
        """Returns the names of the clips, and the manifest with their lines added."""
        manifest, rate = self._folder / MANIFEST, self._recording.sample_rate
        names: list[str] = []
        lines = manifest.read_bytes().splitlines() if manifest.exists() else []
        spans = ((round(each.start * rate), round(each.end * rate)) for each in clips)
        cut = cut_spans(self._recording.blocks(), spans)
        for (start, _, words), samples in zip(clips, cut, strict=True):
            id = f"{self._name}-{len(names) + 1:05d}"
            names.append(f"{id}.flac")
            write_atomically(folder / names[-1], to_flac(samples, rate))
            scores = [word.confidence for word in words if word.status == "aligned"]
            row = {
                "id": id,
                "audio": names[-1],
                "text": " ".join(word.word for word in words),
                "duration": len(samples) / rate,
                "confidence": round(sum(scores) / max(1, len(scores)), 4),
                "source": alignment.audio and _as_text(alignment.audio),
                "source_start": start,
                **{f"source_{name}": value for name, value in self._chosen.items()},
            }
            lines.append(to_json(row).encode())
        return names, b"\n".join([*lines, b""])

    def _check(self) -> None:
        check_writable(self._folder, f"--clips {self._folder}")
        manifest, pattern = self._folder / MANIFEST, f"{glob.escape(self._name)}-{'[0-9]' * 5}.flac"
        if manifest.exists() and "source_start" not in next(read_records(manifest), {}):
            raise UsageError(f"{manifest} is not a list of clips. Give --clips another folder.")
        if taken := next(self._folder.glob(pattern), None):
            raise UsageError(
                f"{self._folder} already has clips of a recording with this name, such as "
                f"{taken.name}. Give --clips another folder."
            )


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, and a manifest must."""
    return os.fsencode(name).decode(errors="replace")
