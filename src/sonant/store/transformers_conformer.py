"""How a wav2vec 2.0 with Conformer layers differs in Transformers, as a `wav2vec2-conformer`."""

from typing import Any

import numpy as np

from sonant.errors import ModelError
from sonant.models import Wav2Vec2Config
from sonant.weights.tensors import Tensors

MODEL_TYPE = "wav2vec2-conformer"
KERNEL_KEY = "conv_depthwise_kernel_size"
# Sonant's layers have no other sense of position than their convolutions.
POSITIONS_KEY = "position_embeddings_type"

_POSITIONS = "wav2vec2.encoder.pos_conv_embed.conv"
_BATCH_NORM_EPS = 1e-5


def as_conformer(
    config: Wav2Vec2Config, theirs: dict[str, Any], weights: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The config and the tensors to write, given those of a plain wav2vec 2.0."""
    changes = {
        "model_type": MODEL_TYPE,
        "architectures": [theirs["architectures"][0].replace("Wav2Vec2", "Wav2Vec2Conformer")],
        KERNEL_KEY: config.depthwise_kernel,
        POSITIONS_KEY: None,
        "conformer_conv_dropout": config.dropout,
        "num_conv_pos_embeddings": 1,
        "num_conv_pos_embedding_groups": config.size,
    }
    norms = _idle_norms(config)
    counters = {f"{name.rpartition('.')[0]}.num_batches_tracked": np.array(0) for name in norms}
    weights = weights | norms | counters | _idle_positions(config)
    renamed = {name.replace("wav2vec2.", "wav2vec2_conformer."): x for name, x in weights.items()}
    return theirs | changes, renamed


def check_idle_parts(config: Wav2Vec2Config, tensors: Tensors) -> None:
    """Refuse batch norms that do more than add a bias, as they do once Transformers trains them."""
    for name, idle in _idle_norms(config).items():
        if not np.allclose(tensors.read(name, idle.shape), idle, atol=1e-3):
            raise ModelError(
                f"The tensor {name} belongs to a trained batch norm. Sonant runs a {MODEL_TYPE} "
                "only as `sonant export` writes it."
            )
    tensors.ignore(lambda name: name.startswith(_POSITIONS) or name.endswith("batches_tracked"))


def _idle_norms(config: Wav2Vec2Config) -> dict[str, np.ndarray]:
    values = {"weight": 1, "running_mean": 0, "running_var": 1 - _BATCH_NORM_EPS}
    return {
        f"wav2vec2.encoder.layers.{layer}.conv_module.batch_norm.{part}": np.full(
            config.size, value, np.float32
        )
        for layer in range(config.num_layers)
        for part, value in values.items()
    }


def _idle_positions(config: Wav2Vec2Config) -> dict[str, np.ndarray]:
    """Transformers builds a positional convolution that it never applies."""
    shapes = {
        "bias": (config.size,),
        "parametrizations.weight.original0": (1, 1, 1),
        "parametrizations.weight.original1": (config.size, 1, 1),
    }
    return {f"{_POSITIONS}.{part}": np.ones(shape, np.float32) for part, shape in shapes.items()}
