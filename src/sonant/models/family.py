"""Model families: what one architecture brings, and the table that registers it.

The rest of Sonant asks a model's `Family` what it needs to know, and never which class the model
is. A family is imported only when a config names it, so a command loads only the family in use.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import msgspec
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks, nn
from sonant.core import Noise, Seq
from sonant.decode.words import CTC_WORD_EDGES, WordEdges
from sonant.errors import ModelError, UsageError
from sonant.kernels.matmul import Precision
from sonant.models.sizes import SampleRate

if TYPE_CHECKING:
    from sonant.decode.prompts import PromptFormat
    from sonant.models.stored import Convert, Pretrained
    from sonant.nn.decoder_attention import Memory
    from sonant.text import Vocabulary


class Entry(NamedTuple):
    """A line of the table of families."""

    source: "str | Family"  # A package that has the family as `FAMILY`, or the family itself.
    tags: tuple[str, ...]  # The `type` of each of its configs, in recipes and Sonant's folders.
    model_types: tuple[str, ...] = ()  # The `model_type` of each Transformers folder that it reads.

    def load(self) -> "Family":
        source = self.source
        return importlib.import_module(source).FAMILY if isinstance(source, str) else source


# A model's files can choose a line here, or an installed entry point. They never name a module.
ENTRY_POINTS = "sonant.families"
FAMILIES = [
    Entry("sonant.models.conformer", ("conformer", "conformer-transducer")),
    Entry("sonant.models.hubert", ("hubert",), model_types=("hubert",)),
    Entry(
        "sonant.models.parakeet",
        ("parakeet",),
        model_types=("parakeet_tdt", "parakeet_rnnt", "parakeet_ctc"),
    ),
    Entry("sonant.models.streaming", ("streaming-conformer", "streaming-lstm")),
    Entry("sonant.models.wav2vec2", ("wav2vec2",), model_types=("wav2vec2", "wav2vec2-conformer")),
    Entry("sonant.models.wavlm", ("wavlm",), model_types=("wavlm",)),
    Entry("sonant.models.whisper", ("whisper",), model_types=("whisper",)),
]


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

    It has two halves: `features`, which training can compute once and cache, and `classify`. To be
    saved and to transcribe, a user's own network needs only `config`, `window` and `__call__`.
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

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        """The outputs of some encoder layers, counted from 1; for 0, the input of the first."""

    def classify_embedded(self, x: Seq, noise: Noise | None = None) -> Seq:
        """The rest of `classify`, from the input of the encoder's first layer."""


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


class TransducerNetwork(Network, Protocol):
    """A network whose frames are not logits, but what its transducer's joint takes."""

    @property
    def transducer(self) -> nn.Transducer: ...


class Seq2SeqNetwork(Network, Protocol):
    """A network whose frames a decoder attends to, and whose `head` scores the next token.

    Its `features` always have the frames of `window_samples`, however short the waveform.
    """

    @property
    def window_samples(self) -> int: ...

    def decode(self, tokens: Seq, frames: Seq, noise: Noise | None = None) -> Seq:
        """The logits of the token after each of these, for training."""

    def prompt_format(self, vocabulary: "Vocabulary") -> "PromptFormat": ...

    def project(self, frames: Seq) -> "Memory":
        """What every layer's cross attention reads at each step."""

    def init_cache(self, batch_size: int) -> nn.KeyValueCache: ...

    def step(
        self, tokens: Seq, cache: nn.KeyValueCache, memory: "Memory"
    ) -> tuple[Seq, nn.KeyValueCache, Float[Array, "batch time frames"]]:
        """What `head` takes after each token, the next cache, and where the next token lies."""


class AttentionNetwork(Network, Protocol):
    """A network with an attention decoder of any kind. The blank starts each text, and ends it."""

    def decode(
        self, tokens: Seq, frames: Seq
    ) -> tuple[Seq, Float[Array, "batch *heads time frames"]]:
        """The logits of the token after each of these, and the attention that gave them."""


HeadKind = Literal["ctc", "transducer", "seq2seq", "attention"]


