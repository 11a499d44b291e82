"""Spelling sentences in the symbols that a voice has."""

import itertools
import unicodedata
import zlib
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from sonant.text.lexicon import Lexicon
from sonant.text.pronouncing import base_letters, look_up, other_stresses
from sonant.text.sentences import cut_evenly, whole_sentences
from sonant.text.spoken import PAUSES, is_word, spoken_tokens

# Training gives one word in this many as letters, or the voice could not say an unlisted word.
WORDS_PER_SPELLED_WORD = 6
_STAND_INS = {",": ",.?", ".": ".,?", "?": "?.,"}


class Unit(NamedTuple):
    """A symbol and the text that it stands for. A word's first phoneme stands for all of it."""

    symbol: str
    text: str


class Speller:
    """Spells in the symbols of `known`, or in any if that is None, and notes what it could not.

    Attributes:
        unknown: The characters that were dropped, as an ordered set.
        unlisted: The words that the lexicon lacked, or gave in unknown phonemes, likewise.
    """

    def __init__(
        self, known: Container[str] | None, lexicon: Lexicon | None, english_numbers: bool
    ) -> None:
        self._known, self._lexicon, self._english_numbers = known, lexicon, english_numbers
        self.unknown: dict[str, None] = {}
        self.unlisted: dict[str, None] = {}

    def transcript(self, text: str) -> list[Unit]:
        """All of a training text, in which some words are letters even if they are listed."""
        sentences = [
            list(spoken_tokens(each, self._english_numbers)) for each in whole_sentences(text)
        ]
        seed = zlib.crc32("".join(filter(is_word, itertools.chain(*sentences))).encode())
        hashes = (zlib.crc32(b"%d" % position, seed) for position in itertools.count())
        in_letters = (each % WORDS_PER_SPELLED_WORD == 0 for each in hashes)
        units: list[Unit] = []
        for tokens in sentences:
            if sentence := self._sentence(tokens, in_letters):
                units += self._gap(" ") + sentence if units else sentence
        return units

    def pieces(self, sentence: str, max_units: int) -> list[list[Unit]]:
        """One sentence to speak, in pieces that each end in a mark."""
        tokens = spoken_tokens(sentence, self._english_numbers)
        units = self._sentence(tokens, itertools.repeat(False))
        if len(units) <= max_units:
            return [units] if units else []
        final = [units.pop()] if units[-1].symbol in PAUSES else []
        outline = "".join(unit.symbol if unit.symbol in (" ", *PAUSES) else "x" for unit in units)
        pieces = [
            [*itertools.dropwhile(lambda unit: unit.symbol in (" ", *PAUSES), units[piece])]
            for piece in cut_evenly(outline, max_units - 1)
        ]
        *cut, last = filter(None, pieces)
        comma = self._gap(",")
        return [
            *(each if each[-1].symbol in PAUSES else each + comma for each in cut),
            last + final,
        ]

    def _sentence(self, tokens: Iterable[str], in_letters: Iterator[bool]) -> list[Unit]:
        units: list[Unit] = []
        pause = ""
        for token in tokens:
            if token in PAUSES:
                pause = max(pause, token, key=("", *PAUSES).index)
            elif not is_word(token):
                self.unknown[token] = None
            else:
                for word in filter(None, self._words(token, next(in_letters))):
                    units += self._gap(pause) + self._gap(" ") + word if units else word
                    pause = ""
        return units + self._gap(pause or ".") if units else []

    def _words(self, word: str, in_letters: bool) -> Iterator[list[Unit]]:
        phonemes = look_up(word, self._lexicon) if self._lexicon else None
        if phonemes and not in_letters and (units := self._phonemes(word, phonemes)):
            yield units
        elif "-" in word:
            for part in word.split("-"):
                yield from self._words(part, in_letters)
        else:
            word = word.rstrip(".")
            if (units := self._letters(word)) and self._lexicon and not (phonemes and in_letters):
                self.unlisted[word] = None
            yield units

    def _phonemes(self, word: str, phonemes: tuple[str, ...]) -> list[Unit]:
        """Nothing, if the voice lacks one of them in every stress."""
        symbols = [
            self._first(f"/{each}/" for each in (phoneme, *other_stresses(phoneme)))
            for phoneme in phonemes
        ]
        texts = itertools.chain([word.rstrip(".")], itertools.repeat(""))
        return list(map(Unit, symbols, texts)) if all(symbols) else []

    def _letters(self, word: str) -> list[Unit]:
        letters = ""
        for letter in word:
            if self._has(letter):
                letters += letter
            elif (base := base_letters(letter)).isalnum() and all(map(self._has, base)):
                letters += base
            elif letter != "'" and unicodedata.category(letter) != "Cf":
                self.unknown[letter] = None
        return list(map(Unit, letters, letters)) if any(map(is_word, letters)) else []

    def _gap(self, mark: str) -> list[Unit]:
        """A space or a pause, as the nearest thing that the voice has."""
        symbol = self._first(_STAND_INS.get(mark, mark))
        return [Unit(symbol, symbol)] if symbol else []

    def _first(self, symbols: Iterable[str]) -> str:
        return next(filter(self._has, symbols), "")

    def _has(self, symbol: str) -> bool:
        return self._known is None or symbol in self._known
