"""A model's output tokens: encoding text as their ids, and decoding it again."""

import codecs
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import msgspec

from sonant.errors import SonantError
from sonant.text.byte_level import byte_level_tokenizer, find_merges, from_byte_level

if TYPE_CHECKING:
    import tokenizers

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
        byte_level: If true, a token has a character for each of its bytes, as in GPT-2. So one
            character of a text may take several tokens.
    """

    tokens: tuple[str, ...]
    blank: int = 0
    delimiter: str | None = None
    silent: tuple[int, ...] = ()
    byte_level: bool | msgspec.UnsetType = msgspec.UNSET  # Then it is not written to a file.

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
        if self.byte_level:
            from_byte_level("".join(self.tokens))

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

    def spell_each(self, ids: Iterable[int]) -> list[str]:
        """Each token's text, in which a character of several tokens goes with the last of them.

        Bytes that are no character are left out, and so is the character that stands for those.
        """
        if not self.byte_level:
            return [self.spell(id) for id in ids]
        decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        return [decode(self._bytes(id)).replace("\N{REPLACEMENT CHARACTER}", "") for id in ids]

    def starts_character(self, id: int) -> bool:
        """False for a token that continues the bytes of a character."""
        return not (self.byte_level and b"\x80" <= self._bytes(id)[:1] < b"\xc0")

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
        if self.byte_level:  # It takes the tokens that the model was trained on, and lacks none.
            return self._tokenizer.encode(text).ids
        tokens = self._splitter.findall(text)
        if unknown := set(tokens).difference(self._ids):
            raise UnknownCharacterError(tuple(sorted(unknown)))
        return [self._ids[token] for token in tokens]

    def encode(self, text: str) -> list[int]:
        """As `split`, but the first word may take a token that holds the space before it."""
        spaced = self.byte_level or (
            self._starts_words and self._splitter.findall(f" {text}")[0] != " "
        )
        return self.split(f" {text}" if spaced else text)

    def tokenize(self, text: str) -> list[int]:
        """As `encode`, but a pretrained model's subwords are cut as they were in its training.

        The longest token at each place is not always the one that byte-pair encoding ends with.
        """
        ids = self.encode(text)  # It raises for a character that has no token.
        if self.byte_level or self.delimiter or not self._starts_words or not text:
            return ids
        return [token.id for word in text.split() for token in self._merges.tokenize(f" {word}")]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, with single spaces. Repeated tokens are not collapsed."""
        return " ".join("".join(self.spell_each(ids)).split())

    def _bytes(self, id: int) -> bytes:
        return b"" if id in self._special else from_byte_level(self.tokens[id])

    @functools.cached_property
    def _special(self) -> frozenset[int]:
        return frozenset((self.blank, *self.silent))

    @functools.cached_property
    def _tokenizer(self) -> "tokenizers.Tokenizer":
        ids = {token: id for id, token in enumerate(self.tokens) if id not in self._special}
        return byte_level_tokenizer(ids)

    @functools.cached_property
    def _merges(self) -> "tokenizers.models.BPE":
        import tokenizers

        return tokenizers.models.BPE(self._ids, find_merges(self._ids))

    @functools.cached_property
    def _texts(self) -> tuple[str, ...]:
        if self.byte_level:
            return tuple(self._bytes(id).decode(errors="ignore") for id in range(len(self)))
        return tuple(
            "" if id in self._special else " " if token == self.delimiter else token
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
