"""`/v1/stream`: a WebSocket of PCM in and events out."""

import asyncio
import logging
from contextlib import suppress
from typing import Literal

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from sonant.audio.arrays import starts_a_file
from sonant.errors import UsageError
from sonant.records import to_json
from sonant.serve.inbox import Inbox
from sonant.serve.refusals import Refusal
from sonant.serve.service import Model, Service

router = APIRouter()

_SUBPROTOCOL = "sonant"
_GOODBYE_SECONDS = 1


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt rate would otherwise give nonsense, and no error."""

    pause_seconds: float
    sample_rate: int = 16_000


class _End(msgspec.Struct):
    type: Literal["end"]


@router.websocket("/v1/stream")
async def stream(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    # Accepted even if it is to be refused, since a browser shows nothing of a failed handshake.
    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in socket.scope["subprotocols"] else None)
    try:
        with service.slot("streams") as model:
            refusal = await _Session(socket, service, model).run()
    except WebSocketDisconnect:
        return
    except Refusal as error:
        refusal = error
    except Exception:
        logging.getLogger(__name__).exception("A stream failed.")
        refusal = Refusal.internal()
    with suppress(TimeoutError, WebSocketDisconnect):
        async with asyncio.timeout(_GOODBYE_SECONDS):
            if refusal:
                await socket.send_text(to_json({"type": "error", **refusal.body()}))
                await socket.close(refusal.close_code, refusal.code)
            else:
                await socket.close()


class _Session:
    """One task reads the socket. Another feeds the model, waits for its turn, and sends events.

    Only the second touches the stream, and never while a step of it runs. A client that is slow
    holds up nothing but those two tasks.
    """

    def __init__(self, socket: WebSocket, service: Service, model: Model) -> None:
        from sonant.recognition.stream import QueuedStream  # The port answers before JAX is loaded.

        self._socket, self._service, self._steps = socket, service, model.steps
        self._settings, self._inbox = service.settings, Inbox()
        fields = {"pause_seconds": self._settings.pause_seconds, **socket.query_params}
        try:
            query = msgspec.convert(fields, _Query, strict=False)
            self._stream = QueuedStream(model.recognizer.stream(**msgspec.structs.asdict(query)))
        except msgspec.ValidationError as error:
            fix = "The query takes sample_rate and pause_seconds, as in ?sample_rate=16000."
            raise Refusal("invalid_value", f"{error}. {fix}") from error
        except UsageError as error:
            raise Refusal("invalid_value", str(error)) from error
        self._rate = query.sample_rate

    async def run(self) -> Refusal | None:
        """Why it ended, unless the client asked. Either way, all its audio has had its finals."""
        delay = self._stream.delay_seconds
        await self._send({"type": "ready", "sample_rate": self._rate, "delay_seconds": delay})
        reading, hearing = asyncio.create_task(self._read()), asyncio.create_task(self._hear())
        tasks = [reading, hearing, asyncio.create_task(self._service.draining.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            drained = Refusal("draining", "The server is shutting down. Connect again later.")
            ending = reading.result() if reading.done() else drained
            reading.cancel()
            self._inbox.close()
            tasks.append(leaving := asyncio.create_task(self._discard()))
            await asyncio.wait([hearing, leaving], return_when=asyncio.FIRST_COMPLETED)
            (leaving if leaving.done() else hearing).result()
            return ending
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> Refusal | None:
        idle_seconds, max_seconds = self._settings.idle_seconds, self._settings.max_stream_seconds
        num_bytes, max_bytes = 0, 2 * round(max_seconds * self._rate)
        while True:
            try:
                async with asyncio.timeout(idle_seconds):
                    while (data := await self._receive()) == b"":
                        pass
            except TimeoutError:
                cause = f"No audio came for {idle_seconds:g} s. Send silence to keep a stream open."
                return Refusal("idle_timeout", cause)
            if isinstance(data, str):
                return _check_end(data, num_bytes)
            if not num_bytes and starts_a_file(data):
                return Refusal(
                    "invalid_audio",
                    "This is an audio file, and not raw PCM. Send mono 16-bit little-endian "
                    "samples, or post the file to /v1/audio/transcriptions.",
                )
            await self._inbox.put(data[: max_bytes - num_bytes])
            if (num_bytes := num_bytes + len(data)) > max_bytes:
                return Refusal(
                    "audio_too_long",
                    f"The stream has reached the limit of {max_seconds:,g} s. Open another, or "
                    "start the server with a higher --max-stream-seconds.",
                )

    async def _discard(self) -> None:
        """Reading on is what answers pings, and notices that the client has gone."""
        while True:
            await self._receive()

    async def _hear(self) -> None:
        stream = self._stream
        while not stream.is_done:
            if stream.is_ready:
                for event in await self._steps.do(stream):
                    await self._send(event)
            elif (samples := await self._inbox.take()) is None:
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
            raise Refusal("idle_timeout", cause) from None
        except RuntimeError as error:  # uvicorn has closed the socket itself, over a bad frame.
            raise WebSocketDisconnect from error


def _check_end(text: str, num_bytes: int) -> Refusal | None:
    try:
        msgspec.json.decode(text, type=_End)
    except (msgspec.DecodeError, RecursionError):
        message = 'The only text message is {"type": "end"}. Send audio in binary messages.'
        return Refusal("invalid_message", message)
    if num_bytes % 2:
        message = "The stream ended in the middle of a sample. Is it 16-bit PCM?"
        return Refusal("invalid_audio", message)
    return None
