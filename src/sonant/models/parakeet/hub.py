"""Parakeet as Transformers stores it: the keys of its config, and the names of its tensors.

"Ours" is Sonant's name, and "theirs" is Transformers'.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from sonant.errors import ModelError
from sonant.models.parakeet import tokenizer
from sonant.models.parakeet.config import ParakeetConfig
from sonant.models.parakeet.model import Parakeet
from sonant.models.stored import Convert, Pretrained, StoredModel, load_weights
from sonant.text import Normalizer
from sonant.weights.tensors import Tensors, open_tensors, read_json, read_optional_json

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
    "durations": "durations",
    "max_symbols_per_step": "max_symbols",
}
# Any other value asks for layers that Sonant lacks, so words would be wrong.
_REQUIRED_OF_ENCODER = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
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


class _Extractor(msgspec.Struct):
    sampling_rate: Literal[16_000] = 16_000
    hop_length: Literal[160] = 160
    win_length: Literal[400] = 400
    n_fft: Literal[512] = 512
    preemphasis: float | None = 0.97


class _Processor(msgspec.Struct):
    feature_extractor: _Extractor | None = None


class ParakeetHub:
    """The `Hub` of a `ParakeetForCTC`, a `ParakeetForRNNT` or a `ParakeetForTDT`."""

    def __init__(self, head: Literal["CTC", "RNNT", "TDT"]) -> None:
        self._head, self.model_type = head, f"parakeet_{head.lower()}"
        self.head: Literal["ctc", "transducer"] = "ctc" if head == "CTC" else "transducer"

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        encoder = theirs.get("encoder_config") or {}
        for table, required in ((encoder, _REQUIRED_OF_ENCODER), (theirs, {"hidden_act": "relu"})):
            for key, value in required.items():
                if (found := table.get(key, value)) != value:
                    raise ModelError(f"{name} sets {key} to {found!r}; Sonant runs only {value!r}.")

    def load(self, folder: Path, convert: Convert) -> Pretrained:
        path = folder / "config.json"
        theirs = read_json(path, dict[str, Any])
        config = self._config(theirs, folder)
        blank = config.transducer.blank if config.transducer else theirs.get("pad_token_id", 1024)
        vocabulary = tokenizer.read_vocabulary(folder, size=theirs["vocab_size"], blank=blank)
        config = msgspec.structs.replace(config, languages=tokenizer.languages_of(vocabulary))
        tensors = open_tensors(folder, str)
        network = load_weights(
            partial(Parakeet, config, len(vocabulary)),
            partial(_read_weight, tensors, config),
            config_path=path,
            convert=convert,
        )
        tensors.ignore(lambda name: name.endswith("num_batches_tracked"))
        tensors.check_all_read()
        return Pretrained(network, StoredModel(network, vocabulary, Normalizer()))

    def can_save(self, config: ParakeetConfig) -> bool:
        return False

    def save(self, model: Pretrained, folder: Path) -> None:
        raise NotImplementedError

    def _config(self, theirs: Mapping[str, Any], folder: Path) -> ParakeetConfig:
        processor = read_optional_json(folder / "processor_config.json", _Processor)
        extractor = processor.feature_extractor or read_optional_json(
            folder / "preprocessor_config.json", _Extractor
        )
        fields = _our_fields(theirs.get("encoder_config") or {}, _ENCODER_KEYS)
        fields["preemphasis"] = extractor.preemphasis or 0.0
        if self._head != "CTC":
            defaults = {"blank": 8192, "durations": range(5) if self._head == "TDT" else ()}
            fields["transducer"] = defaults | _our_fields(theirs, _TRANSDUCER_KEYS)
            fields["transducer"]["durations"] = list(fields["transducer"]["durations"])
        try:
            return msgspec.convert(fields, ParakeetConfig)
        except msgspec.ValidationError as error:
            raise ModelError(f"{folder / 'config.json'} is not valid: {error}.") from error


def _our_fields(theirs: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {ours: theirs[key] for key, ours in keys.items() if key in theirs}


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
