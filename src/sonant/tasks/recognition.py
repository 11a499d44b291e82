"""What the tasks of all three heads share: labelled batches, and validation by greedy decoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from jaxtyping import Array, Int32

from sonant.batching import map_padded
from sonant.core import Noise, Ratio, Seq
from sonant.core.compiler import jit
from sonant.records import ScoredUtterance, Utterance
from sonant.tasks.batches import Batches, Layout
from sonant.tasks.dataset import Dataset
from sonant.tasks.protocol import Batch
from sonant.text import Vocabulary, score

Labels = Int32[np.ndarray, " labels"]
Normalize = Callable[[Utterance, str], str]
"""Puts a text of an utterance in the form in which it is scored."""


class RecognitionTask(ABC):
    """Batches of inputs and labels, and the error rates of a model.

    Args:
        valid: Scored at their first speed.
        text_of: The text that the model is to write for an utterance.
        for_use: Makes the model that is validated from the one that is trained.

    Attributes:
        hypotheses: Those of the last validation, with their references.
        validated: What `for_use` made of the last model that was validated.
    """

    validated_at_once = 128

    def __init__(
        self,
        train: Batches,
        valid: Dataset,
        *,
        vocabulary: Vocabulary,
        text_of: Callable[[Utterance], str],
        normalize: Normalize,
        for_use: Callable[[Any], Any] = lambda model: model,
    ) -> None:
        self._train, self._valid, self._vocabulary = train, valid, vocabulary
        self._text_of, self._normalize, self._for_use = text_of, normalize, for_use
        self._compiled_frames = jit(valid.frames)
        self.hypotheses: list[ScoredUtterance] = []
        self.validated: Any = None

    def labels(self, utterance: Utterance) -> Labels:
        return np.array(self._vocabulary.tokenize(self._text_of(utterance)), np.int32)

    @abstractmethod
    def loss(self, model: Any, arrays: tuple[Seq, Seq], noise: Noise) -> dict[str, Ratio | Array]:
        """That of a batch's inputs and labels, with other terms to log."""

    @abstractmethod
    def decode(
        self, model: Any, frames: Sequence[np.ndarray], utterances: Sequence[Utterance]
    ) -> list[str]:
        """The greedy text of each utterance, from the network's frames for it."""

    def batches(self) -> Iterator[Batch]:
        return self._train.loaded_by(self._load)

    def validate(self, model: Any) -> dict[str, float]:
        self.validated = self._for_use(model)
        return self.score(self.validated)

    def score(self, model: Any) -> dict[str, float]:
        """The error rates of a model, as it is, on the validation set."""
        self.hypotheses, count = [], len(self._valid.utterances)
        for first in range(0, count, self.validated_at_once):
            indices = range(first, min(first + self.validated_at_once, count))
            chosen, frames = self.frames(model, self._valid, indices, 0)
            for each, text in zip(chosen, self.decode(model, frames, chosen), strict=True):
                self.hypotheses.append(scored(each, text, self._normalize))
        return error_rates(self.hypotheses)

    def frames(
        self, model: Any, dataset: Dataset, indices: Sequence[int], copy: int
    ) -> tuple[list[Utterance], Sequence[np.ndarray]]:
        """Those of the utterances that can be read, and the network's frames for each."""
        loaded = {n: x for n in indices if (x := dataset.load(n, copy)) is not None}
        frames = map_padded(
            partial(self._compiled_frames, model),
            list(loaded.values()),
            batch_length=self._train.batch_length,
            shortest=self._valid.shortest_bucket,
            per_octave=1,
            fill_batches=True,
        )
        return [dataset.utterances[index] for index in loaded], frames

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        return None

    def _most_labels(self, utterance: Utterance) -> int:
        return len(self.labels(utterance))

    def _label_width(self, length: int, most: int) -> int:
        """The places for labels in a row of that length, whose longest text has `most`."""
        return most

    @cached_property
    def _label_widths(self) -> dict[int, int]:
        """A row may hold any utterance that is no longer, so it needs room for all their labels."""
        counts = np.fromiter(map(self._most_labels, self._train.dataset.utterances), int)
        most = self._train.most_labels(counts)
        return {length: self._label_width(length, count) for length, count in most.items()}

    def _load(self, layout: Layout, wanted: range) -> tuple[Seq, Seq]:
        labels_of, widths = self._loaded_labels, self._label_widths
        return self._train.load_labelled(layout, wanted, labels_of=labels_of, widths=widths)

    def _loaded_labels(self, index: int, inputs: np.ndarray) -> Labels:
        return self.labels(self._train.dataset.utterances[index])

    def _by_utterance(self, frames: Seq, labels: Seq) -> tuple[Seq, Seq]:
        """Both with one utterance a row."""
        frames = frames.unpacked(self._train.segments) if frames.packed else frames
        values, mask = (x.reshape(len(frames.segments), -1) for x in (labels.values, labels.mask))
        return frames, Seq.from_mask(values, mask)


def scored(utterance: Utterance, hypothesis: str, normalize: Normalize) -> ScoredUtterance:
    texts = (normalize(utterance, text) for text in (utterance.text or "", hypothesis))
    return ScoredUtterance(utterance.id, utterance.speaker, *texts)


def error_rates(utterances: Sequence[ScoredUtterance]) -> dict[str, float]:
    """The validation scores: none if no reference has a word."""
    references = [each.reference for each in utterances]
    if not any(references):
        return {}
    errors = score(references, [each.hypothesis for each in utterances])
    return {"wer": errors.wer, "cer": errors.cer}
