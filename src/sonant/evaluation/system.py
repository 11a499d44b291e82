"""What scoring asks of a recogniser, a voice or a file of hypotheses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sonant.evaluation.normalization import Normalization
from sonant.records import Progress, ScoredUtterance, Utterance
from sonant.text import Normalizer


class Hypotheses(NamedTuple):
    """The scored utterances, why each of the rest failed, and more fields of `Evaluation`."""

    scored: list[ScoredUtterance]
    failed: dict[str, str]
    audio_seconds: float
    fields: dict[str, Any]


class System(NamedTuple):
    """Something that gives a hypothesis for each utterance.

    Attributes:
        facts: What a report says of it. The first is its name.
        language: That of the utterances that name none.
        languages: Those that it has, if it lists them.
        normalizer: Its own, if it is a model.
        if_all_fail: The error, with a place for the corpus's name.
        speak: For a voice, the samples of a text and their rate, which a report plays.
    """

    run: Callable[[Sequence[Utterance], Normalization, Progress], Hypotheses]
    facts: dict[str, str]
    language: str | None
    languages: Sequence[str] = ()
    normalizer: Normalizer | None = None
    if_all_fail: str = "No utterance of {corpus} could be scored."
    speak: Callable[[str], tuple[Any, int]] | None = None
