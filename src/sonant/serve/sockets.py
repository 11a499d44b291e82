"""What the WebSockets share: a slot, backpressure, time-outs, and how they end."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from fastapi import WebSocket, WebSocketDisconnect

from sonant.records import to_json
from sonant.serve.errors import HTTPError
from sonant.serve.service import Service

MAX_MESSAGE_BYTES = 16 * 2**20  # OpenAI's clients may send 15 MiB.
# Two minutes at 16 kHz. Beyond it the socket is left unread, which gives backpressure.
MAX_BUFFER_BYTES = 4 * 2**20
_BYTES_PER_MESSAGE = 128  # What holding one costs, however short it is.
_CLOSE_SECONDS = 1

Send = Callable[[object], Awaitable[None]]
"""Sends a record as JSON."""


class Session(Protocol):
    """One protocol's side of a connection. Its methods never run at the same time."""

    async def open(self) -> None:
        """Greet the client."""

    async def handle(self, message: bytes | str) -> bool:
        """Deal with a message, and say whether more may come. An `HTTPError` ends the session."""

    async def finish(self) -> None:
        """Send the results of the audio that has come."""

    def close(self) -> None:
        """Free the audio. A disconnect's traceback would keep it until garbage is collected."""

    def error_event(self, error: HTTPError) -> object: ...


class Inbox:
    """The messages that are received and not yet handled, with their times."""

    def __init__(self) -> None:
        self._messages = deque[tuple[bytes | str, float]]()
        self._size = 0
        self._end: HTTPError | None = None
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()

    async def put(self, message: bytes | str) -> None:
        """Add it at once, unless the inbox is closed, and return when there is room for more."""
        if self._end is None:
            self._messages.append((message, time.monotonic()))
            self._size += len(message) + _BYTES_PER_MESSAGE
            self._filled.set()
        while self._size >= MAX_BUFFER_BYTES and self._end is None:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self, cause: HTTPError) -> None:
        """`get` raises the first cause, after the last message."""
        self._end = self._end or cause
        self._filled.set()
        self._emptied.set()

    async def get(self, idle_seconds: float) -> tuple[bytes | str, float]:
        while not self._messages:
            if self._end:
                raise self._end
            self._filled.clear()
            try:
                async with asyncio.timeout(idle_seconds):
                    await self._filled.wait()
            except TimeoutError:
                cause = f"Nothing came for {idle_seconds:g} s. Send silence to keep a stream open."
                raise HTTPError("idle_timeout", cause) from None
        message, arrived = self._messages.popleft()
        self._size -= len(message) + _BYTES_PER_MESSAGE
        self._emptied.set()
        return message, arrived


async def run_session(
    socket: WebSocket, subprotocol: str, start: Callable[[Service, Send], Session]
) -> None:
    connection = _Connection(socket)
    session = start(connection.service, connection.send)
    # Accepted even if it is to be rejected, since a browser shows nothing of a failed handshake.
    await socket.accept(subprotocol if subprotocol in socket.scope["subprotocols"] else None)
    error = None
    try:
        with connection.service.slot("streams"):
            await connection.service.need_recognizer()
            await connection.run(session)
    except WebSocketDisconnect:
        return
    except HTTPError as raised:
        error = raised
    except Exception:
        logging.getLogger(__name__).exception("A stream failed.")
        error = HTTPError.internal()
    finally:
        session.close()
    with suppress(TimeoutError, WebSocketDisconnect):
        async with asyncio.timeout(_CLOSE_SECONDS):
            if error:
                await socket.send_text(to_json(session.error_event(error)))
                await socket.close(error.close_code, error.code)
            else:
                await socket.close()


class _Connection:
    """One task reads the socket, which answers pings and notices a disconnect. Another works.

    A client that is slow holds up nothing but those two.
    """

    def __init__(self, socket: WebSocket) -> None:
        self.service: Service = socket.app.state.service
        self._socket, self._inbox, self._is_stalled = socket, Inbox(), False
        self._idle_seconds = self.service.settings.idle_seconds

    async def run(self, session: Session) -> None:
        working, reading, draining = tasks = [
            asyncio.create_task(each) for each in (self._work(session), self._read(), self._drain())
        ]
        try:
            await asyncio.wait([working, reading], return_when=asyncio.FIRST_COMPLETED)
            (reading if reading.done() else working).result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(working, reading, draining, return_exceptions=True)

    async def send(self, record: object) -> None:
        try:
            async with asyncio.timeout(self._idle_seconds):
                await self._socket.send_text(to_json(record))
        except TimeoutError:
            self._is_stalled = True
            cause = f"Events went unread for {self._idle_seconds:g} s. Read them while you send."
            raise HTTPError("idle_timeout", cause) from None
        except RuntimeError as error:  # uvicorn has closed the socket itself, over a bad frame.
            raise WebSocketDisconnect from error

    async def _work(self, session: Session) -> None:
        await session.open()
        try:
            goes_on = True
            while goes_on:
                message, arrived = await self._inbox.get(self._idle_seconds)
                goes_on = await session.handle(message)
                self.service.metrics.stream_lag_seconds.observe(time.monotonic() - arrived)
                await asyncio.sleep(0)  # A backlog that needs no model would hold up the others.
        except HTTPError as error:
            self._inbox.close(error)
            if not self._is_stalled:
                await session.finish()
            raise
        await session.finish()

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            if data := message.get("bytes") or message.get("text"):
                await self._inbox.put(data)
        raise WebSocketDisconnect(message["code"])

    async def _drain(self) -> None:
        await self.service.draining.wait()
        cause = "The server is shutting down. Connect again later."
        self._inbox.close(HTTPError("draining", cause))
