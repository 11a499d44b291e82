"""`/v1/stream`: a WebSocket of PCM in and events out."""

from functools import partial
from typing import Literal

import msgspec
from fastapi import APIRouter, WebSocket
from starlette.datastructures import QueryParams

from sonant.serve.errors import HTTPError
from sonant.serve.live import LiveAudio
from sonant.serve.service import Service
from sonant.serve.sockets import Send, run_session

router = APIRouter()

_QUERY = "It takes sample_rate, pause_seconds, language and hotwords, as in ?sample_rate=16000."


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    """Unknown fields are rejected: a misspelt `sample_rate` would silently give nonsense."""

    pause_seconds: float
    sample_rate: int = 16_000
    language: str | None = None


class _Control(msgspec.Struct):
    type: Literal["end", "flush", "keep_alive"]


@router.websocket("/v1/stream")
async def stream(socket: WebSocket) -> None:
    await run_session(socket, "sonant", partial(_Session, socket.query_params))


class _Session:
    def __init__(self, query: QueryParams, service: Service, send: Send) -> None:
        self._query, self._service, self._send = query, service, send
        self._audio = LiveAudio(service, send)

    async def open(self) -> None:
        fields = {"pause_seconds": self._service.settings.pause_seconds, **self._query}
        fields.pop("hotwords", None)
        try:
            options = msgspec.structs.asdict(msgspec.convert(fields, _Query, strict=False))
        except msgspec.ValidationError as error:
            raise HTTPError("invalid_value", f"The query is wrong: {error}. {_QUERY}") from error
        listed = (word.strip() for x in self._query.getlist("hotwords") for word in x.split(","))
        if hotwords := list(filter(None, listed)):
            options["hotwords"] = [*self._service.recognizer.options.hotwords, *hotwords]
        await self._audio.configure(**options)
        rate, delay = options["sample_rate"], self._audio.delay_seconds
        await self._send({"type": "ready", "sample_rate": rate, "delay_seconds": delay})

    async def handle(self, message: bytes | str) -> bool:
        if isinstance(message, bytes):
            await self._audio.add(message)
            return True
        kind = _parse_control(message)
        if kind == "flush":
            await self._audio.flush()
            await self._send({"type": "flushed", "seconds": round(self._audio.seconds, 3)})
        elif kind == "end" and self._audio.is_in_sample:
            cause = "The stream ended in the middle of a sample. Is it 16-bit PCM?"
            raise HTTPError("invalid_audio", cause)
        return kind != "end"

    async def finish(self) -> None:
        await self._audio.flush()

    def close(self) -> None:
        self._audio.clear()

    def error_event(self, error: HTTPError) -> object:
        return {"type": "error", **error.body()}


def _parse_control(text: str) -> str:
    try:
        return msgspec.json.decode(text, type=_Control).type
    except (msgspec.DecodeError, RecursionError):
        raise HTTPError(
            "invalid_message",
            'A text message is {"type": "end"}, or has the type "flush" or "keep_alive". Send '
            "audio in binary messages.",
        ) from None
