"""Training a recogniser with CTC."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.core import Noise, Ratio, Seq
from sonant.decode import greedy_text
from sonant.losses import ctc_feasible, ctc_loss
from sonant.nn import Window
from sonant.records import Utterance
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.tasks.recognition import Labels, RecognitionTask

# A healthy run soon does better than guessing, by writing only blanks, and later learns to spell.
_GUESSING_STEPS, _BLANK_STEPS = 100, 300


class CtcTask(RecognitionTask):
    """The CTC loss for each token.

    Args:
        window: From the inputs to frames of logits.
        note_too_short: Told of an utterance that is loaded with too few frames for its text.
    """

    def __init__(
        self,
        train: Batches,
        valid: Dataset,
        *,
        window: Window,
        note_too_short: Callable[[Utterance], None],
        **texts: Any,
    ) -> None:
        super().__init__(train, valid, **texts)
        self._window, self._note_too_short = window, note_too_short

    def too_short(self) -> dict[Utterance, int]:
        """The utterances with fewer frames than their text needs, and at how many speeds."""
        dataset = self._train.dataset
        needed = np.array([frames_needed(self.labels(each)) for each in dataset.utterances])
        speeds = (self._window.output_lengths(dataset.lengths) < needed[:, None]).sum(axis=1)
        return {each: n for each, n in zip(dataset.utterances, speeds.tolist(), strict=True) if n}

    def loss(self, model: Any, arrays: tuple[Seq, Seq], noise: Noise) -> dict[str, Ratio | Array]:
        inputs, labels = arrays
        logits, blank = self._train.dataset.frames(model, inputs, noise), self._vocabulary.blank
        unpacked, labels = self._by_utterance(logits, labels)
        targets = unpacked.lengths, labels.values, labels.lengths
        losses = ctc_loss(unpacked.values, *targets, blank, zero_infeasible=True)
        feasible = ctc_feasible(*targets)
        # An utterance with no words still teaches silence, so it weighs as one token.
        tokens = jnp.where(feasible & (unpacked.lengths > 0), jnp.maximum(labels.lengths, 1), 0)
        # A diverged model may write only spaces, which leave its transcripts as empty as blanks do.
        is_letter = jnp.array(self._vocabulary.letter_mask())
        blanks = logits.mask & ~is_letter[logits.values.argmax(axis=-1)]
        return {
            "loss": Ratio(losses.sum(), tokens.sum()),
            "blank_rate": Ratio(blanks.sum(), logits.mask.sum()),
            "too_short": (~feasible).sum(),
            **self._train.padding_terms(inputs),
        }

    def decode(
        self, model: Any, frames: Sequence[np.ndarray], utterances: Sequence[Utterance]
    ) -> list[str]:
        return [greedy_text(logits, self._vocabulary) for logits in frames]

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        loss, blank_rate = recent["loss"], recent["blank_rate"]
        chance = math.log(len(self._vocabulary))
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

    def _most_labels(self, utterance: Utterance) -> int:
        """A bound, since a huge corpus takes long to encode. A text may gain a leading space."""
        return len(self._text_of(utterance)) + 1

    def _label_width(self, length: int, most: int) -> int:
        # One label more than there are frames is enough to show that a text cannot fit.
        return min(most, self._window.output_length(length) + 1)

    def _loaded_labels(self, index: int, inputs: np.ndarray) -> Labels:
        labels = super()._loaded_labels(index, inputs)
        if self._window.output_length(len(inputs)) < frames_needed(labels):
            self._note_too_short(self._train.dataset.utterances[index])
        return labels


def frames_needed(labels: np.ndarray) -> int:
    """One for each label, and one for a blank between equal neighbours."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
