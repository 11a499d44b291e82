"""The model that a run starts from: new, or `--init` with its own vocabulary or another."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import msgspec
import numpy as np

from sonant import nn
from sonant.core.compiler import cpu_options
from sonant.errors import CorpusError, UsageError, name_some
from sonant.models import Network, NetworkConfig, build_network
from sonant.models.family import FixedFrontEnd, family_of, head_of, with_parts
from sonant.models.sizes import weight_shapes, within_limit
from sonant.models.wav2vec2.fine_tuning import KNOWN_WORD_SHARE, FineTuning
from sonant.nn.inference import for_inference
from sonant.recognition.recognizer import Recognizer
from sonant.records import Transcript, Utterance
from sonant.runs.recipe import RecognitionRecipe, refusing_impossible
from sonant.store import Pretrained, StoredModel, save_model
from sonant.text import Normalizer, Score, Vocabulary, score
from sonant.text.subwords import learn_subwords
from sonant.training.loop import RateFactor, same_rate
from sonant.training.step import Trainable, all_weights
from sonant.weights.tensors import named_weights, weight_name

_SAMPLE_SECONDS, _SAMPLE_UTTERANCES = 120, 100
_BLANK_BIAS = 3.0
# Names and loan words bring foreign letters into this share of the transcripts of any language.
FOREIGN_SHARE = 0.1
# `--init` fixes these keys. They change no weight's shape, but change what the weights compute.
_FIXED = ("sample_rate", "filterbank", "num_heads", "pre_norm", "conv_strides", "conv_norm_groups")


class TransferPlan(NamedTuple):
    """What a run keeps of `--init`.

    Attributes:
        keeps_head: With its vocabulary and normaliser. It gains a token for each new character.
        knows_language: If so, no layer is dropped, and the rate is lower.
        evidence: A sentence on why it is taken to know the language, or not to.
    """

    keeps_head: bool = False
    knows_language: bool = False
    evidence: str = ""


class TrainingModel(NamedTuple):
    """A network as `fit` takes it, with `trainable` and `rate_factor`.

    Attributes:
        front_end: Its frozen first half, if the output of that is to be cached.
        to_network: The network again, from `module` or from what training has made of it.
        for_use: What is validated and stored, from what is trained.
    """

    module: Any
    front_end: FixedFrontEnd | None
    trainable: Trainable = all_weights
    rate_factor: RateFactor = same_rate
    to_network: Callable[[Any], Network] = lambda module: module
    for_use: Callable[[Any], Any] = lambda module: module


class InitialModel(NamedTuple):
    """A recogniser that is ready to train.

    Attributes:
        summary: One line on what is kept, frozen and dropped.
        rate_scale: Scales the learning rate of the whole run.
        baseline: The recogniser that the run has to beat: `--init` with all its layers.
        save: Writes a model, that one too, and its card to a folder.
        length_scale: Scales the default number of steps.
        keeps_head: Whether it is adapted, and at first computes what `baseline` does.
    """

    model: TrainingModel
    vocabulary: Vocabulary
    normalizer: Normalizer
    summary: str
    rate_scale: float = 1.0
    baseline: StoredModel | None = None
    save: Callable[[StoredModel, Path, str], None] = save_model
    length_scale: float = 1.0
    keeps_head: bool = False


def plan_transfer(
    config: RecognitionRecipe, init: Pretrained | None, corpus: Sequence[Utterance]
) -> TransferPlan:
    """Find out whether `init` knows the language of the corpus, by letting it transcribe some.

    A shared alphabet does not show that. Nor does the error rate, which a strong accent raises as
    far as a related language does. But only in its own language does a model get whole words right.
    """
    if init is None or (model := init.recognizer) is None:
        return TransferPlan()
    knows, evidence, tuning = False, "", config.finetune
    if sample := sample_score(model, corpus, _SAMPLE_SECONDS):
        right = 1 - (sample.substitutions + sample.deletions) / sample.words
        knows = right >= (tuning.known_word_share if tuning else KNOWN_WORD_SHARE)
        knows = knows or (tuning is not None and sample.cer <= tuning.known_cer)
        evidence = (
            f"In a sample of the corpus, --init gets {right:.0%} of the words right, at a CER of "
            f"{sample.cer:.0%}. So the language is taken to be {'its own' if knows else 'new'}."
        )
    if config.data.subwords or config.text not in (Normalizer(), model.normalizer):
        return TransferPlan(keeps_head=False, knows_language=knows, evidence=evidence)
    foreign = sum(map(_has_letter, missing_characters(model, corpus)))
    return TransferPlan(knows or foreign <= FOREIGN_SHARE * len(corpus), knows, evidence)


def build_initial_model(
    plan: TransferPlan,
    *,
    config: RecognitionRecipe,
    init: Pretrained | None,
    corpus: Sequence[Utterance],
) -> InitialModel:
    """Give the network its head, and choose the layers to freeze, to train and to drop."""
    kept = init.recognizer if init is not None and plan.keeps_head else None
    normalizer = kept.normalizer if kept else config.text
    if not any(normalizer(each.text or "") for each in corpus):
        raise CorpusError("Every transcript of the corpus is empty, so there is nothing to learn.")
    if init is None:
        vocabulary = new_vocabulary(config, corpus)
        network = new_network(config.model, len(vocabulary), config.seed)
        if (transducer := getattr(network, "transducer", None)) and transducer.blank:
            raise UsageError(
                "A new vocabulary starts with the blank, so set the model's blank to 0."
            )
        return InitialModel(_whole(network, config), vocabulary, normalizer, "Trained from scratch")

    if kept:
        added = sorted(set[str]().union(*missing_characters(kept, corpus)))
        network, vocabulary, _ = kept = _with_tokens(kept, added)
        summary = "Its vocabulary is kept"
        if added:
            summary += f", and gains {name_some(list(map(repr, added)), 10)}"
    else:
        vocabulary = new_vocabulary(config, corpus)
        if head_of(config.model).kind == "transducer":
            fresh: Any = new_network(init.network.config, len(vocabulary), config.seed)
            network = with_parts(init.network, transducer=fresh.transducer)
        else:
            head = new_head(init.network.config.size, len(vocabulary), jax.random.key(config.seed))
            network = with_parts(init.network, head=head)
        summary = f"Its vocabulary of {len(vocabulary):,} tokens is new"

    tuning, rate_scale = config.finetune, 1.0
    num_frozen, num_layers = 0, config.model.num_layers
    if tuning is not None:
        num_frozen = min(round(tuning.frozen_share * num_layers), num_layers - 1)
        if plan.knows_language:  # The top layers are of use in their own language only.
            num_frozen = max(num_frozen, num_layers - tuning.trained_layers)
            rate_scale = tuning.known_rate_share
        num_layers = min(num_layers, num_frozen + tuning.trained_layers)
    shape = msgspec.structs.replace(config.model, num_layers=num_layers)
    network = with_config(network, shape, len(vocabulary))
    if tuning is not None and (arrange := family_of(shape).fine_tuning):
        module = arrange(network, tuning, num_frozen=num_frozen, mask_embedding=init.mask_embedding)
        model = _fine_tuned(module, cache=config.data.cache)
    else:
        model = _whole(network, config)
    dropped = init.network.config.num_layers - num_layers
    layers = f"{num_frozen} layers are frozen, {num_layers - num_frozen} trained, {dropped} dropped"
    summary = f"Fine-tuned. {summary}; {layers}"
    return InitialModel(model, vocabulary, normalizer, summary, rate_scale, kept or init.recognizer)


def _whole(network: Network, config: RecognitionRecipe) -> TrainingModel:
    """All of a network is trained, but for a front end that is fixed, such as a filterbank."""
    if (fixed := family_of(network.config).fixed_front_end(network)) is None:
        return TrainingModel(network, None)
    cached = fixed if config.data.cache else None
    return TrainingModel(network, cached, lambda name: not name.startswith("front_end."))


def _fine_tuned(module: FineTuning, *, cache: bool) -> TrainingModel:
    config = module.config

    def rate_factor(name: str, done: float) -> float:
        if name.startswith("top.head."):
            return config.head_rate_factor
        return thawing(done, start=config.head_only_share, ramp=config.thaw_share)

    return TrainingModel(
        module,
        FixedFrontEnd(for_inference(module.frozen), module.features_window) if cache else None,
        trainable=lambda name: not name.startswith("frozen."),
        rate_factor=rate_factor,
        to_network=type(module).merged,
    )


def thawing(done: float, *, start: float, ramp: float) -> float:
    """A rate factor that is 0 until `start`, and then rises to 1 over `ramp`. All are shares."""
    thawed = done - start
    return thawed / max(thawed, ramp) if thawed > 0 else 0.0


def missing_characters(model: StoredModel, corpus: Sequence[Utterance]) -> Iterator[set[str]]:
    """Those of each transcript that the model has no token for."""
    known = set(map(model.vocabulary.spell, range(len(model.vocabulary))))
    return (set(model.normalizer(each.text or "")) - known for each in corpus)


def sample_score(model: StoredModel, corpus: Sequence[Utterance], seconds: float) -> Score | None:
    """The model's errors on about so many seconds, from all over the corpus."""
    recognizer, references, hypotheses = Recognizer(model), [], []
    for index in np.random.default_rng(0).permutation(len(corpus))[:_SAMPLE_UTTERANCES]:
        [result] = recognizer.transcribe_all([corpus[index]])
        if isinstance(result, Transcript) and (text := model.normalizer(corpus[index].text or "")):
            references.append(text)
            hypotheses.append(model.normalizer(result.text))
            if (seconds := seconds - result.duration) <= 0:
                break
    return score(references, hypotheses) if references else None


