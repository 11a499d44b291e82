"""The text front end of a voice that takes IPA: written text to sentences, to phonemes, to ids.

A symbol is one character of eSpeak NG's IPA, a space, or the mark that ends a clause.
"""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Self

import regex

from sonant.text.abbreviations import expand_abbreviations, expand_units
from sonant.text.dates import expand_dates
from sonant.text.espeak import MAX_CLAUSE_CHARACTERS, is_language_name, phonemize
from sonant.text.numbers import spell_numbers
from sonant.text.sentences import (
    FOR_SYNTHESIS,
    FOR_SYNTHESIS_IN_ANY_LANGUAGE,
    OTHER_COMMAS,
    OTHER_QUESTION_MARKS,
    split_evenly,
    split_sentences,
)
from sonant.text.symbols import (
    END,
    PAUSES,
    RESERVED,
    START,
    EncodedText,
    Role,
    Sentence,
    check_symbols,
    tidy,
)

MARKS = ",;:.!?"

_CLAUSE_END = re.compile(
    rf"""(?:([,;:])|[?!])(?=["'”’»)\]]*(?:\s|$))|\s[-–]\s|--+|\.(?:\ ?\.)+|[()—―…{OTHER_COMMAS}]"""
)
_ENDING = regex.compile(r"(?r)[\p{P}\s]*$")
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{S}#%&@§]")
# Markdown's emphasis, which a product such as 2 * 3 is not, and its headings.
_EMPHASIS = re.compile(r"(\d\*(?=\d)|\d \* (?=\d))|[*_`]+")
_HEADING = re.compile(r"^#{1,6} (.*)", re.MULTILINE)
_INVISIBLE = regex.compile(r"[\p{Cf}--[\u200c\u200d]]", regex.VERSION1)
# With so many words in a row, capitals are a style, and "IT" or "US" is no acronym.
_RUN_OF_WORDS = re.compile(r"\w(?: [\w']+){3}")
# eSpeak NG passes over these.
_COMPARISONS = {" < ": " less than ", " > ": " greater than "}
# An hour of speech teaches few marks.
_FEW_MARKS = str.maketrans(";:!", ",,.")


def is_english(language: str) -> bool:
    return language.lower().partition("-")[0] == "en"


def spell_out(text: str) -> str:
    """English with its numbers and abbreviations in words.

    eSpeak NG would say "dollar four point five zero" for $4.50, and "K M" for km.
    """
    for sign, words in _COMPARISONS.items():
        text = text.replace(sign, words)
    return spell_numbers(expand_abbreviations(expand_units(text)))


def to_phonemes(texts: Iterable[str], language: str, *, english_numbers: bool) -> list[list[str]]:
    """For each text, the IPA of those sentences that have any. A mark follows each clause."""
    parsed = [list(_sentences(text, language, english_numbers)) for text in texts]
    clauses = [clause for text in parsed for sentence in text for clause, _ in sentence]
    phonemes = iter(phonemize(clauses, language))

    def joined(sentence: list[tuple[str, str]]) -> str:
        said = [(ipa, mark) for _, mark in sentence if (ipa := next(phonemes))]
        whole = " ".join(ipa + mark for ipa, mark in said)
        return whole and whole.removesuffix(said[-1][1]) + sentence[-1][1]

    return [[ipa for sentence in text if (ipa := joined(sentence))] for text in parsed]


def encode_phonemes(
    sentences: Sequence[str],
    *,
    known: Container[str],
    to_ids: Callable[[str], tuple[int, ...]],
    max_length: int,
) -> EncodedText:
    """Sentences of IPA in chunks of up to `max_length` characters, without those not `known`."""
    encoded, unknown = [], dict[str, None]()
    for sentence in sentences:
        unknown |= dict.fromkeys(x for x in sentence if x not in known)
        chunks = [sentence[span] for span in split_evenly(sentence, max_length - 1)]
        chunks = [each if each[-1] in MARKS else f"{each}," for each in filter(None, chunks)]
        kept = ("".join(filter(known.__contains__, each)) for each in chunks)
        spoken = [each for each in kept if any(map(_is_sound, each))]
        encoded += [Sentence(x, to_ids(x), n == len(spoken)) for n, x in enumerate(spoken, 1)]
    return EncodedText(encoded, list(unknown), [], reads_phonemes=True)


