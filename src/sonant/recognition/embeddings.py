"""Embeddings and discrete units for each frame of a recording."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float32, Int32

from sonant.audio.recording import Recording
from sonant.batching import map_padded
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import ModelError, UsageError
from sonant.models import Network
from sonant.recognition.long_audio import CHUNK_SECONDS, cut_long_audio, merge_chunks


class Embedder:
    """`head` is the pretraining head, which has the quantiser, or None."""

    def __init__(self, network: Network, head: Any) -> None:
        self._network, self._head = network, head
        self._embed, self._codes = jit(_embedded, static_argnums=0), jit(_coded)

    def embed(self, recording: Recording, layer: int) -> Float32[np.ndarray, "frames size"]:
        count = self._network.config.num_layers
        is_whole = isinstance(layer, int | np.integer) and not isinstance(layer, bool)
        if not is_whole or not -count - 1 <= layer <= count:
            raise UsageError(
                f"layer must be from 0, the encoder's input, to {count}, or count back from -1. "
                f"It is {layer!r}."
            )
        layer = int(layer) % (count + 1)
        return self._frames(recording, partial(self._embed, layer, self._network))

    def codes(self, recording: Recording) -> Int32[np.ndarray, "frames groups"]:
        if self._head is None:
            raise ModelError(
                "This model has no quantiser, so it has no codes. The result of `sonant pretrain` "
                "has one, also with this model as its --init if it is a wav2vec 2.0."
            )
        return self._frames(recording, partial(self._codes, self._network, self._head))

    def _frames(self, recording: Recording, layer: Callable[[Seq], Seq]) -> np.ndarray:
        """The chunks of long audio meet in the middle of their overlap."""
        rate, stride = recording.sample_rate, self._network.window.stride
        shapes = {"batch_length": 1, "shortest": rate * CHUNK_SECONDS // 8, "per_octave": 1}
        # A network with a fixed window also gives frames for the silence that fills it.
        longest, window = getattr(self._network, "window_samples", None), self._network.window

        def run(samples: np.ndarray) -> np.ndarray:
            [frames] = map_padded(layer, [samples], **shapes, fill_batches=True)
            return frames[: window.output_length(len(samples))] if longest else frames

        chunks = cut_long_audio(recording.blocks(), rate, stride, longest)
        outputs = ((chunk, run(chunk.samples)) for chunk in chunks)
        merged = merge_chunks(outputs, stride, lambda overlap, _: len(overlap) // 2)
        return np.concatenate(list(merged))


def _embedded(layer: int, network: Network, waveforms: Seq) -> Seq:
    return network.embed(network.features(waveforms), layer)


def _coded(network: Any, head: Any, waveforms: Seq) -> Seq:
    features = network.projection_norm(network.features(waveforms))
    return features.with_values(head.quantizer.quantize(features).codes)
