"""What the routes share: the model, its workers, and the count of the work in hand."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from sonant.records import StreamEvent
from sonant.serve.refusals import Refusal
from sonant.serve.relay import WarningRelay
from sonant.serve.settings import Settings
from sonant.serve.texts import Texts
from sonant.serve.uploads import Uploads
from sonant.serve.worker import Worker

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer
    from sonant.recognition.stream import QueuedStream
    from sonant.synthesis.voice import Voice


class Model(NamedTuple):
    """A warm recogniser. `steps` takes one step of every stream that is waiting, in each round."""

    recognizer: "Recognizer"
    uploads: Uploads
    steps: Worker["QueuedStream", list[StreamEvent]]
    texts: Texts | None


class Service:
    """All but `open` belongs to the event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.draining = settings, asyncio.Event()
        self.counts = {"uploads": 0, "streams": 0}
        self.warnings = WarningRelay()
        self._model: Model | None = None

    def open(self, recognizer: "Recognizer", voice: "Voice | None" = None) -> None:
        # Imported late, so that the port answers before JAX is loaded.
        from sonant.recognition.stream import QueuedStream

        uploads = Uploads(recognizer, self.settings.max_upload_seconds)
        texts = None if voice is None else Texts(voice)
        self._model = Model(recognizer, uploads, Worker(QueuedStream.advance), texts)

    @property
    def has_voice(self) -> bool:
        return self._model is not None and self._model.texts is not None

    @property
    def status(self) -> Literal["starting", "ready", "draining"]:
        if self.draining.is_set():
            return "draining"
        return "ready" if self._model else "starting"

    def require_model(self) -> Model:
        if self.draining.is_set():
            raise Refusal("draining", "The server is shutting down. Try again once it is back.")
        if self._model is None:
            raise Refusal("starting", "The model is still loading. Wait until /health gives 200.")
        return self._model

    @contextmanager
    def slot(self, kind: Literal["uploads", "streams"]) -> Iterator[Model]:
        """Hold one of a limited number of places. The server does not exit while any is held."""
        model = self.require_model()
        limit = self.settings.max_uploads if kind == "uploads" else self.settings.max_streams
        if self.counts[kind] >= limit:
            raise Refusal(
                "rate_limit_exceeded",
                f"The server is at its limit of {limit} {kind} at once. Try again shortly, or "
                f"start it with a higher --max-{kind}.",
            )
        self.counts[kind] += 1
        try:
            yield model
        finally:
            self.counts[kind] -= 1
