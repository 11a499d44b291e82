"""Training a recogniser with CTC."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.batching import PlannedBatch, choose_rungs, map_padded, pad_rows, plan_epoch
from sonant.core import Noise, Ratio, Seq
from sonant.core.compiler import jit
from sonant.decode import greedy_words
from sonant.losses import ctc_feasible, ctc_loss
from sonant.models import Network
from sonant.tasks.examples import Example
from sonant.tasks.feature_cache import FeatureCache
from sonant.tasks.protocol import Batch
from sonant.text import Normalizer, Vocabulary, score

# A healthy run soon does better than guessing, by writing only blanks, and later learns to spell.
_GUESSING_STEPS, _BLANK_STEPS = 100, 300


class CtcTask:
    """Bucketed batches of cached features, the CTC loss for each token, and greedy WER.

    Args:
        train: In each epoch, every example is heard at one of its speeds.
        valid: Scored at their first speed.
        cache: Holds the features of both.
        batch_seconds: The audio in a batch, padding included.
        num_shapes: The number of batch shapes, each of which is compiled.
    """

    def __init__(
        self,
        train: Sequence[Example],
        valid: Sequence[Example],
        cache: FeatureCache,
        normalizer: Normalizer,
        vocabulary: Vocabulary,
        *,
        batch_seconds: float,
        num_shapes: int,
        seed: int,
    ) -> None:
        self._train, self._valid, self._cache = train, valid, cache
        self._normalizer, self._vocabulary, self._seed = normalizer, vocabulary, seed
        self._labels = [np.array(vocabulary.encode(self._text(each)), np.int32) for each in train]
        self._lengths = np.array([[take.num_features for take in each.takes] for each in train])
        features_per_second = self._lengths.mean(axis=1).sum() / sum(e.seconds for e in train)
        self._batch_length = round(batch_seconds * features_per_second)
        self._rungs = choose_rungs(self._lengths.ravel(), num_shapes)
        # A short utterance may ride in any longer bucket, so each has room for the labels below.
        shortest, counts = self._lengths.min(axis=1), np.array([len(x) for x in self._labels])
        self._max_labels = {rung: int(counts[shortest <= rung].max()) for rung in self._rungs}
        self._classify = jit(lambda network, features: network.classify(features))

    @property
    def steps_per_epoch(self) -> int:
        return len(self._plan(epoch=0)[1])

    def too_short(self) -> dict[str, int]:
        """The utterances with fewer frames than their text needs, and at how many speeds."""
        found = {}
        for example, labels in zip(self._train, self._labels, strict=True):
            needed = len(labels) + np.count_nonzero(labels[1:] == labels[:-1])
            if speeds := sum(int(take.num_frames < needed) for take in example.takes):
                found[example.utterance.id] = speeds
        return found

    def batches(self) -> Iterator[Batch]:
        for epoch in itertools.count():
            speeds, plan = self._plan(epoch)
            for indices, rows, length in plan:
                takes = [self._train[index].takes[speeds[index]] for index in indices]
                features = pad_rows([self._cache[take.cache_index] for take in takes], rows, length)
                labels = pad_rows(
                    [self._labels[i] for i in indices], rows, self._max_labels[length]
                )
                yield Batch([self._train[i].utterance.id for i in indices], (features, labels))

    def loss(
        self, model: Network, arrays: tuple[Seq, Seq], noise: Noise
    ) -> dict[str, Ratio | Array]:
        features, labels = arrays
        logits, blank = model.classify(features, noise), self._vocabulary.blank
        targets = (logits.lengths, labels.values, labels.lengths)
        losses = ctc_loss(logits.values, *targets, blank, zero_infeasible=True)
        feasible = ctc_feasible(*targets)
        # An utterance with no words still teaches silence, so it weighs as one token.
        tokens = jnp.where(feasible & (logits.lengths > 0), jnp.maximum(labels.lengths, 1), 0)
        # A lost model may write only spaces, which leaves its transcripts as empty as blanks do.
        writes = [bool(self._vocabulary.spell(id).strip()) for id in range(len(self._vocabulary))]
        blanks = logits.mask & ~jnp.array(writes)[logits.values.argmax(axis=-1)]
        return {
            "loss": Ratio(losses.sum(), tokens.sum()),
            "blank_rate": Ratio(blanks.sum(), logits.mask.sum()),
            "too_short": (~feasible).sum(),
        }

    def validate(self, model: Network) -> dict[str, float]:
        references = [self._text(example) for example in self._valid]
        if not any(references):
            return {}
        logits = map_padded(
            partial(self._classify, model),
            [self._cache[example.takes[0].cache_index] for example in self._valid],
            batch_length=self._batch_length,
            shortest=self._rungs[-1],
            per_octave=1,
            fill_batches=True,
        )
        heard = (greedy_words(scores, self._vocabulary, 0, 0) for scores in logits)
        result = score(references, [" ".join(word.word for word in words) for words in heard])
        return {"wer": result.wer, "cer": result.cer}

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        loss, blank_rate, chance = (
            recent["loss"],
            recent["blank_rate"],
            math.log(len(self._vocabulary)),
        )
        if step >= _BLANK_STEPS and blank_rate >= 0.98:
            symptom = "writes almost nothing"
        elif step >= _GUESSING_STEPS and loss > chance + 1:
            symptom = f"is worse than guessing, with a loss of {loss:.1f} against {chance:.1f}"
        else:
            return None
        return (
            f"After {step} steps the model {symptom}: the blank rate is "
            f"{blank_rate:.1%} of frames. Likely causes: too high a learning rate "
            "(lower optimizer.learning_rate), transcripts that do not match their audio, or too "
            "little speech to learn from."
        )

    def _text(self, example: Example) -> str:
        return self._normalizer(example.utterance.text or "")

    def _plan(self, epoch: int) -> tuple[np.ndarray, list[PlannedBatch]]:
        """Each example's speed in an epoch, and the batches."""
        rng = np.random.default_rng([self._seed, epoch])
        speeds = rng.integers(self._lengths.shape[1], size=len(self._lengths))
        lengths = self._lengths[np.arange(len(speeds)), speeds]
        return speeds, plan_epoch(lengths, self._rungs, self._batch_length, rng)
