"""Model families: what one architecture brings, and the table that registers it.

The rest of Sonant asks a model's `Family` what it needs to know, and never which class the model
is. A family is imported only when a config names it, so a command loads only the family in use.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import msgspec
import numpy as np
from jaxtyping import PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.decode.words import CTC_WORD_EDGES, WordEdges
from sonant.kernels.matmul import Precision
from sonant.models.sizes import SampleRate
from sonant.weights.tensors import Tensors


class Entry(NamedTuple):
    """A line of the table of families.

    Attributes:
        package: Has the family as `FAMILY`.
        tags: The values of `type` in its configs, as recipes and Sonant's folders give them.
        model_types: The values of `model_type` in the Transformers folders that it reads.
    """

    package: str
    tags: tuple[str, ...]
    model_types: tuple[str, ...] = ()

    def load(self) -> "Family":
        return importlib.import_module(self.package).FAMILY


# The only way from a model's files to an import. They can choose a line, and never name a module.
FAMILIES = [
    Entry("sonant.models.conformer", ("conformer",)),
    Entry("sonant.models.streaming", ("streaming-conformer", "streaming-lstm")),
    Entry("sonant.models.wav2vec2", ("wav2vec2",), model_types=("wav2vec2", "wav2vec2-conformer")),
]
# The config of a voice has no tag, since voices have one family.
_VOICE_PACKAGE = "sonant.models.dctts"


class NetworkConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    """The base of every recogniser's config. A subclass gives its `tag`."""

    sample_rate: SampleRate = 16_000

    if TYPE_CHECKING:  # Each subclass declares these fields itself, since their order is stored.

        @property
        def size(self) -> int: ...
        @property
        def num_layers(self) -> int: ...


class Network(Protocol):
    """An Equinox module from waveforms `[batch, samples]` to logits `[batch, frames, tokens]`.

    It has two halves: `features`, which training can compute once and cache, and `classify`.
    """

    @property
    def config(self) -> NetworkConfig: ...
    @property
    def encoder(self) -> nn.Stack: ...
    @property
    def head(self) -> nn.Linear: ...

    @property
    def window(self) -> nn.Window:
        """From samples to frames. Attention sees beyond it."""

    @property
    def classify_window(self) -> nn.Window:
        """From features to frames."""

    def features(self, waveform: Seq) -> Seq: ...
    def classify(self, features: Seq, noise: Noise | None = None) -> Seq: ...
    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq: ...

    def embed(self, features: Seq, layer: int) -> Seq:
        """The output of an encoder layer, counted from 1; for 0, the input of the first."""


class CausalNetwork(Network, Protocol):
    """A network that streams: `step` over the chunks of a recording equals one offline call."""

    @property
    def chunk(self) -> int:
        """The samples in a chunk, which is the algorithmic latency."""

    @property
    def flush(self) -> int:
        """The zeros that training and recognition add to each recording, for its last word."""

    def init_state(self, batch_size: int) -> Any: ...
    def step(self, x: Seq, state: Any) -> tuple[Seq, Any]: ...


class HubFiles(NamedTuple):
    """The contents of config.json, preprocessor_config.json and model.safetensors."""

    config: dict[str, Any]
    preprocessor_config: dict[str, Any]
    tensors: dict[str, np.ndarray]


class Hub(Protocol):
    """How Transformers stores the models of one `model_type`.

    `store/transformers.py` calls these in order, and handles the files and the tokenizer itself.
    """

    model_type: str
    tokenizer_class: str
    processor_class: str

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        """Raise `ModelError` if their config.json asks for layers that the family lacks."""

    def read_config(self, folder: Path) -> NetworkConfig: ...

    def full_name(self, theirs: str) -> str:
        """A tensor's name with the base model's prefix, which a model with no head leaves out."""

    def their_name(self, ours: str) -> str:
        """The full name of the tensor that holds one of our weights."""

    def read_weight(
        self, tensors: Tensors, name: str, shape: tuple[int, ...], layer: int | None
    ) -> np.ndarray:
        """Our weight of that name and shape, or one layer of it."""

    def check_unread(self, config: Any, tensors: Tensors) -> None:
        """Raise `ModelError` if a tensor that was not read would change the network's output."""

    def read_pretraining(
        self, folder: Path, config: Any, tensors: Tensors
    ) -> tuple[np.ndarray | None, Any]:
        """The mask embedding and the pretraining head's config, each None if it was not saved."""

    def can_write(self, config: Any) -> bool:
        """Whether a network with this config is of this `model_type`."""

    def write(
        self, network: Any, *, blank: int | None = None, pretraining_head: Any = None
    ) -> HubFiles:
        """The files for a network. `blank` is the id of that token, if it has a CTC head."""


