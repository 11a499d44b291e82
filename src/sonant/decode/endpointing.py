"""Endpointing: cutting an endless run of frames into phrases, each with a search of its own.

Where a phrase ends follows from the frames alone, never from how they arrive.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sonant.decode.beam import Search
from sonant.decode.greedy import GreedySearch, Hypothesis
from sonant.decode.words import FrameTiming, Timeline, spans_of, timed_words
from sonant.records import Word
from sonant.text import Vocabulary

# With no pause, a phrase ends between words after this long, and anywhere after twice as long.
_LONGEST_SECONDS = 30
# The levels before a phrase that its first word may reach into.
_EARLIER_SECONDS = 1.0


class Phrase(NamedTuple):
    """The words of the best hypothesis, and the hypotheses in order."""

    words: tuple[Word, ...]
    hypotheses: list[Hypothesis]


class Endpointer:
    """Ends a phrase once the likeliest tokens have had no letter for `pause_seconds`.

    A phrase lists `n_best` hypotheses, and `offset` is added to all times.
    """

    def __init__(
        self,
        start_search: Callable[[], GreedySearch | Search],
        vocabulary: Vocabulary,
        timing: FrameTiming,
        pause_seconds: float,
        *,
        offset: float = 0,
        n_best: int = 1,
    ) -> None:
        self._start_search, self._vocabulary, self._timing = start_search, vocabulary, timing
        self._offset, self._n_best = offset, n_best
        self._pause, self._longest, self._earlier = (
            max(1, round(seconds / timing.frame_seconds))
            for seconds in (pause_seconds, _LONGEST_SECONDS, _EARLIER_SECONDS)
        )
        self._search, self._levels = start_search(), list[np.ndarray]()
        self._start = self._end = self._quiet = 0
        self._token, self._seconds, self._last_end = -1, 0.0, 0.0

    def push(
        self,
        log_probs: Float[np.ndarray, "frames tokens"],
        levels: Float[np.ndarray, "frames parts"],
        seconds: float,
    ) -> list[Phrase]:
        """The phrases that these frames end. `seconds` is the audio read so far."""
        phrases, done, self._seconds = [], 0, seconds
        for end in self._ends(log_probs.argmax(axis=1).tolist()):
            self._take(log_probs[done:end], levels[done:end])
            phrases.append(self.finish())
            done = end
        self._take(log_probs[done:], levels[done:])
        return phrases

    @property
    def revises(self) -> bool:
        """Whether later frames may change any word of the open phrase, and not only its last."""
        return not isinstance(self._search, GreedySearch)

    def text(self) -> str:
        """That of the open phrase. It costs much less than its words' times."""
        return self._vocabulary.decode(self._search.hypotheses(1)[0].spikes.tokens.tolist())

    def current(self) -> Phrase:
        """The open phrase, as if the audio ended here."""
        found, frame_seconds = self._search.hypotheses(self._n_best), self._timing.frame_seconds
        if not len((tokens := found[0].spikes).tokens):
            return Phrase((), found)
        levels = np.concatenate(self._levels)
        first = self._end - len(levels)
        shift, origin = self._start - first, first * frame_seconds
        tokens = tokens._replace(starts=tokens.starts + shift, ends=tokens.ends + shift)
        duration = min(self._end * frame_seconds, self._seconds) - origin
        timeline = Timeline(self._timing, duration, levels, self._offset + origin)
        words = tuple(
            Word(w.word, max(w.start, self._last_end), max(w.end, self._last_end), w.confidence)
            for w in timed_words(spans_of(tokens, self._vocabulary), timeline)
        )
        return Phrase(words, found)

    def finish(self) -> Phrase:
        """End the open phrase, and begin the next."""
        phrase = self.current()
        self._last_end = phrase.words[-1].end if phrase.words else self._last_end
        self._levels = [np.concatenate(self._levels)[-self._earlier :]] if self._levels else []
        self._search, self._start = self._start_search(), self._end
        return phrase

    def _take(self, log_probs: np.ndarray, levels: np.ndarray) -> None:
        self._search.push(log_probs)
        self._levels.append(levels)
        self._end += len(levels)

    def _ends(self, path: list[int]) -> Iterator[int]:
        length = self._end - self._start
        for index, token in enumerate(path):
            spelling, is_new = self._vocabulary.spell(token), token != self._token
            self._token = token
            begins_a_word = is_new and spelling[:1].isspace()
            if length >= self._longest * (1 if begins_a_word else 2):
                yield index
                length = 0
            self._quiet, length = 0 if spelling.strip() else self._quiet + 1, length + 1
            if self._quiet == self._pause:
                yield index + 1
                self._quiet = length = 0
