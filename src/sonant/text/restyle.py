"""Giving references the capitals and punctuation that a model wrote for the same speech.

The words of a reference never change. A model that is trained on the result keeps its style, where
it would otherwise learn to write in one case and without a mark.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import regex

from sonant.text.normalizer import SPOKEN_MARKS

# A corpus in which this share of the texts has a style is taken to be written as it is meant.
_STYLED_SHARE = 0.8
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_RUN = rf"[[\w\N{{ZERO WIDTH NON-JOINER}}]--[{_UNSPACED}]]+"
# In a script without spaces, each character with its marks counts as a word.
_WORD = regex.compile(
    rf"((?=\w)[{_UNSPACED}]\p{{M}}*|{_RUN}(?:(?:['’·-]|(?<=\d)[.,:](?=\d)){_RUN})*)", regex.V1
)
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}")


class _Text(NamedTuple):
    """Words, and what lies before each and after the last."""

    words: list[str]
    gaps: list[str]

    @classmethod
    def of(cls, text: str) -> Self:
        parts = _WORD.split(text)
        return cls(parts[1::2], parts[::2])

    def starts_sentence(self, index: int) -> bool:
        return not index or bool(_SENTENCE_END.search(self.gaps[index]))

    def __str__(self) -> str:
        return "".join(map(str.__add__, self.gaps, [*self.words, ""]))


class Lacking(NamedTuple):
    """What a text is to take from the model."""

    case: bool
    punctuation: bool


def find_lacking(texts: Sequence[str], *, case: bool, punctuation: bool) -> list[Lacking]:
    """What each text lacks, of the `case` and the `punctuation` that a model writes."""

    def where_rare(lacks: list[bool], is_written: bool) -> list[bool]:
        is_rare = sum(lacks) > (1 - _STYLED_SHARE) * len(lacks)
        return lacks if is_written and is_rare else [False] * len(lacks)

    one_case = [text.islower() or text.isupper() for text in texts]
    unmarked = [bool(text) and not _marks("".join(_Text.of(text).gaps)).strip() for text in texts]
    return list(map(Lacking, where_rare(one_case, case), where_rare(unmarked, punctuation)))


def ends_sentence(text: str) -> bool:
    """Whether its last character is a full stop, or such a mark of any script."""
    return bool(_SENTENCE_END.match(text[-1:]))


class Restyler:
    """It learns from all the model's `hypotheses` how that writes names and whole sentences.

    Args:
        lower: Lower-cases a word, by the rules of its language.
    """

    def __init__(self, hypotheses: Iterable[str], lower: Callable[[str], str] = str.lower) -> None:
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        capitals, ends = Counter[bool](), Counter[str]()
        for text in filter(lambda text: text.words, map(_Text.of, hypotheses)):
            capitals[text.words[0][0].isupper()] += 1
            ends[_marks(text.gaps[-1]).rstrip()] += 1
            for index, word in enumerate(text.words):
                if not text.starts_sentence(index):
                    forms[lower(word)][word] += 1
        self._lower = lower
        self._forms = {word: counts.most_common(1)[0][0] for word, counts in forms.items()}
        self._capitalizes = capitals[True] > capitals[False]
        self._end = max(ends, key=ends.__getitem__, default="")

    def __call__(self, reference: str, hypothesis: str, lacking: Lacking) -> str:
        """A hypothesis that shares no word with the reference gives way to the usual style."""
        ours, theirs = _Text.of(reference), _Text.of(hypothesis)
        if not ours.words:
            return reference
        partners = self._partners(ours.words, theirs.words)
        if lacking.punctuation:
            ours = self._punctuated(ours, theirs, partners)
        if lacking.case:
            ours = self._cased(ours, theirs, partners)
        return " ".join(str(ours).split())

    def _partners(self, ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
        """For each of our words, the one of theirs that it is aligned with, if any."""
        from rapidfuzz.distance import Levenshtein

        folded = [list(map(self._lower, words)) for words in (ours, theirs)]
        if set(folded[0]).isdisjoint(folded[1]):
            return {}
        return {
            i: j
            for op in Levenshtein.opcodes(*folded)
            for i, j in zip(range(op.src_start, op.src_end), range(op.dest_start, op.dest_end))  # noqa: B905
        }

    def _punctuated(self, ours: _Text, theirs: _Text, partners: dict[int, int]) -> _Text:
        gaps = list(ours.gaps)
        for j, i in self._places(ours.words, theirs.words, partners).items():
            marks = _marks(theirs.gaps[j])
            if 0 < i < len(ours.words) and marks.strip() and not gaps[i].strip():
                gaps[i] = marks if " " in marks or not gaps[i] else gaps[i]  # It joins no words.
        gaps[0] = _marks(theirs.gaps[0]) * bool(partners) + gaps[0]
        gaps[-1] += _marks(theirs.gaps[-1]) if partners else self._end
        return _Text(ours.words, gaps)

    def _places(
        self, ours: Sequence[str], theirs: Sequence[str], partners: dict[int, int]
    ) -> dict[int, int]:
        """For each gap between their words, ours, if that is certain. "$25" may be three words."""
        aligned = {j: i for i, j in partners.items()}
        same = {j: i for j, i in aligned.items() if self._lower(ours[i]) == self._lower(theirs[j])}
        places = {j: i for j, i in aligned.items() if aligned.get(j - 1) == i - 1}
        places |= {j + 1: i + 1 for j, i in same.items()} | same
        return {j: i for j, i in places.items() if 0 < j < len(theirs)}

    def _cased(self, ours: _Text, theirs: _Text, partners: dict[int, int]) -> _Text:
        capitalizes = self._capitalizes or (bool(partners) and theirs.words[0][0].isupper())
        words = []
        for i, word in enumerate(map(self._lower, ours.words)):
            j = partners.get(i)
            written = theirs.words[j] if j is not None else ""
            is_same = j is not None and self._lower(written) == word
            # A capital at the start of a sentence says nothing of the word itself.
            if j is not None and is_same and theirs.starts_sentence(j) == ours.starts_sentence(i):
                form, needs_capital = written, capitalizes and not i and written.islower()
            else:
                form = self._forms.get(word, word)
                needs_capital = ours.starts_sentence(i) and (capitalizes or i > 0)
            if needs_capital:
                form = (ours.words[i][0] if ours.words[i].isupper() else form[0].title()) + form[1:]
            words.append(form)
        return _Text(words, ours.gaps)


def _marks(gap: str) -> str:
    """Its spaces and punctuation, without the signs that are read aloud."""
    return "".join(
        each
        for each in gap
        if each.isspace()
        or (unicodedata.category(each)[0] == "P" and each not in SPOKEN_MARKS + "'")
    )
