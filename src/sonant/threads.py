"""Preparing the next items while this one is computed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sonant.defaults import num_cores

T = TypeVar("T")
U = TypeVar("U")

# Such maps nest, as over recordings and their windows, so memory grows with the square of this.
_MOST_THREADS = 3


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


def map_ahead(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map` on a few threads, reading only that far ahead. An error arrives in its turn."""
    width, ahead = min(num_cores(), _MOST_THREADS), deque[Future[U]]()
    with ThreadPoolExecutor(width, "sonant-map") as threads:
        for future in _submitted(lambda item: threads.submit(function, item), items):
            ahead.append(future)
            if len(ahead) > width:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _submitted(submit: Callable[[T], Future[U]], items: Iterable[T]) -> Iterator[Future[U]]:
    """A future for each item, and one that holds the error with which `items` ends, if it does."""
    try:
        yield from map(submit, items)
    except Exception as error:
        failed = Future[U]()
        failed.set_exception(error)
        yield failed
