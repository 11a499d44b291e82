"""The entries of a JSON Lines file, or of one JSON array, each with its place."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from sonant.corpus.lines import MAX_LINE_CHARACTERS, read_lines
from sonant.errors import CorpusError

EXAMPLE = '{"audio": "clips/a.wav", "text": "hello"}'
JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})


class Number(str):
    """A number as it was typed, which is written again without quotes."""

    __slots__ = ()


# Numbers stay as they were typed, so that the id 1.10 is not 1.1 and quotes around a duration make
# no difference. NaN is how a table's empty cell gets written.
TEXT_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
)
# The same with nothing lost: a number is bytes, and an object a tuple of pairs, which may repeat.
TYPED_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode
)


def read_entries(path: Path, decoder: json.JSONDecoder) -> Iterator[tuple[str, object]]:
    """Yield each entry after its place, such as "line 3" or "entry 2"."""
    lines = read_lines(path)
    for index, (number, line) in enumerate(lines):
        if index == 0 and line.startswith("["):
            array = _parse_array(path, itertools.chain([(number, line)], lines), decoder)
            yield from ((f"entry {place}", entry) for place, entry in enumerate(array, start=1))
        else:
            yield f"line {number}", _parse(path, line, [number], decoder)


def _parse_array(
    path: Path, lines: Iterator[tuple[int, str]], decoder: json.JSONDecoder
) -> list[object]:
    numbers, texts, num_characters = [], [], 0
    for number, text in lines:
        numbers.append(number)
        texts.append(text)
        num_characters += len(text)
        if num_characters > MAX_LINE_CHARACTERS:
            raise CorpusError(
                f"{path} is one JSON array of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Turn it into JSON Lines: jq -c '.[]' IN > OUT.jsonl"
            )
    array = _parse(path, "\n".join(texts), numbers, decoder)
    assert isinstance(array, list)
    return array


def _parse(path: Path, text: str, line_numbers: list[int], decoder: json.JSONDecoder) -> object:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise CorpusError(
            f"{path}, line {line_numbers[0]}: nested too deeply. Write flat objects: {EXAMPLE}"
        ) from None
    except json.JSONDecodeError as error:
        if "escape" in error.msg:
            fix = "Write paths with forward slashes, or double each backslash."
        else:
            fix = f"Write one whole object on each line, with double quotes: {EXAMPLE}"
        raise CorpusError(
            f"{path}, line {line_numbers[error.lineno - 1]}: not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). {fix}"
        ) from None
