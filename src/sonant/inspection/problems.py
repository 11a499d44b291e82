"""The problems that an utterance can have."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec


class Problem(msgspec.Struct, frozen=True, gc=False):
    """Something wrong with one utterance.

    Attributes:
        kind: One of those listed in docs/check.md.
        fault: Whether it leaves the utterance out of the clean manifest. If not, it is a note.
        audio, offset: Its recording, and where in that it starts.
    """

    id: str
    kind: str
    message: str
    fault: bool = True
    audio: str = ""
    offset: float | None = None


class Kind(NamedTuple):
    """What is said once of all the problems of a kind."""

    title: str
    advice: str


KINDS = {
    "doubtful_transcript": Kind("Doubtful transcripts", "Listen to them, from the worst down."),
    "wrong_words": Kind("Wrong, missing or extra words", "Listen at the time that each gives."),
    "missing_audio": Kind(
        "Missing audio",
        "Relative paths start at the corpus's folder, or else at the working directory.",
    ),
    "unreadable_audio": Kind("Unreadable audio", "Copy or export it again."),
    "truncated_audio": Kind("Truncated or damaged audio", "Copy or download it again."),
    "silent_audio": Kind("Silent audio", "Check that the right channel and part were exported."),
    "clipped_audio": Kind("Clipped audio", "Export it with less gain, if the original is whole."),
    "duplicate_audio": Kind("Duplicate audio", "Keep one utterance of each recording."),
    "empty_text": Kind("Empty text", "Add the transcripts."),
    "digits": Kind("Digits", "Write numbers and symbols as they are spoken."),
    "rare_characters": Kind("Rare characters", "Respell them: a model cannot learn them."),
    "speaking_rate": Kind("Unlikely speaking rates", "Check that the text is that of the audio."),
    "too_long_for_ctc": Kind("Text too long for CTC", "Such an utterance adds no gradient."),
    "long_audio": Kind("Long audio", "Cut it up with sonant align --clips."),
    "wrong_duration": Kind("Wrong durations", "A large corpus is planned by its stated ones."),
    "valid_overlap": Kind("Overlap with --valid", "It makes validation look better than it is."),
}


def by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """The kinds that occur, in the order of `KINDS`. Within each, the order is kept."""
    groups: dict[str, list[Problem]] = {kind: [] for kind in KINDS}
    for problem in problems:
        groups[problem.kind].append(problem)
    return {kind: group for kind, group in groups.items() if group}
