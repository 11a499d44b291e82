"""Ranking transcripts by how far they are from a recogniser's hypotheses."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from sonant.errors import AudioError, warn
from sonant.inspection.problems import Problem
from sonant.records import Progress, Utterance

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer

# Added to the length, so that one wrong word alone does not outrank a wrong sentence.
_PRIOR_CHARACTERS = 10
# How far a misfit is above the corpus's median: at least this, and so many median deviations.
_DOUBTFUL, _WRONG = (0.15, 3), (0.3, 5)
# A median past this says more of the model than of the transcripts.
_USELESS_MEDIAN = 0.4
_QUOTED_CHARACTERS = 100


class RankedTranscript(msgspec.Struct, frozen=True, gc=False):
    """A transcript beside a model's hypothesis, both normalised.

    Attributes:
        misfit: From 0, for the same characters, to nearly 1, for none in common.
        heard: The hypothesis. This is its key in the JSON output.
    """

    id: str
    misfit: float
    text: str
    heard: str


def misfit(text: str, hypothesis: str) -> float:
    """The edit distance as a share of the longer text. Spaces do not count."""
    first, second = text.replace(" ", ""), hypothesis.replace(" ", "")
    return Levenshtein.distance(first, second) / (max(len(first), len(second)) + _PRIOR_CHARACTERS)


def rank(
    model: "Recognizer", utterances: Sequence[Utterance], *, progress: Progress
) -> list[RankedTranscript]:
    """Transcribe the utterances, and sort them with the largest misfit first."""
    ranking = []
    progress("Transcribing", 0, len(utterances))
    results = zip(utterances, model.transcribe_all(utterances), strict=True)
    for done, (each, result) in enumerate(results, 1):
        if isinstance(result, AudioError):
            warn(f"Not ranking {each.id}: {result}")
        else:
            text, hypothesis = model.normalizer(each.text or ""), model.normalizer(result.text)
            ranking.append(
                RankedTranscript(each.id, round(misfit(text, hypothesis), 4), text, hypothesis)
            )
        progress("Transcribing", done, len(utterances))
    return sorted(ranking, key=lambda fit: -fit.misfit)


def fit_problems(ranking: Sequence[RankedTranscript]) -> Iterator[Problem]:
    """Those that stand out from the model's own errors, in the order of the ranking."""
    if not ranking:
        return
    misfits = np.array([fit.misfit for fit in ranking])
    median = float(np.median(misfits))
    deviation = float(np.median(np.abs(misfits - median)))
    doubtful, wrong = (median + max(gap, count * deviation) for gap, count in (_DOUBTFUL, _WRONG))
    if median > _USELESS_MEDIAN:
        warn(
            "Most transcripts are far from the model's hypotheses (a median misfit of "
            f"{median:.2f}), so the ranking says little. Give --model one that knows this "
            "language, or check that the texts have not shifted by a row."
        )
    for fit in ranking:
        if fit.misfit > doubtful:
            yield Problem(fit.id, "doubtful_transcript", describe_fit(fit), fit.misfit > wrong)


def describe_fit(fit: RankedTranscript) -> str:
    """Both texts, from a little before the word at which they first differ."""
    same = Prefix.similarity(fit.text, fit.heard)
    start = fit.text.rfind(" ", 0, max(same - _QUOTED_CHARACTERS // 4, 0)) + 1
    text, hypothesis = (
        "…" * (start > 0)
        + each[start:][:_QUOTED_CHARACTERS]
        + "…" * (len(each) > start + _QUOTED_CHARACTERS)
        for each in (fit.text, fit.heard)
    )
    return f'Misfit {fit.misfit:.2f}. The text is "{text}", and the model writes "{hypothesis}".'
