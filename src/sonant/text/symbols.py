"""The text front end of a voice that takes letters, or a lexicon's phonemes: text to ids."""

import dataclasses
import enum
import functools
import itertools
import re
import unicodedata
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import regex

from sonant import checks
from sonant.text.abbreviations import expand_abbreviations
from sonant.text.lexicon import Lexicon, base_letters, look_up, stress_variants
from sonant.text.normalizer import Normalizer
from sonant.text.numbers import spell_numbers
from sonant.text.sentences import (
    OTHER_COMMAS,
    OTHER_QUESTION_MARKS,
    OTHER_STOPS,
    split_evenly,
    split_sentences,
)

RESERVED = PAD, START, END = ("<pad>", "<start>", "<end>")

# An hour of speech teaches few marks. Of several in a row, the one that is last here is kept.
PAUSES = (",", ".", "?")
_PAUSE_FALLBACKS = {",": ",.?", ".": ".,?", "?": "?.,"}
# Training gives one word in this many as letters, so that the voice learns to say words that the
# lexicon lacks.
_LETTERS_PERIOD = 6

# With a plain space, "5 100" may be two numbers, though "5 000" is not.
_THOUSANDS_SPACE = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f](?=\d{3}\b)| (?=000\b))")
_NORMALIZER = Normalizer(remove_punctuation=False, remove_tags=False)
_TO_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys(";:—–―‒…" + OTHER_COMMAS, ",")
    | dict.fromkeys("．" + OTHER_STOPS, "!")
    | dict.fromkeys("‽⁇⁈⁉" + OTHER_QUESTION_MARKS, "?")
    | dict.fromkeys("\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-")
)
_EMOJI_STYLING = regex.compile(r"[\p{Variation_Selector}\p{Enclosing_Mark}]")
# No script stacks so many marks, and composing them takes quadratic time.
_EXCESS_MARKS = regex.compile(r"([\p{M}\p{Cf}]{30})[\p{M}\p{Cf}]+")
# Attention loses its place in a longer run of one letter, and the voice does not stop.
_REPEATED_LETTER = regex.compile(r"(\p{L})\1{3,}")
_DASH_OR_ELLIPSIS = re.compile(r"--+|(?<!\S)-(?!\S)|\.(?: ?\.)+")
_FINAL_ELLIPSIS = regex.compile(r"(?r)(?:…|\.\.)[^\p{L}\p{N}]{0,4}$")
_PART = r"[\p{L}\p{Nd}][\p{L}\p{Nd}\p{M}\p{Cf}]*+"
_TOKEN = regex.compile(rf"\p{{L}}\.|{_PART}(?:[-'·׳״]{_PART})*+|\S")
# Unicode files these under punctuation, but they stand for words.
_SIGNS = "#%&@/\\§¶‰"


class Role(enum.IntEnum):
    """How a symbol takes time: always, by a pause that it may have, or never."""

    SOUND = 0
    PAUSE = 1
    SPACE = 2
    MODIFIER = 3


class Sentence(NamedTuple):
    """What a voice synthesises in one pass: a sentence, or a chunk of a long one.

    Attributes:
        text: Its words and pauses, normalised.
        ids: Their symbols, between the start and the end symbol.
        ends_sentence: False for all but the last chunk of a long sentence.
    """

    text: str
    ids: tuple[int, ...]
    ends_sentence: bool


class EncodedText(NamedTuple):
    """A text that is ready for synthesis.

    Attributes:
        sentences: Those that have something to say.
        unknown: The distinct characters that were dropped, in order of appearance.
        oov_words: The distinct words given as letters, because the lexicon lacks them or
            the voice lacks one of their phonemes.
        reads_phonemes: Whether `unknown` are characters of IPA, and not of the text.
    """

    sentences: list[Sentence]
    unknown: list[str]
    oov_words: list[str]
    reads_phonemes: bool = False


