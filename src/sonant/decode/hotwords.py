"""An automaton that finds hotwords in a text as it is written (Aho and Corasick, 1975)."""

from collections.abc import Mapping
from typing import NamedTuple

from sonant.decode.lexicon import SPACE, Symbols

# The state in which a text starts. In state 0, no hotword has begun.
MATCHED_SPACE = 1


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
