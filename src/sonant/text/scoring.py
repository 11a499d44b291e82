"""Word and character error rates."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import msgspec
import numpy as np
from rapidfuzz.distance import Levenshtein

from sonant.errors import CorpusError, UsageError, warn

_RESAMPLINGS = 2_000


class Score(msgspec.Struct, frozen=True):
    """Errors summed over a corpus.

    Attributes:
        words: Words in the references.
        substitutions: Reference words that were heard as another word.
        deletions: Reference words that were missed.
        insertions: Words that were heard but are not in the references.
        characters: Code points in the references, the spaces between words included.
        character_errors: The edit distance in code points.
    """

    words: int
    substitutions: int
    deletions: int
    insertions: int
    characters: int
    character_errors: int

    @property
    def wer(self) -> float:
        """Word error rate, as a fraction. Insertions can take it past 1."""
        return (self.substitutions + self.deletions + self.insertions) / self.words

    @property
    def cer(self) -> float:
        """Character error rate, as a fraction."""
        return self.character_errors / self.characters


def score(references: Iterable[str], hypotheses: Iterable[str]) -> Score:
    """Score each hypothesis against its reference, and pool the counts.

    Case and punctuation count, so pass both sides through a `Normalizer` first. Spacing and
    Unicode composition do not. Words heard against an empty reference are insertions, with a
    warning.

    Raises:
        CorpusError: The references have no words at all, so there is no rate.
    """
    if isinstance(references, str) or isinstance(hypotheses, str):
        raise UsageError("score takes two lists of texts. For one pair, pass [text], [text].")
    references, hypotheses = list(references), list(hypotheses)
    if len(references) != len(hypotheses):
        raise UsageError(
            f"score got {len(references)} references and {len(hypotheses)} hypotheses. "
            "Pass one hypothesis for each reference."
        )

    edits: Counter[str] = Counter()
    words = characters = character_errors = num_empty = 0
    for said, heard in zip(map(_words, references), map(_words, hypotheses), strict=True):
        edits.update(edit.tag for edit in Levenshtein.editops(said, heard))
        line = " ".join(said)
        words += len(said)
        characters += len(line)
        character_errors += Levenshtein.distance(line, " ".join(heard))
        num_empty += not said

    if words == 0:
        raise CorpusError(
            "The references have no words, so there is no error rate. "
            "Give the utterances their text."
        )
    if num_empty:
        warn(
            f"Empty references: {num_empty} of {len(references)}. "
            "Any words recognised for them count as insertions."
        )
    return Score(
        words, edits["replace"], edits["delete"], edits["insert"], characters, character_errors
    )


def count_errors(reference: str, hypothesis: str) -> tuple[int, int, int, int]:
    """One utterance's word errors, words, character errors and characters."""
    said, heard = _words(reference), _words(hypothesis)
    line = " ".join(said)
    in_characters = Levenshtein.distance(line, " ".join(heard))
    return Levenshtein.distance(said, heard), len(said), in_characters, len(line)


def align_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Each word that was said beside the one that was heard, with "" where one is missing."""
    said, heard = _words(reference), _words(hypothesis)
    return [
        pair
        for op in Levenshtein.opcodes(said, heard)
        for pair in zip_longest(
            said[op.src_start : op.src_end], heard[op.dest_start : op.dest_end], fillvalue=""
        )
    ]


def bootstrap_interval(errors: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a pooled rate, from resampled utterances (Bisani and Ney, 2004)."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(_RESAMPLINGS):
        drawn = rng.integers(len(errors), size=len(errors))
        rates.append(errors[drawn].sum() / max(1, lengths[drawn].sum()))
    low, high = np.quantile(rates, [0.025, 0.975])
    return float(low), float(high)


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()
