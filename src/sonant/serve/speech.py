"""`POST /v1/audio/speech`, as OpenAI's clients call it."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import numpy as np
from fastapi import APIRouter, Request, Response
from numpy.typing import NDArray

from sonant.audio import encoding
from sonant.errors import TextError, UsageError
from sonant.serve.errors import HTTPError, check_choice
from sonant.serve.request_body import cancel_on_disconnect, limit_body
from sonant.serve.service import Service
from sonant.synthesis.speech import SYNTHETIC, Speech

T = TypeVar("T")

router = APIRouter()

UNKNOWN_HEADER, STOPPED_HEADER = "Sonant-Unknown-Characters", "Sonant-Stopped"
# A character takes up to 12 bytes in a header, and a proxy may refuse more than 4 KiB of headers.
_MAX_UNKNOWN = 100
_PCM_RATE = 24_000
_FORMATS: dict[str, tuple[str, Callable[[NDArray[np.float32], int], bytes]]] = {
    "mp3": ("audio/mpeg", encoding.to_mp3),
    "opus": ("audio/ogg", encoding.to_ogg_opus),
    "aac": ("audio/aac", encoding.to_aac),
    "flac": ("audio/flac", encoding.to_flac),
    "wav": ("audio/wav", partial(encoding.to_wav, comment=SYNTHETIC)),
    "pcm": ("audio/pcm", partial(encoding.to_pcm, target_rate=_PCM_RATE)),
}
# JSON may spell a character as two escapes. The rest is for the fields that are ignored.
_MB_PER_CHARACTER, _SPARE_MB = 12e-6, 1
_EXAMPLE = 'Send JSON such as {"input": "Hello."}.'


@router.post("/v1/audio/speech")
async def speak(request: Request) -> Response:
    service: Service = request.app.state.service
    settings, max_characters = service.settings, service.settings.max_speech_characters
    max_mb = min(settings.max_upload_mb, round(_SPARE_MB + _MB_PER_CHARACTER * max_characters, 1))
    body = limit_body(request, max_mb=max_mb, fix="Send the text in parts.")
    with service.slot("uploads"):
        if service.voice is None:
            message = "This server has no voice. Start it with: sonant serve --voice VOICE"
            raise HTTPError("no_voice", message)
        text, speed, seed, format = _parse_request(await body.body(), max_characters)
        start = partial(service.voice.speak_sentences, text, speed=speed, seed=seed)
        speech = await cancel_on_disconnect(request, _synthesize(start, service.voice_thread))
        return await asyncio.to_thread(_audio_response, speech, format)


async def _synthesize(start: Callable[[], Iterator[Speech]], thread: Executor) -> Speech:
    """Round robin: after each sentence, a text goes to the back of the queue, or is cancelled."""
    run = asyncio.get_running_loop().run_in_executor
    try:
        sentences = await run(thread, start)
    except TextError as error:
        raise HTTPError("invalid_value", str(error), "input") from error
    except UsageError as error:  # The speed was checked with the request, which leaves the seed.
        raise HTTPError("invalid_value", str(error), "seed") from error
    parts = []
    while (part := await run(thread, next, sentences, None)) is not None:
        parts.append(part)
    return Speech.joined(parts)


def _parse_request(body: bytes, max_characters: int) -> tuple[str, float, int, str]:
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
    check_choice("response_format", format, _FORMATS)
    if _field(fields, "stream_format", "audio", "a string") != "audio":
        message = "Speech is answered as a file, and not as events. Leave out stream_format."
        raise HTTPError("invalid_value", message, "stream_format")
    return text, speed, _field(fields, "seed", 0, "a whole number"), format


def _field(fields: dict[str, Any], name: str, default: T, expected: str) -> T:
    """A value of the default's type. Some clients send null for a field that is not set."""
    if (value := fields.get(name)) is None:
        return default
    try:
        return msgspec.convert(value, type(default))
    except msgspec.ValidationError as error:
        message = f"{name} must be {expected}, not {msgspec.json.encode(value).decode()[:40]}."
        raise HTTPError("invalid_value", message, name) from error


def _audio_response(speech: Speech, format: str) -> Response:
    media_type, encode = _FORMATS[format]
    unknown = quote("".join(speech.unknown[:_MAX_UNKNOWN]), safe="")
    headers = {UNKNOWN_HEADER: unknown} if unknown else {}
    headers[STOPPED_HEADER] = str(speech.stopped).lower()
    return Response(encode(speech.samples, speech.sample_rate), 200, headers, media_type)
