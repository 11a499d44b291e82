"""Whisper as Transformers stores it: the keys of its configs, and the names of its tensors.

"Ours" is Sonant's name, and "theirs" is Transformers'.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from sonant.errors import ModelError
from sonant.models.family import HeadKind
from sonant.models.hub_config import our_fields, read_extractor, require, their_fields, validated
from sonant.models.stored import Convert, Pretrained, StoredModel, load_weights
from sonant.models.whisper import tokenizer
from sonant.models.whisper.config import WhisperConfig
from sonant.models.whisper.model import NUM_FRAMES, WINDOW_SECONDS, Whisper
from sonant.text import Normalizer, Vocabulary
from sonant.text.languages import parse_language
from sonant.weights.tensors import (
    Tensors,
    named_weights,
    open_tensors,
    read_json,
    read_optional_json,
    write_json,
    write_tensors,
)

# Our name for each key of their config. Keys that a file leaves out have the same defaults.
_KEYS = {
    "num_mel_bins": "num_mels",
    "d_model": "size",
    "encoder_layers": "num_layers",
    "encoder_attention_heads": "num_heads",
    "encoder_ffn_dim": "hidden_size",
    "decoder_layers": "decoder_layers",
    "decoder_attention_heads": "decoder_heads",
    "decoder_ffn_dim": "decoder_hidden_size",
    "max_target_positions": "max_tokens",
    "tie_word_embeddings": "is_tied",
    "dropout": "dropout",
}
_GENERATION_KEYS = {
    "alignment_heads": "alignment_heads",
    "suppress_tokens": "suppressed",
    "begin_suppress_tokens": "suppressed_first",
    "task": "task",
}
# Any other value asks for layers that Sonant lacks, so words would be wrong.
_REQUIRED = {
    "activation_function": "gelu",
    "max_source_positions": NUM_FRAMES,
    "scale_embedding": False,
}
_REQUIRED_OF_EXTRACTOR = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    "sampling_rate": 16_000,
    "chunk_length": WINDOW_SECONDS,
    "hop_length": 160,
    "n_fft": 400,
}
_ARCHITECTURE = "WhisperForConditionalGeneration"
_MULTILINGUAL_TOKENS = 51_865  # An English-only vocabulary has one fewer.

# Applied in order to one of our names, these give theirs.
_RENAMES = [
    (r"^convs\.0", "encoder.conv1"),
    (r"^convs\.1", "encoder.conv2"),
    (r"^frame_positions", "encoder.embed_positions.weight"),
    (r"^token_positions", "decoder.embed_positions"),
    (r"^embedding", "decoder.embed_tokens"),
    (r"^(encoder|decoder)_norm", r"\1.layer_norm"),
    (r"^head", "proj_out"),
    (r"\.attention", ".self_attn"),
    (r"\.cross_attention", ".encoder_attn"),
    (r"_attn_norm", "_attn_layer_norm"),
    (r"_attn\.(q|k|v|out)\w+", r"_attn.\1_proj"),
    (r"feed_forward_norm", "final_layer_norm"),
    (r"feed_forward\.expand", "fc1"),
    (r"feed_forward\.contract", "fc2"),
    (r"\.(scale|table)$", ".weight"),
]
# Our layers are stacked in one array, and theirs have a tensor each.
_STACK = re.compile(r"(encoder|decoder)\.layers\.")
_HEAD, _EMBEDDING = "proj_out.weight", "decoder.embed_tokens.weight"
# It would change no output, so they have none.
_KEY_BIAS = "k_proj.bias"


class _Tokens(msgspec.Struct):
    vocab_size: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)] = _MULTILINGUAL_TOKENS


class _Prompts(msgspec.Struct):
    is_multilingual: bool | None = None
    language: str | None = None
    forced_decoder_ids: list[tuple[int, int | None]] | None = None


class WhisperHub:
    """The `Hub` of a `WhisperForConditionalGeneration`."""

    model_type = "whisper"
    head: HeadKind = "seq2seq"

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        _network_config(theirs, name)

    def load(self, folder: Path, convert: Convert) -> Pretrained:
        path = folder / "config.json"
        theirs = read_json(path, dict[str, Any])
        config, tokens = _network_config(theirs, path), validated(theirs, _Tokens, path)
        extractor, extractor_path = read_extractor(folder)
        required = _REQUIRED_OF_EXTRACTOR | {"feature_size": config.num_mels}
        require(extractor, required, extractor_path)
        vocabulary = tokenizer.read_vocabulary(folder, size=tokens.vocab_size)
        config = _with_generation(config, folder, vocabulary)
        tensors = open_tensors(folder, lambda name: name.removeprefix("model."))
        # Of two tied tensors, either may be the one that was saved.
        tied = {_HEAD: _EMBEDDING} if config.is_tied and _EMBEDDING in tensors else {}
        network = load_weights(
            partial(Whisper, config, len(vocabulary)),
            partial(_read_weight, tensors, tied),
            config_path=path,
            convert=convert,
        )
        tensors.ignore(tied.__contains__)
        tensors.check_all_read()
        normalizer = Normalizer(case="keep", remove_punctuation=False)
        return Pretrained(network, StoredModel(network, vocabulary, normalizer))

    def can_save(self, config: WhisperConfig) -> bool:
        return config.sample_rate == _REQUIRED_OF_EXTRACTOR["sampling_rate"]

    def save(self, model: Pretrained, folder: Path) -> None:
        ours = model.network.config
        assert isinstance(ours, WhisperConfig) and model.recognizer is not None
        vocabulary, tensors = model.recognizer.vocabulary, dict[str, np.ndarray]()
        for name, weight in named_weights(model.network).items():
            tensors |= _their_tensors(name, np.asarray(weight))
        if ours.is_tied:
            tensors[_EMBEDDING] = tensors.pop(_HEAD)
        prefixed = {name if name == _HEAD else f"model.{name}": t for name, t in tensors.items()}
        write_tensors(folder / "model.safetensors", prefixed)
        tokenizer.write_tokenizer(vocabulary, folder)
        extractor = {"feature_size": ours.num_mels, "processor_class": tokenizer.PROCESSOR_CLASS}
        write_json(folder / "preprocessor_config.json", _REQUIRED_OF_EXTRACTOR | extractor)
        ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), vocabulary.blank)
        ids["decoder_start_token_id"] = vocabulary.tokens.index(tokenizer.START)
        write_json(folder / "generation_config.json", ids | _their_generation(ours, vocabulary))
        config = {
            "architectures": [_ARCHITECTURE],
            "model_type": self.model_type,
            "vocab_size": len(vocabulary),
        }
        write_json(folder / "config.json", config | their_fields(ours, _KEYS) | _REQUIRED | ids)


def _network_config(theirs: Mapping[str, Any], name: object) -> WhisperConfig:
    require(theirs, _REQUIRED, name)
    architectures = str(theirs.get("architectures"))
    if "AudioClassification" in architectures or "CausalLM" in architectures:
        raise ModelError(f"{name} has only half of a Whisper. Sonant runs a {_ARCHITECTURE}.")
    return validated(our_fields(theirs, _KEYS), WhisperConfig, name, _KEYS)


def _with_generation(config: WhisperConfig, folder: Path, vocabulary: Vocabulary) -> WhisperConfig:
    """Older models have these settings in config.json."""
    path = folder / "generation_config.json"
    theirs = read_optional_json(path, dict[str, Any])
    theirs = theirs or read_json(path := folder / "config.json", dict[str, Any])
    theirs = {key: value for key, value in theirs.items() if value is not None}
    prompts, ids = validated(theirs, _Prompts, path), tokenizer.language_ids(vocabulary)
    is_multilingual = prompts.is_multilingual
    if is_multilingual is None:
        is_multilingual = len(vocabulary) != _MULTILINGUAL_TOKENS - 1
    fields = msgspec.structs.asdict(config) | our_fields(theirs, _GENERATION_KEYS)
    if is_multilingual:
        fields |= {"languages": tuple(sorted(ids)), "language": _own_language(prompts, ids, path)}
    forced = [id for _, id in prompts.forced_decoder_ids or () if id in range(len(vocabulary))]
    if "task" not in theirs and any(vocabulary.tokens[id or 0] == "<|translate|>" for id in forced):
        fields["task"] = "translate"
    return validated(fields, WhisperConfig, path, _GENERATION_KEYS)


def _own_language(prompts: _Prompts, ids: Mapping[str, int], path: Path) -> str | None:
    """The one that a fine-tuned model names, as "hi", "<|hi|>" or "hindi", or forces by its id."""
    if prompts.language is None:
        forced = dict(prompts.forced_decoder_ids or ()).get(1)
        # The config.json of a published model forces English, and so that of all its fine-tunes.
        is_inherited = path.name == "config.json"
        found = (code for code, id in ids.items() if id == forced)
        return next((code for code in found if code != "en" or not is_inherited), None)
    if (code := parse_language(prompts.language.strip("<|>"))) not in ids:
        raise ModelError(
            f"{path} sets language to {prompts.language!r}, which the model has no token for. "
            "Write its code there, such as hi."
        )
    return code


def _their_generation(config: WhisperConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    prompts = tokenizer.prompt_format(config, vocabulary)
    theirs = {key: value for key, value in their_fields(config, _GENERATION_KEYS).items() if value}
    theirs |= {
        "is_multilingual": bool(config.languages),
        "max_length": config.max_tokens,
        "no_timestamps_token_id": prompts.no_timestamps,
        "prev_sot_token_id": prompts.previous,
    }
    if not config.languages:
        del theirs["task"]
        return theirs
    if config.language:
        theirs["language"] = vocabulary.tokens[prompts.languages[config.language]]
    languages = {vocabulary.tokens[id]: id for id in prompts.languages.values()}
    return theirs | {"lang_to_id": languages, "task_to_id": prompts.tasks}


def _read_weight(
    tensors: Tensors, tied: Mapping[str, str], name: str, shape: tuple[int, ...], layer: int | None
) -> np.ndarray:
    """Our weight of that name and shape, or one layer of it."""
    if _STACK.match(name):
        if layer is None:
            return np.stack([_read_weight(tensors, tied, name, shape, n) for n in range(shape[0])])
        name, shape = _STACK.sub(rf"\g<0>{layer}.", name), shape[1:]
    theirs = _their_name(name)
    if theirs.endswith(_KEY_BIAS):
        return np.zeros(shape, np.float32)
    if name.endswith(".weight"):
        return tensors.read(tied.get(theirs, theirs), shape[::-1]).T
    return tensors.read(theirs, shape)


def _their_tensors(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
    """The inverse of `_read_weight`: the tensors that hold one of our weights."""
    parts = {name: weight}
    if _STACK.match(name):
        parts = {_STACK.sub(rf"\g<0>{n}.", name): each for n, each in enumerate(weight)}
    tensors = {_their_name(n): w.T if n.endswith(".weight") else w for n, w in parts.items()}
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(_KEY_BIAS)}


def _their_name(ours: str) -> str:
    for pattern, replacement in _RENAMES:
        ours = re.sub(pattern, replacement, ours)
    return ours