class Head(NamedTuple):
    """How one model's frames become words.

    Attributes:
        kind: Which transcriber runs it.
        word_edges: How its words lie around the frames at which it emits their tokens.
        languages: The ISO 639-1 codes of those that it has, or none if they are not known.
        translates: Whether it was trained to translate speech into English.
        attention_lag: The frames by which an encoder-decoder's cross attention follows the speech.
    """

    kind: HeadKind = "ctc"
    word_edges: WordEdges = CTC_WORD_EDGES
    languages: tuple[str, ...] = ()
    translates: bool = False
    attention_lag: int = 0


class Hub(Protocol):
    """Reads and writes the Transformers folders of one `model_type`."""

    model_type: str
    head: HeadKind  # The kind that such a model has, if it has any.

    def check_config(self, theirs: Mapping[str, Any], name: str) -> None:
        """Raise `ModelError` if their config.json asks for layers that the family lacks."""

    def load(self, folder: Path, convert: "Convert") -> "Pretrained":
        """A model with a CTC head, with a pretraining head, or with neither."""

    def can_save(self, config: Any) -> bool:
        """Whether a network with this config is of this `model_type`."""

    def save(self, model: "Pretrained", folder: Path) -> None:
        """Write a model with its CTC head or, if it has none, with any pretraining head."""


class FixedFrontEnd(NamedTuple):
    """A pytree that computes a network's `features` and is never trained, so they can be cached.

    If it also holds some of the encoder's layers, `rest(network, features, noise)` stands in for
    `classify`, and `rest_window` for its window.
    """

    features: Callable[[Seq], Seq]
    window: nn.Window
    rest: Callable[[Any, Seq, Noise | None], Seq] | None = None
    rest_window: nn.Window | None = None


class Architecture(NamedTuple):
    """The class of a config that has no tag, and what builds its module with new weights."""

    config: type[msgspec.Struct]
    build: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Family:
    """What one architecture of recogniser brings.

    Attributes:
        name: For messages.
        configs: One for each tag in its line of `FAMILIES`.
        build: `build(config, num_tokens, key=)` gives a network with new weights.
        hubs: One for each `model_type` in its line of `FAMILIES`.
        head: From a config to its `Head`.
        is_causal: Whether its networks are `CausalNetwork`s.
        packs_features: Whether the native kernels get the features of several utterances packed
            in one row. That pays if reading the weights takes longer than computing a clip.
        precision: That of inference, where the caller gives none.
        uses_vad: Whether what is not speech is skipped, where the caller does not say.
        mutes_silence: Whether frames of silence and of steady sound are forced to be blank.
        recipe: From a config to the default recipe for a run with that model as `--init`. Without
            it, such a model is trained only with `fit`.
        with_ctc_head: From a config to that of the same encoder under a new CTC head.
        fixed_front_end: From a network to its front end, or to None if that is learned.
        fine_tuning: Applies a recipe's `[finetune]` table to a network, if the family takes one.
        pretraining: Its pretraining head, if it has one: `build(network_config, config, key=)`.
    """

    name: str
    configs: tuple[type[NetworkConfig], ...]
    build: Callable[..., Network]
    hubs: tuple[Hub, ...] = ()

    head: Callable[[Any], Head] = lambda config: Head()
    is_causal: bool = False
    packs_features: bool = False
    precision: Precision = "float32"
    uses_vad: bool = False
    mutes_silence: bool = True

    recipe: Callable[[Any], str] | None = None
    with_ctc_head: Callable[[Any], NetworkConfig] = lambda config: config
    fixed_front_end: Callable[[Any], FixedFrontEnd | None] = lambda network: None
    fine_tuning: Callable[..., Any] | None = None
    pretraining: Architecture | None = None


def register(family: Family) -> None:
    """Let this process save and load a family's models. A second call replaces its first."""
    checks.instance("family", family, Family)
    checks.instance("family.configs", family.configs, (tuple, list))
    for config in family.configs:
        is_config = isinstance(config, type) and issubclass(config, NetworkConfig)
        if not is_config or not isinstance(config.__struct_config__.tag, str):
            raise UsageError(
                f"Each of family.configs must subclass NetworkConfig, and {config!r} does not. "
                'For example: class MyConfig(NetworkConfig, frozen=True, tag="mine")'
            )
    tags = tuple(str(config.__struct_config__.tag) for config in family.configs)
    entry = Entry(family, tags, tuple(hub.model_type for hub in family.hubs))
    kept = [each for each in FAMILIES if getattr(each.source, "name", None) != family.name]
    for other in kept:
        if taken := {*other.tags} & {*tags} or {*other.model_types} & {*entry.model_types}:
            raise UsageError(f"{other.load().name} has the name {min(taken)!r}. Choose another.")
    FAMILIES[:] = [*kept, entry]


