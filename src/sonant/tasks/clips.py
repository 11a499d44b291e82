"""The utterances of a run as the inputs of its network, each read only when a batch needs it."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float32, Int

from sonant.audio import read_utterance, resample
from sonant.batching import bucket_for, pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.errors import AudioError
from sonant.nn import Window
from sonant.records import Utterance
from sonant.tasks.augmentation import vary_edges
from sonant.tasks.feature_cache import FeatureCache

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_LONG_SECONDS = 8


class Clips:
    """Utterances at each speed that training plays them (Ko et al., 2015).

    Args:
        num_samples: For each utterance, the most that it may turn out to have.
        lower: Is applied to each, if it is given, and the result is cached.
        lower_window: From samples to its frames.
        leave_out: Told of an utterance that turns out to be unusable, which then counts as empty.
        read: Gives the samples of an index, or None to skip it. By default they are its file's.
        flush: The zeros to add to the samples.
        edge_share: The chance that the quiet at either end of a take is cut off or softened.

    Attributes:
        lengths: `[utterances, speeds]`, the most that `load` can give. Batches are planned on it.
        inputs_per_second: The rate of what `load` gives.
        empty: An input with no frames.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        num_samples: Int[np.ndarray, " utterances"],
        speeds: Sequence[float],
        sample_rate: int,
        lower: Callable[[Seq], Seq] | None,
        lower_window: Window,
        cache: FeatureCache,
        leave_out: Callable[[Utterance, str], None],
        read: Callable[[int], np.ndarray | None] | None = None,
        flush: int = 0,
        edge_share: float = 0,
    ) -> None:
        self.utterances, self._num_samples, self._speeds = utterances, num_samples, speeds
        self._rate, self._lower, self._cache, self._flush = sample_rate, lower, cache, flush
        self._leave_out, self._apply, self._source = leave_out, jit(_applied), read or self._file
        self._edge_share = edge_share
        played = np.stack([_played(num_samples, speed) for speed in speeds], axis=1)
        self.lengths = lower_window.output_lengths(played + flush)
        self.inputs_per_second = sample_rate / lower_window.stride
        self.minutes = float(num_samples.sum()) / sample_rate / 60
        second = pad_rows([np.zeros(0, np.float32)], 1, sample_rate)
        inputs = second if lower is None else jax.eval_shape(_applied, lower, second)
        self.empty = np.zeros((0, *inputs.values.shape[2:]), np.float32)

    def load(self, index: int, speed: int) -> Float32[np.ndarray, "time ..."] | None:
        """The inputs of an utterance at the speed of that number, or None if it is unusable."""
        first = index * len(self._speeds)
        if self._lower is not None and (cached := self._cache.get(first + speed)) is not None:
            return cached.astype(np.float32)
        if (samples := self._read(index)) is None:
            return None
        if self._lower is None:
            return self._take(samples, index, speed)
        takes = self._features([self._take(samples, index, n) for n in range(len(self._speeds))])
        for number, take in enumerate(takes, first):
            self._cache.put(number, take)
        return takes[speed].astype(np.float32)

    def _file(self, index: int) -> np.ndarray:
        return read_utterance(self.utterances[index], self._rate)

    def _read(self, index: int) -> np.ndarray | None:
        each = self.utterances[index]
        try:
            samples = self._source(index)
        except AudioError as error:
            self._leave_out(each, str(error))
            return None
        if samples is not None and len(samples) > self._num_samples[index]:
            seconds = len(samples) / self._rate
            self._leave_out(
                each, f'It lasts {seconds:.2f} s, longer than stated. Fix its "duration".'
            )
            return None
        return samples

    def _take(self, samples: np.ndarray, index: int, number: int) -> np.ndarray:
        speed = self._speeds[number]
        if self._edge_share:
            rng = np.random.default_rng([index, number])
            samples = vary_edges(samples, self._rate, self._edge_share, rng)
        length = int(_played(np.array(len(samples)), speed))
        played = resample(samples, self._rate * speed, self._rate)[:length]
        return np.pad(played, (0, length + self._flush - len(played)))

    def _features(self, waveforms: list[np.ndarray]) -> list[np.ndarray]:
        """A batch of one utterance, so that no rounding depends on when it was first needed."""
        longest = max(map(len, waveforms))
        is_long = longest > _LONG_SECONDS * self._rate
        if is_long and len(waveforms) > 1:  # One speed at a time, to bound the memory.
            return [self._features([each])[0] for each in waveforms]
        length = bucket_for(longest, self._rate, per_octave=2 if is_long else 1)
        output: Seq = self._apply(self._lower, pad_rows(waveforms, len(waveforms), length))
        rows = zip(np.asarray(output.values), np.asarray(output.segments), strict=True)
        return [
            values[valid != 0].clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
            for values, valid in rows
        ]


def _applied(lower: Callable[[Seq], Seq], waveforms: Seq) -> Seq:
    return lower(waveforms)


def _played(num_samples: np.ndarray, speed: float) -> np.ndarray:
    return np.floor(num_samples / speed + 0.5).astype(np.int32)
