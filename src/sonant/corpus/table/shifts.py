"""Finding a row whose cells have shifted, as when a text holds a separator and has no quotes."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonant.corpus.columns import Column
from sonant.corpus.fields import EntryError
from sonant.corpus.paths import has_audio_suffix
from sonant.corpus.table.header import Header
from sonant.errors import warn

_NUMBER = re.compile(r"[-+]?[\d.,:]+([eE][-+]?\d+)?%?")
_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")
# What is left of 1,000 after the comma, and what may be left of 3,5 litres.
_THOUSANDS, _QUANTITY = re.compile(r"000\b"), re.compile(r"\d+%? +[^\W\d]")
# So many rows do not agree by chance.
_ENOUGH_ROWS = 3
# Names and numbers may share a column of speakers, so there a name must be rarer to stand out.
_NUMBERS_TO_A_NAME = 10
# A column with more values than this is free text, in which one is seldom met again.
_MAX_VALUES = 10_000


class _Suspect(NamedTuple):
    """A sign that the cell at `position` has shifted. It is certain if nothing else explains it."""

    line: int
    cells: list[str]
    position: int
    sign: str
    is_certain: bool


class ShiftDetector:
    """Compares each row with the header and with the other rows, by counting their traits."""

    def __init__(self, header: Header, columns: dict[str, Column]) -> None:
        self._header, self._separator = header, header.separator
        self._audio = columns["audio"].position
        self._text = columns["text"].position if "text" in columns else None
        self._known = {column.position for column in columns.values()}
        self._num_named = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
        self._num_surplus: int | None = None
        mark = re.escape(header.separator)
        self._cell = re.compile(rf'(?:^|{mark})( *"(?:[^"]|"")*+" *(?={mark}|$)|[^{mark}]*)')
        # How many rows have each trait, and the line and the cells of the first.
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[int, list[str]]] = {}
        # The cells after a text that have no space before them, and the first row of the others.
        self._unspaced: set[str] = set()
        self._spaced: dict[str, tuple[str, int, list[str]]] = {}

    def add(self, number: int, line: str, cells: list[str]) -> None:
        """Count a row, given the line on which it starts."""
        self._check_width(cells)
        if self._text is None:
            return
        traits = ["row"]
        if len(cells) < self._num_named:
            traits.append("short")
        elif cells[self._num_named - 1]:
            traits.append("filled")
        # A text that is last has no column to spill into, and few texts hold a tab or a bar.
        if self._text + 1 < self._num_named and self._separator in ",;":
            written = self._cell.findall(line) if '"' in line else line.split(self._separator)
            if len(written) == len(cells) > self._text:
                traits += self._traits(written, cells, self._text)
        for trait in traits:
            if trait == "unspaced" and len(self._unspaced) < _MAX_VALUES:
                self._unspaced.add(cells[self._text + 1])
            elif trait in ("cut", "spaced") and len(self._spaced) < _MAX_VALUES:
                self._spaced.setdefault(cells[self._text + 1], (trait, number, cells))
            self._counts[trait] += 1
            self._first.setdefault(trait, (number, cells))

    def check(self, path: Path) -> None:
        """Refuse a row that has certainly shifted, or warn of one that may have. Call this last."""
        if self._text is None:
            return
        suspects = self._suspects(self._text)
        if suspect := max(suspects, key=lambda each: each.is_certain, default=None):
            line, title = f"line {suspect.line}", self._header.cells[suspect.position].strip()[:40]
            cell = f"{suspect.cells[suspect.position][:40]!r}, under {title!r},"
            fix = f"the text, and each cell that holds {self._separator!r}, in double quotes."
            if suspect.is_certain:
                raise EntryError(f"{cell} {suspect.sign}. Put {fix}").at(path, line)
            warn(
                f"{path}, {line}: {cell} is taken for a cell of its own, but {suspect.sign}. "
                f"If it is not one, put {fix}"
            )
        counts = self._counts
        # A spreadsheet drops empty cells at the end, but one missing earlier moves the text.
        is_alone = counts["short"] <= counts["filled"] == counts["row"] - counts["short"]
        if counts["short"] and is_alone and self._text > self._audio + 1:
            number, cells = self._first["short"]
            raise EntryError(
                f"{len(cells)} cells, where the other rows fill {self._num_named}. Give each "
                f"column its {self._separator!r}, even if its cell is empty."
            ).at(path, f"line {number}")

    def _suspects(self, text: int) -> Iterator[_Suspect]:
        counts, after = self._counts, text + 1
        is_small, is_unknown = counts["row"] < _ENOUGH_ROWS, after not in self._known
        is_space_unusual = (
            counts["ends at the text"] > 0
            or counts["unspaced"] >= counts["spaced"]
            or (is_small and not self._header.is_spaced and is_unknown)
        )
        # Where all the other rows fill the column, this one may too, with a stray space.
        num_suspects = counts["cut"] + counts["spaced"]
        is_full = num_suspects <= counts["row"] - num_suspects <= counts["unspaced"]
        for value, (trait, line, cells) in self._spaced.items():
            if value not in self._unspaced and (trait == "cut" or is_space_unusual):
                is_certain = not is_full or (is_unknown and value[0].islower())
                yield _Suspect(line, cells, after, "looks like the rest of the text", is_certain)

        def suspect(trait: str, sign: str, *, is_certain: bool = False) -> _Suspect:
            index = text if trait == "pushed" else after
            return _Suspect(*self._first[trait], index, sign, is_certain)

        num_spaced = counts["spaced number"]
        if 0 < num_spaced <= counts["unspaced"] or (is_small and counts["odd number"]):
            sign = "starts with a space, where other cells have none"
            yield suspect("spaced number", sign, is_certain=counts["number"] == num_spaced)
        if counts["thousands"]:
            is_certain = counts["digit"] == counts["thousands"]
            yield suspect("thousands", "looks like the rest of a number", is_certain=is_certain)
        if counts["digit"] == counts["quantity"] > 0:
            yield suspect("quantity", "looks like the rest of a number")
        if 0 < 2 * counts["pushed"] <= counts["row"]:
            yield suspect("pushed", "starts with a space, like the rest of the cell before it")
        if counts["number"] >= (1 if is_unknown else _NUMBERS_TO_A_NAME) * counts["words"] > 0:
            yield suspect("words", "stands among numbers")
        if counts["ends at the text"] >= counts["words"] > 0 and is_unknown:
            yield suspect("words", "most rows end at the text")

    def _traits(self, written: list[str], cells: list[str], text: int) -> list[str]:
        """What the cells beside the text are like, given them as written and as parsed."""
        if len(cells) == text + 1:
            return ["ends at the text"]
        if (after := cells[text + 1]).lower() in _BLANKS:
            return []
        is_number, is_spaced = bool(_NUMBER.fullmatch(after)), written[text + 1].startswith(" ")
        traits = ["number"] * is_number + ["unspaced"] * (not is_spaced)
        traits += ["digit"] * after[0].isdigit()
        if not cells[text] or written[text].strip() != cells[text] or has_audio_suffix(after):
            return traits
        has_unspaced = any(cell and not cell.startswith(" ") for cell in written[1:])
        if is_spaced and is_number:
            return [*traits, "spaced number", *["odd number"] * has_unspaced]
        if is_spaced:
            traits.append("cut" if has_unspaced else "spaced")
        elif written[text][-1].isdigit() and _THOUSANDS.match(after):
            traits.append("thousands")
        elif written[text][-1].isdigit() and _QUANTITY.match(after):
            traits.append("quantity")
        elif text and text - 1 != self._audio and written[text].startswith(" "):
            traits.append("pushed")
        is_words = not (is_number or after[0].isdigit()) and any(map(str.isalpha, after))
        return traits + ["words"] * is_words

    def _check_width(self, cells: list[str]) -> None:
        num_surplus = max(len(cells) - len(self._header.cells), 0)
        if self._num_surplus is None:
            self._num_surplus = num_surplus
        may_hide_a_shift = self._text is not None and self._text + 1 < self._num_named
        if any(cells[self._num_named :]) or (may_hide_a_shift and num_surplus != self._num_surplus):
            raise EntryError(
                f"{len(cells)} cells, where the header names {self._num_named}, and not every row "
                f"agrees with it. Put each cell that holds {self._separator!r} in double "
                "quotes, and name every column."
            )
