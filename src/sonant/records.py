"""The plain records that pass between stages. Times are seconds, as a player shows them."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec


class Utterance(msgspec.Struct, frozen=True, gc=False):
    """One entry of a corpus.

    Attributes:
        id: Unique within its corpus. Training noise is keyed by it.
        audio: Absolute path of the recording.
        text: The transcript as the corpus gives it, or None if it gives none.
        speaker: The speaker's name, if known.
        duration: Length as the corpus states it. It crops only together with `offset`.
        offset: Where the utterance starts in a longer recording.
        channel: The channel to read, counted from 0, or several to mix. By default all are mixed.
        track: The audio track, by its number from 0 or its language. By default, a player's choice.
        language: The language that is spoken, as the corpus gives it, such as "de" or "pt-BR".
    """

    id: str
    audio: Path
    text: str | None = None
    speaker: str | None = None
    duration: float | None = None
    offset: float | None = None
    channel: int | tuple[int, ...] | None = None
    track: int | str | None = None
    language: str | None = None


class Word(msgspec.Struct, frozen=True):
    """A recognised word, with a confidence between 0 and 1."""

    word: str
    start: float
    end: float
    confidence: float


class JoinedWord(Word, frozen=True):
    """A word with no space before it, as in Chinese, Japanese and Thai."""


def join_words(words: Iterable[Word]) -> str:
    """Their text, with a space before each that has one."""
    parts = (word.word if isinstance(word, JoinedWord) else f" {word.word}" for word in words)
    return "".join(parts).removeprefix(" ")


def shift_words(words: Iterable[Word], seconds: float) -> tuple[Word, ...]:
    """The same words, later by `seconds`, to the millisecond."""
    return tuple(
        msgspec.structs.replace(x, start=round(x.start + seconds, 3), end=round(x.end + seconds, 3))
        for x in words
    )


class Alternative(msgspec.Struct, frozen=True):
    """One text that a beam search found, with its score as a natural logarithm."""

    text: str
    score: float


class Segment(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """A sentence or a phrase. It has a `channel`, counted from 0, if the channels were split."""

    start: float
    end: float
    text: str
    channel: int | None = None

    @classmethod
    def from_words(cls, words: Sequence[Word], channel: int | None = None) -> Self:
        segment = cls(words[0].start, words[-1].end, join_words(words), channel)
        segment.__dict__["words"] = tuple(words)
        return segment

    @functools.cached_property
    def words(self) -> tuple[Word, ...]:
        """Those that it was made from. They are no field, since a transcript's JSON has them."""
        return ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), msgspec.structs.astuple(self), self.__dict__


class Transcript(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of transcribing one recording.

    Attributes:
        audio: Its absolute path, or None for an array.
        alternatives: The best texts in order, this one first, if more than one was asked for.
        segments: They hold the words in the same order. Those of split channels may overlap.
        channel, track: Those of the file, if they were chosen.
        language: Its ISO 639-1 code, if that was given or the model tells it.
        skipped_seconds: With voice activity detection, the audio that was taken not to be speech.
            Of split channels, it is that of the one that lost most.
        offset: If only a part was read, where it starts. `duration` is then that of the part.
        id: That of its utterance, if `sonant transcribe` was given a corpus.
    """

    audio: str | None
    duration: float
    text: str
    words: tuple[Word, ...]
    alternatives: tuple[Alternative, ...] = ()
    # msgspec cannot see through this factory, so it writes the field even when it is empty.
    segments: tuple[Segment, ...] = msgspec.field(default_factory=lambda: ())
    channel: int | tuple[int, ...] | None = None
    track: int | str | None = None
    language: str | None = None
    skipped_seconds: float | None = None
    offset: float | None = None
    id: str | None = None


class StreamEvent(msgspec.Struct, frozen=True):
    """A result of a stream.

    Attributes:
        type: A "partial" is the open phrase so far, and the next event replaces it. A "final" is a
            phrase that has ended. The finals, joined by spaces, are the transcript.
        seconds: The audio that the model had read when it gave this result.
        stable: How many of the first words no later partial of the phrase changes. Its final may.
    """

    type: Literal["partial", "final"]
    text: str
    words: tuple[Word, ...]
    seconds: float
    stable: int = 0


class AlignedWord(Word, frozen=True, omit_defaults=True):
    """A word of a given text, as typed.

    Attributes:
        status: "aligned" if it was found; "estimated" if the model cannot spell it, so that its
            time comes from its neighbours; "unspoken" if it is not in the audio; "annotation" if it
            is a speaker's label or a sound cue. The last two have `start` equal to `end`.
        parts: If a pause lies inside it, as it may in "so—then", what comes before and after.
    """

    status: Literal["aligned", "estimated", "unspoken", "annotation"]
    parts: tuple[Word, ...] = ()


class Stretch(msgspec.Struct, frozen=True):
    """Speech that a text lacks, with the model's hypothesis for it."""

    start: float
    end: float
    text: str


class Difference(msgspec.Struct, frozen=True):
    """A place where a text is likely to be wrong. One of `text` and `hypothesis` may be empty.

    Attributes:
        text: What the text has there, which is its words from `first` up to `stop`.
        hypothesis: What the model recognised there.
        severity: Up to 1. It grows with certainty and length, and for numbers and negations.
    """

    start: float
    end: float
    text: str
    hypothesis: str
    severity: float
    first: int
    stop: int

    def describe(self, most_characters: int = 60) -> str:
        text, hypothesis = (
            each if len(each) <= most_characters else f"{each[:most_characters]}…"
            for each in (self.text, self.hypothesis)
        )
        if text and hypothesis:
            return (
                f'Said otherwise, at {self.start:.2f} s: "{text}" is recognised as "{hypothesis}"'
            )
        kind = "Not spoken" if text else "Not in the text"
        return f"{kind}, at {self.start:.2f} s: {text or hypothesis}"


class SubtitleFile(msgspec.Struct, frozen=True):
    """Subtitles as they were given to `align`."""

    format: str
    content: str


class Alignment(msgspec.Struct, frozen=True, omit_defaults=True):
    """A text set against its recording: one word for each whitespace-separated word of `text`.

    `audio`, `channel`, `track` and `offset` are as in a `Transcript`. `differences` has the most
    severe first. If `subtitles` were aligned, `text` is that of their cues.
    """

    audio: str | None
    duration: float
    text: str
    words: tuple[AlignedWord, ...]
    untranscribed: tuple[Stretch, ...]
    channel: int | tuple[int, ...] | None = None
    track: int | str | None = None
    differences: tuple[Difference, ...] = msgspec.field(default_factory=lambda: ())
    subtitles: SubtitleFile | None = None
    offset: float | None = None


class ScoredUtterance(msgspec.Struct, frozen=True, omit_defaults=True):
    """An utterance's reference and a model's hypothesis, both normalised, and the latter as is."""

    id: str
    speaker: str | None
    reference: str
    hypothesis: str
    written: str = ""


def describe_place(audio: object, offset: float | None) -> str:
    """Where to listen to an utterance."""
    return f"{audio}, at {offset:,.2f} s" if offset is not None else str(audio)


def to_json(record: object) -> str:
    """One line of JSON. The bytes of a file name that is not UTF-8 are escaped, as Python does."""
    line = json.dumps(msgspec.to_builtins(record), ensure_ascii=False, separators=(",", ":"))
    return line.encode(errors="backslashreplace").decode()


Progress = Callable[[str, int, int], None]
"""Told the stage that is running, how much of it is done, and its total."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""
