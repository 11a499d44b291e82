"""Model families: what one architecture brings, and the table that registers it.

The rest of Sonant asks a model's `Family` what it needs to know, and never which class the model
is. A family is imported only when a config names it, so a command loads only the family in use.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import msgspec
from jaxtyping import PRNGKeyArray

from sonant import nn
from sonant.core import Noise, Seq
from sonant.decode.words import CTC_WORD_EDGES, WordEdges
from sonant.kernels.matmul import Precision
from sonant.models.sizes import SampleRate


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
    Entry("sonant.models.wav2vec2", ("wav2vec2",), ("wav2vec2", "wav2vec2-conformer")),
]


class NetworkConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    """The base of every recogniser's config. A subclass gives its `tag`."""

    sample_rate: SampleRate = 16_000

    if TYPE_CHECKING:  # Every config has these fields too, each in the order in which it is stored.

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


@dataclass(frozen=True, kw_only=True)
class Family:
    """What one architecture of recogniser brings.

    Attributes:
        name: For messages.
        configs: One for each tag in its line of `FAMILIES`.
        build: `build(config, num_tokens, key=)` gives a network with new weights.
        recipe: The built-in recipe that trains a model with this config further, as `--init`.
        head: Which kind of transcriber runs it.
        is_causal: Whether its networks are `CausalNetwork`s.
        precision: That of inference, where the caller gives none.
        mutes_silence: Whether frames of silence and of steady sound are forced to be blank.
        word_edges: How its words lie around the frames at which it emits their tokens.
    """

    name: str
    configs: tuple[type[NetworkConfig], ...]
    build: Callable[..., Network]
    recipe: Callable[[Any], str]
    head: Literal["ctc"] = "ctc"
    is_causal: bool = False
    precision: Precision = "float32"
    mutes_silence: bool = True
    word_edges: WordEdges = CTC_WORD_EDGES


def family_of(config: NetworkConfig) -> Family:
    """The family of a network's config."""
    return _family_with_tag(config.__struct_config__.tag, "type")


def build_network(config: NetworkConfig, num_tokens: int, *, key: PRNGKeyArray) -> Network:
    """The network that a config describes, with new weights."""
    return family_of(config).build(config, num_tokens, key=key)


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