def _has_letter(characters: set[str]) -> bool:
    return any(unicodedata.category(each)[0] in "LM" for each in characters)


def _with_tokens(model: StoredModel, characters: Sequence[str]) -> StoredModel:
    """Each new token scores the mean of the old ones, so at first the model writes as it did."""
    if not characters:
        return model

    def widened(weights: jax.Array) -> np.ndarray:
        tokens, durations = np.split(np.asarray(weights), [len(model.vocabulary)], axis=-1)
        mean = np.repeat(np.mean(tokens, axis=-1, keepdims=True), len(characters), axis=-1)
        return np.concatenate([tokens, mean, durations], axis=-1)

    if transducer := getattr(model.network, "transducer", None):
        joint, embedding = (
            jax.tree.map(widened, transducer.joint),
            widened(transducer.embedding.T).T,
        )
        parts = {"transducer": with_parts(transducer, joint=joint, embedding=embedding)}
    else:
        parts = {"head": jax.tree.map(widened, model.network.head)}
    network = with_parts(model.network, **parts)
    # A token that has a character's name and another meaning, as "|" may, is renamed.
    old = model.vocabulary
    names = {each: " " if each == old.delimiter else f"<{each}>" for each in characters}
    tokens = (*(names.get(token, token) for token in old.tokens), *characters)
    delimiter = " " if " " in tokens else old.delimiter
    vocabulary = msgspec.structs.replace(old, tokens=tokens, delimiter=delimiter)
    return StoredModel(network, vocabulary, model.normalizer)


