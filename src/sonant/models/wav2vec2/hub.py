"""wav2vec 2.0 as Transformers stores it: the keys of its config, and the names of its tensors.

Each table serves both reading and writing. "Ours" is Sonant's name, and "theirs" is Transformers'.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import msgspec
import numpy as np
import safetensors.numpy

from sonant.errors import ModelError
from sonant.files import write_atomically
from sonant.models.family import HeadKind, family_of, with_empty_head, without_head
from sonant.models.hub_config import our_fields, read_extractor, require, their_fields, validated
from sonant.models.stored import Convert, Pretrained, StoredModel, load_weights
from sonant.models.wav2vec2 import tokenizer
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.text import Normalizer
from sonant.weights.tensors import (
    Tensors,
    contiguous,
    named_weights,
    open_tensors,
    read_json,
    write_json,
)

# Our name for each key of their config. Keys that a file leaves out have the same defaults.
_CONFIG_KEYS = {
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
_QUANTIZER_KEYS = {
    "num_codevector_groups": "groups",
    "num_codevectors_per_group": "entries",
    "codevector_dim": "code_size",
    "proj_codevector_dim": "target_size",
}

_CONVS = "feature_extractor.conv_layers"
_POSITIONS = "encoder.pos_conv_embed.conv"
# The parts of an encoder layer: ours, as a pattern, and theirs.
_LAYER_PARTS = [
    ("attention_norm", "layer_norm"),
    ("attention.output", "attention.out_proj"),
    (r"attention.([qkv])\w+", r"attention.\2_proj"),
    ("feed_forward_norm", "final_layer_norm"),
    ("feed_forward.expand", "feed_forward.intermediate_dense"),
    ("feed_forward.contract", "feed_forward.output_dense"),
    # Those of a Conformer layer.
    ("branch_norms.0", "ffn1_layer_norm"),
    ("branch_norms.1", "self_attn_layer_norm"),
    ("branch_norms.2", "conv_module.layer_norm"),
    ("branch_norms.3", "ffn2_layer_norm"),
    ("branches.0.expand", "ffn1.intermediate_dense"),
    ("branches.0.contract", "ffn1.output_dense"),
    ("branches.1.output", "self_attn.linear_out"),
    (r"branches.1.([qkv])\w+", r"self_attn.linear_\2"),
    ("branches.2.gate", "conv_module.pointwise_conv1"),
    ("branches.2.depthwise.bias", "conv_module.batch_norm.bias"),
    ("branches.2.depthwise", "conv_module.depthwise_conv"),
    ("branches.2.output", "conv_module.pointwise_conv2"),
    ("branches.3.expand", "ffn2.intermediate_dense"),
    ("branches.3.contract", "ffn2.output_dense"),
    ("norm", "final_layer_norm"),
]
# Applied in order to one of our names, these give theirs, less the prefix of the base model.
_RENAMES = [
    (r"^front_end\.convs\.(\d+)", rf"{_CONVS}.\1.conv"),
    (r"^front_end\.layer_norms\.(\d+)", rf"{_CONVS}.\1.layer_norm"),
    (r"^front_end\.group_norm", f"{_CONVS}.0.layer_norm"),
    (r"^projection_norm", "feature_projection.layer_norm"),
    (r"^projection", "feature_projection.projection"),
    (r"^positions\.direction\.weight", f"{_POSITIONS}.weight_v"),
    (r"^positions\.direction", _POSITIONS),
    (r"^positions\.magnitude", f"{_POSITIONS}.weight_g"),
    (r"^norm", "encoder.layer_norm"),
    *((rf"^layers\.(\d+)\.{ours}", rf"encoder.layers.\1.{their}") for ours, their in _LAYER_PARTS),
    (r"^head", "lm_head"),
    (r"^mask_embedding", "masked_spec_embed"),
    (r"^quantizer\.layers\.0", "quantizer.weight_proj"),
    (r"^quantizer\.codebook", "quantizer.codevectors"),
    (r"^target_projection", "project_q"),
    (r"^context_projection", "project_hid"),
    (r"\.(scale|gamma)$", ".weight"),
]
# Our layers are stacked in one array, and theirs have a tensor each.
_STACK = "encoder.layers."
# A model with these weights and a mask embedding has a pretraining head.
_PRETRAINING_HEAD = ("quantizer.codebook", "target_projection.weight", "context_projection.weight")
_MASK_RATE = 0.05  # Transformers' own default.
# An added token's logit is this far below the mean of the others. It never wins and changes no
# probability in float32, yet it has a finite loss and can be learned.
_ADDED_TOKEN_MARGIN = 20


class _Extractor(msgspec.Struct):
    sampling_rate: int = 16_000
    do_normalize: bool = True


class Wav2Vec2Hub:
    """The `Hub` of a `Wav2Vec2ForCTC`, a `Wav2Vec2ForPreTraining` or a bare `Wav2Vec2Model`.

    A relative with the same layers subclasses it, and changes the attributes.
    """

    model_type = "wav2vec2"
    head: HeadKind = "ctc"
    config = Wav2Vec2Config
    config_keys = _CONFIG_KEYS
    architecture = "Wav2Vec2"  # How the names of Transformers' classes start.
    prefix = "wav2vec2"  # How the names of the base model's tensors start.
    # In their config, any other value asks for layers that Sonant lacks, so words would be wrong.
    required: ClassVar[dict[str, object]] = {
        "hidden_act": "gelu",
        "feat_extract_activation": "gelu",
        "add_adapter": False,
        "adapter_attn_dim": None,
    }

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        require(theirs, self.required, name)

    def load(self, folder: Path, convert: Convert) -> Pretrained:
        path = folder / "config.json"
        theirs = read_json(path, dict[str, Any])
        fields = self._config_fields(theirs) | _extractor_fields(folder)
        config = validated(fields, self.config, path, self.config_keys)
        family, tensors = family_of(config), open_tensors(folder, self._full_name)
        load = partial(load_weights, read=partial(self._read_weight, tensors), config_path=path)

        recognizer = mask_embedding = pretraining_head = None
        if "lm_head.weight" in tensors:
            vocabulary = tokenizer.read_vocabulary(folder)
            network = load(partial(family.build, config, len(vocabulary)), convert=convert)
            normalizer = Normalizer(case=tokenizer.letter_case(vocabulary))
            recognizer = StoredModel(network, vocabulary, normalizer)
        else:
            body = load(lambda key: without_head(family.build(config, 1, key=key)), convert=convert)
            network = with_empty_head(body)
        self._check_unread(config, tensors)

        if self._their_name("mask_embedding") in tensors:
            mask_embedding = self._read_weight(tensors, "mask_embedding", (config.size,))
            has_head = all(self._their_name(name) in tensors for name in _PRETRAINING_HEAD)
            if has_head and (head := family.pretraining):
                fields = our_fields(theirs, _QUANTIZER_KEYS)
                quantizer = validated(fields, head.config, path, _QUANTIZER_KEYS)
                pretraining_head = load(partial(head.build, config, quantizer))
        return Pretrained(network, recognizer, mask_embedding, pretraining_head)

    def can_save(self, config: Wav2Vec2Config) -> bool:
        return not config.depthwise_kernel

    def save(self, model: Pretrained, folder: Path) -> None:
        network, recognizer, _, pretraining_head = model
        ours = network.config
        assert isinstance(ours, Wav2Vec2Config)
        config: dict[str, Any] = {
            "architectures": [f"{self.architecture}Model"],
            "model_type": self.model_type,
            # With masks, Transformers would look for the mask embedding of a pretraining head.
            "mask_time_prob": 0.0,
        }
        extractor = {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "sampling_rate": ours.sample_rate,
            "do_normalize": ours.normalize_waveform,
            "return_attention_mask": ours.conv_norm == "layer",
        }
        weights = named_weights(jax.device_get(without_head(network)))
        if recognizer is not None:
            num_tokens = tokenizer.write_tokenizer(recognizer.vocabulary, folder)
            weights["head.weight"] = _widened(network.head.weight, num_tokens, margin=0)
            weights["head.bias"] = _widened(network.head.bias, num_tokens, _ADDED_TOKEN_MARGIN)
            extractor["processor_class"] = tokenizer.PROCESSOR_CLASS
            config |= {
                "architectures": [f"{self.architecture}ForCTC"],
                "vocab_size": num_tokens,
                "pad_token_id": recognizer.vocabulary.blank,
                "bos_token_id": None,
                "eos_token_id": None,
            }
        elif pretraining_head is not None:
            weights |= named_weights(jax.device_get(pretraining_head))
            config |= their_fields(pretraining_head.config, _QUANTIZER_KEYS) | {
                "architectures": [f"{self.architecture}ForPreTraining"],
                "mask_time_prob": _MASK_RATE,
            }
        tensors: dict[str, np.ndarray] = {}
        for name, weight in weights.items():
            tensors |= self.their_tensors(name, weight)
        write_json(folder / "preprocessor_config.json", extractor)
        self._write(folder, ours, config, tensors)

    def their_tensors(self, name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `_read_weight`: the tensors that hold one of our weights."""
        if name.startswith(_STACK):
            layers = (self.their_tensors(_in_layer(name, n), each) for n, each in enumerate(weight))
            return {theirs: tensor for layer in layers for theirs, tensor in layer.items()}
        theirs = _newer_spelling(self._their_name(name))
        weight = weight + 1 if name.endswith(".gamma") else weight
        tensor = _transposed(theirs, weight).reshape(_their_shape(theirs, weight.shape))
        return {theirs: np.ascontiguousarray(tensor)}

    def _read_weight(
        self, tensors: Tensors, name: str, shape: tuple[int, ...], layer: int | None = None
    ) -> np.ndarray:
        """Our weight of that name and shape, or one layer of it."""
        if name.startswith(_STACK):
            if layer is None:
                layers = [self._read_weight(tensors, name, shape, n) for n in range(shape[0])]
                return np.stack(layers)
            name, shape = _in_layer(name, layer), shape[1:]
        theirs = self._their_name(name)
        if _newer_spelling(theirs) in tensors:
            theirs = _newer_spelling(theirs)
        tensor = tensors.read(theirs, _their_shape(theirs, shape))
        weight = _transposed(theirs, tensor).reshape(shape)
        return weight - 1 if name.endswith(".gamma") else weight

    def _full_name(self, theirs: str) -> str:
        """A tensor's name with the base model's prefix, which a model with no head leaves out."""
        any_prefix = r"^(wav2vec2(_conformer)?\.)?(?=encoder\.|feature_|masked_spec)"
        return re.sub(any_prefix, f"{self.prefix}.", theirs)

    def _their_name(self, ours: str) -> str:
        for pattern, replacement in _RENAMES:
            ours = re.sub(pattern, replacement, ours)
        return self._full_name(ours)

    def _check_unread(self, config: Wav2Vec2Config, tensors: Tensors) -> None:
        """Refuse a tensor that was not read, if it would change the network's output."""
        tensors.check_all_read((self._full_name("encoder."), self._full_name("feature_")))

    def _config_fields(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        return {"projection_dropout": 0.0} | our_fields(theirs, self.config_keys)

    def _write(
        self, folder: Path, ours: Wav2Vec2Config, config: dict[str, Any], tensors: dict[str, Any]
    ) -> None:
        write_json(folder / "config.json", their_fields(ours, self.config_keys) | config)
        content = safetensors.numpy.save(contiguous(tensors), {"format": "pt"})
        write_atomically(folder / "model.safetensors", content)


class Wav2Vec2ConformerHub(Wav2Vec2Hub):
    """The same, for a model with Conformer layers.

    Theirs has parts that ours lacks: batch norms, and a positional convolution that it never
    applies. They are written with values that change nothing, and are read only with such values.
    """

    model_type = "wav2vec2-conformer"
    architecture = "Wav2Vec2Conformer"
    prefix = "wav2vec2_conformer"
    # Our layers have no other sense of position than their convolutions.
    required = Wav2Vec2Hub.required | {"position_embeddings_type": None}

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        super().check_config({"position_embeddings_type": "relative", **theirs}, name)

    def can_save(self, config: Wav2Vec2Config) -> bool:
        return config.depthwise_kernel > 0

    def _check_unread(self, config: Wav2Vec2Config, tensors: Tensors) -> None:
        for name, identity in self._identity_norms(config).items():
            if not np.allclose(tensors.read(name, identity.shape), identity, atol=1e-3):
                raise ModelError(
                    f"The tensor {name} belongs to a trained batch norm. Sonant runs a "
                    f"{self.model_type} only as `sonant export` writes it."
                )
        positions = self._full_name(_POSITIONS)
        tensors.ignore(lambda name: name.startswith(positions) or name.endswith("batches_tracked"))
        super()._check_unread(config, tensors)

    def _write(
        self, folder: Path, ours: Wav2Vec2Config, config: dict[str, Any], tensors: dict[str, Any]
    ) -> None:
        config.update(
            conv_depthwise_kernel_size=ours.depthwise_kernel,
            position_embeddings_type=None,
            conformer_conv_dropout=ours.dropout,
            num_conv_pos_embeddings=1,
            num_conv_pos_embedding_groups=ours.size,
        )
        for name, identity in self._identity_norms(ours).items():
            tensors[name] = identity
            tensors[f"{name.rpartition('.')[0]}.num_batches_tracked"] = np.array(0)
        unused = {"bias": (ours.size,), "weight_g": (1, 1, 1), "weight_v": (ours.size, 1, 1)}
        for part, shape in unused.items():
            name = _newer_spelling(self._full_name(f"{_POSITIONS}.{part}"))
            tensors[name] = np.ones(shape, np.float32)
        super()._write(folder, ours, config, tensors)

    def _config_fields(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        kernel = theirs.get("conv_depthwise_kernel_size", 31)
        return super()._config_fields(theirs) | {"depthwise_kernel": kernel, "pre_norm": True}

    def _identity_norms(self, config: Wav2Vec2Config) -> dict[str, np.ndarray]:
        """The tensors of batch norms that only add their bias. Their epsilon is 1e-5."""
        values = {"weight": 1, "running_mean": 0, "running_var": 1 - 1e-5}
        layers = self._full_name("encoder.layers")
        return {
            f"{layers}.{n}.conv_module.batch_norm.{part}": np.full(config.size, value, np.float32)
            for n in range(config.num_layers)
            for part, value in values.items()
        }


def _extractor_fields(folder: Path) -> dict[str, Any]:
    settings, path = read_extractor(folder)
    extractor = validated(settings, _Extractor, path)
    return {"sample_rate": extractor.sampling_rate, "normalize_waveform": extractor.do_normalize}


def _widened(weight: Any, num_tokens: int, margin: float) -> np.ndarray:
    """A weight of the CTC head, with each added token at `margin` below the mean."""
    rows = np.ascontiguousarray(np.asarray(weight).T)
    added = rows.mean(axis=0, keepdims=True) - margin
    return np.concatenate([rows, added.repeat(num_tokens - len(rows), axis=0)]).T


def _in_layer(name: str, layer: int) -> str:
    return f"layers.{layer}.{name.removeprefix(_STACK)}"


def _newer_spelling(theirs: str) -> str:
    """PyTorch has named the two tensors of weight normalisation in two ways."""
    theirs = theirs.replace(".weight_g", ".parametrizations.weight.original0")
    return theirs.replace(".weight_v", ".parametrizations.weight.original1")


def _transposed(theirs: str, array: np.ndarray) -> np.ndarray:
    """PyTorch orders the axes of matrices and kernels the other way round."""
    return array if theirs.endswith(".codevectors") else array.T


def _their_shape(theirs: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if theirs.endswith(".codevectors"):
        return 1, shape[0] * shape[1], shape[2]
    if theirs.endswith((".weight_g", ".original0")):
        return 1, 1, *shape
    return (*shape[::-1], 1) if "pointwise" in theirs else shape[::-1]
