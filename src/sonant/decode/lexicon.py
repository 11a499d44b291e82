"""How a model's tokens spell the words of a language model, and words that it lacks."""

import bisect
import copy
import functools
import math
import statistics
from collections.abc import Iterable
from itertools import accumulate, chain, groupby
from typing import Self

import numpy as np

from sonant.decode import kneser_ney
from sonant.decode.ngram import LanguageModel
from sonant.decode.ngram_tables import END, MARKERS, START, Table, new_table
from sonant.errors import LanguageModelError, UsageError, warn
from sonant.text import Normalizer, Vocabulary

# A text as ids of characters. They are the words of the spelling model, whose sentences are words.
Symbols = tuple[int, ...]
SPACE = END

_SPELLING_ORDER = 4
_MAX_SPELLING_WORDS = 30_000
_MAX_UNKNOWN_SHARE = 0.5
_MIN_UNKNOWN_SHARE = 1e-4
_MIN_SPELLED_SHARE = 0.5


class Alphabet:
    """The normalised characters of a model: their ids, `symbols`, and what its `tokens` write."""

    def __init__(
        self, vocabulary: Vocabulary, normalizer: Normalizer, lm: LanguageModel | None
    ) -> None:
        self.normalizer = normalizer
        # Between digits a token keeps its spaces and apostrophes.
        written = [normalizer(f"0{vocabulary.spell(id)}0")[1:-1] for id in range(len(vocabulary))]
        characters = sorted(set(chain(*written)) - {" "})
        self.symbols = {" ": SPACE} | {c: id for id, c in enumerate(characters, len(MARKERS))}
        # In a script without spaces each character is a word, unless the LM has longer ones.
        spaced = any(" " in vocabulary.spell(id) for id in range(len(vocabulary)))
        self._by_character = not spaced and (
            lm is None or statistics.median(map(len, lm.words[len(MARKERS) :] or "-")) == 1
        )
        self.tokens = [self.spell(text) + (SPACE,) * self._by_character for text in written]

    def spell(self, text: str) -> Symbols:
        """The symbols of a normalised text. A KeyError names a character that has none."""
        return tuple(map(self.symbols.__getitem__, " ".join(text) if self._by_character else text))

    def spell_hotword(self, hotword: str) -> Symbols:
        if not (text := self.normalizer(hotword)):
            raise UsageError(f"The hotword {hotword!r} has no letters. Remove it.")
        try:
            return self.spell(text)
        except KeyError as error:
            raise UsageError(
                f"The model cannot write the hotword {hotword!r}: it has no token for {error}. "
                "Leave that out, or spell the word as it sounds with the model's letters."
            ) from None


class Lexicon:
    """The words of a language model that an alphabet can spell, and a model of all others.

    A word that the language model lacks has the probability

        P(<unk> | history) / P(<unk>) * unknown share * P(its spelling)

    so the value of <unk> itself, on which estimators differ widely, cancels.

    Attributes:
        words: The id and the probability, out of context, for each spelling. Where words differ
            only in what the normaliser removes, the likeliest stands for them all.
        spelling: An n-gram model of the characters of those words.
        unknown_log_share: log10 of the chance, out of context, that a word is none of them.
    """

    def __init__(self, lm: LanguageModel, alphabet: Alphabet) -> None:
        self.table = lm.table
        ids = range(len(MARKERS), len(lm.words))
        probs = 10 ** lm.table.score(ids, in_context=False)
        self.words: dict[Symbols, tuple[int, float]] = {}
        unspelled = []
        for index in np.argsort(-probs, kind="stable").tolist():
            word = lm.words[ids[index]]
            try:
                symbols = alphabet.spell(alphabet.normalizer(word))
            except KeyError:
                symbols = ()
            if symbols and SPACE not in symbols:
                self.words.setdefault(symbols, (ids[index], float(probs[index])))
            else:
                unspelled.append(word)
        self._check_coverage(lm, unspelled)
        stride = math.ceil(len(self.words) / _MAX_SPELLING_WORDS)
        self.spelling = _spelling_model(list(self.words)[::stride], alphabet)
        # After Good and Turing, unseen words weigh about as much as the rare ones, which are most.
        share = np.clip(len(probs) * np.median(probs), _MIN_UNKNOWN_SHARE, _MAX_UNKNOWN_SHARE)
        self.unknown_log_share = math.log10(share)

    def penalized(self, penalty: float) -> Self:
        """A copy in which an unknown word is less likely by `penalty`, in natural logarithms."""
        other = copy.copy(self)
        other.unknown_log_share -= penalty / math.log(10)
        return other

    def spelling_cost(self, text: Symbols, penalty: float) -> float:
        """What the unknown words of `text` lose by being spelled out, in natural logarithms."""
        words = (tuple(run) for is_space, run in groupby(text, SPACE.__eq__) if not is_space)
        scores = (self.spelling.score([*w, SPACE]).sum() for w in words if w not in self.words)
        return float(sum(penalty - math.log(10) * score for score in scores))

    def mass(self, stem: Symbols) -> float:
        """The probability, out of context, of all the known words that start with `stem`."""
        words, totals = self._in_order
        after = (*stem[:-1], stem[-1] + 1)
        return totals[bisect.bisect_left(words, after)] - totals[bisect.bisect_left(words, stem)]

    @functools.cached_property
    def _in_order(self) -> tuple[list[Symbols], list[float]]:
        words = sorted(self.words)
        return words, list(accumulate((self.words[word][1] for word in words), initial=0.0))

    def _check_coverage(self, lm: LanguageModel, unspelled: list[str]) -> None:
        total = len(lm.words) - len(MARKERS)
        examples = ", ".join(repr(word[:40]) for word in unspelled[:3])
        fix = "Use a language model of words in the recogniser's language and script."
        if not self.words:
            raise LanguageModelError(f"The model can spell no word of {lm.path}. {fix}")
        if total - len(unspelled) < _MIN_SPELLED_SHARE * total:
            warn(
                f"The model cannot spell {len(unspelled):,} of the {total:,} words of {lm.path}, "
                f"such as {examples}. {fix}"
            )


def _spelling_model(words: Iterable[Symbols], alphabet: Alphabet) -> Table:
    ids = np.fromiter(chain.from_iterable((START, *word, END) for word in words), np.int32)
    names = [*MARKERS, *map(str, range(len(alphabet.symbols) - 1))]
    levels = kneser_ney.estimate(ids, len(names), _SPELLING_ORDER)
    table = new_table(len(levels))
    for order, level in enumerate(levels, start=1):
        for lines in kneser_ney.arpa_lines(level, names):
            table.add(order, lines)
    return table