def new_vocabulary(config: RecognitionRecipe, corpus: Sequence[Utterance]) -> Vocabulary:
    texts = [text for each in corpus if (text := config.text(each.text or ""))]
    characters, size = Vocabulary.from_texts(texts), config.data.subwords
    return learn_subwords(texts, characters, size) if size else characters


def new_head(size: int, num_tokens: int, key: jax.Array) -> nn.Linear:
    """It starts out writing blanks, the first token, so no pretrained layer has to learn to."""
    head = nn.Linear(size, num_tokens, key=key)
    return eqx.tree_at(lambda each: each.bias, head, _BLANK_BIAS * jax.nn.one_hot(0, num_tokens))


def new_network(config: NetworkConfig, num_tokens: int, seed: int) -> Network:
    return initialised(partial(build_network, config, num_tokens), seed)


def initialised(build: Callable[..., Any], seed: int) -> Any:
    """What `build(key=...)` makes, as one compiled program."""
    compiled = jax.jit(
        lambda key: within_limit(build(key=key)),
        compiler_options=cpu_options(xla_backend_optimization_level=0),  # It runs once.
    )
    with refusing_impossible("model"):
        return compiled(jax.random.key(seed, impl="rbg"))


def with_config(old: Network, config: NetworkConfig, num_tokens: int) -> Network:
    """The weights of `old` under `config`, which may have other dropouts and fewer layers."""
    for field in _FIXED:
        if getattr(old.config, field, None) != getattr(config, field, None):
            raise UsageError(f"model.{field} must stay that of --init.")
    weights = named_weights(old)

    def weight(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        name = weight_name(path)
        found = np.asarray(weights.get(name))
        if name.startswith("encoder.layers.") and found.shape[:1] > (config.num_layers,):
            # A view would keep the dropped layers in memory.
            found = found[: config.num_layers].copy()
        if found.shape != wanted.shape:
            raise UsageError(
                f"The recipe's [model] does not fit the weights of --init, as at {name}. "
                "Change only its dropouts, or lower model.num_layers."
            )
        return found

    with refusing_impossible("model"):
        shapes = weight_shapes(partial(build_network, config, num_tokens))
    return jax.tree.map_with_path(lambda *item: jax.device_put(weight(*item)), shapes)
