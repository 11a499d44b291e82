"""Reading and writing the folders of Transformers.

Here is what they all share: the files of weights, and the CTC tokenizer. The config and the names
of the tensors differ by family, and come from the family's `Hub`.
"""

from functools import partial
from pathlib import Path
from typing import Any, Literal

import equinox as eqx
import jax
import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.models.family import (
    FAMILIES,
    Hub,
    Network,
    NetworkConfig,
    family_of,
    hub_for_model_type,
    with_empty_head,
    without_head,
)
from sonant.store.model import Convert, Pretrained, StoredModel, load_weights
from sonant.text import Normalizer, Vocabulary
from sonant.weights.tensors import (
    Tensors,
    read_json,
    read_optional_json,
    weight_files,
    write_json,
)

# An added token's logit is this far below the mean of the others. It never wins and changes no
# probability in float32, yet it has a finite loss and can be learned.
_ADDED_TOKEN_MARGIN = 20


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


def find_hub(config_path: Path, name: str) -> Hub:
    """The hub that reads the model `name`, going by its config alone.

    Raises:
        ModelError: Sonant cannot run the model.
    """
    config = read_json(config_path, dict[str, Any])
    model_type = config.get("model_type", "unknown")
    if (hub := hub_for_model_type(model_type)) is None:
        known = ", ".join(entry.model_types[0] for entry in FAMILIES if entry.model_types)
        raise ModelError(
            f"{name} is a model of type {model_type!r}. Sonant runs {known} CTC models from "
            "Transformers, and the models that it trains itself."
        )
    hub.check_config(config, name)
    return hub


def load_transformers(folder: Path, convert: Convert = None) -> Pretrained:
    """A model with a CTC head, with a pretraining head, or with neither."""
    config_path = folder / "config.json"
    hub = find_hub(config_path, str(folder))
    config, tensors = hub.read_config(folder), _open_tensors(folder, hub)
    family = family_of(config)
    load = partial(load_weights, read=partial(hub.read_weight, tensors), config_path=config_path)

    recognizer = None
    if hub.their_name("head.weight") in tensors:
        vocabulary = _read_vocabulary(folder)
        network = load(partial(family.build, config, len(vocabulary)), convert=convert)
        recognizer = StoredModel(network, vocabulary, Normalizer(case=_letter_case(vocabulary)))
    else:
        body = load(lambda key: without_head(family.build(config, 1, key=key)), convert=convert)
        network = with_empty_head(body)
    hub.check_unread(config, tensors)

    mask_embedding, head_config = hub.read_pretraining(folder, config, tensors)
    pretraining_head = None
    if head_config is not None and family.pretraining is not None:
        pretraining_head = load(partial(family.pretraining.build, config, head_config))
    return Pretrained(network, recognizer, mask_embedding, pretraining_head)


def _open_tensors(folder: Path, hub: Hub) -> Tensors:
    if files := weight_files(folder):
        return Tensors(files, hub.full_name)
    raise ModelError(
        f"{folder} has no model.safetensors. If a download was cut short, run again with a "
        "connection. Sonant never reads pickled weights such as pytorch_model.bin: to convert "
        "those, load the model in Transformers and call save_pretrained."
    )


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


def _read_vocabulary(folder: Path) -> Vocabulary:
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


def _letter_case(vocabulary: Vocabulary) -> Literal["lower", "upper", "keep"]:
    letters = vocabulary.decode(range(len(vocabulary)))
    return "lower" if letters == letters.lower() else "upper" if letters.isupper() else "keep"


def hub_to_write(config: NetworkConfig) -> Hub | None:
    """The hub that writes a model with this config, if Transformers has such a model."""
    return next((hub for hub in family_of(config).hubs if hub.can_write(config)), None)


def save_transformers(model: Pretrained, folder: Path) -> None:
    """Write a model with its CTC head or, if it has none, with any pretraining head."""
    network, recognizer, _, pretraining_head = model
    hub = hub_to_write(network.config)
    assert hub is not None
    if recognizer is None:
        files = hub.write(without_head(network), pretraining_head=pretraining_head)
    else:
        tokens, tokenizer_config = _their_tokenizer(recognizer.vocabulary, hub)
        write_json(folder / "tokenizer_config.json", tokenizer_config)
        write_json(folder / "vocab.json", {token: id for id, token in enumerate(tokens)})
        widened = _with_added_tokens(network, len(tokens))
        files = hub.write(widened, blank=recognizer.vocabulary.blank)
    write_json(folder / "preprocessor_config.json", files.preprocessor_config)
    write_json(folder / "config.json", files.config)
    tensors = safetensors.numpy.save(files.tensors, {"format": "pt"})
    write_atomically(folder / "model.safetensors", tensors)


def _with_added_tokens(network: Network, num_tokens: int) -> Network:
    """The network with a logit for each token that `_their_tokenizer` added."""

    def widened(weight: jax.Array) -> np.ndarray:
        rows = np.ascontiguousarray(np.asarray(weight).T)
        is_bias = rows.ndim == 1
        added = rows.mean(axis=0, keepdims=True) - (_ADDED_TOKEN_MARGIN if is_bias else 0)
        return np.concatenate([rows, added.repeat(num_tokens - len(rows), axis=0)]).T

    return eqx.tree_at(lambda each: each.head, network, jax.tree.map(widened, network.head))


def _their_tokenizer(vocabulary: Vocabulary, hub: Hub) -> tuple[list[str], dict[str, Any]]:
    """The tokens under their names there, and the tokenizer's config.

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
    return tokens, special | {
        "tokenizer_class": hub.tokenizer_class,
        "processor_class": hub.processor_class,
        "pad_token": tokens[vocabulary.blank],
        "unk_token": unknown,
        "word_delimiter_token": delimiter,
        "replace_word_delimiter_char": written_as,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
