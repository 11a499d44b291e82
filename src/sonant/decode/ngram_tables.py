"""The n-grams of a back-off model, held natively or in Python. Logarithms are to base 10."""

import ctypes
import math
import re
from collections.abc import Sequence

import numpy as np

from sonant.decode import library
from sonant.decode.library import Handle

MAX_ORDER = 8
# Every model has these words, with these ids.
MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)

History = tuple[int, ...]

_NUMBER = re.compile(rb"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_MINUS_INFINITY = (b"-inf", b"-Inf", b"-Infinity")
_LARGEST = 1e30


def parse_entry(line: bytes, order: int) -> tuple[float, list[str], float]:
    """The log-probability, words and backoff on a line. A ValueError says what is wrong with it."""
    fields = line.split()
    if not order < len(fields) <= order + 2:
        raise ValueError(f"not a log-probability, a {order}-gram and an optional backoff")
    numbers = [fields[0], *fields[order + 1 :]]
    for text in numbers:
        if not (
            text in _MINUS_INFINITY or (_NUMBER.fullmatch(text) and abs(float(text)) < _LARGEST)
        ):
            raise ValueError(f"{text.decode()[:40]!r} stands where a logarithm should")
    log_prob, backoff, *_ = *map(float, numbers), 0.0
    if log_prob > 0:
        raise ValueError(f"the log-probability {log_prob:g} is above 0")
    return log_prob, [word.decode() for word in fields[1 : order + 1]], backoff


class PythonTable:
    """The plain form of `native/ngrams.h`."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._ids = {marker: id for id, marker in enumerate(MARKERS)}
        self._log_probs: dict[History, float] = {}
        self._backoffs: dict[History, float] = {}  # Of every n-gram and every context.

    def add(self, order: int, text: bytes, start: int = 0) -> tuple[int, int]:
        """Add the lines from `start` on, up to one that is not an n-gram of known words.

        Returns how many n-grams there were, and where they end. Of repeats, the first counts.
        """
        count = 0
        for line in text[start:].splitlines(keepends=True):
            if not line.isspace():
                try:
                    log_prob, words, backoff = parse_entry(line, order)
                    if order == 1:
                        self._ids.setdefault(words[0], len(self._ids))
                    gram = tuple(self._ids[word] for word in words)
                except (ValueError, KeyError):
                    break
                self._log_probs.setdefault(gram, float(np.float32(log_prob)))
                for length in range(1, order + 1):
                    self._backoffs.setdefault(gram[:length], backoff if length == order else 0)
                count += 1
            start += len(line)
        return count, start

    def words(self) -> list[str]:
        """In order of id."""
        return list(self._ids)

    def score(self, ids: Sequence[int], *, in_context: bool = True) -> np.ndarray:
        """Of each word in a sentence that has begun, or on its own. NaN for an absent marker."""
        history: History = (START,)
        log_probs = np.empty(len(ids))
        for place, id in enumerate(ids):
            log_probs[place], history = self.step(history if in_context else (), id)
        return log_probs

    def step(self, history: History, word: int, floor: float = -math.inf) -> tuple[float, History]:
        """The word's log-probability, with no term below `floor`, and the history after it."""
        gram = (*history, word)[-self._order :]
        suffixes = [gram[n:] for n in range(len(gram))]
        after = next((s for s in suffixes if len(s) < self._order and s in self._backoffs), ())
        backed_off = 0.0
        for suffix in suffixes:
            if suffix in self._log_probs:
                return backed_off + max(self._log_probs[suffix], floor), after
            backed_off += max(self._backoffs.get(suffix[:-1], 0), floor)
        return math.nan, after


class NativeTable(Handle):
    """As `PythonTable`, in 24 to 32 bytes for each n-gram."""

    def __init__(self, order: int) -> None:
        super().__init__("ngrams", order)
        self._order = order

    def add(self, order: int, text: bytes, start: int = 0) -> tuple[int, int]:
        end = ctypes.c_int64(start)
        return self.call("add", order, text, len(text), ctypes.byref(end)), end.value

    def words(self) -> list[str]:
        return self.read("words").decode().split("\n")[:-1]

    def score(self, ids: Sequence[int], *, in_context: bool = True) -> np.ndarray:
        log_probs = np.empty(len(ids))
        self.call("score", np.array(ids, np.uint32), len(ids), in_context, log_probs)
        return log_probs

    def step(self, history: History, word: int, floor: float = -math.inf) -> tuple[float, History]:
        """`history` is empty, starts a sentence, or has as many words as the order can use."""
        gram = (*history, word)
        log_prob = self.score(gram[1:] if gram[0] == START else gram, in_context=bool(history))[-1]
        return max(float(log_prob), floor), gram[max(0, len(gram) + 1 - self._order) :]


Table = PythonTable | NativeTable


def new_table(order: int) -> Table:
    return NativeTable(order) if library.native() else PythonTable(order)
