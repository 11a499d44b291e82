"""Cutting an aligned recording into a corpus of sentence-sized clips that are fit to train on."""

import bisect
import glob
import hashlib
import os
import re
import shutil
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np

from sonant import checks
from sonant.audio.chunks import cut_spans
from sonant.audio.encoding import to_flac
from sonant.audio.recording import Recording
from sonant.decode.align.transcript import find_breaks, is_digit_or_symbol
from sonant.decode.options import check_number
from sonant.errors import SonantWarning, UsageError, warn
from sonant.files import check_local, check_writable, read_records, write_atomically
from sonant.formats.annotations import label_of, line_ranges
from sonant.formats.subtitle_files import read_cues, speaker_changes
from sonant.records import AlignedWord, Alignment, Utterance, to_json
from sonant.text.annotations import SIGNS, changes_speaker, speaker_of
from sonant.text.sentences import FOR_SEGMENTS, ends_clause, ends_spoken_sentence

MANIFEST, _UNFINISHED = "manifest.jsonl", ".unfinished-clips"
_SHORTEST_PART_SECONDS = 1.0  # Of a sentence that has to be cut.
# A full stop with no pause may be an abbreviation's, and a line end with none is a wrapped line's.
_PAUSE_AT_BREAK, _PAUSE_ANYWHERE = 0.1, 1.0
_PADDING_SECONDS = 0.2
# A hard name that is read correctly stays above this. A wrong or foreign word does not.
_LEAST_CONFIDENCE = 0.01
_MAX_FLAC_RATE = 655_350
_JOINED_LABEL = re.compile(r"[^\W\d]+:[^\W\d]")  # With no space, as in "BOB:Yes".


class ClipOptions(NamedTuple):
    """`Recognizer.align` explains each."""

    speaker: str | None = None
    clip_rate: int | None = None
    min_seconds: float = 0.5
    max_seconds: float = 15.0
    min_confidence: float = 0.0

    @classmethod
    def of(cls, clips: object, **arguments: Any) -> Self:
        """From the arguments that are not None."""
        given = {name: value for name, value in arguments.items() if value is not None}
        if given and clips is None:
            raise UsageError(f"--{next(iter(given)).replace('_', '-')} is for --clips. Give both.")
        options = cls(**given)
        checks.instance("--speaker", options.speaker, (str, type(None)), error=UsageError)
        if options.clip_rate is not None:
            check_number("--clip-rate", options.clip_rate, 1_000, _MAX_FLAC_RATE, whole=True)
        check_number("--min-seconds", options.min_seconds, 0, 600)
        check_number("--max-seconds", options.max_seconds, 1, 600)
        check_number("--min-confidence", options.min_confidence, 0, 1)
        if options.min_seconds >= options.max_seconds:
            raise UsageError(f"--min-seconds must be below --max-seconds, {options.max_seconds:g}.")
        return options


class Clip(NamedTuple):
    """Some words, and their time with a little of the pause on each side."""

    start: float
    end: float
    words: tuple[AlignedWord, ...]
    speaker: str | None = None

    @property
    def confidence(self) -> float:
        scores = [word.confidence for word in self.words if word.status == "aligned"]
        return round(sum(scores) / max(1, len(scores)), 4)


