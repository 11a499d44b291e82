"""A client's live audio, on its way through the queue of streams."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from sonant.audio.arrays import has_file_header
from sonant.errors import UsageError
from sonant.records import StreamEvent, shift_words
from sonant.serve.errors import HTTPError
from sonant.serve.service import Service

if TYPE_CHECKING:
    from sonant.recognition.stream import QueuedStream

# Samples are resampled on the event loop, so they are passed on in small blocks.
_BLOCK_SAMPLES = 2**14


class LiveAudio:
    """16-bit PCM in, and events out to `emit`. A sample may be split between two messages.

    A flush ends the model's stream, and the next audio begins another, on the same timeline.

    Attributes:
        seconds: All the audio that has come.
    """

    def __init__(self, service: Service, emit: Callable[[StreamEvent], Awaitable[None]]) -> None:
        self._service, self._emit = service, emit
        self._stream: QueuedStream | None = None
        self._options: dict[str, Any] = {}
        self._offset, self._num_samples, self._odd_byte = 0.0, 0, b""
        self.seconds = self.delay_seconds = 0.0

    @property
    def is_in_sample(self) -> bool:
        return bool(self._odd_byte)

    async def configure(self, **options: Any) -> None:
        """Go on with these arguments of `Recognizer.stream`, unless they are refused."""
        if options != self._options:
            self.delay_seconds = (await self._begin(options)).delay_seconds
            await self.flush()
            if options["sample_rate"] != self._options.get("sample_rate"):
                self.clear()
            self._options = options

    async def add(self, pcm: bytes) -> None:
        if not self.seconds and not self._odd_byte and has_file_header(pcm):
            raise HTTPError(
                "invalid_audio",
                "This is an audio file, and not raw PCM. Send mono 16-bit little-endian "
                "samples, or post the file to /v1/audio/transcriptions.",
            )
        pcm, rate = self._odd_byte + pcm, self._options["sample_rate"]
        samples, self._odd_byte = np.frombuffer(pcm, "<i2", len(pcm) // 2), pcm[len(pcm) // 2 * 2 :]
        max_seconds = self._service.settings.max_stream_seconds
        allowed = samples[: max(0, round((max_seconds - self.seconds) * rate))]
        for first in range(0, len(allowed), _BLOCK_SAMPLES):
            self._stream = self._stream or await self._begin(self._options)
            self._stream.add(block := allowed[first : first + _BLOCK_SAMPLES])
            self._num_samples += len(block)
            self.seconds = self._offset + self._num_samples / rate
            self._service.metrics.audio_seconds.labels("streams").inc(len(block) / rate)
            await self._catch_up(self._stream)
        if len(allowed) < len(samples):
            raise HTTPError(
                "audio_too_long",
                f"The stream has reached the limit of {max_seconds:,g} s. Open another, or start "
                "the server with a higher --max-stream-seconds.",
            )

    async def flush(self) -> None:
        """Give the finals of all the audio so far."""
        if self._stream:
            self._stream.close()
            await self._catch_up(self._stream)
        self._stream, self._offset, self._num_samples = None, self.seconds, 0

    def clear(self) -> None:
        """Drop the audio that has had no final, and any half of a sample."""
        self._stream, self._offset, self._num_samples, self._odd_byte = None, self.seconds, 0, b""

    async def _begin(self, options: dict[str, Any]) -> "QueuedStream":
        from sonant.recognition.stream import QueuedStream  # The port answers before JAX is loaded.

        recognizer = self._service.recognizer
        try:
            return QueuedStream(await asyncio.to_thread(recognizer.stream, **options))
        except UsageError as error:
            own_name, shown = recognizer.describe()["Model"], self._service.settings.model_name
            raise HTTPError("invalid_value", str(error).replace(own_name, shown)) from error

    async def _catch_up(self, stream: "QueuedStream") -> None:
        while stream.is_ready:
            for event in await self._service.streams.submit(stream):
                await self._emit(_shifted(event, self._offset) if self._offset else event)


def _shifted(event: StreamEvent, seconds: float) -> StreamEvent:
    words = shift_words(event.words, seconds)
    return replace(event, words=words, seconds=round(event.seconds + seconds, 3))
