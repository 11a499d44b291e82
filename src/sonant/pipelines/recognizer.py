"""Audio to words."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import cast, get_args

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from sonant.audio import convert_samples, read_audio
from sonant.batching import chunks, map_padded, prefetch
from sonant.core import Seq
from sonant.core.arrays import widened
from sonant.core.compiler import jit, keep_compiled_programs
from sonant.decode import greedy_words
from sonant.errors import AudioError, UsageError
from sonant.kernels.panels import Panels, Precision
from sonant.models import Network
from sonant.nn.prepared import prepared, why_not_native
from sonant.pipelines.defaults import DEFAULT_MODEL
from sonant.pipelines.long_audio import cut_into_pieces
from sonant.pipelines.recordings import read_recordings
from sonant.records import Transcript, Utterance
from sonant.store import StoredModel, load_model

Audio = str | os.PathLike[str] | ArrayLike

# A CPU is busy enough with one clip, and more at once only fall out of its caches.
_CPU_BATCH_SECONDS = 4.0
_ACCELERATOR_BATCH_SECONDS = 200.0
_MAX_BATCH_SECONDS = 100_000
# Clips are sorted into batches within this many batches' worth of audio.
_LOOKAHEAD_BATCHES = 16
# A network with fewer weights than this computes padding in less time than it compiles a shape.
# So does any on the native kernels, which skip padding.
_SMALL_NETWORK = 5_000_000


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    precision: str = "float32",
    batch_seconds: float | None = None,
) -> "Recognizer":
    """Load a recogniser.

    Args:
        model: A hub id, a Transformers folder, a Sonant model folder or a run folder.
        precision: "float32", "bfloat16" or, on a CPU, "int8": that of the large matrix products.
        batch_seconds: The audio computed at once, padding included. It changes speed and memory,
            and not the result. The default follows the device.

    Raises:
        ModelError: The model cannot be found, or is not one that Sonant can run.
    """
    if precision not in get_args(Precision):
        raise UsageError(f"The precision must be float32, bfloat16 or int8, not {precision!r}.")
    if batch_seconds is not None and not 0 < batch_seconds <= _MAX_BATCH_SECONDS:
        raise UsageError(
            f"batch_seconds must be above 0 and up to {_MAX_BATCH_SECONDS:,}, not {batch_seconds}."
        )
    known = cast(Precision, precision)
    keep_compiled_programs()
    _check_available(known)
    return Recognizer(load_model(model, partial(prepared, precision=known)), batch_seconds, known)


class Recognizer:
    """A CTC model that is ready to use. Make one with `sonant.load`.

    Attributes:
        vocabulary: The tokens that `log_probs` scores.
        normalizer: Puts a text in the form that the model writes.
        sample_rate: The rate that audio is resampled to.
        frame_seconds: The time between frames of `log_probs`.
    """

    def __init__(
        self,
        model: StoredModel,
        batch_seconds: float | None = None,
        precision: Precision = "float32",
    ) -> None:
        _check_available(precision)
        network, self.vocabulary, self.normalizer = model
        self._network = prepared(network, precision)  # Unless `load` has, as it read.
        self.sample_rate = network.config.sample_rate
        self.frame_seconds = network.window.stride / self.sample_rate
        on_cpu = jax.default_backend() == "cpu"
        seconds = batch_seconds or (_CPU_BATCH_SECONDS if on_cpu else _ACCELERATOR_BATCH_SECONDS)
        self._batch_samples = round(seconds * self.sample_rate)
        native = isinstance(self._network.head.weight, Panels)
        small = sum(leaf.size for leaf in jax.tree.leaves(network)) < _SMALL_NETWORK
        self._shortest = self.sample_rate * (4 if small else 1)
        self._per_octave = 1 if small or native else 4
        self._compiled = jit(_log_probs if native or precision == "float32" else _in_bfloat16)

    def transcribe(self, audio: Audio, *, sample_rate: int | None = None) -> Transcript:
        """The words of a file, or of an array of samples at `sample_rate`.

        Raises:
            AudioError: The audio cannot be read.
        """
        samples = self._samples(audio, sample_rate)
        path = audio if isinstance(audio, str | os.PathLike) else None
        return self._transcript(path, samples, self._run([samples])[0])

    def transcribe_all(
        self, recordings: Iterable[str | os.PathLike[str] | Utterance]
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe many files in batches, reading ahead, and yield results in input order.

        A file that cannot be read yields its error, and the rest go on. The word times of an
        `Utterance` with an offset count from the start of its file.
        """
        if isinstance(recordings, str | os.PathLike):
            raise UsageError("transcribe_all takes a list of files. For one file, use transcribe.")
        ahead = chunks(
            read_recordings(map(_as_utterance, recordings), self.sample_rate),
            lambda item: 0 if isinstance(item[1], AudioError) else len(item[1]),
            _LOOKAHEAD_BATCHES * self._batch_samples,
        )
        for chunk in prefetch(ahead, depth=1):
            readable = [samples for _, samples in chunk if not isinstance(samples, AudioError)]
            log_probs = iter(self._run(readable))
            for utterance, samples in chunk:
                if isinstance(samples, AudioError):
                    yield samples
                else:
                    yield self._transcript(
                        utterance.audio, samples, next(log_probs), utterance.offset or 0
                    )

    def log_probs(
        self, audio: Sequence[Audio], *, sample_rate: int | None = None
    ) -> list[Float[np.ndarray, "frames tokens"]]:
        """The log-probabilities of each file, or of each array of samples at `sample_rate`."""
        if not isinstance(audio, list | tuple):
            raise UsageError("log_probs takes a list of recordings. For one, pass [recording].")
        return self._run([self._samples(each, sample_rate) for each in audio])

    def _samples(self, audio: Audio, sample_rate: int | None) -> np.ndarray:
        if isinstance(audio, str | os.PathLike):
            return read_audio(audio, self.sample_rate)
        listed = audio if isinstance(audio, list | tuple) else [audio]
        if any(isinstance(each, str | os.PathLike | Utterance) for each in listed[:1]):
            raise UsageError("For several files, or for an Utterance, use transcribe_all.")
        return convert_samples(audio, sample_rate, self.sample_rate)

    def _run(self, waveforms: list[np.ndarray]) -> list[np.ndarray]:
        cuts = [cut_into_pieces(len(w), self.sample_rate, self._network.window) for w in waveforms]
        outputs = iter(
            map_padded(
                partial(self._compiled, self._network),
                [w[piece.samples] for w, cut in zip(waveforms, cuts, strict=True) for piece in cut],
                batch_length=self._batch_samples,
                shortest=self._shortest,
                per_octave=self._per_octave,
            )
        )
        return [np.concatenate([next(outputs)[piece.frames] for piece in cut]) for cut in cuts]

    def _transcript(
        self,
        path: str | os.PathLike[str] | None,
        samples: np.ndarray,
        log_probs: np.ndarray,
        offset: float = 0,
    ) -> Transcript:
        duration = len(samples) / self.sample_rate
        words = greedy_words(log_probs, self.vocabulary, self.frame_seconds, duration, offset)
        audio = None if path is None else str(Path(path).parent.resolve() / Path(path).name)
        return Transcript(audio, duration, " ".join(word.word for word in words), words)


def _check_available(precision: Precision) -> None:
    if precision == "int8" and (reason := why_not_native()):
        raise UsageError(f"Use bfloat16 or float32. int8 is not available, because {reason}.")


def _as_utterance(recording: object) -> Utterance:
    if isinstance(recording, str | os.PathLike):
        return Utterance(os.fspath(recording), Path(recording))
    if not isinstance(recording, Utterance):
        raise UsageError("transcribe_all takes paths or Utterances. For an array, use transcribe.")
    return recording


def _log_probs(network: Network, waveforms: Seq) -> Seq:
    return network(waveforms).map(jax.nn.log_softmax)


def _in_bfloat16(network: Network, waveforms: Seq) -> Seq:
    """Without the native kernels: layers compute in the dtype that they are given."""
    features = network.features(waveforms).map(lambda values: values.astype("bfloat16"))
    return network.classify(features).map(lambda logits: jax.nn.log_softmax(widened(logits)))
