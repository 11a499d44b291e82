"""Recordings of any length to streams of CTC log-probabilities."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sonant.audio.loudness import find_silence, measure_levels
from sonant.audio.recording import Recording
from sonant.batching import group_by_size, map_padded, prefetch
from sonant.core import Seq
from sonant.core.arrays import widened
from sonant.core.compiler import jit
from sonant.errors import AudioError
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.models import Network
from sonant.nn.prepared import prepared
from sonant.recognition.long_audio import WINDOW_SECONDS, Piece, cut_into_pieces, find_seam
from sonant.records import Progress, no_progress

# A CPU is busy enough with one clip, and more at once only fall out of its caches.
_CPU_BATCH_SECONDS = 4.0
_ACCELERATOR_BATCH_SECONDS = 200.0
# Clips are sorted into batches within this many batches' worth of audio.
_LOOKAHEAD_BATCHES = 16
# A network with fewer weights than this computes padding in less time than it compiles a shape.
# So does any on the native kernels, which skip padding.
_SMALL_NETWORK = 5_000_000
_IMPOSSIBLE = -30.0


class Frames(NamedTuple):
    """The next frames of a recording, its levels in them, and the `seconds` read so far."""

    log_probs: Float[np.ndarray, "frames tokens"]
    levels: Float[np.ndarray, "frames parts"]
    seconds: float

    def part(self, frames: slice) -> "Frames":
        return Frames(self.log_probs[frames], self.levels[frames], self.seconds)


class Job(NamedTuple):
    """A piece of the recording of that number, and what the network made of it."""

    number: int
    recording: Recording
    piece: Piece | AudioError
    log_probs: np.ndarray = np.zeros((0, 0))


class AcousticModel:
    """A compiled network, with the batching and windows around it."""

    def __init__(
        self, network: Network, blank: int, batch_seconds: float | None, precision: Precision
    ) -> None:
        self._network = prepared(network, precision)  # Unless `load` has, as it read.
        self._blank, self._stride = blank, network.window.stride
        self.sample_rate = network.config.sample_rate
        self.frame_seconds = self._stride / self.sample_rate
        self.lag_frames: int = getattr(network.config, "lag_frames", 0)
        on_cpu = jax.default_backend() == "cpu"
        seconds = batch_seconds or (_CPU_BATCH_SECONDS if on_cpu else _ACCELERATOR_BATCH_SECONDS)
        self._batch_samples = round(seconds * self.sample_rate)
        native = isinstance(self._network.head.weight, PackedWeights)
        small = sum(leaf.size for leaf in jax.tree.leaves(network)) < _SMALL_NETWORK
        # The ladder has rungs at the lengths of a window, and of the longest whole recording.
        self._shortest = self.sample_rate * WINDOW_SECONDS // (4 if small else 16)
        self._per_octave = 1 if small or native else 4
        self._compiled = jit(_log_probs if native or precision == "float32" else _in_bfloat16)

    def hear(
        self,
        recordings: Iterable[Recording],
        *,
        mute_silence: bool = True,
        progress: Progress = no_progress,
    ) -> Iterator[tuple[Recording, Iterator[Frames]]]:
        """Each recording with its frames, which must be read in turn.

        A recording's `AudioError` is raised by its frames, and the rest go on.

        Args:
            recordings: They are read ahead, in a thread, and share batches.
            mute_silence: Make long silence blank. A model normalises it to the level of speech,
                and may hear words in it.
            progress: Told the seconds done of each long recording.
        """
        for _, group in groupby(self._results(recordings), attrgetter("number")):
            first = next(jobs := iter(group))
            frames = self._joined(chain([first], jobs), mute_silence)
            is_long = isinstance(first.piece, Piece) and not first.piece.is_last
            yield (
                first.recording,
                _watched(frames, first.recording, progress) if is_long else frames,
            )

    def hear_one(self, recording: Recording, progress: Progress = no_progress) -> Iterator[Frames]:
        for _, frames in self.hear([recording], progress=progress):
            yield from frames

    def log_probs(self, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Those of each waveform, heard whole."""
        return map_padded(
            partial(self._compiled, self._network),
            waveforms,
            batch_length=self._batch_samples,
            shortest=self._shortest,
            per_octave=self._per_octave,
        )

    def frames(
        self, samples: np.ndarray, log_probs: np.ndarray, start: int, *, mute_silence: bool
    ) -> Frames:
        """Those of some samples, of which the first is number `start` of their recording."""
        framed = samples, self.sample_rate, self._stride, len(log_probs)
        if mute_silence:
            self.mute(log_probs, find_silence(*framed))
        return Frames(log_probs, measure_levels(*framed), (start + len(samples)) / self.sample_rate)

    def mute(self, log_probs: np.ndarray, frames: np.ndarray | slice) -> None:
        """Make some frames blank."""
        log_probs[frames] = _IMPOSSIBLE
        log_probs[frames, self._blank] = 0

    def _pieces(self, recording: Recording) -> Iterator[Piece]:
        return cut_into_pieces(recording.blocks(), self.sample_rate, self._stride)

    def _stands_alone(self, piece: Piece) -> bool:
        """Whether a piece can be heard without those before it, and so in any batch."""
        return True

    def _jobs(self, recordings: Iterable[Recording]) -> Iterator[Job]:
        for number, recording in enumerate(recordings):
            try:
                for piece in self._pieces(recording):
                    yield Job(number, recording, piece)
            except AudioError as error:
                yield Job(number, recording, error)

    def _results(self, recordings: Iterable[Recording]) -> Iterator[Job]:
        ahead = group_by_size(
            self._jobs(recordings),
            lambda job: len(job.piece.samples) if isinstance(job.piece, Piece) else 0,
            _LOOKAHEAD_BATCHES * self._batch_samples,
        )
        for chunk in prefetch(ahead, depth=1):
            waveforms = {
                index: job.piece.samples
                for index, job in enumerate(chunk)
                if isinstance(job.piece, Piece) and self._stands_alone(job.piece)
            }
            outputs = dict(zip(waveforms, self.log_probs(list(waveforms.values())), strict=True))
            for index, job in enumerate(chunk):
                yield job._replace(log_probs=outputs.pop(index, job.log_probs))

    def _joined(self, jobs: Iterable[Job], mute_silence: bool) -> Iterator[Frames]:
        earlier, earlier_start, done = None, 0, 0
        for _, _, piece, log_probs in jobs:
            if isinstance(piece, AudioError):
                raise piece
            frames = self.frames(piece.samples, log_probs, piece.start, mute_silence=mute_silence)
            start = piece.start // self._stride
            if earlier is not None:
                shared = earlier.log_probs[start - earlier_start :]
                seam = start + find_seam(shared, log_probs[: len(shared)], self._blank)
                yield earlier.part(slice(done - earlier_start, seam - earlier_start))
                done = seam
            if piece.is_last:
                yield frames.part(slice(done - start, None))
            earlier, earlier_start = frames, start


def _watched(
    frames: Iterator[Frames], recording: Recording, progress: Progress
) -> Iterator[Frames]:
    stage, total = f"Seconds of {Path(recording.path or 'audio').name}", recording.stated_seconds()
    for each in frames:
        progress(stage, round(each.seconds), round(max(total or 0, each.seconds)))
        yield each


def _log_probs(network: Network, waveforms: Seq) -> Seq:
    return network(waveforms).map(jax.nn.log_softmax)


def _in_bfloat16(network: Network, waveforms: Seq) -> Seq:
    """Without the native kernels: layers compute in the dtype that they are given."""
    features = network.features(waveforms).map(lambda values: values.astype("bfloat16"))
    return network.classify(features).map(lambda logits: jax.nn.log_softmax(widened(logits)))
