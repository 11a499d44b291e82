"""Training a recogniser with CTC."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sonant.batching import map_padded, pad_rows
from sonant.core import Noise, Ratio, Seq
from sonant.core.compiler import jit
from sonant.decode import greedy_text
from sonant.losses import ctc_feasible, ctc_loss
from sonant.nn import Window
from sonant.records import ScoredUtterance, Utterance
from sonant.tasks.batches import NO_LABELS, Batches, Layout
from sonant.tasks.dataset import Dataset
from sonant.tasks.protocol import Batch
from sonant.text import Normalizer, Vocabulary, score

# A healthy run soon does better than guessing, by writing only blanks, and later learns to spell.
_GUESSING_STEPS, _BLANK_STEPS = 100, 300
_VALIDATED_AT_ONCE = 128


class CtcTask:
    """The CTC loss for each token, and greedy WER.

    Where the datasets cache features, only the model's `classify` runs on them.

    Args:
        valid: Scored at their first speed.
        window: From the inputs to frames of logits.
        note_too_short: Told of an utterance that is loaded with too few frames for its text.

    Attributes:
        hypotheses: Those of the last validation, with their references.
    """

    def __init__(
        self,
        train: Batches,
        valid: Dataset,
        *,
        window: Window,
        normalizer: Normalizer,
        vocabulary: Vocabulary,
        note_too_short: Callable[[Utterance], None],
    ) -> None:
        self._train, self._valid, self._normalizer = train, valid, normalizer
        self._window, self._vocabulary, self._note_too_short = window, vocabulary, note_too_short
        # No token is shorter than a character, and normalising never lengthens ASCII.
        texts = (each.text or "" for each in train.dataset.utterances)
        counts = np.fromiter((len(t if t.isascii() else normalizer(t)) or 1 for t in texts), int)
        # A row may hold any utterance that is no longer, so it needs room for all their labels. One
        # label more than there are frames is enough to show that a text cannot fit.
        shortest = train.dataset.lengths.min(axis=1)
        self._max_labels = {
            length: min(int(counts[shortest <= length].max()), window.output_length(length) + 1)
            for length in train.lengths
        }
        self._classify = jit(self._logits)
        self.hypotheses: list[ScoredUtterance] = []

    def too_short(self) -> dict[Utterance, int]:
        """The utterances with fewer frames than their text needs, and at how many speeds."""
        dataset = self._train.dataset
        needed = np.array([_frames_needed(self._labels(each)) for each in dataset.utterances])
        speeds = (self._window.output_lengths(dataset.lengths) < needed[:, None]).sum(axis=1)
        return {each: n for each, n in zip(dataset.utterances, speeds.tolist(), strict=True) if n}

    def batches(self) -> Iterator[Batch]:
        return self._train.loaded_by(self._load)

    def loss(self, model: Any, arrays: tuple[Seq, Seq], noise: Noise) -> dict[str, Ratio | Array]:
        inputs, labels = arrays
        logits, blank = self._logits(model, inputs, noise), self._vocabulary.blank
        unpacked = logits.unpacked(self._train.segments) if logits.packed else logits
        by_utterance = len(unpacked.segments), -1
        label_lengths = labels.mask.reshape(by_utterance).sum(1)
        targets = unpacked.lengths, labels.values.reshape(by_utterance), label_lengths
        losses = ctc_loss(unpacked.values, *targets, blank, zero_infeasible=True)
        feasible = ctc_feasible(*targets)
        # An utterance with no words still teaches silence, so it weighs as one token.
        tokens = jnp.where(feasible & (unpacked.lengths > 0), jnp.maximum(label_lengths, 1), 0)
        # A diverged model may write only spaces, which leave its transcripts as empty as blanks do.
        is_letter = jnp.array(self._vocabulary.letter_mask())
        blanks = logits.mask & ~is_letter[logits.values.argmax(axis=-1)]
        return {
            "loss": Ratio(losses.sum(), tokens.sum()),
            "blank_rate": Ratio(blanks.sum(), logits.mask.sum()),
            "too_short": (~feasible).sum(),
            **self._train.padding_terms(inputs),
        }

    def validate(self, model: Any) -> dict[str, float]:
        self.hypotheses, utterances = [], self._valid.utterances
        for first in range(0, len(utterances), _VALIDATED_AT_ONCE):
            indices = range(first, min(first + _VALIDATED_AT_ONCE, len(utterances)))
            loaded = {n: x for n in indices if (x := self._valid.load(n, 0)) is not None}
            logits = map_padded(
                partial(self._classify, model),
                list(loaded.values()),
                batch_length=self._train.batch_length,
                shortest=4 * round(self._valid.inputs_per_second),
                per_octave=1,
                fill_batches=True,
            )
            for index, scores in zip(loaded, logits, strict=True):
                each, text = utterances[index], greedy_text(scores, self._vocabulary)
                scored = ScoredUtterance(each.id, each.speaker, self._text(each), text)
                self.hypotheses.append(scored)
        return error_rates([(each.reference, each.hypothesis) for each in self.hypotheses])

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

    def _logits(self, model: Any, inputs: Seq, noise: Noise | None = None) -> Seq:
        return (model.classify if self._train.dataset.gives_features else model)(inputs, noise)

    def _load(self, layout: Layout, wanted: range) -> tuple[Seq, Seq]:
        """Inputs, and labels that are padded to the same width for each segment of a row."""
        segments, width = self._train.segments, self._max_labels[layout.length]
        inputs, rows = self._train.load(layout, wanted, self._checked_labels)
        places = [y[:width] for row in rows for y in row + [NO_LABELS] * (segments - len(row))]
        labels = pad_rows(places, len(places), width)
        values, valid = (array.reshape(len(rows), -1) for array in (labels.values, labels.segments))
        return inputs, Seq(values, valid, packed=False)

    def _checked_labels(self, index: int, inputs: np.ndarray) -> np.ndarray:
        utterance = self._train.dataset.utterances[index]
        labels = self._labels(utterance)
        if self._window.output_length(len(inputs)) < _frames_needed(labels):
            self._note_too_short(utterance)
        return labels

    def _text(self, utterance: Utterance) -> str:
        return self._normalizer(utterance.text or "")

    def _labels(self, utterance: Utterance) -> np.ndarray:
        return np.array(self._vocabulary.encode(self._text(utterance)), np.int32)


def error_rates(pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    """The validation scores of (reference, hypothesis) pairs: none if no reference has a word."""
    references = [reference for reference, _ in pairs]
    if not any(references):
        return {}
    errors = score(references, [hypothesis for _, hypothesis in pairs])
    return {"wer": errors.wer, "cer": errors.cer}


def _frames_needed(labels: np.ndarray) -> int:
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))
