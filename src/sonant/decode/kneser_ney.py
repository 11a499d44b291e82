"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), and its ARPA text.

    P(w | h) = (c(hw) - D(c(hw))) / c(h) + backoff(h) P(w | h without its first word)

Below the top order, c counts the distinct words seen before an n-gram, unless that starts a
sentence. The 1-grams back off to a uniform choice of word, which is all that <unk> gets.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sonant.decode.ngram_tables import START

# For counts of 0, 1, 2 and more, where the counts of counts give no estimate.
_FIXED_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
_NEVER = -99
_BLOCK_LINES = 50_000


class Level(NamedTuple):
    """The n-grams of one order. Logarithms are to base 10."""

    grams: Int[np.ndarray, "count order"]
    log_probs: Float[np.ndarray, " count"]
    backoffs: Float[np.ndarray, " count"]
    fixed_discounts: bool


class _Counted(NamedTuple):
    """`contexts` and `suffixes` index the order below: a gram without its last or first word."""

    grams: np.ndarray
    counts: np.ndarray
    contexts: np.ndarray
    suffixes: np.ndarray


def estimate(ids: Int[np.ndarray, " tokens"], num_words: int, order: int) -> list[Level]:
    """The model of a text of word ids, in which each sentence lies between START and END.

    It has fewer levels than `order` if no sentence is long enough.
    """
    counted = _count(ids, num_words, order)
    levels: list[Level] = []
    probs = np.array([1 / (num_words - 1)])  # START is never predicted.
    for index, (grams, counts, contexts, suffixes) in enumerate(counted):
        if index + 1 < len(counted):
            preceded = np.bincount(counted[index + 1].suffixes, minlength=len(counts))
            counts = np.where(grams[:, 0] == START, counts, preceded)
        discounts = _discounts(counts)
        taken = discounts[np.minimum(counts, 3)]
        totals = np.bincount(contexts, counts, len(probs))
        freed = np.bincount(contexts, taken, len(probs))
        backoffs = np.divide(freed, totals, out=np.ones_like(totals), where=totals > 0)
        probs = (counts - taken) / totals[contexts] + backoffs[contexts] * probs[suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log10(backoffs)
        log_probs = np.minimum(np.log10(probs), 0)
        levels.append(Level(grams, log_probs, np.zeros(len(grams)), discounts is _FIXED_DISCOUNTS))
    levels[0].log_probs[START] = _NEVER
    return levels


def arpa_text(levels: Sequence[Level], words: Sequence[str]) -> Iterator[bytes]:
    """A whole ARPA file, in blocks."""
    yield b"\\data\\\n"
    for order, level in enumerate(levels, start=1):
        yield b"ngram %d=%d\n" % (order, len(level.grams))
    for order, level in enumerate(levels, start=1):
        yield b"\n\\%d-grams:\n" % order
        yield from arpa_lines(level, words, with_backoffs=order < len(levels))
    yield b"\n\\end\\\n"


def arpa_lines(level: Level, words: Sequence[str], with_backoffs: bool = True) -> Iterator[bytes]:
    """The lines of one section, in blocks."""
    names = np.array(words, object)
    form = "%.7g\t" + " ".join(["%s"] * level.grams.shape[1]) + "\t%.7g" * with_backoffs + "\n"
    for start in range(0, len(level.grams), _BLOCK_LINES):
        block = slice(start, start + _BLOCK_LINES)
        columns = [level.log_probs[block], *names[level.grams[block].T]]
        columns += [level.backoffs[block]] * with_backoffs
        rows = zip(*(column.tolist() for column in columns), strict=True)
        yield "".join(form % row for row in rows).encode()


def _count(ids: np.ndarray, num_words: int, order: int) -> list[_Counted]:
    counts, nothing = np.bincount(ids, minlength=num_words), np.zeros(num_words, np.int32)
    counts[START] = 0
    counted = [_Counted(np.arange(num_words, dtype=np.int32)[:, None], counts, nothing, nothing)]
    ending = ids  # For each token, the index of the n-gram that ends there, or -1.
    while len(counted) < order:
        places = 1 + np.flatnonzero((ending[:-1] >= 0) & (ids[1:] != START))
        if not len(places):
            break
        keys = ending[places - 1].astype(np.int64) * num_words + ids[places]
        keys, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
        contexts, last_words = (part.astype(np.int32) for part in np.divmod(keys, num_words))
        suffixes = np.empty_like(contexts)
        suffixes[indices] = ending[places]
        grams = np.column_stack([counted[-1].grams[contexts], last_words])
        counted.append(_Counted(grams, counts, contexts, suffixes))
        ending = np.full(len(ids), -1, np.int32)
        ending[places] = indices
    return counted


def _discounts(counts: np.ndarray) -> np.ndarray:
    """D(k) = k - (k + 1) Y n(k + 1) / n(k), where n(k) n-grams have count k."""
    n, k = np.bincount(np.minimum(counts, 5), minlength=6), np.arange(1, 4)
    if not n[k].all():
        return _FIXED_DISCOUNTS
    discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
    return np.append(0, discounts) if (discounts > 0).all() else _FIXED_DISCOUNTS
