"""Training a transducer, with the RNN-T or the TDT loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.core import Noise, Ratio, Seq
from sonant.generation.greedy import greedy_search
from sonant.nn.inference import for_inference
from sonant.records import Utterance
from sonant.tasks.recognition import RecognitionTask

_GUESSING_STEPS = 300


class TransducerTask(RecognitionTask):
    """The transducer's loss for each token."""

    def loss(self, model: Any, arrays: tuple[Seq, Seq], noise: Noise) -> dict[str, Ratio | Array]:
        inputs, labels = arrays
        frames, labels = self._by_utterance(
            self._train.dataset.frames(model, inputs, noise), labels
        )
        own = noise.by_utterance(self._train.segments).site("transducer")
        losses = model.transducer.loss(frames, labels, own, dropout=model.config.dropout)
        # Without a duration of 0, a text may need more frames than there are.
        feasible = ~jnp.isinf(losses)
        tokens = jnp.where(feasible & (frames.lengths > 0), jnp.maximum(labels.lengths, 1), 0)
        return {
            "loss": Ratio(jnp.where(feasible, losses, 0).sum(), tokens.sum()),
            "too_short": (~feasible).sum(),
            **self._train.padding_terms(inputs),
        }

    def decode(
        self, model: Any, frames: Sequence[np.ndarray], utterances: Sequence[Utterance]
    ) -> list[str]:
        allowed = np.ones(len(self._vocabulary), bool)
        found = greedy_search(for_inference(model.transducer), frames, allowed)
        return [self._vocabulary.decode(each.spikes.tokens.tolist()) for each in found]

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        loss, chance = recent["loss"], math.log(len(self._vocabulary))
        if step < _GUESSING_STEPS or loss <= chance + 2:  # It also pays for each token's time.
            return None
        return (
            f"After {step} steps the model is worse than guessing, with a loss of {loss:.1f} "
            f"against {chance:.1f}. Likely causes: too high a learning rate (lower "
            "optimizer.learning_rate), or transcripts that do not match their audio."
        )
