"""Pretraining wav2vec 2.0 on audio that has no transcripts."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from sonant.core import Noise, Ratio, Seq, hash_ids
from sonant.core.compiler import jit
from sonant.losses.contrastive import Contrast
from sonant.models.wav2vec2.pretraining import Pretraining, QuantizerConfig
from sonant.nn.quantizer import perplexity
from sonant.tasks.batches import Batches, Layout
from sonant.tasks.objective import Objective, Pooled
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


class PretrainingTask:
    """The objective of Baevski et al. (2020), with a watch on its codebook.

    Args:
        valid: Scored with the same masks each time, and without any other noise.
    """

    def __init__(
        self, train: Batches, valid: Batches | None, objective: Objective, codebook: QuantizerConfig
    ) -> None:
        self._train, self._valid = train, valid
        self._objective, self._codebook = objective, codebook
        self._score = jit(self._scored)

    def batches(self) -> Iterator[Batch]:
        for layout in self._train:
            yield Batch(self._train.ids(layout), partial(_load, self._train, layout))

    def batch_sums(self, model: Pretraining, arrays: Seq, noise: Noise) -> Pooled:
        features = self._objective.features(model, arrays)
        draws = self._objective.draw(model, features, noise)
        return self._objective.pool(model, features, draws, noise)

    def loss(
        self, model: Pretraining, arrays: Seq, noise: Noise, whole: Pooled | None = None
    ) -> dict[str, Ratio | Array]:
        features = self._objective.features(model, arrays)
        draws = self._objective.draw(model, features, noise)
        terms = self._objective.terms(model, features, draws, noise, whole)
        return {**terms, **self._train.fill(arrays)}

    def validate(self, model: Pretraining) -> dict[str, float]:
        if (valid := self._valid) is None:
            return {}
        sums = None
        for layout in itertools.islice(valid, valid.per_epoch):
            ids = hash_ids(name for [name] in valid.ids(layout))
            found = self._score(model, _load(valid, layout, range(len(ids))), ids)
            sums = optax.tree.add(sums, found) if sums else found
        contrast, pooled = jax.device_get(sums)
        if not pooled.asked:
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
            f"The codebook has collapsed: {self._spread(metrics)}. With nothing to tell apart, a "
            f"low loss means nothing. {_COLLAPSE_ADVICE}"
        )

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        loss, chance = recent["contrastive_loss"], self._objective.chance_loss
        if recent["hard_perplexity"] < _NARROW * self._codebook.groups * self._codebook.entries:
            spread = self._spread(recent)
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

    def _spread(self, metrics: Mapping[str, float]) -> str:
        return (
            f"the codes that it chooses have a perplexity of {metrics['hard_perplexity']:.1f}, "
            f"of a possible {self._codebook.groups * self._codebook.entries:,}"
        )

    def _scored(self, model: Pretraining, inputs: Seq, ids: Array) -> tuple[Contrast, Pooled]:
        objective = self._objective
        features = objective.features(model, inputs)
        draws = objective.draw(model, features, Noise.create(0, 0, ids))._replace(gumbel=None)
        contrast = objective.contrast(model, features, draws, None, jnp.int32(0))
        return contrast, objective.pool(model, features, draws, None)


def _load(batches: Batches, layout: Layout, wanted: range) -> Seq:
    clips = batches.clips
    loaded = ([clips.load(*take) for take in row] for row in layout.part(wanted))
    rows = [[clips.empty if each is None else each for each in row] for row in loaded]
    return batches.lay_out(rows, layout.length)
