"""Whisper's vocabulary of byte-level subwords, and the special tokens that tell it what to do."""

import re
from pathlib import Path

import msgspec

from sonant.decode.prompts import PromptFormat
from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.models.whisper.config import WhisperConfig
from sonant.text import Vocabulary
from sonant.text.byte_level import byte_level_tokenizer, to_byte_level
from sonant.weights.tensors import read_json, read_optional_json, write_json

PROCESSOR_CLASS = "WhisperProcessor"
END, START, PREVIOUS = "<|endoftext|>", "<|startoftranscript|>", "<|startofprev|>"
NO_TIMESTAMPS = "<|notimestamps|>"
TASKS = ("transcribe", "translate")

_SPECIAL, _LANGUAGE = re.compile(r"<\|.+\|>"), re.compile(r"<\|([a-z]{2,3})\|>")
# One token of the multilingual vocabulary has no bytes, and Whisper has its own code for Javanese.
_EMPTY, _ISO_CODES = "<|no bytes|>", {"jw": "jv"}


class _AddedToken(msgspec.Struct):
    id: int
    content: str


class _Subwords(msgspec.Struct):
    vocab: dict[str, int]


class _Tokenizer(msgspec.Struct):
    model: _Subwords
    added_tokens: list[_AddedToken] = []


class _Content(msgspec.Struct):
    content: str


class _TokenizerConfig(msgspec.Struct):
    added_tokens_decoder: dict[int, _Content] = {}


def read_vocabulary(folder: Path, *, size: int) -> Vocabulary:
    """The `size` tokens of a model. The end of a text stands as its blank."""
    if (path := folder / "tokenizer.json").exists():
        tokenizer = read_json(path, _Tokenizer)
        ids, added = (
            tokenizer.model.vocab,
            {each.id: each.content for each in tokenizer.added_tokens},
        )
    elif (path := folder / "vocab.json").exists():
        ids = read_json(path, dict[str, int])
        config = read_optional_json(folder / "tokenizer_config.json", _TokenizerConfig)
        listed = read_optional_json(folder / "added_tokens.json", dict[str, int])
        added = {id: each.content for id, each in config.added_tokens_decoder.items()}
        added |= {id: token for token, id in listed.items()}
    else:
        raise ModelError(
            f"{folder} has no tokenizer.json or vocab.json, as a training checkpoint often has "
            "not. Copy the tokenizer's files from the model that it was fine-tuned from."
        )
    by_id = {id: token or _EMPTY for token, id in ids.items()}
    by_id |= {id: t if _SPECIAL.fullmatch(t) else to_byte_level(t) for id, t in added.items()}
    # Older tokenizers do not list the timestamps, which follow all else.
    if by_id and by_id[first := max(by_id)] == NO_TIMESTAMPS:
        by_id |= {id: f"<|{(id - first - 1) / 50:.2f}|>" for id in range(first + 1, size)}
    special = {id for id, token in by_id.items() if _SPECIAL.fullmatch(token)}
    if not set(range(size)) <= by_id.keys() <= special.union(range(size)):
        raise ModelError(
            f"{path} has {len(by_id):,} tokens, but the model has {size:,}. Use the model's own."
        )
    tokens = tuple(by_id[id] for id in range(size))
    try:
        silent = tuple(sorted(id for id in special if id < size))
        return Vocabulary(tokens, _id_of(END, tokens), silent=silent, byte_level=True)
    except ValueError as error:
        raise ModelError(f"{path} is not valid: {error}.") from error


def language_ids(vocabulary: Vocabulary) -> dict[str, int]:
    """The id of each language's token, by its ISO 639 code."""
    found = ((_LANGUAGE.fullmatch(vocabulary.tokens[id]), id) for id in vocabulary.silent)
    return {_ISO_CODES.get(match[1], match[1]): id for match, id in found if match}


def prompt_format(config: WhisperConfig, vocabulary: Vocabulary) -> PromptFormat:
    tokens, known = vocabulary.tokens, language_ids(vocabulary)
    if unknown := {*config.languages, config.language} - {*known, None}:
        raise ModelError(f"The model's vocabulary has no token for the language {unknown.pop()}.")
    no_speech = "<|nospeech|>" if "<|nospeech|>" in tokens else "<|nocaptions|>"
    return PromptFormat(
        start=_id_of(START, tokens),
        end=_id_of(END, tokens),
        previous=_id_of(PREVIOUS, tokens),
        no_speech=_id_of(no_speech, tokens),
        no_timestamps=_id_of(NO_TIMESTAMPS, tokens),
        languages={code: known[code] for code in config.languages},
        tasks={task: _id_of(f"<|{task}|>", tokens) for task in TASKS if config.languages},
        language=config.language if config.languages else "en",
        task=config.task,
        suppressed=config.suppressed,
        suppressed_first=config.suppressed_first,
        max_tokens=config.max_tokens,
    )


def write_tokenizer(vocabulary: Vocabulary, folder: Path) -> None:
    """Write tokenizer.json and its config."""
    tokens = ["" if token == _EMPTY else token for token in vocabulary.tokens]
    first, timestamps = vocabulary.blank, _id_of(NO_TIMESTAMPS, vocabulary.tokens) + 1
    tokenizer = byte_level_tokenizer({token: id for id, token in enumerate(tokens[:first])})
    tokenizer.add_special_tokens(tokens[first:timestamps])
    silent = set(vocabulary.silent)
    later = range(timestamps, len(tokens))
    tokenizer.add_tokens([tokens[id] if id in silent else vocabulary.spell(id) for id in later])
    write_atomically(folder / "tokenizer.json", tokenizer.to_str().encode())
    config = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), END) | {
        "tokenizer_class": "WhisperTokenizer",
        "processor_class": PROCESSOR_CLASS,
        "additional_special_tokens": tokens[first:timestamps],
    }
    write_json(folder / "tokenizer_config.json", config)


def _id_of(token: str, tokens: tuple[str, ...]) -> int:
    if token not in tokens:
        raise ModelError(f"The model's vocabulary lacks {token}, so it is not one of Whisper's.")
    return tokens.index(token)