def select_clips(alignment: Alignment, options: ClipOptions = ClipOptions()) -> Iterator[Clip]:  # noqa: B008 (it cannot change)
    """The sentences with no difference, and no unspoken, unlikely or guessed word."""
    kept = [n for n, word in enumerate(alignment.words) if word.status != "annotation"]
    words, turns = tuple(alignment.words[n] for n in kept), _turns(alignment)
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    unspoken = np.array([word.status == "unspoken" for word in words])
    # These say what lies before each word, and after the last.
    pauses = np.r_[np.inf, starts[1:] - ends[:-1], np.inf]
    breaks = np.logical_or.reduceat(find_breaks(alignment.text), np.r_[0, np.add(kept, 1)])
    before = ends.searchsorted([each.start for each in alignment.untranscribed], "right")
    has_speech = np.isin(range(len(pauses)), before)
    mismatch = has_speech | np.r_[unspoken, False] | np.r_[False, unspoken]
    new_turn = np.r_[True, [turns[a] is not turns[b] for a, b in pairwise(kept)], True] > 0
    sentences = new_turn | _sentence_ends(words, breaks, pauses)
    cuts = np.flatnonzero(sentences | (breaks & mismatch))
    clauses = np.array([False, *(unicodedata.category(word.word[-1])[0] == "P" for word in words)])
    scores = np.minimum(pauses, _PAUSE_ANYWHERE) + 0.2 * clauses + 0.2 * breaks + has_speech
    sounds = [(word.start, word.end) for word in words if word.start < word.end]
    sounds += [(each.start, each.end) for each in alignment.untranscribed]
    onsets, offsets = np.sort([(np.inf, -np.inf), *sounds], axis=0).T
    is_doubted = _doubted(alignment, kept)[kept]
    earliest, longest = alignment.offset or 0, options.max_seconds - 2 * _PADDING_SECONDS

    for sentence in pairwise(cuts.tolist()):
        for first, stop in _split(*sentence, starts, ends, scores=scores, longest=longest):
            part, start, end = words[first:stop], starts[first], ends[stop - 1]
            if has_speech[first + 1 : stop].any() or is_doubted[first:stop].any():
                continue
            # A cut within a sentence, beside a mismatch, is likely to be a word or two out.
            if (mismatch & ~breaks)[[first, stop]].any() or not all(map(_is_reliable, part)):
                continue
            room_before = start - offsets[offsets.searchsorted(start, "right") - 1]
            room_after = onsets[onsets.searchsorted(end)] - end
            start = max(earliest, start - min(_PADDING_SECONDS, room_before / 2))
            end = min(earliest + alignment.duration, end + min(_PADDING_SECONDS, room_after / 2))
            speaker = options.speaker or turns[kept[first]][0]
            clip = Clip(round(float(start), 3), round(float(end), 3), part, speaker)
            is_in_limits = options.min_seconds <= clip.end - clip.start <= options.max_seconds
            if is_in_limits and clip.confidence >= options.min_confidence:
                yield clip


def _turns(alignment: Alignment) -> list[list[str | None]]:
    """For each word, its speaker by the latest label, in a list that the words of a turn share."""
    turns: list[list[str | None]] = []
    turn: list[str | None] = [None]
    named = speaker_changes(read_cues(alignment.subtitles)) if alignment.subtitles else {}
    for line in line_ranges(alignment.text):
        own = alignment.words[line.start : line.stop]
        label = label_of(own)
        length = len(label.split())
        is_sound_cue = length == len(own) and not label.endswith((":", "："))
        speaker = speaker_of(label)
        if speaker or (changes_speaker(label) and not is_sound_cue):
            turn = [speaker or named.get(line.start)]
        for n, word in enumerate(own):
            if line.start + n in named and not (speaker and n == 0):
                name = named[line.start + n]
                turn = turn if turn[0] == name else [name]
            elif n >= length and _may_be_label(word):
                turn = [None]
            turns.append(turn)
    return turns


def _may_be_label(word: AlignedWord) -> bool:
    """One that is not parsed. The latest name is then likely to be another speaker's."""
    is_silent = word.status in ("annotation", "unspoken")
    return bool(_JOINED_LABEL.match(word.word)) or (
        is_silent and word.word.endswith((":", "：", ">>"))
    )


def _sentence_ends(
    words: Sequence[AlignedWord], breaks: np.ndarray, pauses: np.ndarray
) -> np.ndarray:
    """Whether one lies before each word, and after the last. A line may end in mid-sentence."""
    texts, ends = [word.word for word in words], breaks & (pauses >= _PAUSE_AT_BREAK)
    if not any(map(FOR_SEGMENTS.has_stop, texts)) or " ".join(texts).islower():
        return ends
    for n, (word, following) in enumerate(pairwise(texts), 1):
        is_title = ends[n] and not (following[:1].islower() or ends_clause(word))
        ends[n] = is_title or ends_spoken_sentence(word, following, min(pauses[n], 0.5))
    return ends


