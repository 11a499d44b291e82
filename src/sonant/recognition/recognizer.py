"""`Recognizer`, the public face of a loaded model. Its transcriber does the work."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from sonant.audio.arrays import is_list_of_recordings
from sonant.audio.options import check_rate
from sonant.audio.recording import Audio, AudioSelection, Recording
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError, ModelError, UsageError
from sonant.kernels import library
from sonant.kernels.matmul import Precision
from sonant.models import Network
from sonant.models.family import family_of
from sonant.nn.inference import why_not_native
from sonant.recognition.alignment import align_recording
from sonant.recognition.ctc import CtcTranscriber
from sonant.recognition.embeddings import Embedder
from sonant.recognition.stream import Stream, Streamer, check_pause
from sonant.recognition.transcriber import Emitter, Transcriber
from sonant.recognition.transcripts import make_transcripts
from sonant.records import Alignment, Progress, Transcript, Utterance, no_progress
from sonant.store import Pretrained, StoredModel
from sonant.store.locate import headless_error
from sonant.text import Normalizer, Vocabulary

# By `Family.head`.
TRANSCRIBERS: dict[str, Callable[..., Transcriber]] = {"ctc": CtcTranscriber}


class Recognizer:
    """A model that is ready to use. Make one with `sonant.load`.

    One that was only pretrained has `embed` and `codes`. All that needs a trained head then raises
    `ModelError`.

    All that reads audio takes `channels`, which is "mix" or the number of one channel, and `track`,
    which is the number or the language of a file's audio track. Numbers count from 0. To
    transcribe, `channels` may also be "split": each is transcribed apart, and they merge by time.

    Attributes:
        sample_rate: The rate that audio is resampled to.
        frame_seconds: The time between frames of `log_probs`, `embed` and `codes`.
        options: How it decodes, as given to `sonant.load`.
    """

    def __init__(
        self,
        model: StoredModel | Pretrained,
        *,
        precision: Precision | None = None,
        batch_seconds: float | None = None,
        lm: LanguageModel | None = None,
        options: DecodeOptions | None = None,
        name: str = "This model",
    ) -> None:
        model = Pretrained(model.network, model) if isinstance(model, StoredModel) else model
        network = model.network
        self.sample_rate = network.config.sample_rate
        self.frame_seconds = network.window.stride / self.sample_rate
        self.options = options or DecodeOptions()
        self._name, self._embedder = name, Embedder(network, model.pretraining_head)
        self._transcriber = None
        if model.recognizer:
            self._transcriber = TRANSCRIBERS[family_of(network.config).head(network.config).kind](
                model.recognizer,
                precision=choose_precision(network, precision),
                batch_seconds=batch_seconds,
                lm=lm,
            )
            self._transcriber.prepare(self.options)

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokens that `log_probs` scores."""
        return self._head().vocabulary

    @property
    def normalizer(self) -> Normalizer:
        """Puts a text in the form that the model writes."""
        return self._head().normalizer

    def transcribe(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
    ) -> Transcript:
        """The words of a file of any length, or of an array of samples at `sample_rate`.

        `language`, `hotwords` and `vad` replace those of `sonant.load`, for this call.

        Raises:
            AudioError: The audio cannot be read.
        """
        options = self._for_call(language=language, hotwords=hotwords, vad=vad)
        selection = self._to_transcribe(channels, track)
        recordings = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)
        [result] = make_transcripts(self._head().transcribe(recordings, options, no_progress))
        if isinstance(result, AudioError):
            raise result
        return result

    def transcribe_all(
        self,
        recordings: Iterable[str | os.PathLike[str] | Utterance],
        *,
        channels: int | str = "mix",
        track: int | str | None = None,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
        progress: Progress = no_progress,
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe many files in batches, reading ahead, and yield results in input order.

        A file that cannot be read yields its error, and the rest go on. The word times of an
        `Utterance` with an offset count from the start of its file, and its own channel and track
        come before those given here. `progress` is told the seconds done of each long recording.
        """
        if isinstance(recordings, str | os.PathLike):
            raise UsageError("transcribe_all takes a list of files. For one file, use transcribe.")
        options = self._for_call(language=language, hotwords=hotwords, vad=vad)
        selection = self._to_transcribe(channels, track)
        opened = (selection.open_utterance(_as_utterance(e), self.sample_rate) for e in recordings)
        decoded = self._head().transcribe(chain.from_iterable(opened), options, progress)
        yield from make_transcripts(decoded)

    def stream(
        self,
        *,
        sample_rate: int | None = None,
        pause_seconds: float = PAUSE_SECONDS,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
    ) -> Stream:
        """Begin a live recording, of which samples at `sample_rate` will be pushed.

        A streaming model gives the words and times of `transcribe`, and any other runs on a
        sliding window. A phrase ends once no token has come for `pause_seconds`.
        """
        rate, head = check_rate(sample_rate, "sample_rate"), self._head()
        if not isinstance(head, Streamer):
            raise ModelError(f"{self._name} cannot stream. Use transcribe, or another model.")
        check_pause(pause_seconds)
        options = self._for_call(language=language, hotwords=hotwords, vad=vad)
        return head.stream(options, sample_rate=rate, pause_seconds=pause_seconds)

    def align(
        self,
        audio: Audio,
        text: str,
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
        clips: str | os.PathLike[str] | None = None,
        report: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> Alignment:
        """Time each whitespace-separated word of `text`, which need not be quite what is said.

        Args:
            audio: A file of any length, or an array of samples at `sample_rate`.
            text: As typed, with case, punctuation and digits.
            sample_rate: That of an array.
            channels: "mix", or the number of the channel that the text belongs to.
            track: The number or the language of a file's audio track.
            clips: A folder to add sentence-sized clips to, with a manifest for training.
            report: An HTML file to write, which plays the audio and shows the doubtful stretches.
            progress: Called with the stage, the seconds of audio done, and their total.

        Raises:
            AudioError: The audio cannot be read.
            AlignmentError: The text is empty, or far too long for the audio.
        """
        selection = AudioSelection.parse(channels, track).refuse_split(
            "a text is aligned to one waveform"
        )
        [recording] = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)
        model = self.emitter("align")
        return align_recording(
            model, recording, text, clips=clips, report=report, progress=progress
        )

    def log_probs(
        self,
        audio: Sequence[Audio],
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> list[Float[np.ndarray, "frames tokens"]]:
        """The log-probabilities of each file, or of each array of samples at `sample_rate`."""
        if not _is_batch(audio):
            raise UsageError("log_probs takes a list of recordings. For one, pass [recording].")
        recordings = self._to_frames(audio, sample_rate, AudioSelection.parse(channels, track))
        emitted = self.emitter("log_probs").emissions(recordings, raw=True)
        return [np.concatenate([each.log_probs for each in frames]) for _, frames in emitted]

    def embed(
        self,
        audio: Audio | Sequence[Audio],
        *,
        layer: int = -1,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> Float[np.ndarray, "frames size"] | list[Float[np.ndarray, "frames size"]]:
        """The features of each frame of a file of any length, or of an array at `sample_rate`.

        A list of recordings gives a list of results. `layer` counts the encoder's layers from 1,
        with 0 for its input and -1 for its output.
        """
        recordings = self._to_frames(audio, sample_rate, AudioSelection.parse(channels, track))
        results = [self._embedder.embed(each, layer) for each in recordings]
        return results if _is_batch(audio) else results[0]

    def codes(
        self,
        audio: Audio | Sequence[Audio],
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> Int[np.ndarray, "frames groups"] | list[Int[np.ndarray, "frames groups"]]:
        """The discrete units of the same frames: the entry that each group of the codebook chooses.

        Raises:
            ModelError: The model has no quantiser.
        """
        recordings = self._to_frames(audio, sample_rate, AudioSelection.parse(channels, track))
        results = [self._embedder.codes(each) for each in recordings]
        return results if _is_batch(audio) else results[0]

    def warm_up(self, waveforms: Sequence[np.ndarray]) -> None:
        """Compile the programs that a batch of these arrays needs, ahead of the first request."""
        recordings = (Recording(each.astype(np.float32), self.sample_rate) for each in waveforms)
        list(self._head().transcribe(recordings, self.options, no_progress))

    def emitter(self, purpose: str) -> Emitter:
        """The transcriber, for a `purpose` that needs the scores of every frame."""
        if not isinstance(head := self._head(), Emitter):
            raise ModelError(f"{purpose} needs a model with a CTC head, and {self._name} has none.")
        return head

    def _head(self) -> Transcriber:
        if self._transcriber is None:
            raise headless_error(self._name)
        return self._transcriber

    def _for_call(self, **arguments: Any) -> DecodeOptions:
        given = {name: value for name, value in arguments.items() if value is not None}
        options = dataclasses.replace(self.options, **given)
        self._head().prepare(options)
        return options

    def _to_transcribe(self, channels: int | str, track: int | str | None) -> AudioSelection:
        selection = AudioSelection.parse(channels, track)
        if self.options.n_best > 1:
            return selection.refuse_split("--n-best lists the texts of one waveform")
        return selection

    def _to_frames(
        self, audio: Any, rate: int | None, selection: AudioSelection
    ) -> list[Recording]:
        selection.refuse_split("a recording gives one array of frames")
        return [
            selection.open(each, array_rate=rate, sample_rate=self.sample_rate)[0]
            for each in (audio if _is_batch(audio) else [audio])
        ]


def choose_precision(network: Network, asked: Precision | None) -> Precision:
    """By default, that of the network's family."""
    return available_precision(asked or family_of(network.config).precision)


def available_precision(precision: Precision) -> Precision:
    """Only the native kernels have int8. Without them, float32 is the fastest way on a CPU."""
    if precision != "int8":
        return precision
    if jax.default_backend() != "cpu":
        reason = why_not_native()
        raise UsageError(f"Use bfloat16 or float32. int8 is not available, because {reason}.")
    return precision if library.load_or_warn() else "float32"


def _is_batch(audio: object) -> bool:
    return is_list_of_recordings(audio) or (isinstance(audio, list | tuple) and not audio)


def _as_utterance(recording: object) -> Utterance:
    if isinstance(recording, str | os.PathLike):
        return Utterance(os.fspath(recording), Path(recording))
    if not isinstance(recording, Utterance):
        raise UsageError("transcribe_all takes paths or Utterances. For an array, use transcribe.")
    return recording
