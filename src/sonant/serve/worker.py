"""A thread that takes whatever is waiting as one batch, for callers on the event loop."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Worker(Generic[Item, Result]):
    """First come, first served. It never waits for a batch to fill: they grow when it is busy.

    Args:
        work: Gives a result or an exception for each item, in order. If it raises, so do all the
            calls that it has yet to answer, and the worker goes on with the next batch.
    """

    def __init__(
        self,
        work: Callable[[Sequence[Item]], Iterable[Result | Exception]],
        max_batch: int | None = None,
    ) -> None:
        self._work, self._max_batch = work, max_batch
        self._thread = ThreadPoolExecutor(1, "sonant-worker")
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._task: asyncio.Task[None] | None = None

    async def do(self, item: Item) -> Result:
        """A call that is cancelled before its turn costs nothing."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[future] = item
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run_batches())
        try:
            return await future
        finally:
            self._waiting.pop(future, None)

    async def _run_batches(self) -> None:
        while futures := list(itertools.islice(self._waiting, self._max_batch)):
            items = [self._waiting.pop(future) for future in futures]
            await asyncio.get_running_loop().run_in_executor(
                self._thread, self._run, items, futures
            )

    def _run(self, items: list[Item], futures: list[asyncio.Future[Result]]) -> None:
        tell = futures[0].get_loop().call_soon_threadsafe
        try:
            for future, result in zip(futures, self._work(items), strict=True):
                tell(_settle, future, result)
        except Exception as error:
            for future in futures:
                tell(_settle, future, error)


def _settle(future: asyncio.Future[Result], result: Result | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