class _Unit(NamedTuple):
    """A symbol and the text that it stands for. A word's first phoneme stands for all of it."""

    symbol: str
    text: str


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
    language = None

    def __post_init__(self) -> None:
        checks.instance("symbols", self.symbols, (tuple, list))
        checks.instance("english_numbers", self.english_numbers, bool)
        checks.instance("lexicon", self.lexicon, (Mapping, type(None)))
        object.__setattr__(self, "symbols", tuple(self.symbols))
        check_symbols(self.symbols, has_lexicon=bool(self.lexicon))

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], lexicon: Lexicon | None, english_numbers: bool
    ) -> Self:
        """The symbols that `encode` gives for `texts`, and the letters of all their words."""
        seen: set[str] = set()
        for text in texts:
            sentences = _tokenize(text, english_numbers)
            for entries in [lexicon, None] if lexicon else [None]:
                units = _Encoder(known=None, lexicon=entries).encode_transcript(sentences)
                seen.update(unit.symbol for unit in units)
        return cls((*RESERVED, *sorted(seen)), lexicon, english_numbers)

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def roles(self) -> list[Role]:
        """That of each symbol."""
        roles = {" ": Role.SPACE, "'": Role.MODIFIER} | dict.fromkeys(RESERVED + PAUSES, Role.PAUSE)
        return [roles.get(symbol, Role.SOUND) for symbol in self.symbols]

    def encode_all(self, texts: Iterable[str]) -> list[tuple[int, ...]]:
        """`encode` of each."""
        return list(map(self.encode, texts))

    def encode(self, text: str) -> tuple[int, ...]:
        """The ids of one training transcript, or `()` if nothing in it can be spoken."""
        sentences = _tokenize(text, self.english_numbers)
        units = _Encoder(self._ids, self.lexicon).encode_transcript(sentences)
        return self._to_ids(units) if units else ()

    def encode_sentences(self, text: str, max_symbols: int) -> EncodedText:
        """The sentences of `text`, in chunks of at most `max_symbols` ids."""
        checks.count("max_symbols", max_symbols, least=4)
        encoder, sentences = _Encoder(self._ids, self.lexicon), []
        for tokens in _tokenize(text, self.english_numbers):
            chunks = encoder.encode_chunks(tokens, max_units=max_symbols - len((START, END)))
            for number, chunk in enumerate(chunks, start=1):
                normalized = "".join(unit.text for unit in chunk)
                sentences.append(Sentence(normalized, self._to_ids(chunk), number == len(chunks)))
        return EncodedText(sentences, list(encoder.unknown), list(encoder.oov_words))

    def names(self, ids: Iterable[int]) -> list[str]:
        """A label for each id: letters in lower case, and phonemes as the lexicon has them."""
        symbols = (self.symbols[each] for each in ids)
        return [symbol[1:-1] if _is_phoneme(symbol) else symbol for symbol in symbols]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def _to_ids(self, units: list[_Unit]) -> tuple[int, ...]:
        return tuple(self._ids[each] for each in (START, *(unit.symbol for unit in units), END))


def check_symbols(symbols: tuple[str, ...], *, has_lexicon: bool) -> None:
    """Raise a `ValueError` for what cannot be the alphabet of a voice."""
    if symbols[: len(RESERVED)] != RESERVED:
        raise ValueError(f"symbols must start with {', '.join(RESERVED)}")
    for symbol in symbols[len(RESERVED) :]:
        if not isinstance(symbol, str) or not (len(symbol) == 1 or _is_phoneme(symbol)):
            raise ValueError(f"the symbol {symbol!r} must be one character or a /phoneme/")
        if _is_phoneme(symbol) and not has_lexicon:
            raise ValueError(f"the symbol {symbol} is a phoneme, so there must be a lexicon")
    if len(set(symbols)) < len(symbols):
        raise ValueError("symbols must all differ")


def tidy(text: str, *, english_numbers: bool) -> str:
    """`text` in NFC, without the marks that style emoji, and with commas between thousands."""
    text = _THOUSANDS_SPACE.sub(",", text) if english_numbers else text
    return unicodedata.normalize("NFC", _EXCESS_MARKS.sub(r"\1", _EMOJI_STYLING.sub("", text)))


def _is_phoneme(symbol: str) -> bool:
    return len(symbol) > 2 and symbol[0] == symbol[-1] == "/"


def _tokenize(text: str, english_numbers: bool) -> list[list[str]]:
    sentences = split_sentences(tidy(text, english_numbers=True))
    return [list(_tokenize_sentence(sentence, english_numbers)) for sentence in sentences]


def _tokenize_sentence(sentence: str, english_numbers: bool) -> Iterator[str]:
    """The lower-case words, the `PAUSES`, and the single characters that are neither.

    Words keep their apostrophes and hyphens, and an initial its full stop, for a lexicon's sake.
    Any other full stop inside the sentence belongs to an abbreviation, and makes no pause.
    """
    text = spell_numbers(expand_abbreviations(sentence)) if english_numbers else sentence
    text = _DASH_OR_ELLIPSIS.sub(",", _NORMALIZER(text).translate(_TO_ASCII_PUNCTUATION))
    for token in _TOKEN.findall(_REPEATED_LETTER.sub(r"\1\1\1", text)):
        if token in (",", "?", "!"):
            yield token.replace("!", ".")
        elif _is_word(token) or not _is_silent(token):
            yield token
    if _FINAL_ELLIPSIS.search(sentence):
        yield "."


