"""What a network makes of each frame of a recording, short of writing it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float32, Int32

from sonant.audio.recording import Recording
from sonant.batching import map_padded
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import ModelError, UsageError
from sonant.models import Network, Wav2Vec2
from sonant.models.wav2vec2.pretraining import PretrainingHead
from sonant.recognition.long_audio import WINDOW_SECONDS, cut_into_pieces


class Encoder:
    """Frame features and discrete units, for recordings of any length."""

    def __init__(self, network: Network, pretext: PretrainingHead | None) -> None:
        self._network, self._pretext = network, pretext
        self._embed, self._codes = jit(_embedded, static_argnums=0), jit(_coded)

    def embed(self, recording: Recording, layer: int) -> Float32[np.ndarray, "frames size"]:
        count = self._network.config.num_layers
        is_whole = isinstance(layer, int | np.integer) and not isinstance(layer, bool)
        if not is_whole or not -count - 1 <= layer <= count:
            raise UsageError(
                f"layer must be from 0, the encoder's input, to {count}, or count back from -1. "
                f"It is {layer!r}."
            )
        return self._frames(
            recording, partial(self._embed, int(layer) % (count + 1), self._network)
        )

    def codes(self, recording: Recording) -> Int32[np.ndarray, "frames groups"]:
        if self._pretext is None:
            raise ModelError(
                "This model has no quantiser, so it has no codes. The result of `sonant pretrain` "
                "has one, also with this model as its --init if it is a wav2vec 2.0."
            )
        return self._frames(recording, partial(self._codes, self._network, self._pretext))

    def _frames(self, recording: Recording, layer: Callable[[Seq], Seq]) -> np.ndarray:
        """Long audio is heard in windows, which meet in the middle of their overlap."""
        rate, stride = recording.sample_rate, self._network.window.stride
        shapes = {"batch_length": 1, "shortest": rate * WINDOW_SECONDS // 8, "per_octave": 1}
        parts: list[np.ndarray] = []
        end = 0
        for samples, start, _ in cut_into_pieces(recording.blocks(), rate, stride):
            [frames] = map_padded(layer, [samples], **shapes, fill_batches=True)
            shared = end - start // stride
            if parts:
                parts[-1] = parts[-1][: len(parts[-1]) - (shared - shared // 2)]
            parts.append(frames[shared // 2 :])
            end = start // stride + len(frames)
        return np.concatenate(parts)


def _embedded(layer: int, network: Network, waveforms: Seq) -> Seq:
    return network.embed(network.features(waveforms), layer)


def _coded(network: Wav2Vec2, pretext: PretrainingHead, waveforms: Seq) -> Seq:
    features = network.projection_norm(network.features(waveforms))
    return features.with_values(pretext.quantizer.quantize(features).codes)
