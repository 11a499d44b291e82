"""Reading and writing a vocabulary as Transformers' `Wav2Vec2CTCTokenizer`."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from sonant.errors import ModelError
from sonant.text import Vocabulary
from sonant.weights.tensors import read_json, read_optional_json, write_json

PROCESSOR_CLASS = "Wav2Vec2Processor"


class _Head(msgspec.Struct):
    vocab_size: int = 32
    pad_token_id: int = 0
    tokenizer_class: str | None = None


class _AddedToken(msgspec.Struct):
    content: str


class _Tokenizer(msgspec.Struct):
    pad_token: str | _AddedToken | None = "<pad>"
    unk_token: str | _AddedToken | None = "<unk>"
    bos_token: str | _AddedToken | None = "<s>"
    eos_token: str | _AddedToken | None = "</s>"
    word_delimiter_token: str | _AddedToken | None = "|"
    do_lower_case: bool = False
    added_tokens_decoder: dict[int, _AddedToken] | None = None
    tokenizer_class: str | None = None


def _read_tokenizer(folder: Path) -> _Tokenizer:
    """As in Transformers, two older files count where the config lists no added tokens."""
    tokenizer = read_optional_json(folder / "tokenizer_config.json", _Tokenizer)
    if tokenizer.added_tokens_decoder is not None:
        return tokenizer
    path = folder / "special_tokens_map.json"
    special, given = read_optional_json(path, _Tokenizer), read_optional_json(path, dict[str, Any])
    changes = {key: value for key, value in msgspec.structs.asdict(special).items() if key in given}
    added = read_optional_json(folder / "added_tokens.json", dict[str, int])
    changes["added_tokens_decoder"] = {id: _AddedToken(token) for token, id in added.items()}
    return msgspec.structs.replace(tokenizer, **changes)


def read_vocabulary(folder: Path) -> Vocabulary:
    head = read_json(folder / "config.json", _Head)
    path, tokenizer = folder / "vocab.json", _read_tokenizer(folder)
    if "Phoneme" in (tokenizer.tokenizer_class or head.tokenizer_class or ""):
        raise ModelError(f"{folder} writes phonemes with no word breaks, which Sonant cannot read.")
    by_id = {id: token.content for id, token in (tokenizer.added_tokens_decoder or {}).items()}
    by_id |= {id: token for token, id in read_json(path, dict[str, int]).items()}
    if not 0 < head.vocab_size <= 2 * len(by_id):
        raise ModelError(f"{path} has {len(by_id)} tokens, but the model has {head.vocab_size}.")
    # A head may be wider than its vocabulary, or narrower: those ids were never trained on.
    tokens = [by_id.get(id, f"<unused {id}>") for id in range(head.vocab_size)]
    pad, unk, bos, eos, delimiter = (
        token.content if isinstance(token, _AddedToken) else token
        for token in msgspec.structs.astuple(tokenizer)[:5]
    )
    # Transformers decodes with the tokenizer's blank, even where the config names another.
    blank = tokens.index(pad) if pad in tokens else head.pad_token_id
    silent = tuple(
        id for id, token in enumerate(tokens) if token in (unk, bos, eos) or id not in by_id
    )
    delimiter = next((token for token in (delimiter, " ") if token in tokens), None)
    if tokenizer.do_lower_case:
        tokens = [token if token == delimiter else token.lower() for token in tokens]
    try:
        return Vocabulary(tuple(tokens), blank, delimiter, silent)
    except ValueError as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


def letter_case(vocabulary: Vocabulary) -> Literal["lower", "upper", "keep"]:
    letters = vocabulary.decode(range(len(vocabulary)))
    return "lower" if letters == letters.lower() else "upper" if letters.isupper() else "keep"


def write_tokenizer(vocabulary: Vocabulary, folder: Path) -> int:
    """Write its config and vocab.json, and return the number of tokens.

    Transformers needs a token for unknown characters and one for the space, so they are added if
    the vocabulary lacks them.
    """
    tokens, delimiter = list(vocabulary.tokens), vocabulary.delimiter
    written_as = " "
    if delimiter != "|" and "|" in tokens:
        # Transformers 5 takes a bar for the delimiter whatever it is told, so let it write a bar.
        tokens = [" " if token == delimiter else token for token in tokens]
        delimiter, written_as = "<space>", "|"
    else:
        tokens = ["|" if token == delimiter else token for token in tokens]
        delimiter = "|"
    silent = [tokens[id] for id in vocabulary.silent]
    named = {"bos_token": "<s>", "eos_token": "</s>"}
    special = {key: token if token in silent else None for key, token in named.items()}
    unknown = next((token for token in silent if token not in named.values()), "<unk>")
    tokens += [token for token in (unknown, "|") if token not in tokens]
    config = special | {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": PROCESSOR_CLASS,
        "pad_token": tokens[vocabulary.blank],
        "unk_token": unknown,
        "word_delimiter_token": delimiter,
        "replace_word_delimiter_char": written_as,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
    write_json(folder / "tokenizer_config.json", config)
    write_json(folder / "vocab.json", {token: id for id, token in enumerate(tokens)})
    return len(tokens)
