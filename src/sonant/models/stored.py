"""A model as it is loaded: its parts, and how a network gets its weights from disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import numpy as np

from sonant.errors import ModelError
from sonant.models.family import Network
from sonant.models.sizes import weight_shapes
from sonant.text import Normalizer, Vocabulary
from sonant.weights.tensors import named_weights, weight_name

# The networks that are saved as format version 1, so that every release of Sonant opens them.
FORMAT_1_TAGS = ("conformer", "streaming-conformer", "streaming-lstm", "wav2vec2")

Convert = Callable[[Any], Any] | None
"""Changes a network before its weights are read, so that they are never in memory in two forms."""

# From a weight's name and shape, and a layer of it or None for all, to its values.
_Read = Callable[[str, tuple[int, ...], int | None], np.ndarray]
_Model = TypeVar("_Model")


class StoredModel(NamedTuple):
    """All that a recogniser is made of."""

    network: Network
    vocabulary: Vocabulary
    normalizer: Normalizer


class Pretrained(NamedTuple):
    """Any model: one to run, to fine-tune or to pretrain further.

    Attributes:
        recognizer: None if it has no CTC head. The head of `network` is then a placeholder.
        mask_embedding: What pretraining put in the place of masked frames, if it was saved.
        pretraining_head: Its family's pretraining head, if that was saved.
    """

    network: Network
    recognizer: StoredModel | None
    mask_embedding: np.ndarray | None = None
    pretraining_head: Any = None


def load_weights(
    build: Callable[..., _Model], read: _Read, *, config_path: Path, convert: Convert = None
) -> _Model:
    """What `build(key=...)` makes, with every weight read and none initialised."""
    try:
        shapes = weight_shapes(build)
    except ValueError as error:
        raise ModelError(f"{config_path} describes an impossible model: {error}.") from error
    unread = jax.tree.map_with_path(
        lambda path, leaf: _Unread(read, weight_name(path), leaf.shape), shapes
    )
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(np.asarray(leaf)),
        convert(unread) if convert else unread,
    )


def unread_weights(load: Callable[[Convert], object]) -> dict[str, Any]:
    """The weights that `load(convert)` would read, by name. It is stopped before it reads any."""

    def stop(network: Any) -> NoReturn:
        raise _Located(named_weights(network))

    try:
        load(stop)
    except _Located as located:
        return located.args[0]
    raise TypeError("load must pass its network to convert")


class _Located(Exception):
    """It carries a network's weights out of its loader."""


@dataclass(frozen=True)
class _Unread:
    """A weight that is still on disk. NumPy can read it whole, or a layer at a time."""

    read: _Read
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, layer: int) -> np.ndarray:
        return self.read(self.name, self.shape, layer)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.read(self.name, self.shape, None)