class FixedFrontEnd(NamedTuple):
    """A pytree that computes a network's `features` and is never trained, so they can be cached."""

    features: Callable[[Seq], Seq]
    window: nn.Window


class PretrainingSpec(NamedTuple):
    """A pretraining head: its config's class, and `build(network_config, config, key=)`."""

    config: type[msgspec.Struct]
    build: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Family:
    """What one architecture of recogniser brings.

    Attributes:
        name: For messages and model cards.
        configs: One for each tag in its line of `FAMILIES`.
        build: `build(config, num_tokens, key=)` gives a network with new weights.
        hubs: One for each `model_type` in its line of `FAMILIES`.
        head: Which kind of transcriber runs it.
        is_causal: Whether its networks are `CausalNetwork`s.
        precision: That of inference, where the caller gives none.
        mutes_silence: Whether frames of silence and of steady sound are forced to be blank.
        word_edges: How its words lie around the frames at which it emits their tokens.
        recipe: From a config to the default recipe for a run with that model as `--init`.
        fixed_front_end: From a network to its front end, or to None if that is learned.
        fine_tuning: Applies a recipe's `[finetune]` table to a network, if the family takes one.
        pretraining: None if `sonant pretrain` cannot train it.
    """

    name: str
    configs: tuple[type[NetworkConfig], ...]
    build: Callable[..., Network]
    hubs: tuple[Hub, ...] = ()

    head: Literal["ctc"] = "ctc"
    is_causal: bool = False
    precision: Precision = "float32"
    mutes_silence: bool = True
    word_edges: WordEdges = CTC_WORD_EDGES

    recipe: Callable[[Any], str]
    fixed_front_end: Callable[[Any], FixedFrontEnd | None]
    fine_tuning: Callable[..., Any] | None = None
    pretraining: PretrainingSpec | None = None


class VoiceFamily(NamedTuple):
    """A voice's architecture: its config's class, and `build(config, num_symbols, key=)`."""

    config: type[msgspec.Struct]
    build: Callable[..., Any]


def family_of(config: NetworkConfig | type[NetworkConfig]) -> Family:
    """The family of a network's config, or of its class."""
    return _family_with_tag(config.__struct_config__.tag, "type")


def voice_family() -> VoiceFamily:
    return importlib.import_module(_VOICE_PACKAGE).FAMILY


def hub_for_model_type(model_type: object) -> Hub | None:
    """The hub that reads Transformers folders of that `model_type`, if a family has one."""
    for entry in FAMILIES:
        if model_type in entry.model_types:
            return next(hub for hub in entry.load().hubs if hub.model_type == model_type)
    return None


def config_class(document: dict[str, Any], key: str) -> type[NetworkConfig]:
    """The class that reads the table `document[key]`, going by that table's `type`.

    Raises:
        msgspec.ValidationError: No family has that type.
    """
    table = document.get(key)
    if not isinstance(table, dict):
        return NetworkConfig  # Reading the document with it says what is wrong.
    tag = table.get("type")
    configs = _family_with_tag(tag, f"{key}.type").configs
    return {config.__struct_config__.tag: config for config in configs}[tag]


def _family_with_tag(tag: object, key: str) -> Family:
    for entry in FAMILIES:
        if tag in entry.tags:
            return entry.load()
    known = ", ".join(tag for entry in FAMILIES for tag in entry.tags)
    found = "missing" if tag is None else repr(tag)
    raise msgspec.ValidationError(f"`{key}` is {found}, and must be one of: {known}")


_Network = TypeVar("_Network", bound=Network)


def build_network(config: NetworkConfig, num_tokens: int, *, key: PRNGKeyArray) -> Network:
    """The network that a config describes, with new weights."""
    return family_of(config).build(config, num_tokens, key=key)


def without_head(network: _Network) -> _Network:
    """The network with None for its CTC head, as pretraining has it."""
    return eqx.tree_at(lambda each: each.head, network, None, is_leaf=lambda node: node is None)


def with_empty_head(network: _Network) -> _Network:
    """The network with a placeholder head of one token, for fine-tuning to replace."""
    head = jax.eval_shape(lambda: nn.Linear(network.config.size, 1, key=jax.random.key(0)))
    head = jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), head)
    return eqx.tree_at(lambda each: each.head, network, head, is_leaf=lambda node: node is None)
