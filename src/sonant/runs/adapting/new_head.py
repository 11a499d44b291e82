"""A new CTC head for a pretrained encoder: whether a corpus needs one, its tokens and its layer."""

import unicodedata
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sonant import nn
from sonant.audio import read_utterance
from sonant.batching import pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import AudioError, UsageError
from sonant.models import Network
from sonant.models.family import head_of, with_parts
from sonant.nn.linear import Activation, along_channels
from sonant.records import Utterance
from sonant.runs.adapting.references import Speller
from sonant.runs.data import MeasuredCorpus
from sonant.runs.initial_model import FOREIGN_SHARE, new_vocabulary
from sonant.runs.recipe import RecognitionRecipe
from sonant.store import Pretrained
from sonant.tasks.ctc import frames_needed
from sonant.text import Normalizer, Vocabulary
from sonant.text.subwords import learn_subwords

# A new head writes characters or, where frames are too few for those, so many subwords more.
_ADDED_SUBWORDS = (32, 64, 128, 256, 512, 1_024)
# This share of the utterances must have frames for their tokens, with some to spare.
_FITTING_SHARE, _SPARE_FRAMES = 0.95, 1.15
# The head's input is measured on the starts of so many utterances.
_MEASURED_UTTERANCES, _MEASURED_SECONDS = 12, 4


class StandardizedLinear(nn.Linear):
    """A linear layer that first standardises each channel, by fixed statistics.

    Some channels of Parakeet's layers are 30 times as large as others, and have means of over 100.
    A plain new layer on those diverges at any rate at which it would learn from the others.
    """

    mean: Float[Array, " in_size"]
    deviation: Float[Array, " in_size"]

    def __init__(self, layer: nn.Linear, frames: Float[np.ndarray, "frames in_size"]) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        deviation = frames.std(axis=0)
        floor = 0.1 * float(np.median(deviation)) or 1.0
        self.mean, self.deviation = jnp.array(frames.mean(axis=0)), jnp.maximum(deviation, floor)

    def activated(self, x: Seq, activation: Activation | None) -> Seq:
        mean, deviation = (along_channels(each, x.values) for each in (self.mean, self.deviation))
        return super().activated(x.with_values((x.values - mean) / deviation), activation)

    def merged(self) -> nn.Linear:
        """A plain layer that computes the same."""
        weight = np.asarray(self.weight) / np.asarray(self.deviation)[:, None]
        bias = np.asarray(self.bias) - np.asarray(self.mean) @ weight
        plain = jax.eval_shape(lambda: nn.Linear(1, 1, key=jax.random.key(0)))
        return eqx.tree_at(lambda x: (x.weight, x.bias), plain, (weight, bias))


def with_standardized_head(network: Network, corpus: Sequence[Utterance]) -> Network:
    """The network whose head standardises its input, as that is for some of the corpus."""
    rate, clips = network.config.sample_rate, []
    for each in corpus[:: -(-len(corpus) // _MEASURED_UTTERANCES)]:
        try:
            clips.append(read_utterance(each, rate)[: _MEASURED_SECONDS * rate])
        except AudioError:  # Training names it, when it loads it.
            continue
    batch = pad_rows(clips or [np.zeros(0, np.float32)], len(clips) or 1, _MEASURED_SECONDS * rate)
    x: Seq = jit(lambda each, x: with_parts(each, head=lambda frames: frames)(x))(network, batch)
    frames = np.asarray(x.values)[np.asarray(x.mask)]
    if not len(frames):
        frames = np.zeros((1, network.config.size), np.float32)
    return with_parts(network, head=StandardizedLinear(network.head, frames))


def with_plain_head(network: Network) -> Network:
    head = network.head
    return (
        with_parts(network, head=head.merged()) if isinstance(head, StandardizedLinear) else network
    )


def why_new_head(config: RecognitionRecipe, init: Pretrained, corpus: Sequence[Utterance]) -> str:
    """A sentence on why the corpus needs a new head, or "" if that of `init` is kept."""
    assert config.adapt is not None
    model, head, wanted = init.recognizer, head_of(init.network.config), config.adapt.new_head
    if model is None:
        return "--init has no head."
    is_asked = wanted or config.data.subwords or config.text not in (Normalizer(), model.normalizer)
    if is_asked and (head.kind == "seq2seq" or wanted is False):
        raise UsageError(
            "--subwords, [text] and adapt.new_head=true each ask for a new head, and this run must "
            "keep that of --init. Leave them out or, for a new head, give --init parakeet."
        )
    if is_asked:
        return "The options ask for a new head."
    if head.kind == "seq2seq" or wanted is False:
        return ""
    lacking = [x.language for x in corpus if x.language and x.language not in head.languages]
    if head.languages and len(lacking) > FOREIGN_SHARE * len(corpus):
        return f"--init lacks the language {lacking[0]}, so it gets a new head."
    missing = map(
        Speller(model.vocabulary, model.normalizer).missing, (x.text or "" for x in corpus)
    )
    foreign = sum(any(unicodedata.category(c)[0] in "LM" for c in each) for each in missing)
    if foreign > FOREIGN_SHARE * len(corpus):
        return f"{foreign:,} transcripts have letters that --init lacks, so it gets a new head."
    return ""


def fitting_vocabulary(
    config: RecognitionRecipe, corpus: MeasuredCorpus, window: nn.Window
) -> Vocabulary:
    """The smallest in which the texts fit their frames. People say over 12 letters a second."""
    texts = [config.text(each.text or "") for each in corpus.utterances]
    vocabulary = characters = new_vocabulary(config, corpus.utterances)
    frames = window.output_lengths((corpus.num_samples / max(config.data.speeds)).astype(int))
    for added in () if config.data.subwords else _ADDED_SUBWORDS:
        needed = np.array([frames_needed(np.array(vocabulary.encode(text))) for text in texts])
        if np.average(_SPARE_FRAMES * needed <= frames, weights=needed) >= _FITTING_SHARE:
            break
        vocabulary = learn_subwords(list(filter(None, texts)), characters, len(characters) + added)
    return vocabulary
