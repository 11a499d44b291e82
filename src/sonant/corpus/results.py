"""Reading the JSON that `transcribe` and `align` write, as people may have edited it."""

import io
import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from sonant.corpus.lines import read_lines
from sonant.errors import CorpusError
from sonant.records import Alignment, JoinedWord, Segment, Transcript, Word, join_words

# A result of about 150 hours.
MAX_RESULT_BYTES = 500_000_000


def read_results(path: str | os.PathLike[str]) -> list[Transcript | Alignment]:
    """The results in a file, each on one line or spread over several, or all in one array.

    Raises:
        CorpusError: The file is not such JSON, or a result's text and words disagree.
    """
    results: list[Transcript | Alignment] = []
    for number, value in _values(Path(path)):
        try:
            results += map(_result, value if isinstance(value, list) else [value])
        except (msgspec.ValidationError, ValueError) as error:
            raise CorpusError(f"{path}, line {number}: {str(error).rstrip('.')}.") from None
    if not results:
        raise CorpusError(f"{path} has no result. Give the output of --format json.")
    return results


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    content, last = io.StringIO(), 1
    try:
        for number, line in read_lines(path):
            content.write("\n" * (number - last) + line)
            last = number
            if content.tell() > MAX_RESULT_BYTES:
                raise CorpusError(f"{path} has over {MAX_RESULT_BYTES:,} characters. Split it.")
    except OSError as error:
        raise CorpusError(f"{path} cannot be read ({error.strerror}).") from error
    text, position, number, decoder = content.getvalue(), 0, 1, json.JSONDecoder()
    while position < len(text):
        if text[position].isspace():
            number, position = number + (text[position] == "\n"), position + 1
            continue
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise CorpusError(
                f"{path}, line {getattr(error, 'lineno', number)}: not valid JSON "
                f"({getattr(error, 'msg', 'too deep or too long')}). Give the output of "
                "--format json."
            ) from None
        yield number, value
        number, position = number + text.count("\n", position, end), end


def _result(value: Any) -> Transcript | Alignment:
    if not isinstance(value, dict) or "words" not in value:
        raise ValueError('it has no "words", so it is not a result of --format json')
    kind = Alignment if "untranscribed" in value else Transcript
    result: Any = msgspec.convert({"text": ""} | value, kind)
    words, end = result.words, result.duration + (result.offset or 0)
    for index, word in enumerate(words):
        if not 0 <= word.start <= word.end < 1e9 or not math.isfinite(word.confidence):
            raise ValueError(f"word {index + 1}, {word.word[:40]!r}, has no proper start and end")
        if word.start > end + 1:
            raise ValueError(f'word {index + 1}, {word.word[:40]!r}, starts past the "duration"')
    if not 0 <= end < 1e9:
        raise ValueError('its "duration" or "offset" is not a time')
    by_entry = list(map(_as_edited, words))
    words = tuple(itertools.chain.from_iterable(by_entry))
    text = result.text if "text" in value else join_words(words)
    spaced = tuple(_with_spacing(words, text))
    if kind is Transcript:
        return replace(result, text=text, words=spaced, segments=_segments(result.segments, spaced))
    if joined := next((word for word in spaced if isinstance(word, JoinedWord)), None):
        raise ValueError(f'its "text" has no space before {joined.word[:40]!r}, one of its "words"')
    places = dict(enumerate(itertools.accumulate(map(len, by_entry), initial=0)))
    differences = tuple(
        replace(x, first=places.get(x.first, len(words)), stop=places.get(x.stop, len(words)))
        for x in result.differences
    )
    return replace(result, text=text, words=words, differences=differences)


def _as_edited(word: Word) -> list[Word]:
    """None for an emptied entry. Several words in one share its time by their lengths."""
    if "".join(part.word for part in getattr(word, "parts", ())) not in ("", word.word):
        word = replace(word, parts=())
    texts = word.word.split()
    if len(texts) < 2:
        return [replace(word, word=text) for text in texts]
    pace = (word.end - word.start) / sum(map(len, texts))
    edges = (round(word.start + pace * n, 3) for n in itertools.accumulate(map(len, texts[:-1])))
    times = itertools.pairwise([word.start, *edges, word.end])
    return [replace(word, word=x, start=a, end=b) for x, (a, b) in zip(texts, times, strict=True)]


def _segments(segments: tuple[Segment, ...], words: Sequence[Word]) -> tuple[Segment, ...]:
    """If they no longer have the words, they are made again from those in their times."""
    texts = "".join(each.text for each in segments), "".join(word.word for word in words)
    if not segments or "".join(texts[0].split()) == texts[1]:
        return segments
    groups: list[list[Word]] = [[] for _ in segments]
    n = 0
    for word in words:
        while n + 1 < len(segments) and word.start >= segments[n + 1].start:
            # The segments of two channels may overlap, but their words are listed apart.
            last = groups[n][-1] if groups[n] else None
            is_over = last and (last.end >= segments[n].end or word.start < last.start)
            if not is_over and word.start < segments[n].end:
                break
            n += 1
        groups[n].append(word)
    pairs = zip(groups, segments, strict=True)
    return tuple(Segment.from_words(own, each.channel) for own, each in pairs if own)


def _with_spacing(words: tuple[Word, ...], text: str) -> Iterator[Word]:
    """JSON does not mark a word that has no space before it, but the text shows that."""
    text, position = " ".join(text.split()), 0
    for word in [*words, None]:
        is_joined = position > 0 and not text.startswith(" ", position)
        position += text.startswith(" ", position)
        written = " ".join(word.word.split()) if word else ""
        if not text.startswith(written, position) or (word is None and position < len(text)):
            raise ValueError(
                f'its "text" and its "words" differ, at {text[position : position + 30]!r}. Change '
                'both, or edit "words" and delete "text". To time a new text, use sonant align'
            )
        position += len(written)
        if word:
            yield JoinedWord(*astuple(word)[:4]) if is_joined else word
