"""The vocabulary of a Parakeet, from its tokenizer.json."""

import re
from pathlib import Path

import tokenizers

from sonant.errors import ModelError
from sonant.text import Vocabulary

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece writes it for the space before a word.
_SPECIAL = re.compile(r"<\|?\w[\w:]*\|?>")
# The config does not list languages. These are on the card of parakeet-tdt-0.6b-v3, which is known
# by the token below.
_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_EUROPEAN_TOKEN = "<|predict_lang|>"


def read_vocabulary(folder: Path, *, size: int, blank: int) -> Vocabulary:
    """The `size` tokens of a model. One that starts a word holds the space before it."""
    path = folder / "tokenizer.json"
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library has no class of errors.
        raise ModelError(f"Cannot read {path}: {error}.") from error
    if not 0 < size <= (found := tokenizer.get_vocab_size()) + 1:
        raise ModelError(f"{path} has {found} tokens, but the model has {size}.")
    tokens = [tokenizer.id_to_token(id) or "<blank>" for id in range(size)]
    silent = tuple(id for id, token in enumerate(tokens) if _SPECIAL.fullmatch(token))
    try:
        return Vocabulary(tuple(t.replace(_SPACE, " ") for t in tokens), blank, silent=silent)
    except ValueError as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


def languages_of(vocabulary: Vocabulary) -> tuple[str, ...]:
    """Those of the published model with such a vocabulary, or none if there is no such model."""
    if _EUROPEAN_TOKEN in vocabulary.tokens:
        return tuple(_EUROPEAN.split())
    return ("en",) if vocabulary.decode(range(len(vocabulary))).isascii() else ()