@dataclasses.dataclass(frozen=True)
class Phonemes:
    """The input alphabet of a trained voice that takes IPA. It has the methods of `Symbols`.

    Attributes:
        symbols: In order of id: `RESERVED`, then single characters.
        language: As eSpeak NG names it.
        english_numbers: In English, Sonant spells out numbers, dates and units, and not eSpeak NG.
    """

    symbols: tuple[str, ...]
    language: str
    english_numbers: bool
    lexicon = None

    def __post_init__(self) -> None:
        check_symbols(self.symbols, has_lexicon=False)
        if not is_language_name(self.language):
            raise ValueError(f"{self.language!r} is not the name of a language of eSpeak NG")

    @classmethod
    def from_texts(cls, texts: Iterable[str], language: str, english_numbers: bool) -> Self:
        """The symbols that `encode_all` gives for `texts`."""
        phonemes = to_phonemes(texts, language, english_numbers=english_numbers)
        seen = set().union(*(" ".join(each).translate(_FEW_MARKS) for each in phonemes))
        return cls((*RESERVED, *sorted(seen)), language, english_numbers)

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def roles(self) -> list[Role]:
        """That of each symbol. Stress, length, tone and diacritics modify their neighbours."""
        pauses = (*RESERVED, *PAUSES)
        roles = {" ": Role.SPACE} | dict.fromkeys(pauses, Role.PAUSE)
        return [
            roles[x] if x in roles else Role.SOUND if _is_sound(x) else Role.MODIFIER
            for x in self.symbols
        ]

    def encode_all(self, texts: Iterable[str]) -> list[tuple[int, ...]]:
        """The ids of each training transcript, or `()` if nothing in it can be spoken."""
        transcripts = (" ".join(each) for each in self._to_phonemes(texts))
        kept = ("".join(filter(self._ids.__contains__, each)) for each in transcripts)
        return [self._to_ids(each) if any(map(_is_sound, each)) else () for each in kept]

    def encode_sentences(self, text: str, max_symbols: int) -> EncodedText:
        """The sentences of `text`, in chunks of at most `max_symbols` ids."""
        [sentences], most = self._to_phonemes([text]), max_symbols - len((START, END))
        return encode_phonemes(sentences, known=self._ids, to_ids=self._to_ids, max_length=most)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def _to_ids(self, phonemes: str) -> tuple[int, ...]:
        return tuple(self._ids[each] for each in (START, *phonemes, END))

    def _to_phonemes(self, texts: Iterable[str]) -> list[list[str]]:
        """A mark that the voice never met becomes a full stop."""
        marks = str.maketrans({mark: "." for mark in PAUSES if mark not in self._ids})
        phonemes = to_phonemes(texts, self.language, english_numbers=self.english_numbers)
        return [[x.translate(_FEW_MARKS).translate(marks) for x in each] for each in phonemes]


def _is_sound(symbol: str) -> bool:
    return unicodedata.category(symbol) in ("Ll", "Lu", "Lo")


def _sentences(text: str, language: str, english_numbers: bool) -> Iterator[list[tuple[str, str]]]:
    """The clauses of each sentence, with the mark that ends each."""
    spells = english_numbers and is_english(language)
    rule = FOR_SYNTHESIS if is_english(language) else FOR_SYNTHESIS_IN_ANY_LANGUAGE
    text = _HEADING.sub(r"\n\1\n", _INVISIBLE.sub("", tidy(text, english_numbers=spells)))
    for sentence in split_sentences(expand_dates(text) if spells else text, rule):
        plain = _EMPHASIS.sub(lambda found: found[1] or " ", sentence)
        words = spell_out(plain) if spells else plain
        is_styled = is_english(language) and plain.isupper() and _RUN_OF_WORDS.search(plain)
        clauses = list(_clauses(words.lower() if is_styled else words))
        if clauses:
            yield [*clauses[:-1], (clauses[-1][0], _final_mark(sentence))]


def _clauses(sentence: str) -> Iterator[tuple[str, str]]:
    parts = _CLAUSE_END.split(sentence)
    for clause, mark in zip(parts[::2], [*parts[1::2], None], strict=True):
        if _SPOKEN.search(clause):
            *earlier, last = (clause[span] for span in split_evenly(clause, MAX_CLAUSE_CHARACTERS))
            yield from ((each, "") for each in earlier)
            yield last, mark or ","


def _final_mark(sentence: str) -> str:
    ending = set(_ENDING.findall(sentence[-20:])[0])
    if ending & set(f"?‽{OTHER_QUESTION_MARKS}"):
        return "?"
    return "!" if ending & set("!！") else "."
