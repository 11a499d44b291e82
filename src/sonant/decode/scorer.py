"""What a language model and hotwords add to the score of a text, as it is written.

The CTC search also has it in C++, as `native/scorer.cc`, which this follows step for step.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from sonant.decode.hotwords import MATCHED_SPACE, Match
from sonant.decode.lexicon import SPACE, Lexicon, Symbols
from sonant.decode.ngram_tables import END, START, UNKNOWN, History

_FLOOR = -99  # Nothing is impossible, so that the beam never empties.
_CACHED_SCORES = 1 << 16


class Text(NamedTuple):
    """What a scorer keeps of the text so far."""

    finished: int = 0  # A hash of the finished words.
    word: Symbols = ()
    history: History = (START,)
    match: int = MATCHED_SPACE
    score: float = 0
    outlook: float = 0  # The score, and an estimate for what is unfinished.


class Scorer:
    """Scores a text token by token. `tokens` has the symbols that each one writes."""

    def __init__(
        self,
        lexicon: Lexicon | None,
        lm_weight: float,
        word_bonus: float,
        matches: Sequence[Match],
        tokens: Sequence[Symbols],
    ) -> None:
        self._lexicon, self._weight, self._bonus = lexicon, lm_weight * math.log(10), word_bonus
        self._matches, self._tokens = matches, tokens
        self._edges = {(match.parent, match.symbol): id for id, match in enumerate(matches)}
        if lexicon:
            cached = functools.lru_cache(_CACHED_SCORES)
            self._step = cached(functools.partial(lexicon.table.step, floor=_FLOOR))
            self._spelled = cached(
                lambda stem: lexicon.unknown_log_share + float(lexicon.spelling.score(stem).sum())
            )
            self._mass = cached(lexicon.mass)

    def extended(self, text: Text, token: int) -> Text:
        """`text`, and what a token writes."""
        text = functools.reduce(self._write, self._tokens[token], text)
        outlook = text.score + self.credit(text)
        if self._lexicon and text.word:
            ahead = self._spelled(text.word)
            if mass := self._mass(text.word):
                ahead = math.log10(mass + 10**ahead)
            outlook += self._weight * ahead + self._bonus
        return text._replace(outlook=outlook)

    def ended(self, text: Text) -> Text:
        """`text` with nothing to follow, so that its outlook is its final score."""
        text = self._write(text, SPACE)
        end = self._step(text.history, END)[0] if self._lexicon else 0
        return text._replace(outlook=text.score + self._weight * end)

    def credit(self, text: Text) -> float:
        """The part of the outlook that is lost unless a hotword that has begun is finished."""
        return self._matches[text.match].credit

    def _write(self, text: Text, symbol: int) -> Text:
        finished, word, history, match, score, _ = text
        if symbol == SPACE and not word:
            return text
        if symbol == SPACE and self._lexicon:
            id, _ = self._lexicon.words.get(word, (UNKNOWN, 0))
            # Speech has no sentence markers, so one ends wherever that makes a word likelier.
            first, afresh = self._step((START,), id)
            with_break = (self._step(history, END)[0] + first, afresh)
            log_prob, history = max(self._step(history, id), with_break, key=lambda pair: pair[0])
            if id == UNKNOWN:
                log_prob += self._spelled((*word, SPACE)) - self._step((), UNKNOWN)[0]
            score += self._weight * log_prob + self._bonus
        while match and (match, symbol) not in self._edges:
            match = self._matches[match].fallback
        match = self._edges.get((match, symbol), 0)
        finished, word = (
            (hash((finished, word)), ()) if symbol == SPACE else (finished, (*word, symbol))
        )
        return Text(finished, word, history, match, score + self._matches[match].reward)