def _is_word(token: str) -> bool:
    return token[0].isalpha() or token[0].isdecimal()


def _is_silent(character: str) -> bool:
    category = unicodedata.category(character)
    return category == "Cf" or (category.startswith("P") and character not in _SIGNS)


class _Encoder:
    """Turns tokens into the symbols of `known`, or into any if that is None."""

    def __init__(self, known: Container[str] | None, lexicon: Lexicon | None) -> None:
        self._known, self._lexicon = known, lexicon
        # As in `EncodedText`. The dictionaries serve as ordered sets.
        self.unknown: dict[str, None] = {}
        self.oov_words: dict[str, None] = {}

    def encode_transcript(self, sentences: list[list[str]]) -> list[_Unit]:
        """A whole training text. Some words are given as letters even if the lexicon has them."""
        seed = zlib.crc32("".join(filter(_is_word, itertools.chain(*sentences))).encode())
        hashes = (zlib.crc32(b"%d" % position, seed) for position in itertools.count())
        as_letters = (each % _LETTERS_PERIOD == 0 for each in hashes)
        units: list[_Unit] = []
        for tokens in sentences:
            if sentence := self._sentence(tokens, as_letters):
                units += self._separator(" ") + sentence if units else sentence
        return units

    def encode_chunks(self, tokens: list[str], max_units: int) -> list[list[_Unit]]:
        """One sentence to synthesise, in chunks that each end in a pause."""
        units = self._sentence(tokens, itertools.repeat(False))
        if len(units) <= max_units:
            return [units] if units else []
        final = [units.pop()] if units[-1].symbol in PAUSES else []
        # A character for each unit, so that a phoneme counts as a letter does.
        outline = "".join(unit.symbol if unit.symbol in (" ", *PAUSES) else "x" for unit in units)
        chunks = [
            [*itertools.dropwhile(lambda unit: unit.symbol in (" ", *PAUSES), units[span])]
            for span in split_evenly(outline, max_units - 1)
        ]
        *earlier, last = filter(None, chunks)
        comma = self._separator(",")
        return [
            *(each if each[-1].symbol in PAUSES else each + comma for each in earlier),
            last + final,
        ]

    def _sentence(self, tokens: Iterable[str], as_letters: Iterator[bool]) -> list[_Unit]:
        units: list[_Unit] = []
        pause = ""
        for token in tokens:
            if token in PAUSES:
                pause = max(pause, token, key=("", *PAUSES).index)
            elif not _is_word(token):
                self.unknown[token] = None
            else:
                for word in filter(None, self._words(token, next(as_letters))):
                    units += self._separator(pause) + self._separator(" ") + word if units else word
                    pause = ""
        return units + self._separator(pause or ".") if units else []

    def _words(self, word: str, as_letters: bool) -> Iterator[list[_Unit]]:
        phonemes = look_up(word, self._lexicon) if self._lexicon else None
        if phonemes and not as_letters and (units := self._phonemes(word, phonemes)):
            yield units
        elif "-" in word:
            for part in word.split("-"):
                yield from self._words(part, as_letters)
        else:
            word = word.rstrip(".")
            if (units := self._letters(word)) and self._lexicon and not (phonemes and as_letters):
                self.oov_words[word] = None
            yield units

    def _phonemes(self, word: str, phonemes: tuple[str, ...]) -> list[_Unit]:
        """Empty if the voice lacks one of them, in every stress."""
        symbols = [
            self._first_known(f"/{each}/" for each in (phoneme, *stress_variants(phoneme)))
            for phoneme in phonemes
        ]
        texts = itertools.chain([word.rstrip(".")], itertools.repeat(""))
        return list(map(_Unit, symbols, texts)) if all(symbols) else []

    def _letters(self, word: str) -> list[_Unit]:
        letters = ""
        for letter in word:
            if self._has(letter):
                letters += letter
            elif (base := base_letters(letter)).isalnum() and all(map(self._has, base)):
                letters += base
            elif letter != "'" and unicodedata.category(letter) != "Cf":
                self.unknown[letter] = None
        return list(map(_Unit, letters, letters)) if any(map(_is_word, letters)) else []

    def _separator(self, mark: str) -> list[_Unit]:
        """A space or a pause. For a pause that the voice lacks, the nearest that it has."""
        symbol = self._first_known(_PAUSE_FALLBACKS.get(mark, mark))
        return [_Unit(symbol, symbol)] if symbol else []

    def _first_known(self, symbols: Iterable[str]) -> str:
        return next(filter(self._has, symbols), "")

    def _has(self, symbol: str) -> bool:
        return self._known is None or symbol in self._known
