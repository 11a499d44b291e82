"""Embeddings and discrete units for each frame of many recordings, which share batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from sonant.audio.chunks import Chunk
from sonant.audio.recording import Recording
from sonant.batching import map_padded
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import AudioError, ModelError, UsageError
from sonant.models import Network
from sonant.models.family import require_part
from sonant.recognition.batcher import LOOKAHEAD_BATCHES, map_chunks
from sonant.recognition.encoder import default_batch_seconds
from sonant.recognition.long_audio import CHUNK_SECONDS, cut_long_audio, merge_chunks
from sonant.records import no_progress

Results = Iterator[np.ndarray | AudioError]
"""The frames of each recording in turn, or why it cannot be read."""


class Embedder:
    """`head` is the pretraining head, which has the quantiser, or None."""

    def __init__(self, network: Network, head: Any, batch_seconds: float | None) -> None:
        self._network, self._head, self._batch_seconds = network, head, batch_seconds
        self._embed, self._codes = jit(_embedded, static_argnums=0), jit(_coded)

    def embed(self, recordings: Iterable[Recording], layer: int | Sequence[int]) -> Results:
        """Each is `[frames, size]` or, for several layers, `[layers, frames, size]`."""
        require_part(self._network, "embed", "embed")
        is_list = isinstance(layer, list | tuple | range | np.ndarray) and np.size(layer) > 0
        layers = tuple(map(self._layer_number, np.ravel(layer) if is_list else [layer]))
        found = self._frames(recordings, partial(self._embed, layers, self._network))
        order = (lambda x: np.ascontiguousarray(x.swapaxes(0, 1))) if is_list else lambda x: x[:, 0]
        return (each if isinstance(each, AudioError) else order(each) for each in found)

    def codes(self, recordings: Iterable[Recording]) -> Results:
        """Each is `[frames, groups]`."""
        if self._head is None:
            raise ModelError(
                "This model has no quantiser, so it has no codes. The result of `sonant pretrain` "
                "has one, also with this model as its --init if it is a wav2vec 2.0."
            )
        return self._frames(recordings, partial(self._codes, self._network, self._head))

    def _layer_number(self, layer: Any) -> int:
        count = self._network.config.num_layers
        is_whole = isinstance(layer, int | np.integer) and not isinstance(layer, bool)
        if not is_whole or not -count - 1 <= layer <= count:
            raise UsageError(
                f"layer must be from 0, the encoder's input, to {count}, or count back from -1. "
                f"It is {layer}."
            )
        return int(layer) % (count + 1)

    def _frames(self, recordings: Iterable[Recording], layer: Callable[[Seq], Seq]) -> Results:
        """The chunks of long audio meet in the middle of their overlap."""
        rate, window = self._network.config.sample_rate, self._network.window
        batch = round((self._batch_seconds or default_batch_seconds()) * rate)
        shapes: dict[str, Any] = {
            "batch_length": batch,
            "shortest": rate * CHUNK_SECONDS // 8,
            "per_octave": 1,
        }
        # A network with a fixed window also gives frames for the silence that fills it.
        longest = getattr(self._network, "window_samples", None)

        def run(chunks: list[Chunk], _: object) -> list[np.ndarray]:
            waveforms = [chunk.samples for chunk in chunks]
            outputs = zip(waveforms, map_padded(layer, waveforms, **shapes), strict=True)
            return [y[: window.output_length(len(x))] if longest else y for x, y in outputs]

        cut = partial(cut_long_audio, sample_rate=rate, stride=window.stride, longest=longest)
        lookahead = LOOKAHEAD_BATCHES * batch
        for _, outputs in map_chunks(
            run, recordings, cut=cut, lookahead=lookahead, progress=no_progress
        ):
            try:
                parts = list(merge_chunks(outputs, window.stride, lambda x, _: len(x) // 2))
            except AudioError as error:
                yield error
            else:
                yield np.concatenate(parts)


def _embedded(layers: tuple[int, ...], network: Network, waveforms: Seq) -> Seq:
    outputs = network.embed(network.features(waveforms), layers)
    return outputs[0].with_values(jnp.stack([each.values for each in outputs], axis=2))


def _coded(network: Any, head: Any, waveforms: Seq) -> Seq:
    features = network.projection_norm(network.features(waveforms))
    return features.with_values(head.quantizer.quantize(features).codes)
