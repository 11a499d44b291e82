"""Byte-level subwords (Radford et al., 2019), whose tokens have one character for each byte."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tokenizers

# A byte that Latin-1 prints stands for itself. The others take the code points from 256 on.
_UNPRINTED = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_CHARACTERS = {byte: 256 + n for n, byte in enumerate(_UNPRINTED)}
_TO_BYTES = {character: byte for byte, character in _TO_CHARACTERS.items()}


def to_byte_level(text: str) -> str:
    return text.encode().decode("latin-1").translate(_TO_CHARACTERS)


def from_byte_level(token: str) -> bytes:
    """Raises `ValueError` if a character stands for no byte."""
    return token.translate(_TO_BYTES).encode("latin-1")


def find_merges(ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """Byte-pair encoding numbers its subwords in the order in which it learned them. So its merges
    are the ways to cut each token in two, in the order of the tokens.
    """
    cuts = ((token[:n], token[n:]) for token in ids for n in range(1, len(token)))
    return [cut for cut in cuts if cut[0] in ids and cut[1] in ids]


def byte_level_tokenizer(ids: dict[str, int]) -> "tokenizers.Tokenizer":
    """It has no special tokens, so whatever it encodes stays text."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, find_merges(ids)))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer
