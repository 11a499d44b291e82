"""What wav2vec 2.0 minimises (Baevski et al., 2020), on any share of a batch."""

import math
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int
from msgspec import Meta

from sonant import nn
from sonant.core import Noise, Ratio, Seq
from sonant.core.arrays import widened
from sonant.losses.contrastive import Contrast, contrastive_loss, sample_negatives
from sonant.models.sizes import Count, Rate
from sonant.models.wav2vec2.pretraining import Pretraining
from sonant.nn.quantizer import perplexity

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


class Pooled(NamedTuple):
    """Sums of which the loss needs those of the whole logical batch.

    Attributes:
        usage: The softmax of each group, without noise.
        histogram: Likewise, its argmax.
        squares: Of the front end's output.
        asked: The number of frames that have a contrastive loss.
    """

    usage: Ratio
    histogram: Ratio
    squares: Ratio
    asked: Array


class Objective:
    """Contrastive loss + `diversity_weight` x diversity loss + `feature_penalty` x mean square.

    Its inputs are waveforms or, for a network without a front end, that front end's output.
    """

    def __init__(self, config: ObjectiveConfig) -> None:
        self.config = config
        self.chance_loss = math.log(config.negatives + 1)
        self._masks = nn.SpanMask(config.mask_rate, config.mask_span, min_spans=config.min_spans)
        self._gumbel = nn.Temperature(config.gumbel_start, config.gumbel_floor, config.gumbel_decay)

    def features(self, model: Pretraining, inputs: Seq) -> Seq:
        """The front end's output, through which only `front_end_gradient` of a gradient passes."""
        network, share = model.network, self.config.front_end_gradient
        if network.front_end is not None and network.config.filterbank:
            inputs = stop_gradient(network).features(inputs)
        inputs = inputs.map(lambda values: values.astype(self.config.precision))
        if network.front_end is None or network.config.filterbank:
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

    def pool(self, model: Pretraining, features: Seq, draws: Draws, noise: Noise | None) -> Pooled:
        """The sums over these rows alone. They need no Transformer layer."""
        source = self._source(model, features, noise)
        plain = model.pretext.quantizer.quantize(source, counted=draws.counted)
        codes, (groups, entries) = plain.codes, plain.usage.total.shape
        counts = jnp.zeros((groups, entries)).at[jnp.arange(groups)[None, None], codes]
        histogram = Ratio(counts.add(1.0 * draws.counted[..., None]), plain.usage.weight)
        squares = Ratio((widened(features.cleaned()) ** 2).mean(-1).sum(), features.mask.sum())
        return Pooled(plain.usage, histogram, squares, (draws.negatives[..., 0] >= 0).sum())

    def contrast(
        self, model: Pretraining, features: Seq, draws: Draws, noise: Noise | None, step: Array
    ) -> Contrast:
        chosen = model.pretext.quantizer.quantize(
            self._source(model, features, noise),
            gumbel=draws.gumbel,
            temperature=self._gumbel.at(step),
        )
        targets = model.pretext.target_projection(chosen.vectors)
        context = model.context(features, draws.masked, noise)
        return contrastive_loss(
            context, targets, chosen.codes, draws.negatives, self.config.temperature
        )

    def terms(
        self, model: Pretraining, features: Seq, draws: Draws, noise: Noise, whole: Pooled | None
    ) -> dict[str, Ratio]:
        """Terms whose values and gradients add up, over the shares of a batch, to its own.

        Args:
            whole: The sums over the logical batch. Without them, it is these rows and those on the
                other devices.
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
        # These rows bear their part of its value, and all of its gradient that passes through them.
        shared = own.asked * stop_gradient(shared) + whole.asked * (shared - stop_gradient(shared))
        contrast = self.contrast(model, features, draws, noise, noise.step)
        alike = {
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
            "loss": Ratio(contrast.loss.total + shared, own.asked),
            "contrastive_loss": contrast.loss,
            "accuracy": contrast.accuracy,
            "chance_accuracy": contrast.chance_accuracy,
            "masked_share": Ratio(draws.masked.sum(), features.mask.sum()),
        } | {name: Ratio(one * value, one) for name, value in alike.items()}

    def _source(self, model: Pretraining, features: Seq, noise: Noise | None) -> Seq:
        dropout = nn.Dropout(self.config.quantizer_dropout)
        return dropout(model.network.projection_norm(features), Noise.at(noise, "quantizer"))


def _with_gradient(whole: Ratio, own: Ratio) -> Ratio:
    """The value of the whole batch's sum, with the gradient of one share of it."""
    return Ratio(whole.total + (own.total - stop_gradient(own.total)), whole.weight)
