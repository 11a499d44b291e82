"""Tokenising a text as it was typed, with wildcards for what the vocabulary lacks."""

import functools
import unicodedata
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Int

from sonant.text import Normalizer, UnknownCharacterError, Vocabulary
from sonant.text.sentences import FOR_ALIGNMENT

WILDCARD = -1
"""The token for a run of characters that are not in the vocabulary. It matches any speech."""

# Unicode calls these punctuation, yet they are read aloud.
_SYMBOL_MARKS = "%‰&#@§％＆＃＠"
_PROTECT_MARKS = str.maketrans(dict.fromkeys(_SYMBOL_MARKS, "\N{REPLACEMENT CHARACTER}"))


class TokenizedText(NamedTuple):
    """The whitespace-separated `words` of a text, and their tokens, without spaces.

    Attributes:
        bounds: Word n has the tokens from `bounds[n]` up to `bounds[n + 1]`. A dash has none.
        breaks: Whether a sentence or a line ends before word n. Both ends of the text count.
        letters: About how many letters each token has when it is read aloud.
    """

    words: list[str]
    tokens: Int[np.ndarray, " tokens"]
    bounds: Int[np.ndarray, " words+1"]
    breaks: Bool[np.ndarray, " words+1"]
    letters: Float[np.ndarray, " tokens"]


def tokenize_text(text: str, vocabulary: Vocabulary, normalizer: Normalizer) -> TokenizedText:
    """Tokenise each word of `text` on its own, so that its tokens can be traced back to it."""
    # The audio decides whether what stands in brackets was said.
    normalizer = msgspec.structs.replace(normalizer, remove_tags=False)

    @functools.cache
    def tokenize(word: str) -> Float[np.ndarray, "tokens 2"]:
        return np.array(_tokenize_word(word, vocabulary, normalizer), np.float32).reshape(-1, 2)

    words = text.split()
    by_word = list(map(tokenize, words))
    tokens, letters = np.concatenate([np.zeros((0, 2), np.float32), *by_word]).T
    bounds = np.cumsum([0, *map(len, by_word)])
    return TokenizedText(words, tokens.astype(np.int32), bounds, find_breaks(text), letters)


def find_breaks(text: str) -> Bool[np.ndarray, " words+1"]:
    """Whether a sentence or a line ends before each word, and after the last."""
    breaks = [True]
    for words in filter(None, map(str.split, text.splitlines())):
        breaks += [*map(FOR_ALIGNMENT.ends_sentence, words[:-1]), True]
    return np.array(breaks)


def is_digit_or_symbol(character: str) -> bool:
    """Whether it is read aloud as a whole word."""
    return unicodedata.category(character)[0] in "NS" or character in _SYMBOL_MARKS


def _tokenize_word(
    word: str, vocabulary: Vocabulary, normalizer: Normalizer
) -> list[tuple[int, float]]:
    """Each token, with its length in letters."""
    if normalizer.remove_punctuation:
        word = word.translate(_PROTECT_MARKS)
    tokens: list[tuple[int, float]] = []
    for part in normalizer(word).split():
        unknown = _unknown_characters(part, vocabulary)
        for is_unknown, group in groupby(part, unknown.__contains__):
            run = "".join(group)
            if not is_unknown:
                tokens += [(id, 1) for id in vocabulary.encode(run) if vocabulary.spell(id).strip()]
            elif letters := sum(map(_letters_when_read, run)):
                before = tokens.pop()[1] if tokens and tokens[-1][0] == WILDCARD else 0
                tokens.append((WILDCARD, before + letters))
    return tokens


def _unknown_characters(text: str, vocabulary: Vocabulary) -> set[str]:
    """Those without which the rest can be encoded. Removing one may break up a longer token."""
    unknown: set[str] = set()
    while True:
        try:
            for is_unknown, group in groupby(text, unknown.__contains__):
                if not is_unknown:
                    vocabulary.encode("".join(group))
            return unknown
        except UnknownCharacterError as error:
            unknown.update(error.characters)


def _letters_when_read(character: str) -> float:
    if is_digit_or_symbol(character):
        return 5
    if unicodedata.category(character)[0] in "PC":
        return 0
    return 3 if unicodedata.east_asian_width(character) == "W" else 1