def _doubted(alignment: Alignment, kept: list[int]) -> np.ndarray:
    """The words that a difference has or, if it has none, that its speech is not apart from."""
    words, doubted = alignment.words, np.zeros(len(alignment.words), bool)
    for each in alignment.differences:
        doubted[each.first : each.stop] = True
        at = bisect.bisect_left(kept, each.first)
        for n in kept[max(at - 1, 0) : at + 1] if each.first == each.stop else ():
            doubted[n] |= (
                max(each.start - words[n].end, words[n].start - each.end) < _PAUSE_AT_BREAK
            )
    return doubted


def _is_reliable(word: AlignedWord) -> bool:
    if any(map(is_digit_or_symbol, word.word.strip(SIGNS))) or _JOINED_LABEL.match(word.word):
        return False
    is_dash = word.status == "estimated" and word.start == word.end
    return is_dash or word.confidence >= _LEAST_CONFIDENCE


def _split(
    first: int,
    stop: int,
    starts: np.ndarray,
    ends: np.ndarray,
    *,
    scores: np.ndarray,
    longest: float,
) -> Iterator[tuple[int, int]]:
    """Words `first` to `stop`, cut at the places of highest score until no part is too long."""
    while stop - first > 1 and ends[stop - 1] - starts[first] > longest:
        last = ends.searchsorted(starts[first] + longest, "right").clip(first + 1, stop - 1)
        places = np.arange(first + 1, last + 1)
        shorter = np.minimum(ends[places - 1] - starts[first], ends[stop - 1] - starts[places])
        merits = scores[places] + 0.01 * shorter - (shorter < _SHORTEST_PART_SECONDS)
        cut = int(places[merits.argmax()])
        yield first, cut
        first = cut
    yield first, stop


class ClipFolder:
    """A manifest and its clips. The recordings of a book can be added one by one."""

    def __init__(self, folder: Path, recording: Recording, options: ClipOptions) -> None:
        check_local(folder, "--clips")
        self._folder, self._recording, self._options = folder, recording, options
        choices = {"track": recording.track, "channel": recording.channel}
        self._chosen = {name: value for name, value in choices.items() if value is not None}
        # Both sides of a call can then share a folder.
        suffix = "".join(f"-{name}-{value}" for name, value in self._chosen.items())
        suffix += f"-from-{recording.offset:g}" * bool(recording.offset)
        self._name = _as_text(_stem_of(recording)) + suffix
        self._check()

    def add(self, alignment: Alignment) -> None:
        """Write the clips of an alignment and their lines in the manifest: all, or none."""
        clips = list(select_clips(alignment, self._options))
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
                with warnings.catch_warnings():  # Any about the audio have been given.
                    warnings.filterwarnings("ignore", ".*Copy or download it again", SonantWarning)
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
        first = round(self._recording.offset * rate)
        spans = ((round(x.start * rate) - first, round(x.end * rate) - first) for x in clips)
        cut = cut_spans(self._recording.blocks(), spans)
        for clip, samples in zip(clips, cut, strict=True):
            id = f"{self._name}-{len(names) + 1:05d}"
            names.append(f"{id}.flac")
            write_atomically(folder / names[-1], to_flac(samples, rate))
            row = {
                "id": id,
                "audio": names[-1],
                "text": " ".join(word.word for word in clip.words),
                **({"speaker": _as_text(clip.speaker)} if clip.speaker else {}),
                "duration": len(samples) / rate,
                "confidence": clip.confidence,
                "source": alignment.audio and _as_text(alignment.audio),
                "source_start": clip.start,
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


def _stem_of(recording: Recording) -> str:
    """That of its file or, if it has none, one that its content gives it."""
    if recording.given:
        return recording.given.stem or f"clip-{recording.given.digest[:8]}"
    if isinstance(recording.source, Utterance):
        return Path(recording.source.audio).stem
    return f"clip-{hashlib.sha256(np.ascontiguousarray(recording.source).data).hexdigest()[:8]}"


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, and a manifest must."""
    return os.fsencode(name).decode(errors="replace")
