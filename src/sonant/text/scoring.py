"""Word and character error rates."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import msgspec
from rapidfuzz.distance import Levenshtein

from sonant.errors import CorpusError, UsageError, warn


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


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()
