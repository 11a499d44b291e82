"""Training an encoder-decoder by teacher forcing."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from sonant.batching import pad_rows
from sonant.core import Noise, Ratio, Seq
from sonant.core.arrays import upcast
from sonant.core.compiler import jit
from sonant.decode.prompts import PromptFormat
from sonant.generation.seq2seq import Request, TokenSearch
from sonant.models.family import with_parts
from sonant.nn.inference import for_inference
from sonant.records import Utterance
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.tasks.recognition import Labels, RecognitionTask

_DECODED_AT_ONCE = 4


class Seq2SeqTask(RecognitionTask):
    """The cross entropy of each token. A training utterance has the code of its `language`."""

    validated_at_once = 32  # Each has a whole window of frames.

    def __init__(
        self, train: Batches, valid: Dataset, *, format: PromptFormat, **texts: Any
    ) -> None:
        super().__init__(train, valid, **texts)
        self._format = format

    def labels(self, utterance: Utterance) -> Labels:
        """The start token and the rest of the prefix, the text, and the end token."""
        prefix = self._format.prefix((), utterance.language or "en", None)
        text = super().labels(utterance).tolist() if self._text_of(utterance) else []
        # A text that restyling has made too long loses its end.
        return np.array([*prefix, *text, self._format.end][: self._format.max_tokens + 1], np.int32)

    def loss(self, model: Any, arrays: tuple[Seq, Seq], noise: Noise) -> dict[str, Ratio | Array]:
        inputs, labels = arrays
        frames = self._train.dataset.frames(model, inputs, noise)
        targets, mask = labels.values[:, 1:], labels.mask[:, 1:]
        logits = upcast(
            model.decode(Seq.from_mask(labels.values[:, :-1], mask), frames, noise).values
        )
        # The caller chooses these. To learn them would be to unlearn timestamps and translation.
        given = jnp.array([self._format.no_timestamps, *self._format.tasks.values()])
        counts = mask & ~jnp.isin(targets, given)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        return {
            "loss": Ratio(jnp.where(counts, losses, 0).sum(), counts.sum()),
            **self._train.padding_terms(inputs),
        }

    def decode(
        self, model: Any, frames: Sequence[np.ndarray], utterances: Sequence[Utterance]
    ) -> list[str]:
        """The language is detected unless it is known, as it is in `sonant evaluate`."""
        decoder, format, texts = for_inference(with_parts(model, encoder=None)), self._format, []
        search = self._search.with_network(decoder)
        for first in range(0, len(frames), _DECODED_AT_ONCE):
            part = slice(first, first + _DECODED_AT_ONCE)
            memories = [self._project(decoder, pad_rows([x], 1, len(x))) for x in frames[part]]
            requests = []
            for each, memory, opening in zip(
                utterances[part], memories, search.open(memories), strict=True
            ):
                detected = max(opening.languages, key=opening.languages.__getitem__, default="en")
                known = each.language if each.language in format.languages else format.language
                requests.append(Request(memory, format.prefix((), known or detected, None)))
            found = search(requests, cuts_loops=True)
            texts += [self._vocabulary.decode(best.tokens.tolist()) for best, *_ in found]
        return texts

    @cached_property
    def _search(self) -> TokenSearch:
        return TokenSearch(None, self._format, _DECODED_AT_ONCE)

    @cached_property
    def _project(self) -> Any:
        return jit(lambda network, frames: network.project(frames))
