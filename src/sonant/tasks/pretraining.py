"""Pretraining wav2vec 2.0 (Baevski et al., 2020): its objective, and the task around it."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int
from msgspec import Meta

from sonant import nn
from sonant.core import Noise, Ratio, Seq, hash_ids
from sonant.core.arrays import upcast
from sonant.core.compiler import jit
from sonant.losses.contrastive import ContrastiveTerms, contrastive_loss, sample_negatives
from sonant.models.sizes import Count, Rate
from sonant.models.wav2vec2.pretraining import Pretraining, QuantizerConfig
from sonant.nn.quantizer import perplexity
from sonant.tasks.batches import Batches
from sonant.tasks.protocol import Batch

_CHANCE_STEPS, _NEAR_CHANCE = 100, 0.99
# Perplexities for each group: under the first the codebook has collapsed, and under the second, as
# a share of its entries, it is on its way.
_COLLAPSED, _NARROW = 1.5, 0.04
_COLLAPSE_ADVICE = (
    "Likely causes: too high a learning rate (lower optimizer.learning_rate), too little pull "
    "towards an even use of the codes (raise objective.diversity_weight), or audio that hardly "
    "varies."
)

_Share = Annotated[float, Meta(ge=0, le=1)]
_Weight = Annotated[float, Meta(ge=0, le=1e6)]
_Temperature = Annotated[float, Meta(ge=1e-4, le=1e4)]


class ObjectiveConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The recipe `pretrain-small` explains each field."""

    mask_rate: Annotated[float, Meta(gt=0, le=1)]
    mask_span: Count
    min_spans: Annotated[int, Meta(ge=0, le=512)]
    negatives: Annotated[int, Meta(ge=1, le=4_096)]
    temperature: _Temperature
    diversity_weight: _Weight
    feature_penalty: _Weight
    front_end_gradient: _Share
    gumbel_start: _Temperature
    gumbel_floor: _Temperature
    gumbel_decay: Annotated[float, Meta(gt=0, le=1)]
    quantizer_dropout: Rate
    layer_drop: Rate
    quantizer_scale: Annotated[float, Meta(ge=0, le=100)]
    precision: Literal["float32", "bfloat16"]
    remat: bool


class Draws(NamedTuple):
    """The random choices of a step, apart from dropout. `counted` frames enter the diversity."""

    masked: Bool[Array, "batch time"]
    negatives: Int[Array, "batch time count"]
    gumbel: Float[Array, "batch time groups entries"] | None
    counted: Bool[Array, "batch time"]


class BatchSums(NamedTuple):
    """Sums of which the loss needs those of the whole logical batch.

    Attributes:
        usage: The softmax of each group, without noise. `histogram` counts its argmax.
        squares: Of the front end's output.
        num_scored: The number of frames that have a contrastive loss.
    """

    usage: Ratio
    histogram: Ratio
    squares: Ratio
    num_scored: Array


