"""The utterances of a run as model inputs: read, augmented and cached when a batch needs them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float32, Int

from sonant.audio import read_utterance, resample
from sonant.audio.chunks import Samples
from sonant.audio.loudness import find_sound
from sonant.batching import bucket_for, pad_rows
from sonant.core import Noise, Seq
from sonant.core.compiler import jit
from sonant.errors import AudioError
from sonant.models.family import FixedFrontEnd
from sonant.nn import Window
from sonant.records import Utterance
from sonant.tasks.augmentation import Augmentation
from sonant.tasks.feature_cache import FeatureCache
from sonant.tasks.reading import Reader

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_LONG_SECONDS = 8
_MOST_GATED_DECIBELS = 40


class Dataset:
    """Utterances, each with a copy for every speed of speed perturbation (Ko et al., 2015).

    Args:
        num_samples: For each utterance, the most that it may turn out to have.
        leave_out: Told of an utterance that turns out to be unusable, which then counts as empty.
        front_end: If it is given, the inputs are its features, and not waveforms.
        cache: Keeps features and, with `augmentation`, the clean samples that it is applied to.
        window_samples: The length to which each waveform is padded, if a model takes no other.
        flush: The zeros to add to the samples.
        edge_share: The chance that the quiet at either end of a copy is cut off or softened.

    Attributes:
        lengths: `[utterances, speeds]`, the most that `load` can give. Batches are planned on it.
        gives_features: Whether a model is to run only `classify` on the inputs.
        shortest_bucket: A length that spares validation some shapes to compile.
        empty: An input with no frames.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        num_samples: Int[np.ndarray, " utterances"],
        *,
        sample_rate: int,
        leave_out: Callable[[Utterance, str], None],
        front_end: FixedFrontEnd | None,
        cache: FeatureCache | None,
        read: Reader = read_utterance,
        speeds: Sequence[float] = (1.0,),
        flush: int = 0,
        edge_share: float = 0,
        augmentation: Augmentation | None = None,
        window_samples: int | None = None,
    ) -> None:
        self.utterances, self._num_samples, self._rate = utterances, num_samples, sample_rate
        self._leave_out, self._read = leave_out, read
        self._front_end, self._cache, self._apply = front_end, cache, jit(operator.call)
        self._speeds, self._flush, self._edge_share = speeds, flush, edge_share
        window = front_end.window if front_end else Window(1)
        at_speeds = np.stack([_length_at(num_samples, speed) for speed in speeds], axis=1)
        self._augmentation, self._window_samples = augmentation, window_samples
        padded = np.full_like(at_speeds, window_samples) if window_samples else at_speeds + flush
        self.lengths = window.output_lengths(padded)
        self.inputs_per_second = sample_rate / window.stride
        self.shortest_bucket = 4 * round(self.inputs_per_second)
        if window_samples:
            self.shortest_bucket = window.output_length(window_samples)
        self.minutes = float(num_samples.sum()) / sample_rate / 60
        second = pad_rows([np.zeros(0, np.float32)], 1, sample_rate)
        inputs = jax.eval_shape(operator.call, front_end.features, second) if front_end else second
        self.gives_features = front_end is not None
        self.empty = np.zeros((0, *inputs.values.shape[2:]), np.float32)

    def window_of(self, model: Any) -> Window:
        """From the inputs to the frames of a model."""
        if self._front_end is None:
            return model.window
        return self._front_end.rest_window or model.classify_window

    def frames(self, model: Any, inputs: Seq, noise: Noise | None = None) -> Seq:
        """What a model gives for a batch of the inputs."""
        if self._front_end is None:
            # A bucket may be longer than the window.
            return model(jax.tree.map(lambda x: x[:, : self._window_samples], inputs), noise)
        rest = self._front_end.rest
        return rest(model, inputs, noise) if rest else model.classify(inputs, noise)

    def load(
        self, index: int, copy: int, epoch: int | None = None
    ) -> Float32[np.ndarray, "time ..."] | None:
        """The inputs of an utterance at the speed of that number, or None if it is unusable.

        It is augmented only for an `epoch`.
        """
        first, id = index * len(self._speeds), self.utterances[index].id
        augment = epoch is not None and self._augmentation and self._augmentation.draw(id, epoch)
        if augment or not (self._front_end and self._cache):
            if (samples := self._clean_samples(index, copy)) is None:
                return None
            samples = self._padded(augment(samples) if augment else samples)
            if self._front_end is None:
                return samples
            return self._features(self._front_end, [samples])[0].astype(np.float32)
        if (cached := self._cache.get(first + copy)) is not None:
            return cached.astype(np.float32)
        if (samples := self._samples(index)) is None:
            return None
        copies = [self._perturbed(samples, index, each) for each in range(len(self._speeds))]
        features = self._features(self._front_end, list(map(self._padded, copies)))
        for number, each in enumerate(features, first):
            self._cache.put(number, each)
        return features[copy].astype(np.float32)

    def _clean_samples(self, index: int, copy: int) -> Samples | None:
        """Augmented features cannot be cached, so samples are, numbered after the features."""
        cache = self._cache if self._augmentation else None
        number = self.lengths.size + index * len(self._speeds) + copy
        if cache and (cached := cache.get(number)) is not None:
            return cached
        if (samples := self._samples(index)) is None:
            return None
        perturbed = self._perturbed(samples, index, copy)
        if cache:
            cache.put(number, perturbed)
        return perturbed

    def _samples(self, index: int) -> Samples | None:
        each = self.utterances[index]
        try:
            samples = self._read(each, self._rate)
        except AudioError as error:
            self._leave_out(each, str(error))
            return None
        if samples is not None and len(samples) > self._num_samples[index]:
            seconds = len(samples) / self._rate
            fault = f'It lasts {seconds:.2f} s, longer than stated. Fix its "duration".'
            self._leave_out(each, fault)
            return None
        return samples

    def _perturbed(self, samples: Samples, index: int, copy: int) -> Samples:
        speed = self._speeds[copy]
        if self._edge_share:
            rng = np.random.default_rng([index, copy])
            samples = vary_edges(samples, self._rate, share=self._edge_share, rng=rng)
        length = int(_length_at(np.array(len(samples)), speed))
        if self._window_samples and length > self._window_samples:  # Slowed, it would be cut.
            return samples[: self._window_samples]
        perturbed = resample(samples, self._rate * speed, self._rate)[:length]
        return np.pad(perturbed, (0, length - len(perturbed)))

    def _padded(self, samples: Samples) -> Samples:
        zeros = self._window_samples - len(samples) if self._window_samples else self._flush
        return np.pad(samples, (0, zeros))

    def _features(self, front_end: FixedFrontEnd, copies: list[Samples]) -> list[np.ndarray]:
        """A batch of one utterance, so that no rounding depends on when it was first needed."""
        longest = max(map(len, copies))
        is_long = longest > _LONG_SECONDS * self._rate
        if is_long and len(copies) > 1:  # One speed at a time, to bound the memory.
            return [self._features(front_end, [each])[0] for each in copies]
        length = bucket_for(longest, self._rate, per_octave=2 if is_long else 1)
        output: Seq = self._apply(front_end.features, pad_rows(copies, len(copies), length))
        rows = zip(np.asarray(output.values), np.asarray(output.segments), strict=True)
        return [
            values[valid != 0].clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
            for values, valid in rows
        ]


def vary_edges(
    samples: Samples, sample_rate: int, *, share: float, rng: np.random.Generator
) -> Samples:
    """With a chance of `share`, cut off or soften the quiet at each end.

    Push-to-talk and noise gates do that to live audio.
    """
    if (sound := find_sound(samples, sample_rate)) is None:
        return samples

    def varied(quiet: np.ndarray) -> np.ndarray:
        draw, decibels = rng.random(), rng.uniform(0, _MOST_GATED_DECIBELS)
        if draw >= share:
            return quiet
        return quiet[:0] if draw < share / 2 else quiet * 0.1 ** (decibels / 20)

    before, middle, after = np.split(samples, sound)
    return np.concatenate([varied(before), middle, varied(after)])


def _length_at(num_samples: np.ndarray, speed: float) -> np.ndarray:
    return np.floor(num_samples / speed + 0.5).astype(np.int32)
