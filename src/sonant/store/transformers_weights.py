"""Where Transformers keeps each weight of wav2vec 2.0, and in which layout."""

import re
from pathlib import Path

import msgspec
import numpy as np

from sonant.errors import ModelError
from sonant.weights.tensors import Tensors, read_json

_CONVS = "wav2vec2.feature_extractor.conv_layers"
_LAYER = r"wav2vec2.encoder.layers.\1"
_POSITIONS = "wav2vec2.encoder.pos_conv_embed.conv"
_CONFORMER_PARTS = [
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
# Applied in order to one of our names, these give theirs.
_RENAMES = [
    (r"^front_end\.convs\.(\d+)", rf"{_CONVS}.\1.conv"),
    (r"^front_end\.layer_norms\.(\d+)", rf"{_CONVS}.\1.layer_norm"),
    (r"^front_end\.group_norm", f"{_CONVS}.0.layer_norm"),
    (r"^projection_norm", "wav2vec2.feature_projection.layer_norm"),
    (r"^projection", "wav2vec2.feature_projection.projection"),
    (r"^positions\.direction\.weight", f"{_POSITIONS}.weight_v"),
    (r"^positions\.direction", _POSITIONS),
    (r"^positions\.magnitude", f"{_POSITIONS}.weight_g"),
    (r"^norm", "wav2vec2.encoder.layer_norm"),
    *((rf"^layers\.(\d+)\.{ours}", f"{_LAYER}.{theirs}") for ours, theirs in _CONFORMER_PARTS),
    (r"^layers\.(\d+)\.attention_norm", f"{_LAYER}.layer_norm"),
    (r"^layers\.(\d+)\.attention\.output", f"{_LAYER}.attention.out_proj"),
    (r"^layers\.(\d+)\.attention\.([qkv])\w+", rf"{_LAYER}.attention.\2_proj"),
    (r"^layers\.(\d+)\.feed_forward_norm", f"{_LAYER}.final_layer_norm"),
    (r"^layers\.(\d+)\.feed_forward\.expand", f"{_LAYER}.feed_forward.intermediate_dense"),
    (r"^layers\.(\d+)\.feed_forward\.contract", f"{_LAYER}.feed_forward.output_dense"),
    (r"^head", "lm_head"),
    (r"^mask_embedding", "wav2vec2.masked_spec_embed"),
    (r"^quantizer\.layers\.0", "quantizer.weight_proj"),
    (r"^quantizer\.codebook", "quantizer.codevectors"),
    (r"^target_projection", "project_q"),
    (r"^context_projection", "project_hid"),
    (r"\.(scale|gamma)$", ".weight"),
]
# PyTorch has spelled weight normalisation in two ways.
_NEWER_SPELLINGS = {
    f"{_POSITIONS}.weight_g": f"{_POSITIONS}.parametrizations.weight.original0",
    f"{_POSITIONS}.weight_v": f"{_POSITIONS}.parametrizations.weight.original1",
}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path) -> list[Path]:
    """The one file of a folder's weights, or the shards that its index names, or none."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    shards = set(read_json(index, _Index).weight_map.values()) if index.exists() else ()
    return [folder / Path(shard).name for shard in sorted(shards)]


def open_tensors(folder: Path) -> Tensors:
    """The tensors of a folder."""
    if files := weight_files(folder):
        return Tensors(files, _full_name)
    raise ModelError(
        f"{folder} has no model.safetensors. If a download was cut short, run again with a "
        "connection. Sonant never reads pickled weights such as pytorch_model.bin: to convert "
        "those, load the model in Transformers and call save_pretrained."
    )


def read_weight(
    tensors: Tensors, name: str, shape: tuple[int, ...], layer: int | None = None
) -> np.ndarray:
    """Our weight of that name and shape, or one layer of it."""
    if name.startswith("encoder.layers."):  # Ours are stacked.
        if layer is None:
            return np.stack([read_weight(tensors, name, shape, n) for n in range(shape[0])])
        name, shape = f"layers.{layer}.{name.removeprefix('encoder.layers.')}", shape[1:]
    theirs = _their_name(name)
    if _NEWER_SPELLINGS.get(theirs, "") in tensors:
        theirs = _NEWER_SPELLINGS[theirs]
    if name.endswith(".magnitude"):
        return tensors.read(theirs, (1, 1, *shape)).reshape(shape)
    if name.endswith(".codebook"):
        return tensors.read(theirs, (1, shape[0] * shape[1], shape[2])).reshape(shape)
    if "pointwise" in theirs:
        return tensors.read(theirs, (*shape[::-1], 1))[..., 0].T
    # PyTorch orders the axes of matrices and kernels the other way round.
    weight = tensors.read(theirs, shape[::-1]).T
    return weight - 1 if name.endswith(".gamma") else weight


def their_weights(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
    """The tensors that `read_weight` reads one of our weights from."""
    if name.startswith("encoder.layers."):
        part = name.removeprefix("encoder.layers.")
        layers = (their_weights(f"layers.{n}.{part}", each) for n, each in enumerate(weight))
        return {theirs: tensor for layer in layers for theirs, tensor in layer.items()}
    theirs = _their_name(name)
    tensor = weight[None, None] if name.endswith(".magnitude") else weight.T
    tensor = weight.reshape(1, -1, weight.shape[-1]) if name.endswith(".codebook") else tensor
    tensor = tensor[..., None] if "pointwise" in theirs else tensor
    tensor = tensor + 1 if name.endswith(".gamma") else tensor
    return {_NEWER_SPELLINGS.get(theirs, theirs): np.ascontiguousarray(tensor)}


def _their_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _full_name(theirs: str) -> str:
    """A model that was saved without a head has no prefix, and a Conformer has another."""
    return re.sub(
        r"^(wav2vec2_conformer\.)?(?=encoder\.|feature_|masked_spec)", "wav2vec2.", theirs
    )
