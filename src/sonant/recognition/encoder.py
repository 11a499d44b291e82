"""A compiled network, and the batches in which it gets waveforms."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from sonant.audio.chunks import Samples
from sonant.batching.padding import map_packed, map_padded
from sonant.core import Seq
from sonant.core.arrays import upcast
from sonant.core.compiler import jit
from sonant.kernels.attention import MAX_RELATIVE_FRAMES
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.models.family import Network, family_of, head_of, require_part
from sonant.nn.inference import for_inference
from sonant.recognition.long_audio import CHUNK_SECONDS
from sonant.recognition.scheduling import encode_in_turn

# A CPU is busy enough with one clip, and more at once only fall out of its caches. A family that
# packs its features has more weights, and fewer frames to use them on.
_CPU_BATCH_SECONDS, _PACKED_BATCH_SECONDS = 4.0, 30.7
_ACCELERATOR_BATCH_SECONDS = 200.0
# A network with fewer weights than this computes padding in less time than it compiles a shape.
# So does any on the native kernels, which skip padding.
_SMALL_NETWORK = 5_000_000
_SHORTEST_ROW = 64


class Encoder:
    """Waveforms to frames: log-probabilities or, for a transducer, what its joint takes.

    Attributes:
        network: With its weights packed for the kernels.
        batch_samples: The size of a batch, padding included.
    """

    def __init__(self, network: Network, batch_seconds: float | None, precision: Precision) -> None:
        # `load` has mostly packed it already, as it read.
        self.network = jax.device_put(for_inference(network, precision))
        parts = jax.tree.leaves(self.network, lambda each: isinstance(each, PackedWeights))
        native = any(isinstance(each, PackedWeights) for each in parts)
        self._packs = native and family_of(network.config).packs_features
        default = _PACKED_BATCH_SECONDS if self._packs else default_batch_seconds()
        sample_rate = network.config.sample_rate
        self.batch_samples = round((batch_seconds or default) * sample_rate)
        self._is_small = sum(leaf.size for leaf in jax.tree.leaves(network)) < _SMALL_NETWORK
        # Two of the length buckets are those of a chunk, and of the longest uncut recording.
        self._map_padded = partial(
            map_padded,
            shortest=sample_rate * CHUNK_SECONDS // (4 if self._is_small else 16),
            per_octave=1 if self._is_small or native else 4,
        )
        whole = _frames if native or precision == "float32" else _in_bfloat16
        if whole is _in_bfloat16:
            require_part(network, "classify", "Without the native kernels, bfloat16")
        self._whole, self._features, self._classify = (
            partial(jit(each), self.network) for each in (whole, _features, _classify)
        )

    def __call__(self, waveforms: Sequence[Samples]) -> list[np.ndarray]:
        return encode_in_turn(self._encode, waveforms, self.batch_samples)

    def _encode(self, waveforms: Sequence[Samples]) -> list[np.ndarray]:
        if not self._packs:
            return self._map_padded(self._whole, waveforms, batch_length=self.batch_samples)
        # Features sum over their utterance. Alone in its row, it gets the same bits in any batch.
        features = self._map_padded(self._features, waveforms, batch_length=1)
        return map_packed(
            self._classify,
            features,
            row_length=min(self.batch_samples // self.network.window.stride, MAX_RELATIVE_FRAMES),
            gap=self.network.classify_window.gap,
            shortest=MAX_RELATIVE_FRAMES if self._is_small else _SHORTEST_ROW,
            per_octave=2,
        )


def default_batch_seconds() -> float:
    return _CPU_BATCH_SECONDS if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SECONDS


def _features(network: Network, waveforms: Seq) -> Seq:
    return network.features(waveforms)


def _classify(network: Network, features: Seq) -> Seq:
    return _for_search(network, network.classify(features, None))


def _frames(network: Network, waveforms: Seq) -> Seq:
    return _for_search(network, network(waveforms, None))


def _for_search(network: Network, outputs: Seq) -> Seq:
    is_ctc = head_of(network.config).kind == "ctc"
    return outputs.map(upcast).map(jax.nn.log_softmax) if is_ctc else outputs.map(upcast)


def _in_bfloat16(network: Network, waveforms: Seq) -> Seq:
    """Without the native kernels: layers compute in the dtype that they are given."""
    return _classify(network, network.features(waveforms).map(lambda x: x.astype("bfloat16")))
