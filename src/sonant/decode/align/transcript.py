"""A text as typed, spelled in a model's tokens."""

import functools
import re
import unicodedata
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Int

from sonant.text import Normalizer, Vocabulary
from sonant.text.vocabulary import UnknownCharacterError

ANY = -1
"""The token for characters that the model cannot spell. It matches whatever is said."""

# Unicode calls these punctuation, yet they are read aloud.
_SPOKEN_MARKS = re.compile("[%‰&#@§％＆＃＠]")
_SENTENCE_END = re.compile(r"[.!?…。！？؟।][^\w\s]*$")


class Script(NamedTuple):
    """The whitespace-separated `words` of a text, and their tokens, without spaces.

    Attributes:
        bounds: Word n has the tokens from `bounds[n]` up to `bounds[n + 1]`. A dash has none.
        breaks: Whether a sentence or line ends before word n. Both ends of the text count.
        letters: About how many letters each token takes to say.
    """

    words: list[str]
    tokens: Int[np.ndarray, " tokens"]
    bounds: Int[np.ndarray, " words+1"]
    breaks: Bool[np.ndarray, " words+1"]
    letters: Float[np.ndarray, " tokens"]


def sentence_breaks(text: str) -> Bool[np.ndarray, " words+1"]:
    """`Script.breaks` of a text."""
    breaks = [True]
    for words in filter(None, map(str.split, text.splitlines())):
        breaks += [bool(_SENTENCE_END.search(word[-8:])) for word in words[:-1]] + [True]
    return np.array(breaks)


def is_read_as_a_word(character: str) -> bool:
    """Whether it is a digit or a symbol."""
    return unicodedata.category(character)[0] in "NS" or bool(_SPOKEN_MARKS.match(character))


def spell_text(text: str, vocabulary: Vocabulary, normalizer: Normalizer) -> Script:
    words = text.split()
    # The audio decides whether what stands in brackets was said.
    normalizer = msgspec.structs.replace(normalizer, remove_tags=False)
    spell = functools.cache(lambda word: np.array(_spell(word, vocabulary, normalizer), np.float32))
    spelled = [spell(word).reshape(-1, 2) for word in words]
    tokens, letters = np.concatenate([np.zeros((0, 2), np.float32), *spelled]).T
    bounds = np.cumsum([0, *map(len, spelled)])
    return Script(words, tokens.astype(np.int32), bounds, sentence_breaks(text), letters)


def _spell(word: str, vocabulary: Vocabulary, normalizer: Normalizer) -> list[tuple[int, float]]:
    if normalizer.remove_punctuation:
        word = _SPOKEN_MARKS.sub("\N{REPLACEMENT CHARACTER}", word)
    spelled: list[tuple[int, float]] = []
    for part in normalizer(word).split():
        unknown = _unknown(part, vocabulary)
        for is_unknown, group in groupby(part, unknown.__contains__):
            run = "".join(group)
            if not is_unknown:
                spelled += [
                    (id, 1) for id in vocabulary.encode(run) if vocabulary.spell(id).strip()
                ]
            elif letters := sum(map(_letters_to_say, run)):
                before = spelled.pop()[1] if spelled and spelled[-1][0] == ANY else 0
                spelled.append((ANY, before + letters))
    return spelled


def _unknown(text: str, vocabulary: Vocabulary) -> set[str]:
    """Characters without which the rest can be spelled. One may cut a longer token in two."""
    unknown: set[str] = set()
    while True:
        try:
            for is_unknown, group in groupby(text, unknown.__contains__):
                if not is_unknown:
                    vocabulary.encode("".join(group))
            return unknown
        except UnknownCharacterError as error:
            unknown.update(error.characters)


def _letters_to_say(character: str) -> float:
    if is_read_as_a_word(character):
        return 5
    if unicodedata.category(character)[0] in "PC":
        return 0
    return 3 if unicodedata.east_asian_width(character) == "W" else 1