class Objective:
    """Contrastive loss + `diversity_weight` x diversity loss + `feature_penalty` x mean square.

    It can be computed on any share of a batch. With `cached`, the inputs are the front end's
    output, and not waveforms.
    """

    def __init__(self, config: ObjectiveConfig, *, cached: bool = False) -> None:
        self.config, self._cached = config, cached
        self.chance_loss = math.log(config.negatives + 1)
        self._masks = nn.SpanMask(config.mask_rate, config.mask_span, min_spans=config.min_spans)
        self._gumbel = nn.Temperature(config.gumbel_start, config.gumbel_floor, config.gumbel_decay)

    def features(self, model: Pretraining, inputs: Seq) -> Seq:
        """The front end's output, through which only `front_end_gradient` of a gradient passes."""
        network, share = model.network, self.config.front_end_gradient
        if network.config.filterbank and not self._cached:  # It needs float32.
            inputs = network.features(inputs)
        inputs = inputs.map(lambda values: values.astype(self.config.precision))
        if network.config.filterbank or self._cached:
            return inputs
        return network.features(inputs).map(
            lambda values: stop_gradient(values) + share * (values - stop_gradient(values))
        )

    def draw(self, model: Pretraining, features: Seq, noise: Noise) -> Draws:
        masked = self._masks.mask(features, noise.site("mask"))
        count, codebook = self.config.negatives, model.pretext.config
        negatives = sample_negatives(features, masked, count, noise.site("negatives"))
        uniform = noise.site("gumbel").per_frame(features, codebook.groups, codebook.entries)
        return Draws(masked, negatives, -jnp.log(-jnp.log(uniform)), features.mask)

    def pool(
        self, model: Pretraining, features: Seq, draws: Draws, noise: Noise | None
    ) -> BatchSums:
        """The sums over these rows alone. They need no Transformer layer."""
        source = self._quantizer_input(model, features, noise)
        plain = model.pretext.quantizer.quantize(source, counted=draws.counted)
        codes, (groups, entries) = plain.codes, plain.usage.total.shape
        counts = jnp.zeros((groups, entries)).at[jnp.arange(groups)[None, None], codes]
        histogram = Ratio(counts.add(1.0 * draws.counted[..., None]), plain.usage.weight)
        squares = Ratio((upcast(features.cleaned()) ** 2).mean(-1).sum(), features.mask.sum())
        return BatchSums(plain.usage, histogram, squares, (draws.negatives[..., 0] >= 0).sum())

    def contrast(
        self, model: Pretraining, features: Seq, draws: Draws, noise: Noise | None, step: Array
    ) -> ContrastiveTerms:
        chosen = model.pretext.quantizer.quantize(
            self._quantizer_input(model, features, noise),
            gumbel=draws.gumbel,
            temperature=self._gumbel.at(step),
        )
        targets = model.pretext.target_projection(chosen.vectors)
        context = model.context(features, draws.masked, noise)
        temperature = self.config.temperature
        return contrastive_loss(context, targets, chosen.codes, draws.negatives, temperature)

    def terms(
        self, model: Pretraining, features: Seq, draws: Draws, noise: Noise, whole: BatchSums | None
    ) -> dict[str, Ratio]:
        """Terms whose values and gradients add up, over the shares of a batch, to its own.

        Without the sums of the `whole` batch, it is these rows and those on the other devices.
        """
        own = self.pool(model, features, draws, noise)
        if whole is None:
            whole = stop_gradient(own)
            whole = jax.lax.psum(whole, noise.axis_name) if noise.axis_name else whole
        usage = _with_gradient(whole.usage, own.usage)
        spread, penalty = perplexity(usage), _with_gradient(whole.squares, own.squares).mean()
        diversity = jnp.where(spread == 0, 0, 1 - spread / usage.total.size)
        shared = self.config.diversity_weight * diversity
        shared += 0 if model.network.config.filterbank else self.config.feature_penalty * penalty
        # These rows get their part of its value, and all of its gradient that passes through them.
        constant = stop_gradient(shared)
        shared = own.num_scored * constant + whole.num_scored * (shared - constant)
        contrast = self.contrast(model, features, draws, noise, noise.step)
        of_batch = {
            "chance_loss": self.chance_loss,
            "diversity_loss": diversity,
            "feature_penalty": penalty,
            "perplexity": spread,
            "hard_perplexity": perplexity(whole.histogram),
            "code_usage": (whole.histogram.total > 0).mean(),
            "temperature": self._gumbel.at(noise.step),
        }
        one = jnp.ones((), penalty.dtype)
        return {
            "loss": Ratio(contrast.loss.total + shared, own.num_scored),
            "contrastive_loss": contrast.loss,
            "accuracy": contrast.accuracy,
            "chance_accuracy": contrast.chance_accuracy,
            "masked_share": Ratio(draws.masked.sum(), features.mask.sum()),
        } | {name: Ratio(one * value, one) for name, value in of_batch.items()}

    def _quantizer_input(self, model: Pretraining, features: Seq, noise: Noise | None) -> Seq:
        dropout = nn.Dropout(self.config.quantizer_dropout)
        return dropout(model.network.projection_norm(features), Noise.at(noise, "quantizer"))


