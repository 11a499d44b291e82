"""A model's output tokens: encoding text as their ids, and decoding it again."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Self

import msgspec

from sonant.errors import SonantError

_BLANK = "<blank>"
# The codes of ISO 15924 that are not scripts in Unicode, and the scripts that they stand for.
_MIXED_SCRIPTS = {
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hani", "Hang"),
}


class UnknownCharacterError(SonantError, ValueError):
    """A text has `characters` that are in no token."""

    def __init__(self, characters: tuple[str, ...]) -> None:
        super().__init__(characters)
        self.characters = characters

    def __str__(self) -> str:
        # Code points tell apart what looks alike, and show what is invisible.
        names = ", ".join(f"{each!r} (U+{ord(each):04X})" for each in self.characters)
        return f"The vocabulary has no token for {names}. Respell the text without them."


class Vocabulary(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The output tokens of a recogniser. A token's id is its index.

    Attributes:
        tokens: Distinct strings of one or more code points.
        blank: The id of the blank.
        delimiter: The token that stands for a space, such as "|", if there is one.
        silent: The ids of special tokens that add nothing to the text, such as <s> and <unk>.
    """

    tokens: tuple[str, ...]
    blank: int = 0
    delimiter: str | None = None
    silent: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(token, str) and token for token in self.tokens):
            raise ValueError("every token must be a string of at least one character")
        if repeated := [token for token, count in Counter(self.tokens).items() if count > 1]:
            raise ValueError(f"tokens must be distinct, but these are repeated: {repeated}")
        for name, ids in (("blank", (self.blank,)), ("silent", self.silent)):
            if outside := [id for id in ids if not 0 <= id < len(self)]:
                raise ValueError(f"{name} id {outside[0]} is not among the {len(self)} tokens")
        if self.delimiter is not None:
            if self.delimiter not in self.tokens:
                raise ValueError(f"the delimiter {self.delimiter!r} is not among the tokens")
            if self.tokens.index(self.delimiter) in (self.blank, *self.silent):
                raise ValueError(f"the delimiter {self.delimiter!r} cannot be blank or silent")

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """The blank, then the characters of normalised `texts` in sorted order.

        The space stands for itself, so no character of the texts is given a second meaning.
        """
        characters = set(itertools.chain.from_iterable(texts))
        return cls((_BLANK, *sorted(characters)), delimiter=" " if " " in characters else None)

    def __len__(self) -> int:
        return len(self.tokens)

    def spell(self, id: int) -> str:
        """A token's text: a space for the delimiter, and nothing for blank and silent tokens."""
        if not 0 <= id < len(self):
            raise IndexError(f"id {id} is not among the {len(self)} tokens")
        return self._texts[id]

    def letter_mask(self) -> list[bool]:
        """For each token, whether it writes more than a space. Blank and silent tokens do not."""
        return [bool(text.strip()) for text in self._texts]

    def script_mask(self, language: str) -> list[bool]:
        """For each token, whether all its letters are in the usual script of a language.

        So it is true for digits, punctuation, the blank and silent tokens.
        """
        import regex
        from langcodes import Language

        script = Language.get(language).maximize().script or ""
        names = ("Zyyy", *_MIXED_SCRIPTS.get(script, (script,)))
        own = "".join(rf"\p{{Script_Extensions={name}}}" for name in names)
        foreign = regex.compile(rf"[^\P{{Letter}}{own}]")
        return [not foreign.search(text) for text in self._texts]

    def split(self, text: str) -> list[int]:
        """The ids that write exactly `text`, taking the longest token at each place.

        Raises:
            UnknownCharacterError: Some characters start no token.
        """
        tokens = self._splitter.findall(text)
        if unknown := set(tokens).difference(self._ids):
            raise UnknownCharacterError(tuple(sorted(unknown)))
        return [self._ids[token] for token in tokens]

    def encode(self, text: str) -> list[int]:
        """As `split`, but the first word may take a token that holds the space before it."""
        spaced = self._starts_words and self._splitter.findall(f" {text}")[0] != " "
        return self.split(f" {text}" if spaced else text)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, with single spaces. Repeated tokens are not collapsed."""
        return " ".join("".join(map(self.spell, ids)).split())

    @functools.cached_property
    def _texts(self) -> tuple[str, ...]:
        special = {self.blank, *self.silent}
        return tuple(
            "" if id in special else " " if token == self.delimiter else token
            for id, token in enumerate(self.tokens)
        )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {text: id for id, text in enumerate(self._texts) if text}

    @functools.cached_property
    def _starts_words(self) -> bool:
        return any(len(token) > 1 and token.startswith(" ") for token in self._ids)

    @functools.cached_property
    def _splitter(self) -> re.Pattern[str]:
        """Matches the longest token of several code points, or else any one character."""
        longer = sorted((token for token in self._ids if len(token) > 1), key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, longer), "."]), re.DOTALL)
