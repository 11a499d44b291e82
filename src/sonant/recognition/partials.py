"""Joining the words of a phrase's latest window to its partial result so far."""

from collections.abc import Sequence

from msgspec.structs import replace

from sonant.records import Word


def merge_partial(
    before: tuple[Word, ...],
    window: tuple[Word, ...],
    span: tuple[float, float],
    *,
    overlap: float,
    unfinished: float,
) -> tuple[Word, ...]:
    """The settled words of the last partial result, and then the whole words of a new window.

    Args:
        span: Where the window starts and ends. All are in seconds.
        overlap: Words that end this far into the window, or less, are settled.
        unfinished: A word that ends this near the window's end waits for the next result.
    """
    settled, finished = min(span[0] + overlap, span[1] - overlap), span[1] - unfinished
    kept = tuple(word for word in before if word.end <= settled)
    # Joined at a word that both have alike, its punctuation and the next word's capital agree.
    alike = [
        count
        for count, old in enumerate(kept, 1)
        if any(new.word == old.word and old.start < middle(new) < old.end for new in window)
    ]
    kept = kept[: max(alike, default=None)]
    edge = kept[-1].end if kept else 0.0
    later = [word for word in window if middle(word) > edge and word.end <= finished]
    # In a window that starts within a word, a model now and then passes over several.
    omitted = [
        old
        for old in before[len(kept) :]
        if not any(new.start <= middle(old) <= new.end for new in window)
    ]
    return _append(kept, sorted(later + omitted, key=middle))


def keep_stable(
    before: tuple[Word, ...], stable: int, merged: tuple[Word, ...]
) -> tuple[tuple[Word, ...], int]:
    """A partial result that keeps the `stable` words of the one before, and its own such count.

    A word becomes stable once two results agree on it and on the next, which fixes its punctuation.
    """
    kept = before[:stable]
    words = _append(kept, [word for word in merged if not kept or middle(word) > kept[-1].end])
    same = [old.word == new.word for old, new in zip(before, words, strict=False)]
    return words, max(stable, [*same, False].index(False) - 1)


def _append(words: tuple[Word, ...], later: Sequence[Word]) -> tuple[Word, ...]:
    """No word starts before the last has ended."""
    for word in later:
        edge = words[-1].end if words else 0.0
        words += (replace(word, start=max(word.start, edge), end=max(word.end, edge)),)
    return words


def middle(word: Word) -> float:
    """Two results may put a word's edges a little apart, but not its middle on another word."""
    return (word.start + word.end) / 2
