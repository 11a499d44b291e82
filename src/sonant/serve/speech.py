"""`POST /v1/audio/speech`, as OpenAI's clients call it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Request, Response

import sonant
from sonant.audio.chunks import Samples
from sonant.audio.encoding import FORMATS, Format, encode, encode_blocks
from sonant.errors import TextError, UsageError
from sonant.serve.errors import HTTPError, check_choice
from sonant.serve.events import Events, respond_with_events
from sonant.serve.request_body import cancel_on_disconnect, limit_body
from sonant.serve.service import Service
from sonant.synthesis.speech import SYNTHETIC, Speech

T = TypeVar("T")

router = APIRouter()

UNKNOWN_HEADER, STOPPED_HEADER = "Sonant-Unknown-Characters", "Sonant-Stopped"
# A character takes up to 12 bytes in a header, and a proxy may refuse more than 4 KiB of headers.
_MAX_UNKNOWN = 100
# JSON may spell a character as two escapes. The rest is for the fields that are ignored.
_MB_PER_CHARACTER, _SPARE_MB = 12e-6, 1
_EXAMPLE = 'Send JSON such as {"input": "Hello."}.'
_DELTA_BYTES = 24_000

_Run = Callable[..., Awaitable[Any]]  # Calls a function on the voice's thread.


class _Request(NamedTuple):
    text: str
    speed: float
    seed: int
    format: Format
    as_events: bool


@router.post("/v1/audio/speech")
async def speak(request: Request) -> Response:
    service: Service = request.app.state.service
    settings, max_characters = service.settings, service.settings.max_speech_characters
    max_mb = min(settings.max_upload_mb, round(_SPARE_MB + _MB_PER_CHARACTER * max_characters, 1))
    body = limit_body(request, max_mb=max_mb, fix="Send the text in parts.")
    async with AsyncExitStack() as resources:
        resources.enter_context(service.slot("uploads"))
        if service.voice is None:
            message = "This server has no voice. Start it with: sonant serve --voice VOICE"
            raise HTTPError("no_voice", message)
        asked = _parse_request(await body.body(), max_characters)
        run = partial(asyncio.get_running_loop().run_in_executor, service.voice_thread)
        sentences = await run(_begin, service.voice, asked)
        if asked.as_events:
            return await respond_with_events(request, _events(sentences, asked, run), resources)
        speech = await cancel_on_disconnect(request, _synthesize(sentences, run))
        return await asyncio.to_thread(_audio_response, speech, asked.format)


def _begin(voice: "sonant.Voice", asked: _Request) -> Iterator[Speech]:
    try:
        return voice.speak_sentences(asked.text, speed=asked.speed, seed=asked.seed)
    except TextError as error:
        raise HTTPError("invalid_value", str(error), "input") from error
    except UsageError as error:  # The speed was checked with the request, which leaves the seed.
        raise HTTPError("invalid_value", str(error), "seed") from error


async def _synthesize(sentences: Iterator[Speech], run: _Run) -> Speech:
    """Round robin: after each sentence, a text goes to the back of the queue, or is cancelled."""
    parts = []
    while (part := await run(next, sentences, None)) is not None:
        parts.append(part)
    return Speech.joined(parts)


async def _events(sentences: Iterator[Speech], asked: _Request, run: _Run) -> Events:
    """The deltas are the parts of one file, each sent as soon as its sentence is spoken."""
    first: Speech = await run(next, sentences)
    stopped = []

    def blocks() -> Iterator[Samples]:
        for sentence in chain([first], sentences):
            stopped.append(sentence.stopped)
            yield sentence.samples

    parts = encode_blocks(blocks(), first.sample_rate, asked.format, SYNTHETIC)
    while (part := await run(next, parts, None)) is not None:
        # Clients read an event as one line, and some limit its length.
        for start in range(0, len(part), _DELTA_BYTES):
            yield {"type": "speech.audio.delta", "audio": part[start : start + _DELTA_BYTES]}
    usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
    facts = {"unknown": first.unknown[:_MAX_UNKNOWN], "stopped": all(stopped)}
    yield {"type": "speech.audio.done", "usage": usage, **facts}


def _parse_request(body: bytes, max_characters: int) -> _Request:
    """Other fields, such as `model`, `voice` and `instructions`, are accepted and ignored."""
    from sonant.synthesis.voice import MAX_SPEED, MIN_SPEED  # Late, since it loads JAX.

    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPError("invalid_value", f"The body is not valid: {error}. {_EXAMPLE}") from error
    if not (text := _field(fields, "input", "", "a string")).strip():
        raise HTTPError("invalid_value", f"input is missing or empty. {_EXAMPLE}", "input")
    if len(text) > max_characters:
        raise HTTPError(
            "string_above_max_length",
            f"The text has {len(text):,} characters, and the limit is {max_characters:,}. Send it "
            "in parts, or start the server with a higher --max-speech-characters.",
            "input",
        )
    speeds = f"a number from {MIN_SPEED:g} to {MAX_SPEED:g}"
    if not MIN_SPEED <= (speed := _field(fields, "speed", 1.0, speeds)) <= MAX_SPEED:
        raise HTTPError("invalid_value", f"speed must be {speeds}, not {speed}.", "speed")
    format = _field(fields, "response_format", "mp3", "a string")
    check_choice("response_format", format, FORMATS)
    stream_format = _field(fields, "stream_format", "audio", "a string")
    check_choice("stream_format", stream_format, ("audio", "sse"))
    seed = _field(fields, "seed", 0, "a whole number")
    return _Request(text, speed, seed, FORMATS[format], as_events=stream_format == "sse")


def _field(fields: dict[str, Any], name: str, default: T, expected: str) -> T:
    """A value of the default's type. Some clients send null for a field that is not set."""
    if (value := fields.get(name)) is None:
        return default
    try:
        return msgspec.convert(value, type(default))
    except msgspec.ValidationError as error:
        message = f"{name} must be {expected}, not {msgspec.json.encode(value).decode()[:40]}."
        raise HTTPError("invalid_value", message, name) from error


def _audio_response(speech: Speech, format: Format) -> Response:
    unknown = quote("".join(speech.unknown[:_MAX_UNKNOWN]), safe="")
    headers = {UNKNOWN_HEADER: unknown} if unknown else {}
    headers[STOPPED_HEADER] = str(speech.stopped).lower()
    file = encode(speech.samples, speech.sample_rate, format, SYNTHETIC)
    return Response(file, 200, headers, format.media_type)
