"""A transcript in each of the response formats of OpenAI's API."""

import math
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from starlette.responses import Response

from sonant.formats import format_words
from sonant.pipelines.defaults import PAUSE_SECONDS
from sonant.records import Transcript, Word, to_json

MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
    "verbose_json": "application/json",
}
_SEGMENT_SECONDS = 10


def answer(transcript: Transcript, format: str, language: str = "") -> Response:
    """No model detects a language, so `language` is only what the client said."""
    usage = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    if format == "json":
        content = to_json({"text": transcript.text, "usage": usage})
    elif format == "verbose_json":
        segments = enumerate(_split_at_pauses(transcript.words))
        verbose = {
            "task": "transcribe",
            "language": language or "unknown",
            "duration": transcript.duration,
            "text": transcript.text,
            "words": transcript.words,
            "segments": [_segment(number, words) for number, words in segments],
            "usage": usage,
        }
        content = to_json(verbose)
    else:
        content = format_words(transcript, format)
    return Response(content, media_type=MEDIA_TYPES[format])


def _split_at_pauses(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """At every long pause and, in speech without one, at the longest in a segment's second half."""

    def pause_before(index: int) -> float:
        return words[index].start - words[index - 1].end

    first = 0
    for index in range(1, len(words)):
        if pause_before(index) >= PAUSE_SECONDS:
            stop = index
        elif words[index].end - words[first].start > _SEGMENT_SECONDS:
            stop = max(range(index, (first + index) // 2, -1), key=pause_before)
        else:
            continue
        yield words[first:stop]
        first = stop
    if words:
        yield words[first:]


def _segment(number: int, words: Sequence[Word]) -> dict[str, Any]:
    """Typed clients require all of Whisper's fields, even those that mean nothing for CTC."""
    text = " ".join(word.word for word in words)
    log_probs = (math.log(max(word.confidence, 1e-6)) for word in words)
    return {
        "id": number,
        "seek": 0,
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(statistics.fmean(log_probs), 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        "no_speech_prob": 0.0,
    }
