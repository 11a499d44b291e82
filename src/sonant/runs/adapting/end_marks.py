"""Keeping the share of transcripts that end with a mark, where the base model wavers.

On some speech Parakeet ends only two of three sentences with a mark. Trained on those, a model
finds each mark about as likely as none, and then a tenth of a nat moves the share by five points.
So one bias for all such marks is fitted after training, on some of the training audio.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from sonant import nn
from sonant.tasks.dataset import Dataset
from sonant.tasks.recognition import RecognitionTask
from sonant.text import Vocabulary
from sonant.text.restyle import ends_sentence

_WAVERING = (0.1, 0.9)
_MOST_SECONDS, _MOST_BIAS, _HALVINGS = 900, 2.0, 6


def output_layer(network: Any) -> nn.Linear:
    transducer = getattr(network, "transducer", None)
    return transducer.joint if transducer else network.head


def fit_end_marks(
    model: Any,
    *,
    task: RecognitionTask,
    dataset: Dataset,
    copy: int,
    vocabulary: Vocabulary,
    texts: dict[str, str],
) -> Any:
    """The model that ends as many of its transcripts with a mark as `texts`, by id, have one.

    `copy` is the number of the dataset's speed to transcribe.
    """
    indices = [n for n, each in enumerate(dataset.utterances) if each.id in texts]
    seconds = dataset.lengths[indices, copy].sum() / dataset.inputs_per_second
    if seconds > _MOST_SECONDS:
        rng = np.random.default_rng(0)
        indices = rng.permutation(indices)[: int(len(indices) * _MOST_SECONDS / seconds)].tolist()
    marked = sum(ends_sentence(texts[dataset.utterances[n].id]) for n in indices)
    if not _WAVERING[0] * len(indices) < marked < _WAVERING[1] * len(indices):
        return model
    utterances, frames = task.frames(model, dataset, indices, copy)
    layer, tokens = output_layer(model), range(len(vocabulary))
    before = np.asarray(layer.bias)
    is_mark = np.zeros(before.shape, np.float32)
    is_mark[[n for n in tokens if ends_sentence(vocabulary.spell(n))]] = 1

    def with_bias(bias: float) -> Any:
        return eqx.tree_at(lambda each: output_layer(each).bias, model, before + bias * is_mark)

    def has_too_few(bias: float) -> bool:
        # A CTC model's frames are its logits, so the bias is not yet in them.
        shifted = [x + bias * is_mark for x in frames] if layer is model.head else frames
        return sum(map(ends_sentence, task.decode(with_bias(bias), shifted, utterances))) < marked

    return with_bias(_bisect(has_too_few))


def _bisect(is_too_low: Callable[[float], bool]) -> float:
    """About the lowest bias that is high enough."""
    low, high = -_MOST_BIAS, _MOST_BIAS
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_too_low(middle) else (low, middle)
    return high
