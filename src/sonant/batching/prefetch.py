"""Preparing the next items while this one is computed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T], depth: int = 2) -> Iterator[T]:
    """The same items, made up to `depth` ahead in a thread. An error arrives in its turn."""
    iterator = ((item,) for item in items)

    def make_next() -> tuple[T, ...]:
        return next(iterator, ())

    with ThreadPoolExecutor(1, "sonant-prefetch") as thread:
        ahead = deque(thread.submit(make_next) for _ in range(depth))
        while made := ahead.popleft().result():
            ahead.append(thread.submit(make_next))
            yield made[0]


def group_by_size(
    items: Iterable[T], size: Callable[[T], float], limit: float
) -> Iterator[list[T]]:
    """Consecutive items, in lists that end once their sizes reach `limit`."""
    group, total = [], 0.0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= limit:
            yield group
            group, total = [], 0.0
    if group:
        yield group
