"""A transcript in each of the response formats of OpenAI's API."""

import math
import statistics
import zlib
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from sonant.defaults import PAUSE_SECONDS
from sonant.formats import format_words
from sonant.formats.segments import Phrase, find_phrases, segment_phrases
from sonant.records import Transcript, to_json

MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
    "verbose_json": "application/json",
}
WARNING_HEADER = "Sonant-Warning"
# Each character takes up to 12 bytes there, and a proxy may refuse more than 4 KiB of headers.
_WARNING_CHARACTERS = 300


def transcription_response(
    transcript: Transcript, format: str, language: str = "", warnings: Sequence[str] = ()
) -> Response:
    """The HTTP response. No model detects a language, so `language` echoes the client's."""
    extra: dict[str, Any] = {
        "usage": {"type": "duration", "seconds": math.ceil(transcript.duration)}
    }
    headers = {}
    if warnings:
        extra["warnings"] = warnings
        shown = " ".join(warnings)[-_WARNING_CHARACTERS:]
        headers[WARNING_HEADER] = quote(shown, safe=" :,", errors="replace")
    if format == "json":
        content = to_json({"text": transcript.text, **extra})
    elif format == "verbose_json":
        phrases = (
            segment_phrases(transcript)
            if transcript.segments
            else find_phrases({None: transcript.words}, PAUSE_SECONDS)
        )
        verbose = {
            "task": "transcribe",
            "language": language or "unknown",
            "duration": transcript.duration,
            "text": transcript.text,
            "words": transcript.words,
            "segments": [_segment(number, phrase) for number, phrase in enumerate(phrases)],
            **extra,
        }
        content = to_json(verbose)
    else:
        content = format_words(transcript, format)
    return Response(content, headers=headers, media_type=MEDIA_TYPES[format])


def _segment(number: int, phrase: Phrase) -> dict[str, Any]:
    """Typed clients require all of Whisper's fields, even those that mean nothing for CTC."""
    segment = phrase.segment()
    text = segment.text.encode()
    log_probs = (math.log(max(word.confidence, 1e-6)) for word in phrase.words)
    return {
        "id": number,
        "seek": 0,
        **msgspec.to_builtins(segment),
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(statistics.fmean(log_probs), 4),
        "compression_ratio": round(len(text) / len(zlib.compress(text)), 4),
        "no_speech_prob": 0.0,
    }
