"""Word and character error rates."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import msgspec

from sonant.errors import CorpusError, UsageError, warn

# Parts two words where the script writes no space, so it is not a character that CER counts.
# It is ASCII's unit separator, which `str.split` takes for white space.
WORD_BREAK = "\x1f"


class Score(msgspec.Struct, frozen=True):
    """The errors of an utterance, or their sums over a corpus.

    Attributes:
        words: Words in the references.
        substitutions: Reference words that were recognised as another word.
        deletions: Reference words that were missed.
        insertions: Words of the hypotheses that are not in the references.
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
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float:
        """Word error rate, as a fraction. Insertions can take it past 1."""
        return self.errors / self.words

    @property
    def cer(self) -> float:
        """Character error rate, as a fraction."""
        return self.character_errors / self.characters


def score(references: Iterable[str], hypotheses: Iterable[str]) -> Score:
    """Score each hypothesis against its reference, and pool the counts.

    Case and punctuation count, so pass both sides through a `Normalizer` first. Spacing and
    Unicode composition do not. A hypothesis whose reference is empty counts as insertions, with a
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

    scores = list(map(score_utterance, references, hypotheses))
    if not any(each.words for each in scores):
        raise CorpusError(
            "The references have no words, so there is no error rate. "
            "Give the utterances their text."
        )
    if num_empty := sum(not each.words for each in scores):
        warn(
            f"Empty references: {num_empty} of {len(references)}. "
            "Any words recognised for them count as insertions."
        )
    return pool(scores)


def pool(scores: Iterable[Score]) -> Score:
    """The sums of one or more utterances' counts."""
    return Score(*map(sum, zip(*map(msgspec.structs.astuple, scores), strict=True)))


def score_utterance(reference: str, hypothesis: str) -> Score:
    """The counts of one pair. If the reference is empty, they give no rates."""
    from rapidfuzz.distance import Levenshtein  # Late, since it is slow to import.

    ref, hyp = _words(reference), _words(hypothesis)
    edits, line = Counter(edit.tag for edit in Levenshtein.editops(ref, hyp)), as_written(reference)
    in_characters = Levenshtein.distance(line, as_written(hypothesis))
    return Score(
        len(ref), edits["replace"], edits["delete"], edits["insert"], len(line), in_characters
    )


def align_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Pairs of a reference word and its hypothesis word, with "" where one is missing."""
    from rapidfuzz.distance import Levenshtein

    ref, hyp = _words(reference), _words(hypothesis)
    return [
        pair
        for op in Levenshtein.opcodes(ref, hyp)
        for pair in zip_longest(
            ref[op.src_start : op.src_end], hyp[op.dest_start : op.dest_end], fillvalue=""
        )
    ]


def as_written(text: str) -> str:
    """The characters that CER counts: in NFC, with single spaces and no `WORD_BREAK`."""
    return " ".join(_words(text.replace(WORD_BREAK, "")))


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()
