"""`/v1/realtime`: the transcription sessions of OpenAI's Realtime API."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Any

import msgspec
from fastapi import APIRouter, WebSocket

from sonant.records import JoinedWord, StreamEvent, Word, join_words
from sonant.serve.errors import HTTPError
from sonant.serve.hints import choose_options
from sonant.serve.live import LiveAudio
from sonant.serve.realtime_settings import InputSettings
from sonant.serve.service import Service
from sonant.serve.sockets import Send, run_session

router = APIRouter()

_BUFFER, _TRANSCRIPTION = "input_audio_buffer", "conversation.item.input_audio_transcription"
# After any other error the session goes on, as OpenAI's does.
_FATAL = ("audio_too_long", "idle_timeout", "invalid_audio", "invalid_message")


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


def _from_base64(audio: str) -> bytes:
    try:
        return msgspec.convert(audio, bytes)
    except msgspec.ValidationError as error:
        raise HTTPError("invalid_value", "audio is not valid base64.", "audio") from error


class _ClientEvent(msgspec.Struct):
    type: str
    event_id: str | None = None
    audio: Any = None
    session: Any = None


@dataclass
class _Turn:
    """The item that is being spoken.

    Attributes:
        words: Those of its finals.
        last_sent: The last word that a delta has had.
    """

    id: str = field(default_factory=lambda: _new_id("item"))
    words: list[Word] = field(default_factory=list)
    last_sent: Word | None = None
    has_started: bool = False


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    await run_session(socket, "realtime", _Session)


class _Session:
    """Stable words are sent as deltas. With turn detection, each final completes an item."""

    def __init__(self, service: Service, send: Send) -> None:
        self._service, self._send_record = service, send
        self._audio, self._settings = LiveAudio(service, self._show), InputSettings()
        self._id, self._turn, self._turn_start = _new_id("sess"), _Turn(), 0.0
        self._previous_item: str | None = None

    async def open(self) -> None:
        await self._send("session.created", session=await self._configure(self._settings))

    async def handle(self, message: bytes | str) -> bool:
        try:
            event = msgspec.json.decode(message, type=_ClientEvent)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            shape = f'{{"type": "{_BUFFER}.append", "audio": BASE64}}'
            raise HTTPError("invalid_message", f"{error}. Send JSON such as {shape}.") from error
        try:
            await self._dispatch(event)
        except HTTPError as error:
            if error.code in _FATAL:
                raise
            await self._send_record(self.error_event(error, event.event_id))
        return True

    async def finish(self) -> None:
        await self._audio.flush()
        if self._turn.has_started:
            await self._complete_turn(self._audio.seconds)

    def close(self) -> None:
        self._audio.clear()

    def error_event(self, error: HTTPError, cause_id: str | None = None) -> object:
        details = error.body()["error"] | {"event_id": cause_id}
        return {"type": "error", "event_id": _new_id("event"), "error": details}

    async def _dispatch(self, event: _ClientEvent) -> None:
        match event.type.split("."), event.audio, event.session:
            case ["input_audio_buffer", "append"], str(audio), _:
                await self._audio.add(self._settings.format.to_pcm(_from_base64(audio)))
            case ["input_audio_buffer", "commit"], _, _:
                await self._commit()
            case ["input_audio_buffer", "clear"], _, _:
                self._audio.clear()
                self._turn, self._turn_start = _Turn(), self._audio.seconds
                await self._send(f"{_BUFFER}.cleared")
            case ["session", "update"], _, dict(session):
                described = await self._configure(self._settings.updated(session))
                await self._send("session.updated", session=described)
            case _:
                raise HTTPError(
                    "invalid_value",
                    f"{event.type[:60]!r} is not served, or lacks its field. Send session.update "
                    f"with session, {_BUFFER}.append with audio, {_BUFFER}.commit or .clear.",
                    "type",
                )

    async def _configure(self, settings: InputSettings) -> dict[str, Any]:
        """Returns the session as it now is, with what is in effect and not what was asked for."""
        from sonant.recognition.stream import LONGEST_PAUSE, SHORTEST_PAUSE  # It loads JAX.

        recognizer, server = self._service.recognizer, self._service.settings
        options, warnings = await asyncio.to_thread(choose_options, recognizer, settings.hints)
        asked = settings.turn_detection.silence_duration_ms if settings.turn_detection else None
        pause = server.pause_seconds if asked is None else asked / 1_000
        pause = min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE)
        rate = settings.format.rate
        await self._audio.configure(sample_rate=rate, pause_seconds=pause, **options)
        if (settings.turn_detection is None) != (self._settings.turn_detection is None):
            await self.finish()
        self._settings = settings
        detection = {"type": "server_vad", "silence_duration_ms": round(1_000 * pause)}
        transcription = {
            "model": server.model_name,
            "language": options.get("language", recognizer.options.language),
            "prompt": options.get("prompt"),
            "keywords": options.get("hotwords", ())[len(recognizer.options.hotwords) :],
        }
        audio = {
            "format": settings.format,
            "transcription": transcription,
            "turn_detection": settings.turn_detection and detection,
        }
        names = {"type": "transcription", "object": "realtime.transcription_session"}
        return {**names, "id": self._id, "audio": {"input": audio}, "warnings": warnings}

    async def _commit(self) -> None:
        if self._audio.seconds <= self._turn_start:
            message = "There is no audio to commit. Append some first."
            raise HTTPError("input_audio_buffer_commit_empty", message)
        turn = self._turn
        await self._audio.flush()
        if self._turn is turn:  # No final has completed it.
            await self._complete_turn(self._audio.seconds)
        self._turn_start = self._audio.seconds

    async def _show(self, event: StreamEvent) -> None:
        turn, detects = self._turn, self._settings.turn_detection is not None
        if event.words and not turn.has_started:
            turn.has_started = True
            if detects:
                start = round(1_000 * event.words[0].start)
                await self._send(f"{_BUFFER}.speech_started", item_id=turn.id, audio_start_ms=start)
        await self._send_delta(event.words[: event.stable])
        if event.type == "final":
            turn.words += event.words
            if detects and turn.has_started:
                await self._complete_turn(event.words[-1].end if event.words else event.seconds)

    async def _send_delta(self, stable: tuple[Word, ...]) -> None:
        """A final may word its start otherwise than the partials did, so new words go by time."""
        last = self._turn.last_sent
        if new := [x for x in stable if last is None or (x.start + x.end) / 2 > last.end]:
            self._turn.last_sent = new[-1]
            space = " " if last and not isinstance(new[0], JoinedWord) else ""
            place = {"item_id": self._turn.id, "content_index": 0}
            await self._send(f"{_TRANSCRIPTION}.delta", **place, delta=space + join_words(new))

    async def _complete_turn(self, end: float) -> None:
        turn, text, seconds = self._turn, join_words(self._turn.words), end - self._turn_start
        after = {"previous_item_id": self._previous_item}
        self._turn, self._turn_start, self._previous_item = _Turn(), end, turn.id
        if self._settings.turn_detection and turn.has_started:
            stop = round(1_000 * end)
            await self._send(f"{_BUFFER}.speech_stopped", item_id=turn.id, audio_end_ms=stop)
        await self._send(f"{_BUFFER}.committed", item_id=turn.id, **after)
        item = {"id": turn.id, "type": "message", "role": "user", "status": "completed"}
        added = item | {"content": [{"type": "input_audio", "transcript": None}]}
        for kind in ("conversation.item.added", "conversation.item.done"):
            await self._send(kind, item=added, **after)
        await self._send(
            f"{_TRANSCRIPTION}.completed",
            item_id=turn.id,
            content_index=0,
            transcript=text,
            words=turn.words,
            usage={"type": "duration", "seconds": round(max(seconds, 0), 3)},
        )

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._send_record({"type": kind, "event_id": _new_id("event"), **fields})
