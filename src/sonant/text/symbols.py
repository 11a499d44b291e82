"""The input alphabet of a voice, and the way from written text to its ids."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from sonant import checks
from sonant.text.lexicon import Lexicon
from sonant.text.sentences import whole_sentences
from sonant.text.speller import Speller, Unit

RESERVED = PAD, START, END = ("<pad>", "<start>", "<end>")


class Sentence(NamedTuple):
    """What a voice says in one go.

    Attributes:
        text: The words and marks that are said, normalised.
        ids: Their symbols, between the start and the end symbol.
        is_whole: False if the piece was cut off before the end of its sentence.
    """

    text: str
    ids: tuple[int, ...]
    is_whole: bool


class Reading(NamedTuple):
    """A text, ready to be spoken.

    Attributes:
        sentences: Those that have something to say.
        unknown: The distinct characters that were dropped, in order of appearance.
        unlisted: The distinct words that are given as letters, since the lexicon lacks them or the
            voice one of their phonemes.
    """

    sentences: list[Sentence]
    unknown: list[str]
    unlisted: list[str]


@dataclasses.dataclass(frozen=True)
class Symbols:
    """The input alphabet of a voice.

    Attributes:
        symbols: In order of id: `RESERVED`, then single characters and phonemes such as `/AH0/`.
        lexicon: Words that it has are given as phonemes.
        english_numbers: Spell out numbers, the ampersand and abbreviations as English does.
    """

    symbols: tuple[str, ...]
    lexicon: Lexicon | None = dataclasses.field(repr=False, hash=False)
    english_numbers: bool

    def __post_init__(self) -> None:
        checks.instance("symbols", self.symbols, (tuple, list))
        checks.instance("english_numbers", self.english_numbers, bool)
        checks.instance("lexicon", self.lexicon, (Mapping, type(None)))
        object.__setattr__(self, "symbols", tuple(self.symbols))
        if self.symbols[: len(RESERVED)] != RESERVED:
            raise ValueError(f"symbols must start with {', '.join(RESERVED)}")
        for symbol in self.symbols[len(RESERVED) :]:
            if not isinstance(symbol, str) or not (len(symbol) == 1 or _is_phoneme(symbol)):
                raise ValueError(f"the symbol {symbol!r} must be one character or a /phoneme/")
            if _is_phoneme(symbol) and not self.lexicon:
                raise ValueError(f"the symbol {symbol} is a phoneme, so there must be a lexicon")
        if len(self._ids) < len(self.symbols):
            raise ValueError("symbols must all differ")

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], lexicon: Lexicon | None, english_numbers: bool
    ) -> Self:
        """The symbols that `encode` gives for `texts`, and the letters of all their words."""
        seen: set[str] = set()
        for text, entries in itertools.product(texts, [lexicon, None] if lexicon else [None]):
            speller = Speller(None, entries, english_numbers)
            seen.update(unit.symbol for unit in speller.transcript(text))
        return cls((*RESERVED, *sorted(seen)), lexicon, english_numbers)

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> tuple[int, ...]:
        """The ids of one training transcript, or `()` if nothing in it can be spoken."""
        units = Speller(self._ids, self.lexicon, self.english_numbers).transcript(text)
        return self._framed(units) if units else ()

    def read(self, text: str, max_symbols: int) -> Reading:
        """The sentences of `text`, in pieces of at most `max_symbols` ids."""
        checks.count("max_symbols", max_symbols, least=4)
        speller = Speller(self._ids, self.lexicon, self.english_numbers)
        sentences = []
        for sentence in whole_sentences(text):
            pieces = speller.pieces(sentence, max_symbols - len((START, END)))
            for number, piece in enumerate(pieces, start=1):
                said = "".join(unit.text for unit in piece)
                sentences.append(Sentence(said, self._framed(piece), number == len(pieces)))
        return Reading(sentences, list(speller.unknown), list(speller.unlisted))

    def names(self, ids: Iterable[int]) -> list[str]:
        """A label for each id: letters in lower case, and phonemes as the lexicon has them."""
        symbols = (self.symbols[each] for each in ids)
        return [symbol[1:-1] if _is_phoneme(symbol) else symbol for symbol in symbols]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def _framed(self, units: list[Unit]) -> tuple[int, ...]:
        return tuple(self._ids[each] for each in (START, *(unit.symbol for unit in units), END))


def _is_phoneme(symbol: str) -> bool:
    return len(symbol) > 2 and symbol[0] == symbol[-1] == "/"