def find_entry(name: object, field: Literal["tags", "model_types"]) -> Entry | None:
    """The line that has this name, after any entry point of that name has been registered."""

    def listed() -> Entry | None:
        return next((each for each in FAMILIES if name in getattr(each, field)), None)

    if listed() is None and isinstance(name, str):
        from importlib.metadata import entry_points  # It is slow to import.

        for point in entry_points(group=ENTRY_POINTS, name=name):
            try:
                register(point.load())
            except Exception as error:  # It is another package's code.
                raise ModelError(
                    f"The family {name!r} is installed as {point.value}, which cannot be used: "
                    f"{type(error).__name__}: {error}"
                ) from error
    return listed()


def require_part(network: Any, name: str, purpose: str) -> None:
    """Refuse a user's own network that lacks one of the optional methods of `Network`."""
    if not hasattr(network, name):
        raise ModelError(
            f"{purpose} needs a network with `{name}`, and {type(network).__name__} has none."
        )


def family_of(config: NetworkConfig | type[NetworkConfig]) -> Family:
    """The family of a network's config, or of its class."""
    return _family_with_tag(config.__struct_config__.tag, "type")


def head_of(config: NetworkConfig) -> Head:
    return family_of(config).head(config)


FIRST_VOICE_FAMILY = "dctts"
"""That of a voice whose folder names none."""


def voice_families() -> dict[str, Architecture]:
    """By the name that a voice's folder has for each. They have `build(config, symbols, key=)`."""
    from sonant.models.dctts.model import DCTTS, DCTTSConfig
    from sonant.models.fastpitch.model import FastPitch, FastPitchConfig

    return {
        FIRST_VOICE_FAMILY: Architecture(DCTTSConfig, DCTTS),
        "fastpitch": Architecture(FastPitchConfig, FastPitch),
    }


def config_class(document: dict[str, Any], key: str) -> type[NetworkConfig]:
    """The class for the `type` of the table `document[key]`, or a `msgspec.ValidationError`."""
    table = document.get(key)
    if not isinstance(table, dict):
        return NetworkConfig  # Reading the document with it says what is wrong.
    tag = table.get("type")
    family = _family_with_tag(tag, f"{key}.type")
    for config in family.configs:
        if config.__struct_config__.tag == tag:
            return config
    raise TypeError(
        f"FAMILIES gives {family.name} the tag {tag!r}, and none of its configs has it."
    )


def _family_with_tag(tag: object, key: str) -> Family:
    if entry := find_entry(tag, "tags"):
        return entry.load()
    known = ", ".join(tag for entry in FAMILIES for tag in entry.tags)
    found = "missing" if tag is None else repr(tag)
    other = ". For another family, install its package, or call sonant.models.register"
    raise msgspec.ValidationError(
        f"`{key}` is {found}, and must be one of: {known}{other * bool(tag)}"
    )


_Network = TypeVar("_Network", bound=Network)


def build_network(config: NetworkConfig, num_tokens: int, *, key: PRNGKeyArray) -> Network:
    """The network that a config describes, with new weights."""
    return family_of(config).build(config, num_tokens, key=key)


def with_parts(network: _Network, **parts: Any) -> _Network:
    """The network with some attributes replaced. Any may be None, before or after."""
    return eqx.tree_at(
        lambda each: [getattr(each, name) for name in parts],
        network,
        list(parts.values()),
        is_leaf=lambda node: node is None,
    )


def without_head(network: _Network) -> _Network:
    """The network with None for its CTC head, as pretraining has it."""
    return with_parts(network, head=None)


def with_empty_head(network: _Network) -> _Network:
    """The network with a placeholder head of one token, for fine-tuning to replace."""
    head = jax.eval_shape(lambda: nn.Linear(network.config.size, 1, key=jax.random.key(0)))
    head = jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), head)
    return with_parts(network, head=head)
