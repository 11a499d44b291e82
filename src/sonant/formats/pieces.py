"""Words as the pieces between which a subtitle may break, in scripts with and without spaces."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex
from rich.cells import cell_len

from sonant.formats.fields import disjoint_spans, one_line
from sonant.records import Word

# Chinese and Japanese with their punctuation, but not Korean, which is written with spaces. The
# wide braces are left out because they stand for ordinary ones in SRT.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}"
    r"\u3001-\u30ff\uff01-\uff5a\uff5c\uff5e-\uff9f]"
)
_STARTS_UNSPACED = regex.compile(_UNSPACED).match
_ENDS_UNSPACED = regex.compile(rf"{_UNSPACED}\p{{M}}*$").search
_RUNS = regex.compile(rf"(?={_UNSPACED})\X|(?:(?!{_UNSPACED})\X)+").findall
_CHARACTERS = regex.compile(r"\X").findall
_HAS_SOUND = regex.compile(r"[\p{L}\p{N}]").search
# Classes of Unicode's line-breaking algorithm: what may not end a line, and may not start one.
_OPENS = regex.compile(r"[\p{lb=OP}\p{Pi}]+").fullmatch
_CLOSES = regex.compile(
    r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=IS}\p{lb=IN}\p{lb=NS}\p{lb=CJ}\p{Pf}]+"
).fullmatch


class Piece(NamedTuple):
    """Text that stays on one line.

    Attributes:
        start, end: In milliseconds.
        space: What parts it from the piece before on the same line: " " or "".
        starts_word: False for the later pieces of a word that had to be cut.
    """

    text: str
    start: int
    end: int
    space: str
    starts_word: bool


def cut_pieces(words: Iterable[Word], duration: float, line_width: int) -> list[Piece]:
    """Pieces that each fit a line. Those of one word share its time by their widths."""
    parts: list[tuple[str, str, bool]] = []
    times: list[tuple[float, float]] = []
    for word in words:
        cut = list(_cut(word.word, line_width))
        edges = [0, *itertools.accumulate(max(cell_len(text), 1) for text, _ in cut)]
        pace = (word.end - word.start) / edges[-1]
        times += itertools.pairwise(word.start + pace * edge for edge in edges)
        for index, (text, space) in enumerate(cut):
            unspaced = parts and _STARTS_UNSPACED(text) and _ENDS_UNSPACED(parts[-1][0])
            parts.append((text, "" if unspaced else space, index == 0))
    pieces: list[Piece] = []
    for (text, space, first), span in zip(parts, disjoint_spans(times, duration), strict=True):
        piece = Piece(text, span.start, span.end, space, first)
        if pieces and (joined := _joined(pieces[-1], piece, line_width)):
            pieces[-1] = joined
        else:
            pieces.append(piece)
    return pieces


def _cut(word: str, line_width: int) -> Iterator[tuple[str, str]]:
    """Each piece of a word, with the space before it."""
    for token in one_line(word).split():
        space = " "
        for run in _RUNS(token):
            for text in [run] if cell_len(run) <= line_width else _CHARACTERS(run):
                yield text, space
                space = ""


def _joined(first: Piece, second: Piece, line_width: int) -> Piece | None:
    """The two as one, if a break between them would strand punctuation and they fit a line."""
    text = first.text + second.space + second.text
    if not (_OPENS(first.text) or _CLOSES(second.text)) or cell_len(text) > line_width:
        return None
    # Punctuation on its own is timed somewhere in a pause, which must not stretch the cue.
    heard = [piece for piece in (first, second) if _HAS_SOUND(piece.text)] or [second]
    return first._replace(text=text, start=heard[0].start, end=heard[-1].end)
