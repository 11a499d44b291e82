"""The vocabulary of a Parakeet, as a tokenizer.json of SentencePiece's subwords."""

import re
from pathlib import Path

import tokenizers

from sonant.catalog import SHORT_NAMES
from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.text import Normalizer, Vocabulary
from sonant.text.byte_level import find_merges
from sonant.weights.tensors import read_text, write_json

PROCESSOR_CLASS = "ParakeetProcessor"

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece writes it for the space before a word.
_SPECIAL, _BYTE = re.compile(r"<\|?\w[\w:-]*\|?>"), re.compile(r"<0x[0-9A-F]{2}>")
# No config lists languages. This token tells the vocabulary of parakeet-tdt-0.6b-v3.
_EUROPEAN_TOKEN = "<|predict_lang|>"


def read_vocabulary(folder: Path, *, size: int, blank: int) -> Vocabulary:
    """The `size` tokens of a model. One that starts a word holds the space before it."""
    path = folder / "tokenizer.json"
    content = read_text(path)
    try:
        ids = tokenizers.Tokenizer.from_str(content).get_vocab()
    except Exception as error:  # The library has no class of errors.
        raise ModelError(f"{path} is not valid: {error}. Copy or download it again.") from error
    by_id = {blank: "<blank>"} | {id: token for token, id in ids.items()}
    special = {id for id, token in by_id.items() if _SPECIAL.fullmatch(token)}
    # A tokenizer may add special tokens, such as one for padding, that the model never writes.
    if not set(range(size)) <= by_id.keys() <= special.union(range(size)):
        raise ModelError(
            f"{path} has {len(ids):,} tokens, but the model has {size:,}. Use the model's own."
        )
    if blank >= size or blank not in special:
        raise ModelError(f"{folder / 'config.json'} takes id {blank} for the blank, and it is not.")
    tokens = [by_id[id].replace(_SPACE, " ") for id in range(size)]
    if any(map(_BYTE.fullmatch, tokens)) or not any(token.startswith(" ") for token in tokens):
        raise ModelError(
            f"Sonant cannot read the words of {path}. It needs SentencePiece's subwords, with "
            "none for single bytes."
        )
    try:
        return Vocabulary(tuple(tokens), blank, silent=tuple(sorted(special & {*range(size)})))
    except ValueError as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


def languages_of(vocabulary: Vocabulary) -> tuple[str, ...]:
    """Those of the published model with such a vocabulary, or none if there is no such model."""
    if _EUROPEAN_TOKEN in vocabulary.tokens:
        return SHORT_NAMES["parakeet"].languages
    return ("en",) if _all_text(vocabulary).isascii() else ()


def normalizer_of(vocabulary: Vocabulary) -> Normalizer:
    """It keeps capitals and punctuation if the model can write them."""
    text = _all_text(vocabulary)
    return Normalizer(
        case="lower" if text == text.lower() else "upper" if text.isupper() else "keep",
        remove_punctuation=not {".", ","} <= set(text),
    )


def padding_id(vocabulary: Vocabulary) -> int:
    """What Transformers pads a transducer's output with."""
    return vocabulary.tokens.index("<pad>") if "<pad>" in vocabulary.tokens else vocabulary.blank


def write_tokenizer(vocabulary: Vocabulary, folder: Path, *, padding: int) -> None:
    """Write tokenizer.json and its config."""
    tokens = [token.replace(" ", _SPACE) for token in vocabulary.tokens]
    ids = {token: id for id, token in enumerate(tokens)}
    unknown = "<unk>" if "<unk>" in ids else None
    model = tokenizers.models.BPE(ids, find_merges(ids), unk_token=unknown, fuse_unk=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.NFKC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens([tokens[id] for id in (*vocabulary.silent, vocabulary.blank)])
    write_atomically(folder / "tokenizer.json", tokenizer.to_str().encode())
    config = {
        "tokenizer_class": "ParakeetTokenizer",
        "processor_class": PROCESSOR_CLASS,
        "pad_token": tokens[padding],
        "unk_token": unknown,
        "clean_up_tokenization_spaces": False,
    }
    write_json(folder / "tokenizer_config.json", config)


def _all_text(vocabulary: Vocabulary) -> str:
    return vocabulary.decode(range(len(vocabulary)))
