"""Finding hotwords in a text as it is written (Aho and Corasick, 1975), and their case."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from sonant.decode.greedy import TimedTokens
from sonant.decode.lexicon import SPACE, Symbols
from sonant.text import Vocabulary

# The state in which a text starts. In state 0, no hotword has begun.
MATCHED_SPACE = 1

_WORD = re.compile(r"[^\W_]+")


class Match(NamedTuple):
    """A state: the longest end of a text that is the start of a hotword, with its space before.

    Attributes:
        parent: The state that leads here, on `symbol`.
        fallback: The state of the next longest such end, to try when this one leads nowhere.
        credit: A share of the bonus, which keeps a partial match in the beam until it fails.
        reward: The bonuses of the hotwords that end here, with their space after.
    """

    parent: int
    symbol: int
    fallback: int
    credit: float
    reward: float


def hotword_automaton(bonuses: Mapping[Symbols, float]) -> list[Match]:
    """The states for hotwords that earn these bonuses."""
    rewards = {(SPACE, *hotword, SPACE): bonus for hotword, bonus in bonuses.items()}
    credits: dict[Symbols, float] = {(): 0, (SPACE,): 0}
    for pattern, bonus in rewards.items():
        for length in range(2, len(pattern)):
            share = (length - 1) / (len(pattern) - 2)
            credits[pattern[:length]] = max(credits.get(pattern[:length], 0), share * bonus)
        credits.setdefault(pattern, 0)
    ids = {start: id for id, start in enumerate(sorted(credits, key=len))}
    states = [Match(0, 0, 0, 0, 0)]
    for start in list(ids)[1:]:
        ends = (start[n:] for n, symbol in enumerate(start) if n and symbol == SPACE)
        fallback = next((ids[end] for end in ends if end in ids), 0)
        credit = max(credits[start], states[fallback].credit)
        reward = rewards.get(start, 0) + states[fallback].reward
        states.append(Match(ids[start[:-1]], start[-1], fallback, credit, reward))
    return states


class HotwordCase:
    """Writes hotwords in the case that they were typed in, since a search matches any case.

    A word that was typed in lower case keeps the model's first capital, or stays all capitals.
    A model that lacks the typed letters, as one of lower case does, keeps its own.
    """

    def __init__(self, hotwords: Iterable[str], vocabulary: Vocabulary) -> None:
        self._vocabulary, letters = vocabulary, set(map(vocabulary.spell, range(len(vocabulary))))
        typed = (_WORD.findall(unicodedata.normalize("NFC", hotword)) for hotword in hotwords)
        self._typed = {
            tuple(map(str.lower, words)): words
            for words in typed
            if letters.issuperset("".join(words))
        }
        self._lengths = sorted({len(words) for words in self._typed})

    def __call__(self, timed: TimedTokens) -> TimedTokens:
        """A token that changes may become several, which share its frames."""
        spelled = [self._vocabulary.spell(token) for token in timed.tokens.tolist()]
        letters, tokens, counts = iter(self._recased("".join(spelled))), list[int](), []
        for token, before in zip(timed.tokens.tolist(), spelled, strict=True):
            after = "".join(islice(letters, len(before)))
            tokens += (split := [token] if after == before else self._vocabulary.split(after))
            counts.append(len(split))
        return TimedTokens(np.array(tokens, np.int32), *(each.repeat(counts) for each in timed[1:]))

    def _recased(self, text: str) -> list[str]:
        letters, words = list(text), list(_WORD.finditer(text))
        for length, first in product(self._lengths, range(len(words))):
            found = words[first : first + length]
            typed = self._typed.get(tuple(word[0].lower() for word in found), ())
            for word, wanted in zip(found, typed, strict=False):
                if wanted.islower():
                    wanted = word[0] if word[0].isupper() else word[0][0] + wanted[1:]
                if len(wanted) == len(word[0]):
                    letters[word.start() : word.end()] = wanted
        return letters
