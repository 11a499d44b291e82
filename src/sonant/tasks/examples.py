"""Recordings to cached features, at each speed that training plays them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sonant.audio import resample
from sonant.batching import chunks, map_padded, prefetch
from sonant.core.compiler import jit
from sonant.models import Network
from sonant.records import Utterance
from sonant.tasks.feature_cache import FeatureCache

_CHUNK_SECONDS = 300
_BATCH_SECONDS = 16


class Take(NamedTuple):
    """An utterance at one speed."""

    cache_index: int
    num_features: int
    num_frames: int


class Example(NamedTuple):
    """An utterance that is ready to train on."""

    utterance: Utterance
    seconds: float
    takes: tuple[Take, ...]


def cache_examples(
    recordings: Iterable[tuple[Utterance, np.ndarray]],
    network: Network,
    speeds: Sequence[float],
    cache: FeatureCache,
) -> Iterator[Example]:
    """Compute `network.features` of each recording at each speed (Ko et al., 2015)."""
    rate, window = network.config.sample_rate, network.window
    features = partial(jit(type(network).features), network)
    perturbed = (
        (utterance, len(samples) / rate, [resample(samples, rate * s, rate) for s in speeds])
        for utterance, samples in recordings
    )
    for chunk in prefetch(chunks(perturbed, lambda item: item[1], _CHUNK_SECONDS), depth=1):
        waveforms = [waveform for _, _, versions in chunk for waveform in versions]
        outputs = map_padded(
            features,
            waveforms,
            batch_length=_BATCH_SECONDS * rate,
            shortest=rate,
            per_octave=1,
            fill_batches=True,
        )
        takes = (
            Take(cache.append(output), len(output), window.output_length(len(waveform)))
            for waveform, output in zip(waveforms, outputs, strict=True)
        )
        for utterance, seconds, _ in chunk:
            yield Example(utterance, seconds, tuple(next(takes) for _ in speeds))