class PretrainingTask:
    """The objective on a corpus, with checks for a codebook that collapses.

    `valid` is scored with the same masks each time, and without any other noise.
    """

    def __init__(
        self,
        train: Batches,
        valid: Batches | None,
        *,
        objective: Objective,
        codebook: QuantizerConfig,
    ) -> None:
        self._train, self._valid = train, valid
        self._objective, self._codebook = objective, codebook
        self._score = jit(self._scored)

    def batches(self) -> Iterator[Batch]:
        return self._train.loaded_by(lambda layout, wanted: self._train.load(layout, wanted)[0])

    def batch_sums(self, model: Pretraining, arrays: Seq, noise: Noise) -> BatchSums:
        features = self._objective.features(model, arrays)
        draws = self._objective.draw(model, features, noise)
        return self._objective.pool(model, features, draws, noise)

    def loss(
        self, model: Pretraining, arrays: Seq, noise: Noise, whole: BatchSums | None = None
    ) -> dict[str, Ratio | Array]:
        features = self._objective.features(model, arrays)
        draws = self._objective.draw(model, features, noise)
        terms = self._objective.terms(model, features, draws, noise, whole)
        return {**terms, **self._train.padding_terms(arrays)}

    def validate(self, model: Pretraining) -> dict[str, float]:
        if (valid := self._valid) is None:
            return {}
        sums = None
        for layout in valid.one_epoch():
            ids = hash_ids(name for [name] in valid.ids(layout))
            inputs, _ = valid.load(layout, range(len(ids)))
            found = self._score(model, inputs, ids)
            sums = optax.tree.add(sums, found) if sums else found
        contrast, pooled = jax.device_get(sums)
        if not pooled.num_scored:
            return {}
        scores = {
            "contrastive_loss": contrast.loss.mean(),
            "strict_loss": contrast.strict_loss.mean(),
            "accuracy": contrast.accuracy.mean(),
            "chance_accuracy": contrast.chance_accuracy.mean(),
            "hard_perplexity": perplexity(pooled.histogram),
            "code_usage": np.mean(pooled.histogram.total > 0),
        }
        return {name: float(value) for name, value in scores.items()}

    def fatal_symptom(self, metrics: Mapping[str, float]) -> str | None:
        if not 0 < metrics["hard_perplexity"] < _COLLAPSED * self._codebook.groups:
            return None
        return (
            f"The codebook has collapsed: {self._describe_codes(metrics)}. With nothing to tell "
            f"apart, a low loss means nothing. {_COLLAPSE_ADVICE}"
        )

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        loss, chance = recent["contrastive_loss"], self._objective.chance_loss
        if recent["hard_perplexity"] < _NARROW * self._codebook.groups * self._codebook.entries:
            spread = self._describe_codes(recent)
            return f"After {step} steps the codebook is near collapse: {spread}. {_COLLAPSE_ADVICE}"
        guesses = loss > _NEAR_CHANCE * chance or recent["accuracy"] <= recent["chance_accuracy"]
        if step < _CHANCE_STEPS or not guesses:
            return None
        return (
            f"After {step} steps the model does no better than chance: its contrastive loss is "
            f"{loss:.2f} against {chance:.2f}, and its accuracy {recent['accuracy']:.1%} against "
            f"{recent['chance_accuracy']:.1%}. Likely causes: a learning rate that is too high or "
            "too low (optimizer.learning_rate), too small a batch, or audio that is mostly noise."
        )

    def _describe_codes(self, metrics: Mapping[str, float]) -> str:
        return (
            f"the codes that it chooses have a perplexity of {metrics['hard_perplexity']:.1f}, "
            f"of a possible {self._codebook.groups * self._codebook.entries:,}"
        )

    def _scored(
        self, model: Pretraining, inputs: Seq, ids: Array
    ) -> tuple[ContrastiveTerms, BatchSums]:
        objective = self._objective
        features = objective.features(model, inputs)
        draws = objective.draw(model, features, Noise.create(0, 0, ids))._replace(gumbel=None)
        contrast = objective.contrast(model, features, draws, None, jnp.int32(0))
        return contrast, objective.pool(model, features, draws, None)


def _with_gradient(whole: Ratio, own: Ratio) -> Ratio:
    """The value of the whole batch's sum, with the gradient of one share of it."""
    return Ratio(whole.total + (own.total - stop_gradient(own.total)), whole.weight)
