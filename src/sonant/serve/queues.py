"""The queues in front of the recogniser. A short request never waits for a long one."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

import sonant
from sonant.audio import read_utterance
from sonant.audio.encoding import to_opus
from sonant.audio.reading import stated_seconds, stream_utterance
from sonant.errors import AudioError
from sonant.recognition.long_audio import WHOLE_SECONDS
from sonant.recognition.scheduling import Scheduler
from sonant.records import Segment, Transcript, Utterance
from sonant.serve.errors import HTTPError
from sonant.serve.uploads import UploadedFile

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
        initializer: Called once, on the thread.
    """

    def __init__(
        self,
        process: Callable[[Sequence[Item]], Iterable[Result | Exception]],
        max_batch: int | None = None,
        initializer: Callable[[], None] | None = None,
    ) -> None:
        self._process, self._max_batch = process, max_batch
        self._thread = ThreadPoolExecutor(1, "sonant-worker", initializer)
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
    options: dict[str, Any]
    on_segment: Callable[[Segment], None] | None
    cancelled: threading.Event


class _Cancelled(Exception):
    """Nobody is waiting for the batch any more."""


class TranscriptionQueue:
    """Short uploads share batches. Medium and long ones have a queue each, and go one by one."""

    def __init__(
        self, recognizer: "sonant.Recognizer", max_seconds: float, scheduler: Scheduler
    ) -> None:
        self._recognizer, self._max_seconds = recognizer, max_seconds
        self._short, self._medium, self._long = (
            BatchQueue(self._transcribe, size, scheduler.adopt_thread)
            for size in (_MAX_SHORT_BATCH, 1, 1)
        )
        # Measuring hours of audio can take many seconds, so it is kept out of the shared threads.
        self._measuring = ThreadPoolExecutor(2, "sonant-measuring")
        self._encoding = ThreadPoolExecutor(2, "sonant-encoding")

    async def transcribe(
        self,
        file: UploadedFile,
        options: dict[str, Any],
        on_segment: Callable[[Segment], None] | None = None,
    ) -> Transcript:
        """`on_segment` is called on another thread. Cancelling the call ends the work."""
        # A language goes with its utterance, so that it does not part a batch.
        options = options | ({"channels": "split"} if file.selection.channels == "split" else {})
        utterance = replace(self._utterance(file), language=options.pop("language", None))
        upload = _Upload(utterance, options, on_segment, threading.Event())
        try:
            with file.naming_errors():
                queue = await self._choose_queue(utterance)
                transcript = await queue.submit(upload)
        finally:
            upload.cancelled.set()
        if transcript.duration > self._max_seconds:
            raise self._too_long(file.name)
        return transcript

    async def for_playback(self, file: UploadedFile) -> bytes:
        """What would be transcribed, as WebM. Cancelling the call ends the work."""
        utterance, cancelled = self._utterance(file), threading.Event()
        rate, run = self._recognizer.sample_rate, asyncio.get_running_loop().run_in_executor
        try:
            with file.naming_errors():
                is_short = await self._choose_queue(utterance) is self._short
                blocks = stream_utterance(utterance, rate)
                wanted = itertools.takewhile(lambda _: not cancelled.is_set(), blocks)
                return await run(None if is_short else self._encoding, to_opus, wanted, rate)
        finally:
            cancelled.set()

    def _utterance(self, file: UploadedFile) -> Utterance:
        """With the extra second, a file that was measured wrongly still turns out too long."""
        whole = Utterance(file.name, file.path, offset=0, duration=self._max_seconds + 1)
        return file.selection.apply(whole)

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

        def announce(segment: Segment) -> None:
            if on_segment := uploads[num_done].on_segment:
                on_segment(segment)

        transcribe = partial(self._recognizer.transcribe_all, progress=stop_if_cancelled)
        if any(upload.on_segment for upload in uploads):
            transcribe = partial(transcribe, on_segment=announce)
        num_done = 0
        try:
            for options, group in itertools.groupby(uploads, attrgetter("options")):
                results = transcribe([upload.utterance for upload in group], **options)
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
