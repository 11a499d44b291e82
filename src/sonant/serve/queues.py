"""The queues in front of the recogniser. A short request never waits for a long one."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

import sonant
from sonant.audio import read_utterance
from sonant.audio.reading import stated_seconds
from sonant.audio.recording import AudioSelection
from sonant.errors import AudioError
from sonant.recognition.long_audio import WHOLE_SECONDS
from sonant.records import Transcript, Utterance
from sonant.serve.errors import HTTPError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEDIUM_SECONDS = 600
_MAX_SHORT_BATCH = 16


class BatchQueue(Generic[Item, Result]):
    """Dynamic batching: one thread takes all that is waiting as a batch, first come, first served.

    It never waits for a batch to fill. Batches grow only when it is busy.

    Args:
        process: Gives a result or an exception for each item, in order. If it raises, so do all
            the calls that it has yet to answer, and the queue goes on with the next batch.
    """

    def __init__(
        self,
        process: Callable[[Sequence[Item]], Iterable[Result | Exception]],
        max_batch: int | None = None,
    ) -> None:
        self._process, self._max_batch = process, max_batch
        self._thread = ThreadPoolExecutor(1, "sonant-worker")
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        """Wait for an item's result. One that is cancelled while it waits is never processed."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[future] = item
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run_batches())
        try:
            return await future
        finally:
            self._waiting.pop(future, None)

    async def _run_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while futures := list(itertools.islice(self._waiting, self._max_batch)):
            items = [self._waiting.pop(future) for future in futures]
            await loop.run_in_executor(self._thread, self._run, items, futures)

    def _run(self, items: list[Item], futures: list[asyncio.Future[Result]]) -> None:
        call_on_loop = futures[0].get_loop().call_soon_threadsafe
        try:
            for future, result in zip(futures, self._process(items), strict=True):
                call_on_loop(_resolve, future, result)
        except Exception as error:
            for future in futures:
                call_on_loop(_resolve, future, error)


def _resolve(future: asyncio.Future[Result], result: Result | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


class _Upload(NamedTuple):
    utterance: Utterance
    is_split: bool
    cancelled: threading.Event


class _Cancelled(Exception):
    """Nobody is waiting for the batch any more."""


class TranscriptionQueue:
    """Short uploads share batches. Medium and long ones have a queue each, and go one by one."""

    def __init__(self, recognizer: "sonant.Recognizer", max_seconds: float) -> None:
        self._recognizer, self._max_seconds = recognizer, max_seconds
        self._short = BatchQueue(self._transcribe, max_batch=_MAX_SHORT_BATCH)
        self._medium = BatchQueue(self._transcribe, max_batch=1)
        self._long = BatchQueue(self._transcribe, max_batch=1)
        # Measuring hours of audio can take many seconds, so it is kept out of the shared threads.
        self._measuring = ThreadPoolExecutor(2, "sonant-measuring")

    async def transcribe(
        self, path: Path, *, name: str, selection: AudioSelection, language: str | None
    ) -> Transcript:
        """Transcribe a file that the client calls `name`. Cancelling the call ends the work."""
        # With the extra second, a file that was measured wrongly still turns out too long.
        utterance = selection.apply(
            Utterance(name, path, offset=0, duration=self._max_seconds + 1, language=language)
        )
        upload = _Upload(utterance, selection.channels == "split", threading.Event())
        try:
            queue = await self._choose_queue(utterance)
            transcript = await queue.submit(upload)
        except AudioError as error:
            raise HTTPError("invalid_audio", str(error).replace(str(path), name), "file") from error
        finally:
            upload.cancelled.set()
        if transcript.duration > self._max_seconds:
            raise self._too_long(name)
        return transcript

    async def _choose_queue(self, utterance: Utterance) -> BatchQueue[_Upload, Transcript]:
        limit, run = self._max_seconds, asyncio.get_running_loop().run_in_executor
        if (await run(None, stated_seconds, utterance.audio, utterance.track) or 0) > limit:
            raise self._too_long(utterance.id)
        queues = (WHOLE_SECONDS, self._short), (_MEDIUM_SECONDS, self._medium), (limit, self._long)
        for seconds, queue in queues:
            threads = self._measuring if queue is self._long else None
            if not await run(threads, self._is_longer_than, utterance, min(seconds, limit)):
                return queue
            if seconds >= limit:
                break
        raise self._too_long(utterance.id)

    def _is_longer_than(self, utterance: Utterance, seconds: float) -> bool:
        """Found by reading at that time, since a header may be wrong or state no length."""
        try:
            probe = replace(utterance, offset=seconds, duration=0.01)
            return len(read_utterance(probe, self._recognizer.sample_rate)) > 0
        except AudioError:  # It ends sooner, or has a fault that transcribing will report.
            return False

    def _transcribe(self, uploads: Sequence[_Upload]) -> Iterator[Transcript | Exception]:
        def stop_if_cancelled(stage: str, done: int, total: int) -> None:
            if all(upload.cancelled.is_set() for upload in uploads):
                raise _Cancelled

        transcribe = partial(self._recognizer.transcribe_all, progress=stop_if_cancelled)
        num_done = 0
        try:
            for is_split, group in itertools.groupby(uploads, attrgetter("is_split")):
                batch = [upload.utterance for upload in group]
                results = transcribe(batch, channels="split") if is_split else transcribe(batch)
                for result in results:
                    yield result
                    num_done += 1
        except Exception as error:
            if len(uploads) == 1:
                yield error
            else:  # Only the file that caused it should fail.
                for upload in uploads[num_done:]:
                    yield from self._transcribe([upload])

    def _too_long(self, name: str) -> HTTPError:
        return HTTPError(
            "audio_too_long",
            f"{name} lasts longer than the limit of {self._max_seconds:,g} s. Split it, or start "
            "the server with a higher --max-upload-seconds.",
            "file",
        )
