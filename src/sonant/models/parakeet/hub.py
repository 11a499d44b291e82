"""Parakeet as Transformers stores it: the keys of its config, and the names of its tensors.

"Ours" is Sonant's name, and "theirs" is Transformers'.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from sonant.errors import ModelError
from sonant.models.family import HeadKind
from sonant.models.hub_config import our_fields, read_extractor, require, their_fields, validated
from sonant.models.parakeet import tokenizer
from sonant.models.parakeet.config import ParakeetConfig, TransducerConfig
from sonant.models.parakeet.model import Parakeet
from sonant.models.stored import Convert, Pretrained, StoredModel, load_weights
from sonant.weights.tensors import (
    Tensors,
    named_weights,
    open_tensors,
    read_json,
    write_json,
    write_tensors,
)

# Our name for each key of their config. Keys that a file leaves out have the same defaults.
_ENCODER_KEYS = {
    "num_mel_bins": "num_mels",
    "subsampling_conv_channels": "subsampling_channels",
    "hidden_size": "size",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "hidden_size",
    "conv_kernel_size": "kernel_size",
    "attention_bias": "linear_bias",
    "convolution_bias": "conv_bias",
    "scale_input": "scale_input",
    "dropout": "dropout",
}
_TRANSDUCER_KEYS = {
    "blank_token_id": "blank",
    "decoder_hidden_size": "size",
    "num_decoder_layers": "num_layers",
    "max_symbols_per_step": "max_symbols",
}
_HEAD_DEFAULTS: dict[str, dict[str, Any]] = {
    "CTC": {"vocab_size": 1025, "pad_token_id": 1024},
    "RNNT": {"vocab_size": 8193, "blank_token_id": 8192},
    "TDT": {"vocab_size": 8193, "blank_token_id": 8192, "durations": (0, 1, 2, 3, 4)},
}
# Any other value asks for layers that Sonant lacks, so words would be wrong.
_REQUIRED_OF_ENCODER = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}
_REQUIRED_OF_EXTRACTOR = {
    "feature_extractor_type": "ParakeetFeatureExtractor",
    "sampling_rate": 16_000,
    "hop_length": 160,
    "win_length": 400,
    "n_fft": 512,
}

# The parts of an encoder layer: ours, as a pattern, and theirs.
_LAYER_PARTS = [
    ("branch_norms.0", "norm_feed_forward1"),
    ("branch_norms.1", "norm_self_att"),
    ("branch_norms.2", "norm_conv"),
    ("branch_norms.3", "norm_feed_forward2"),
    ("branches.0.expand", "feed_forward1.linear1"),
    ("branches.0.contract", "feed_forward1.linear2"),
    ("branches.1.relative.key", "self_attn.relative_k_proj"),
    ("branches.1.relative.content_bias", "self_attn.bias_u"),
    ("branches.1.relative.position_bias", "self_attn.bias_v"),
    (r"branches.1.([qkvo])\w+", r"self_attn.\2_proj"),
    ("branches.2.gate", "conv.pointwise_conv1"),
    ("branches.2.depthwise", "conv.depthwise_conv"),
    ("branches.2.norm", "conv.norm"),
    ("branches.2.output", "conv.pointwise_conv2"),
    ("branches.3.expand", "feed_forward2.linear1"),
    ("branches.3.contract", "feed_forward2.linear2"),
    (r"norm\b", "norm_out"),
]
# Applied in order to one of our names, these give theirs.
_RENAMES = [
    (r"^subsampling\.convs\.0", "encoder.subsampling.layers.0"),
    (r"^subsampling\.convs\.1", "encoder.subsampling.layers.2"),
    (r"^subsampling\.pointwise\.0", "encoder.subsampling.layers.3"),
    (r"^subsampling\.convs\.2", "encoder.subsampling.layers.5"),
    (r"^subsampling\.pointwise\.1", "encoder.subsampling.layers.6"),
    (r"^subsampling\.projection", "encoder.subsampling.linear"),
    *((rf"^layers\.(\d+)\.{ours}", rf"encoder.layers.\1.{their}") for ours, their in _LAYER_PARTS),
    (r"^transducer\.embedding", "decoder.embedding.weight"),
    (r"^transducer\.projection", "decoder.decoder_projector"),
    (r"^transducer\.joint", "joint.head"),
    (r"\.(scale|gamma)$", ".weight"),
    (r"\.running_variance$", ".running_var"),
]
# Our layers are stacked in one array, and theirs have a tensor each.
_STACK = "encoder.layers."
_CELL = re.compile(r"transducer\.cells\.(\d+)\.(weight|bias)")
# Our LSTM's gates are g, i, f and o, and PyTorch's are i, f, g and o.
_GATES = [2, 0, 1, 3]


class _Tokens(msgspec.Struct):
    vocab_size: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)]
    pad_token_id: Annotated[int, msgspec.Meta(ge=0)] | None = None


class ParakeetHub:
    """The `Hub` of a `ParakeetForCTC`, a `ParakeetForRNNT` or a `ParakeetForTDT`."""

    def __init__(self, head: Literal["CTC", "RNNT", "TDT"]) -> None:
        self._head, self.model_type = head, f"parakeet_{head.lower()}"
        self.head: HeadKind = "ctc" if head == "CTC" else "transducer"

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        self._config(theirs, name)

    def load(self, folder: Path, convert: Convert) -> Pretrained:
        path = folder / "config.json"
        theirs = _HEAD_DEFAULTS[self._head] | read_json(path, dict[str, Any])
        config, tokens = self._config(theirs, path), validated(theirs, _Tokens, path)
        blank = config.transducer.blank if config.transducer else tokens.pad_token_id
        vocabulary = tokenizer.read_vocabulary(
            folder, size=tokens.vocab_size, blank=tokens.vocab_size - 1 if blank is None else blank
        )
        config = msgspec.structs.replace(
            config,
            preemphasis=_read_preemphasis(folder, config),
            languages=tokenizer.languages_of(vocabulary),
        )
        tensors = open_tensors(folder, str)
        network = load_weights(
            partial(Parakeet, config, len(vocabulary)),
            partial(_read_weight, tensors, config),
            config_path=path,
            convert=convert,
        )
        tensors.ignore(lambda name: name.endswith("num_batches_tracked"))
        tensors.check_all_read()
        normalizer = tokenizer.normalizer_of(vocabulary)
        return Pretrained(network, StoredModel(network, vocabulary, normalizer))

    def can_save(self, config: ParakeetConfig) -> bool:
        head = "CTC" if not config.transducer else "TDT" if config.transducer.durations else "RNNT"
        return head == self._head and config.sample_rate == _REQUIRED_OF_EXTRACTOR["sampling_rate"]

    def save(self, model: Pretrained, folder: Path) -> None:
        ours = model.network.config
        assert isinstance(ours, ParakeetConfig) and model.recognizer is not None
        vocabulary = model.recognizer.vocabulary
        size, blank = len(vocabulary), vocabulary.blank
        padding = tokenizer.padding_id(vocabulary) if ours.transducer else blank
        config = {
            "architectures": [f"ParakeetFor{self._head}"],
            "model_type": self.model_type,
            "encoder_config": their_fields(ours, _ENCODER_KEYS) | _REQUIRED_OF_ENCODER,
            "vocab_size": size,
            "pad_token_id": padding,
        }
        if transducer := ours.transducer:
            config |= their_fields(transducer, self._transducer_keys)
            generation = {
                "decoder_start_token_id": blank,
                "pad_token_id": padding,
                # The logits of the durations follow those of the tokens.
                "suppress_tokens": [*range(size, size + len(transducer.durations))] or None,
            }
            write_json(folder / "generation_config.json", generation)
        extractor = {"feature_size": ours.num_mels, "preemphasis": ours.preemphasis}
        processor = {
            "processor_class": tokenizer.PROCESSOR_CLASS,
            "feature_extractor": _REQUIRED_OF_EXTRACTOR | extractor,
            "blank_token": vocabulary.tokens[blank],
            "decoder_type": self._head.lower(),
        }
        write_json(folder / "processor_config.json", processor)
        tokenizer.write_tokenizer(vocabulary, folder, padding=padding)
        tensors: dict[str, np.ndarray] = {}
        for name, weight in named_weights(model.network).items():
            tensors |= _their_tensors(name, np.asarray(weight), ours)
        write_tensors(folder / "model.safetensors", tensors)
        write_json(folder / "config.json", config)

    @property
    def _transducer_keys(self) -> dict[str, str]:
        return _TRANSDUCER_KEYS | ({"durations": "durations"} if self._head == "TDT" else {})

    def _config(self, theirs: Mapping[str, Any], name: object) -> ParakeetConfig:
        theirs = {**_HEAD_DEFAULTS[self._head], **theirs}
        if not isinstance(encoder := theirs.get("encoder_config") or {}, dict):
            raise ModelError(f"{name} is not valid: encoder_config must be a table.")
        require(encoder, _REQUIRED_OF_ENCODER, name)
        config = validated(our_fields(encoder, _ENCODER_KEYS), ParakeetConfig, name, _ENCODER_KEYS)
        if config.kernel_size % 2 == 0:
            raise ModelError(f"{name} is not valid: conv_kernel_size must be odd.")
        if self._head == "CTC":
            return config
        require(theirs, {"hidden_act": "relu"}, name)
        keys = self._transducer_keys
        transducer = validated(our_fields(theirs, keys), TransducerConfig, name, keys)
        if self._head == "TDT" and not any(transducer.durations):
            raise ModelError(f"{name} is not valid: durations must have one above 0.")
        return msgspec.structs.replace(config, transducer=transducer)


def _read_preemphasis(folder: Path, config: ParakeetConfig) -> float:
    """All else about the features must be as Sonant computes them."""
    extractor, path = read_extractor(folder)
    require(extractor, _REQUIRED_OF_EXTRACTOR | {"feature_size": config.num_mels}, path)
    if extractor.get("preemphasis", 1) is None:
        return 0.0
    fields = our_fields(extractor, {"preemphasis": "preemphasis"})
    return validated(fields, ParakeetConfig, path).preemphasis


def _read_weight(
    tensors: Tensors, config: ParakeetConfig, name: str, shape: tuple[int, ...], layer: int | None
) -> np.ndarray:
    """Our weight of that name and shape, or one layer of it."""
    if name.startswith(_STACK):
        if layer is None:
            layers = [_read_weight(tensors, config, name, shape, n) for n in range(shape[0])]
            return np.stack(layers)
        name, shape = f"layers.{layer}.{name.removeprefix(_STACK)}", shape[1:]
    if cell := _CELL.fullmatch(name):
        return _read_cell(tensors, layer=int(cell[1]), part=cell[2], size=shape[-1] // 4)
    theirs = _their_name(name, config)
    if name.endswith(("embedding", "_bias")):
        return tensors.read(theirs, shape)
    tensor = tensors.read(theirs, _their_shape(theirs, shape))
    if name.endswith("running_variance") and tensor.min() < 0:
        raise ModelError(f"The model's tensor {theirs} is a variance, and is below 0.")
    if name == "subsampling.projection.weight":  # Theirs has channels first, and ours bands.
        tensor = tensor.reshape(config.size, config.subsampling_channels, -1).swapaxes(1, 2)
    weight = tensor.reshape(shape[-1], -1).T.reshape(shape)
    return weight - 1 if name.endswith(".gamma") else weight


def _read_cell(tensors: Tensors, *, layer: int, part: str, size: int) -> np.ndarray:
    """PyTorch has a weight and a bias for the input, and one of each for the state."""
    shape = (4 * size, size) if part == "weight" else (4 * size,)
    halves = [tensors.read(f"decoder.lstm.{part}_{of}_l{layer}", shape) for of in ("ih", "hh")]
    whole = np.concatenate(halves, axis=1) if part == "weight" else halves[0] + halves[1]
    return whole.reshape(4, size, -1)[_GATES].reshape(whole.shape).T


def _their_tensors(name: str, weight: np.ndarray, config: ParakeetConfig) -> dict[str, np.ndarray]:
    """The inverse of `_read_weight`: the tensors that hold one of our weights."""
    if name.startswith(_STACK):
        part = name.removeprefix(_STACK)
        layers = (_their_tensors(f"layers.{n}.{part}", w, config) for n, w in enumerate(weight))
        return {theirs: tensor for layer in layers for theirs, tensor in layer.items()}
    if cell := _CELL.fullmatch(name):
        by_gate = weight.T.reshape(4, weight.shape[-1] // 4, -1)
        whole = by_gate[np.argsort(_GATES)].reshape(weight.T.shape)
        ih, hh = np.hsplit(whole, 2) if cell[2] == "weight" else (whole, np.zeros_like(whole))
        pattern = f"decoder.lstm.{cell[2]}_{{}}_l{cell[1]}"
        return {pattern.format("ih"): ih, pattern.format("hh"): hh}
    theirs = _their_name(name, config)
    if name.endswith(("embedding", "_bias")):
        return {theirs: weight}
    tensor = (weight + 1 if name.endswith(".gamma") else weight).reshape(-1, weight.shape[-1]).T
    if name == "subsampling.projection.weight":
        tensor = tensor.reshape(config.size, -1, config.subsampling_channels).swapaxes(1, 2)
    tensors = {theirs: tensor.reshape(_their_shape(theirs, weight.shape))}
    if theirs.endswith("running_var"):
        tensors[theirs.replace("running_var", "num_batches_tracked")] = np.array(0)
    return tensors


def _their_name(ours: str, config: ParakeetConfig) -> str:
    ours = re.sub(r"^head", "encoder_projector" if config.transducer else "ctc_head", ours)
    for pattern, replacement in _RENAMES:
        ours = re.sub(pattern, replacement, ours)
    return ours


def _their_shape(theirs: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 1:
        return shape
    if re.search(r"subsampling\.layers\.[025]", theirs):
        return shape[-1], 1, 3, 3
    if "subsampling.layers" in theirs:
        return *shape[::-1], 1, 1
    return (*shape[::-1], 1) if "pointwise" in theirs or "ctc_head" in theirs else shape[::-1]
