"""Ranking transcripts by how far they are from a recogniser's hypotheses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, groupby
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein, Prefix

from sonant.decode.align.differences import find_differences
from sonant.decode.align.matching import keys_of, match_words
from sonant.errors import AudioError, warn
from sonant.inspection.problems import Problem
from sonant.records import Difference, Progress, Transcript, Utterance
from sonant.text.annotations import find_annotations
from sonant.text.languages import find_english
from sonant.text.scoring import as_written
from sonant.text.scoring_normalizers import normalize_basic
from sonant.text.spoken_forms import likely_languages
from sonant.text.tags import remove_tags

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer

# Added to the length, so that one wrong word alone does not outrank a wrong sentence.
_PRIOR_CHARACTERS = 10
# How far a misfit is above the corpus's median: at least this, and so many median deviations.
_DOUBTFUL, _WRONG = (0.15, 3), (0.3, 5)
# A median past this says more of the model than of the transcripts.
_USELESS_MEDIAN = 0.4
_TRUSTED_MEDIAN, _SURE_WORDS = 0.08, 3
_QUOTED_CHARACTERS, _QUOTED_DIFFERENCES = 100, 3
_DIGIT = re.compile(r"\d")
# The most that a number takes to spell: "quatre-vingt-dix-sept", and then "pour cent" for its %.
_LETTERS_IN_A_DIGIT, _LETTERS_IN_A_UNIT = 10, 8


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
    """The edit distance as a share of the longer text.

    Spaces do not count. Nor does a number that one text has in digits and the other in words.
    """
    words = text.split(), hypothesis.split()
    first, second = map("".join, words)
    distance = Levenshtein.distance(first, second)
    if _DIGIT.search(first + second):
        distance -= sum(_spelled_out(*each) for each in _differences(*words))
    return max(distance, 0) / (max(len(first), len(second)) + _PRIOR_CHARACTERS)


def _differences(first: list[str], second: list[str]) -> Iterator[tuple[str, str]]:
    """Each run of words in which two texts differ, without its spaces."""
    for is_equal, run in groupby(Levenshtein.opcodes(first, second), lambda op: op.tag == "equal"):
        if not is_equal:
            ops = list(run)
            yield (
                "".join(first[ops[0].src_start : ops[-1].src_end]),
                "".join(second[ops[0].dest_start : ops[-1].dest_end]),
            )


def _spelled_out(first: str, second: str) -> int:
    """How much of their distance goes if the digits of one stand for any letters of the other.

    So no language's numbers need be known, nor whether 1984 was read as a year or digit by digit.
    """
    if _DIGIT.search(second):
        first, second = second, first
    letters, num_digits = _DIGIT.subn("", first)
    if not num_digits or _DIGIT.search(second) or len(second) <= len(letters):
        return 0
    spelled = min(len(second) - len(letters), _LETTERS_IN_A_DIGIT * num_digits + _LETTERS_IN_A_UNIT)
    return Levenshtein.distance(first, second) - (Levenshtein.distance(letters, second) - spelled)


def rank(
    model: "Recognizer", utterances: Sequence[Utterance], *, progress: Progress
) -> tuple[list[RankedTranscript], dict[str, list[Difference]]]:
    """Transcribe the utterances, and sort them with the largest misfit first.

    It also gives, by id, the places where a text is likely to be wrong.
    """

    def normalize(text: str, language: str | None) -> str:
        if model.normalizer.remove_punctuation:
            return model.normalizer(text)
        return as_written(normalize_basic(text, language))

    ranking, differences = [], {}
    progress("Transcribing", 0, len(utterances))
    if "en" in model.languages:
        utterances = _mark_english(utterances)
    results = zip(utterances, model.transcribe_all(utterances), strict=True)
    for done, (each, result) in enumerate(results, 1):
        if isinstance(result, AudioError):
            warn(f"Not ranking {each.id}: {result}")
        else:
            text, hypothesis = (normalize(t, each.language) for t in (each.text or "", result.text))
            ranking.append(
                RankedTranscript(each.id, round(misfit(text, hypothesis), 4), text, hypothesis)
            )
            if found := _find_differences(each, result, model):
                differences[each.id] = found
        progress("Transcribing", done, len(utterances))
    return sorted(ranking, key=lambda fit: -fit.misfit), differences


def _find_differences(
    utterance: Utterance, result: Transcript, model: "Recognizer"
) -> list[Difference]:
    text = remove_tags(utterance.text or "")
    languages = likely_languages(text, utterance.language or result.language, model.languages)
    words, written = text.split(), [word.word for word in result.words]
    matching = match_words(words, written, languages=languages, annotations=find_annotations(text))
    found = find_differences(matching, words, result.words, languages=languages)
    placed = (replace(x, start=max(x.start, utterance.offset or 0)) for x in found)
    return sorted(placed, key=lambda each: -each.severity)


def _mark_english(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Without a language, a multilingual model may write spelled letters in another script."""
    unnamed = [each for each in utterances if each.language is None]
    english = set(compress(unnamed, find_english([each.text or "" for each in unnamed])))
    return [replace(each, language="en") if each in english else each for each in utterances]


def fit_problems(
    ranking: Sequence[RankedTranscript], differences: Mapping[str, Sequence[Difference]]
) -> Iterator[Problem]:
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
    # Only a model that gets most texts right can be believed about a few words.
    worst = [
        (x.id, differences[x.id]) for x in ranking if x.id in differences and x.misfit <= wrong
    ]
    for id, found in sorted(worst, key=lambda each: -each[1][0].severity) * (
        median <= _TRUSTED_MEDIAN
    ):
        message = ". ".join(each.describe() for each in found[:_QUOTED_DIFFERENCES])
        yield Problem(id, "wrong_words", f"{message}.", any(map(_is_sure, found)))


def _is_sure(difference: Difference) -> bool:
    """A recogniser may get any word wrong, but seldom leaves out or makes up several in a row."""
    sizes = [
        sum(len(keys_of(x)) for x in each.split())
        for each in (difference.text, difference.hypothesis)
    ]
    letters = abs(len(difference.text) - len(difference.hypothesis))
    return abs(sizes[0] - sizes[1]) >= _SURE_WORDS and letters >= 3 * _SURE_WORDS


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
