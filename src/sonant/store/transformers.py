"""Reading a wav2vec 2.0 folder that Transformers wrote: its config, processor and vocabulary."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from sonant.errors import ModelError
from sonant.models import Wav2Vec2, Wav2Vec2Config
from sonant.models.wav2vec2.pretraining import (
    PretrainingHead,
    QuantizerConfig,
    with_empty_head,
    without_head,
)
from sonant.store import transformers_conformer as conformer
from sonant.store.folder import Pretrained, StoredModel
from sonant.store.transformers_weights import open_tensors, read_weight
from sonant.text import Normalizer, Vocabulary
from sonant.weights.tensors import Convert, fill, fill_network, read_json

# Our name for each key of their config. Keys that a file leaves out have the same defaults.
CONFIG_KEYS = {
    "conv_dim": "conv_sizes",
    "conv_kernel": "conv_kernels",
    "conv_stride": "conv_strides",
    "conv_bias": "conv_bias",
    "feat_extract_norm": "conv_norm",
    "num_conv_pos_embeddings": "position_kernel",
    "num_conv_pos_embedding_groups": "position_groups",
    "hidden_size": "size",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "hidden_size",
    "do_stable_layer_norm": "pre_norm",
    "layer_norm_eps": "eps",
    "feat_proj_dropout": "projection_dropout",
    "attention_dropout": "attention_dropout",
    "activation_dropout": "activation_dropout",
    "hidden_dropout": "dropout",
    "final_dropout": "head_dropout",
    "sonant_filterbank": "filterbank",  # Transformers keeps a key that it does not know.
}
QUANTIZER_KEYS = {
    "num_codevector_groups": "groups",
    "num_codevectors_per_group": "entries",
    "codevector_dim": "code_size",
    "proj_codevector_dim": "target_size",
}
# Any other value asks for layers that Sonant lacks, and ignoring it would give wrong words.
_REQUIRED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "add_adapter": False,
    "adapter_attn_dim": None,
}
_ENCODER = ("wav2vec2.encoder.", "wav2vec2.feature_")
_MASK = "wav2vec2.masked_spec_embed"
_PRETEXT = (_MASK, "quantizer.codevectors", "project_q.weight", "project_hid.weight")

_Kind = TypeVar("_Kind")


class _Head(msgspec.Struct):
    vocab_size: int = 32
    pad_token_id: int = 0
    tokenizer_class: str | None = None


class _Extractor(msgspec.Struct):
    sampling_rate: int = 16_000
    do_normalize: bool = True


class _Processor(msgspec.Struct):
    feature_extractor: _Extractor | None = None
    audio_processor: _Extractor | None = None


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


def check_architecture(config_path: Path, name: str) -> None:
    """Refuse a config that is neither Sonant's own nor that of a plain wav2vec 2.0 model."""
    config = read_json(config_path, dict[str, Any])
    if "format_version" in config:
        return
    is_conformer = config.get("model_type") == conformer.MODEL_TYPE
    if config.get("model_type") != "wav2vec2" and not is_conformer:
        raise ModelError(
            f"{name} is a model of type {config.get('model_type', 'unknown')!r}. Sonant runs "
            "wav2vec2 CTC models from Transformers, and the models that it trains itself."
        )
    required = _REQUIRED | ({conformer.POSITIONS_KEY: None} if is_conformer else {})
    config = {conformer.POSITIONS_KEY: "relative"} | config
    for key, value in required.items():
        if config.get(key, value) != value:
            raise ModelError(f"{name} sets {key} to {config[key]!r}; Sonant runs only {value!r}.")


def load_transformers(folder: Path, convert: Convert = None) -> Pretrained:
    """A `Wav2Vec2ForCTC`, a `Wav2Vec2ForPreTraining` or a bare `Wav2Vec2Model`."""
    config_path = folder / "config.json"
    check_architecture(config_path, str(folder))
    config, tensors = _read_config(folder), open_tensors(folder)
    mask = tensors.read(_MASK, (config.size,)) if _MASK in tensors else None
    read, recognizer, pretext = partial(read_weight, tensors), None, None
    if "lm_head.weight" in tensors:
        vocabulary = _read_vocabulary(folder, read_json(config_path, _Head))
        network = fill_network(config, len(vocabulary), read, config_path, convert)
        recognizer = StoredModel(network, vocabulary, Normalizer(case=_letter_case(vocabulary)))
    else:
        body = fill(
            lambda key: without_head(Wav2Vec2(config, 1, key=key)), read, config_path, convert
        )
        network = with_empty_head(body)
    if config.depthwise_kernel:
        conformer.check_idle_parts(config, tensors)
    tensors.check_all_read(_ENCODER)
    if all(name in tensors for name in _PRETEXT):
        theirs = read_json(config_path, dict[str, Any])
        codebook = _converted(theirs, QUANTIZER_KEYS, {}, QuantizerConfig, config_path)
        pretext = fill(partial(PretrainingHead, config, codebook), read, config_path)
    return Pretrained(network, recognizer, mask, pretext)


def _read_optional(path: Path, schema: type[_Kind]) -> _Kind:
    """A missing file gives the defaults. A broken link, as in a copied cache, is an error."""
    return read_json(path, schema) if os.path.lexists(path) else schema()


def _read_config(folder: Path) -> Wav2Vec2Config:
    # Transformers 5 saves the first file, and leaves the second as an earlier version wrote it.
    processor = _read_optional(folder / "processor_config.json", _Processor)
    extractor = (
        processor.feature_extractor
        or processor.audio_processor
        or _read_optional(folder / "preprocessor_config.json", _Extractor)
    )
    theirs = {"feat_proj_dropout": 0.0} | read_json(folder / "config.json", dict[str, Any])
    fields: dict[str, Any] = {
        "sample_rate": extractor.sampling_rate,
        "normalize_waveform": extractor.do_normalize,
    }
    if theirs.get("model_type") == conformer.MODEL_TYPE:
        fields |= {"depthwise_kernel": theirs.get(conformer.KERNEL_KEY, 31), "pre_norm": True}
    return _converted(theirs, CONFIG_KEYS, fields, Wav2Vec2Config, folder / "config.json")


def _converted(
    theirs: dict[str, Any],
    keys: dict[str, str],
    more: dict[str, Any],
    kind: type[_Kind],
    path: Path,
) -> _Kind:
    fields = {ours: theirs[key] for key, ours in keys.items() if key in theirs}
    try:
        return msgspec.convert(fields | more, kind)
    except msgspec.ValidationError as error:
        message = str(error)
        for key, ours in keys.items():
            message = message.replace(f"`$.{ours}`", key).replace(f"`$.{ours}[", f"`{key}[")
        raise ModelError(f"{path} is not valid: {message}.") from error


def _read_tokenizer(folder: Path) -> _Tokenizer:
    """As in Transformers, two older files count where the config lists no added tokens."""
    tokenizer = _read_optional(folder / "tokenizer_config.json", _Tokenizer)
    if tokenizer.added_tokens_decoder is not None:
        return tokenizer
    path = folder / "special_tokens_map.json"
    special, given = _read_optional(path, _Tokenizer), _read_optional(path, dict[str, Any])
    changes = {key: value for key, value in msgspec.structs.asdict(special).items() if key in given}
    added = _read_optional(folder / "added_tokens.json", dict[str, int])
    changes["added_tokens_decoder"] = {id: _AddedToken(token) for token, id in added.items()}
    return msgspec.structs.replace(tokenizer, **changes)


def _read_vocabulary(folder: Path, head: _Head) -> Vocabulary:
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
