"""A written sentence as the words and pauses that are said."""

import re
import unicodedata
from collections.abc import Iterator

import regex

from sonant.text.abbreviations import expand_abbreviations
from sonant.text.normalizer import Normalizer
from sonant.text.numbers import spell_numbers
from sonant.text.sentences import OTHER_COMMAS, OTHER_QUESTION_MARKS, OTHER_STOPS

# An hour of speech teaches few marks. Of several in a row, the one that is last here is kept.
PAUSES = (",", ".", "?")

_NORMALIZER = Normalizer(remove_punctuation=False, remove_tags=False)
_PLAIN = str.maketrans(
    dict.fromkeys(";:—–―‒…" + OTHER_COMMAS, ",")
    | dict.fromkeys("．" + OTHER_STOPS, "!")
    | dict.fromkeys("‽⁇⁈⁉" + OTHER_QUESTION_MARKS, "?")
    | dict.fromkeys("\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-")
)
_EMOJI_STYLING = regex.compile(r"[\p{Variation_Selector}\p{Enclosing_Mark}]")
# No script stacks so many marks, and composing them takes quadratic time.
_EXCESS_MARKS = regex.compile(r"([\p{M}\p{Cf}]{30})[\p{M}\p{Cf}]+")
# Attention loses its place in a longer run of one letter, and drones on.
_DRAWN_OUT = regex.compile(r"(\p{L})\1{3,}")
_DASH_OR_ELLIPSIS = re.compile(r"--+|(?<!\S)-(?!\S)|\.(?: ?\.)+")
_FINAL_ELLIPSIS = regex.compile(r"(?r)(?:…|\.\.)[^\p{L}\p{N}]{0,4}$")
_PART = r"[\p{L}\p{Nd}][\p{L}\p{Nd}\p{M}\p{Cf}]*+"
_TOKEN = regex.compile(rf"\p{{L}}\.|{_PART}(?:[-'·׳״]{_PART})*+|\S")
# Unicode files these under punctuation, but they stand for words.
_SIGNS = "#%&@/\\§¶‰"


def spoken_tokens(sentence: str, english_numbers: bool) -> Iterator[str]:
    """The lower-case words, the `PAUSES`, and the single characters that are neither.

    Words keep their apostrophes and hyphens, and an initial its full stop, for a lexicon's sake.
    Any other full stop inside the sentence belongs to an abbreviation, and makes no pause.
    """
    text = _EXCESS_MARKS.sub(r"\1", _EMOJI_STYLING.sub("", sentence))
    text = unicodedata.normalize("NFC", text)
    if english_numbers:
        text = spell_numbers(expand_abbreviations(text))
    text = _DASH_OR_ELLIPSIS.sub(",", _NORMALIZER(text).translate(_PLAIN))
    for token in _TOKEN.findall(_DRAWN_OUT.sub(r"\1\1\1", text)):
        if token in (",", "?", "!"):
            yield token.replace("!", ".")
        elif is_word(token) or not _is_silent(token):
            yield token
    if _FINAL_ELLIPSIS.search(sentence):
        yield "."


def is_word(token: str) -> bool:
    """Whether one of the `spoken_tokens` is a word."""
    return token[0].isalpha() or token[0].isdecimal()


def _is_silent(character: str) -> bool:
    category = unicodedata.category(character)
    return category == "Cf" or (category.startswith("P") and character not in _SIGNS)
