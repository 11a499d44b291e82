"""Text normalisation, which is the same for training and for scoring."""

import functools
import re
import unicodedata
from typing import Literal

import msgspec

from sonant.errors import UsageError
from sonant.text import tags

_APOSTROPHES = "'’‘ʼ`´′＇"
# Punctuation that is part of the spelling between letters: don't, Catalan col·legi, Hebrew צה״ל.
_INSIDE_WORDS = "'\N{MIDDLE DOT}\N{HEBREW PUNCTUATION GERESH}\N{HEBREW PUNCTUATION GERSHAYIM}"
_MAY_BE_INSIDE = re.compile(f"[{_INSIDE_WORDS}]")
_NOT_INSIDE_WORDS = re.compile(f"[{_INSIDE_WORDS}]{{2,}}")
# Invisible, yet part of the spelling in Persian, the Indic scripts and Mongolian.
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}\N{MONGOLIAN VOWEL SEPARATOR}"
# Unicode files these under punctuation, but they are read aloud.
SPOKEN_MARKS = "%‰‱&#@§¶％＆＃＠﹪﹠﹟﹫٪؉؊⁊"


class Normalizer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Maps text to a normal form. Applying it twice changes nothing more.

    The result is in Unicode NFC, with single spaces, one kind of apostrophe and no invisible
    formatting. Outside tags, letters, combining marks, joiners, digits and symbols always stay.

    Attributes:
        case: The letter case of the result.
        remove_punctuation: Replace punctuation with a space, except apostrophes inside words.
        turkish_i: Keep dotted and dotless I apart in both cases, as Turkish and Azerbaijani do.
        remove_tags: Drop what marks a sound and is not a word, such as [noise] and <unk>.
        keep_symbols: Keep signs that are read aloud, such as % and &, when punctuation goes.
    """

    case: Literal["lower", "upper", "keep"] = "lower"
    remove_punctuation: bool = True
    turkish_i: bool = False
    remove_tags: bool = True
    keep_symbols: bool = True

    def __post_init__(self) -> None:
        if self.case not in ("lower", "upper", "keep"):
            raise UsageError(f'case must be "lower", "upper" or "keep", not {self.case!r}.')

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if not self.remove_tags:
            return self._normalize(text)
        text = self._normalize(tags.remove_tags(text))
        # Dropping punctuation or an invisible character can leave a tag where there was none.
        untagged = tags.remove_tags(text)
        return text if untagged == text else self._normalize(untagged)

    def _normalize(self, text: str) -> str:
        text = self._change_case(text)
        text = text.translate(_replacements(self.remove_punctuation, self.keep_symbols))
        if self.remove_punctuation and _MAY_BE_INSIDE.search(text):
            words = [word.strip(_INSIDE_WORDS) for word in _NOT_INSIDE_WORDS.sub(" ", text).split()]
        else:
            words = text.split()
        # A change of case, or a dropped character, can leave a letter and its mark uncomposed.
        return unicodedata.normalize("NFC", " ".join(filter(None, words)))

    def _change_case(self, text: str) -> str:
        if self.case == "lower":
            # Python lowers İ to an i with a second dot above it, which no language writes.
            text = text.replace("İ", "i")
            return (text.replace("I", "ı") if self.turkish_i else text).lower()
        if self.case == "upper":
            return (text.replace("i", "İ") if self.turkish_i else text).upper()
        return text


class _Replacements(dict[int, str]):
    """A table for `str.translate` that is filled as characters are met."""

    def __init__(self, remove_punctuation: bool, keep_symbols: bool) -> None:
        super().__init__({ord(mark): mark for mark in SPOKEN_MARKS if keep_symbols})
        self._remove_punctuation = remove_punctuation

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, _replacement(chr(code), self._remove_punctuation))


_replacements = functools.cache(_Replacements)


def _replacement(character: str, remove_punctuation: bool) -> str:
    if character in _APOSTROPHES:
        return "'"
    if character in _JOINERS or character in _INSIDE_WORDS:
        return character
    category = unicodedata.category(character)
    if category == "Cc" or character == "\N{ZERO WIDTH SPACE}":
        return " "
    if category == "Cf":  # Soft hyphens, direction marks, byte-order marks.
        return ""
    return " " if remove_punctuation and category.startswith("P") else character
