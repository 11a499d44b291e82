"""`/v1/stream`: a WebSocket of PCM in and events out."""

import asyncio
import logging
from contextlib import suppress
from typing import Literal

import msgspec
import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from numpy.typing import NDArray

from sonant.audio.arrays import has_file_header
from sonant.errors import UsageError
from sonant.records import to_json
from sonant.serve.errors import HTTPError
from sonant.serve.service import Service

router = APIRouter()

_SUBPROTOCOL = "sonant"
_CLOSE_SECONDS = 1
# Two minutes at 16 kHz. Beyond it the socket is left unread, which gives backpressure.
MAX_BUFFER_BYTES = 4 * 2**20
# Samples are resampled on the event loop, so they are passed on in small blocks.
_BLOCK_BYTES = 2**15


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    """Unknown fields are rejected: a misspelt `sample_rate` would silently give nonsense."""

    pause_seconds: float
    sample_rate: int = 16_000


class _End(msgspec.Struct):
    type: Literal["end"]


@router.websocket("/v1/stream")
async def stream(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    # Accepted even if it is to be rejected, since a browser shows nothing of a failed handshake.
    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in socket.scope["subprotocols"] else None)
    try:
        with service.slot("streams"):
            error = await _Session(socket, service).run()
    except WebSocketDisconnect:
        return
    except HTTPError as raised:
        error = raised
    except Exception:
        logging.getLogger(__name__).exception("A stream failed.")
        error = HTTPError.internal()
    with suppress(TimeoutError, WebSocketDisconnect):
        async with asyncio.timeout(_CLOSE_SECONDS):
            if error:
                await socket.send_text(to_json({"type": "error", **error.body()}))
                await socket.close(error.close_code, error.code)
            else:
                await socket.close()


class PCMBuffer:
    """PCM that is received and not yet decoded. A sample may be split between two messages."""

    def __init__(self) -> None:
        self._bytes, self._is_closed = bytearray(), False
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()

    async def put(self, data: bytes) -> None:
        """Add the bytes at once, and return when there is room for more."""
        self._bytes += data
        self._filled.set()
        while len(self._bytes) >= MAX_BUFFER_BYTES:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self) -> None:
        self._is_closed = True
        self._filled.set()

    async def get(self) -> NDArray[np.int16] | None:
        """The next samples, or None after the last."""
        while len(self._bytes) < 2:
            if self._is_closed:
                return None
            self._filled.clear()
            await self._filled.wait()
        size = min(len(self._bytes) // 2 * 2, _BLOCK_BYTES)
        samples = np.frombuffer(self._bytes[:size], "<i2")
        del self._bytes[:size]
        self._emptied.set()
        return samples


class _Session:
    """One task reads the socket. Another feeds the model through its queue, and sends events.

    Only the second touches the stream, and never while a step of it runs. A client that is slow
    holds up nothing but those two tasks.
    """

    def __init__(self, socket: WebSocket, service: Service) -> None:
        from sonant.recognition.stream import QueuedStream  # The port answers before JAX is loaded.

        self._socket, self._service = socket, service
        self._settings, self._buffer = service.settings, PCMBuffer()
        fields = {"pause_seconds": self._settings.pause_seconds, **socket.query_params}
        try:
            query = msgspec.convert(fields, _Query, strict=False)
            self._stream = QueuedStream(service.recognizer.stream(**msgspec.structs.asdict(query)))
        except msgspec.ValidationError as error:
            fix = "The query takes sample_rate and pause_seconds, as in ?sample_rate=16000."
            raise HTTPError("invalid_value", f"{error}. {fix}") from error
        except UsageError as error:
            raise HTTPError("invalid_value", str(error)) from error
        self._rate = query.sample_rate

    async def run(self) -> HTTPError | None:
        """Stream to the end, and send the last finals. Returns the error that ended it, if any."""
        delay = self._stream.delay_seconds
        await self._send({"type": "ready", "sample_rate": self._rate, "delay_seconds": delay})
        reading, decoding = asyncio.create_task(self._read()), asyncio.create_task(self._decode())
        tasks = [reading, decoding, asyncio.create_task(self._service.draining.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            drained = HTTPError("draining", "The server is shutting down. Connect again later.")
            error = reading.result() if reading.done() else drained
            reading.cancel()
            self._buffer.close()
            tasks.append(disconnect := asyncio.create_task(self._discard()))
            await asyncio.wait([decoding, disconnect], return_when=asyncio.FIRST_COMPLETED)
            (disconnect if disconnect.done() else decoding).result()
            return error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> HTTPError | None:
        idle_seconds, max_seconds = self._settings.idle_seconds, self._settings.max_stream_seconds
        num_bytes, max_bytes = 0, 2 * round(max_seconds * self._rate)
        while True:
            try:
                async with asyncio.timeout(idle_seconds):
                    while (data := await self._receive()) == b"":
                        pass
            except TimeoutError:
                cause = f"No audio came for {idle_seconds:g} s. Send silence to keep a stream open."
                return HTTPError("idle_timeout", cause)
            if isinstance(data, str):
                return _check_end(data, num_bytes)
            if not num_bytes and has_file_header(data):
                return HTTPError(
                    "invalid_audio",
                    "This is an audio file, and not raw PCM. Send mono 16-bit little-endian "
                    "samples, or post the file to /v1/audio/transcriptions.",
                )
            await self._buffer.put(data[: max_bytes - num_bytes])
            if (num_bytes := num_bytes + len(data)) > max_bytes:
                return HTTPError(
                    "audio_too_long",
                    f"The stream has reached the limit of {max_seconds:,g} s. Open another, or "
                    "start the server with a higher --max-stream-seconds.",
                )

    async def _discard(self) -> None:
        """Keep reading, in order to answer pings and to notice a disconnect."""
        while True:
            await self._receive()

    async def _decode(self) -> None:
        stream = self._stream
        while not stream.is_done:
            if stream.is_ready:
                for event in await self._service.streams.submit(stream):
                    await self._send(event)
            elif (samples := await self._buffer.get()) is None:
                stream.close()
            else:
                stream.add(samples)

    async def _receive(self) -> bytes | str:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        data = message.get("bytes")
        return message["text"] if data is None else data

    async def _send(self, record: object) -> None:
        try:
            async with asyncio.timeout(seconds := self._settings.idle_seconds):
                await self._socket.send_text(to_json(record))
        except TimeoutError:
            cause = f"Events went unread for {seconds:g} s. Read them while you send."
            raise HTTPError("idle_timeout", cause) from None
        except RuntimeError as error:  # uvicorn has closed the socket itself, over a bad frame.
            raise WebSocketDisconnect from error


def _check_end(text: str, num_bytes: int) -> HTTPError | None:
    try:
        msgspec.json.decode(text, type=_End)
    except (msgspec.DecodeError, RecursionError):
        message = 'The only text message is {"type": "end"}. Send audio in binary messages.'
        return HTTPError("invalid_message", message)
    if num_bytes % 2:
        message = "The stream ended in the middle of a sample. Is it 16-bit PCM?"
        return HTTPError("invalid_audio", message)
    return None
