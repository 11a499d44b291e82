"""What the routes share: the models and their queues, and the count of active requests."""

import asyncio
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import sonant
from sonant.errors import SonantError, warn
from sonant.recognition.scheduling import PartialBudget, Scheduler
from sonant.records import StreamEvent
from sonant.serve.errors import HTTPError
from sonant.serve.monitoring import Metrics
from sonant.serve.queues import BatchQueue, TranscriptionQueue
from sonant.serve.settings import Settings

Load = Callable[[], "sonant.Recognizer"]


class Service:
    """The server's state. Only the event loop uses it, apart from `open`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.draining = settings, asyncio.Event()
        self.active = {"uploads": 0, "streams": 0}
        self.warnings, self.metrics = WarningCollector(), Metrics(self.active)
        self.voice: sonant.Voice | None = None
        self.voice_thread = ThreadPoolExecutor(1, "sonant-voice")
        self.is_open = self.has_recognizer = False
        self._loading = asyncio.Lock()

    def open(self, recognizer: "sonant.Recognizer | Load", voice: "sonant.Voice | None") -> None:
        """A function in place of the recogniser is called when a request first needs one."""
        if callable(recognizer):
            self._load_recognizer = recognizer
        else:
            self._take(recognizer)
        self.voice, self.is_open = voice, True

    async def need_recognizer(self) -> None:
        """Wait until it is loaded. After a failure, the next request tries again."""
        async with self._loading:
            if self.has_recognizer:
                return
            try:
                await asyncio.to_thread(lambda: self._take(self._load_recognizer()))
            except SonantError as error:
                warn(f"The recogniser could not be loaded. {error}")
                message = "This server could not load a recogniser. Its log has the cause."
                raise HTTPError("no_recognizer", message) from error

    def _take(self, recognizer: "sonant.Recognizer") -> None:
        # The port answers before JAX is loaded.
        from sonant.recognition.stream import Outcome, QueuedStream

        scheduler, budget = Scheduler(), PartialBudget()

        def advance(ready: Sequence[QueuedStream]) -> list[Outcome]:
            with scheduler.live():
                return QueuedStream.advance(ready, budget)

        self.recognizer = recognizer
        self.uploads = TranscriptionQueue(recognizer, self.settings.max_upload_seconds, scheduler)
        self.streams = BatchQueue[QueuedStream, list[StreamEvent]](advance)  # A step of each.
        self.has_recognizer = True

    def require_ready(self) -> None:
        if self.draining.is_set():
            raise HTTPError("draining", "The server is shutting down. Try again once it is back.")
        if not self.is_open:
            raise HTTPError("starting", "The model is still loading. Wait until /health gives 200.")

    @contextmanager
    def slot(self, kind: Literal["uploads", "streams"]) -> Iterator[None]:
        """Count a request against its concurrency limit. Shutdown waits until no slot is held."""
        self.require_ready()
        limit = self.settings.max_uploads if kind == "uploads" else self.settings.max_streams
        if self.active[kind] >= limit:
            raise HTTPError(
                "rate_limit_exceeded",
                f"The server is at its limit of {limit} {kind} at once. Try again shortly, or "
                f"start it with a higher --max-{kind}.",
            )
        self.active[kind] += 1
        try:
            yield
        finally:
            self.active[kind] -= 1


class WarningCollector:
    """Collects the warnings about an upload, such as that it is truncated, for its client.

    Uploads are read by shared threads, so a warning is matched to a request by the path it names.
    """

    def __init__(self) -> None:
        self._caught: dict[str, list[str]] = {}

    def install(self) -> None:
        """Hook `warnings.showwarning`. Warnings are still shown too, for the server's log."""
        self._show, warnings.showwarning = warnings.showwarning, self._collect

    def uninstall(self) -> None:
        if warnings.showwarning == self._collect:
            warnings.showwarning = self._show

    @contextmanager
    def about(self, path: Path) -> Iterator[list[str]]:
        """The distinct warnings that name `path` during the block."""
        caught = self._caught[str(path)] = []
        try:
            yield caught
        finally:
            del self._caught[str(path)]

    def _collect(self, message: Warning | str, *arguments: Any, **options: Any) -> None:
        text = str(message)
        for path, caught in self._caught.copy().items():
            if path in text and text not in caught:
                caught.append(text)
        self._show(message, *arguments, **options)
