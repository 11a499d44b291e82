"""Audio to words."""

import copy
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from sonant.audio.arrays import is_list_of_recordings
from sonant.audio.limits import check_rate
from sonant.audio.recording import Audio, Recording, Selection
from sonant.decode import Timeline, timed_words
from sonant.decode.endpointing import Endpointer, Pace, Phrase
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError, UsageError
from sonant.kernels import library
from sonant.kernels.matmul import Precision
from sonant.models import StreamingNetwork
from sonant.nn.prepared import why_not_native
from sonant.recognition.acoustic import AcousticModel, Frames
from sonant.recognition.alignment import align_recording
from sonant.recognition.causal import CausalModel
from sonant.recognition.decoding import Decoder, Decoding
from sonant.recognition.embeddings import Encoder
from sonant.recognition.sliding import SlidingWindows
from sonant.recognition.stream import Stream, check_pause
from sonant.recognition.transcripts import Decoded, make_transcript
from sonant.records import Alignment, Progress, Transcript, Utterance, no_progress
from sonant.store import Pretrained, StoredModel
from sonant.store.locate import headless_error
from sonant.text import Normalizer, Vocabulary

_MAX_BATCH_SECONDS = 100_000

# With the seconds that they were found in, and the levels of each frame.
_Phrases = tuple[list[Phrase], float, np.ndarray]


class _Ctc(NamedTuple):
    vocabulary: Vocabulary
    normalizer: Normalizer
    acoustic: AcousticModel
    decoder: Decoder


class Recognizer:
    """A model that is ready to use. Make one with `sonant.load`.

    One that was only pretrained has `embed` and `codes`. All that needs a CTC head then raises
    `ModelError`.

    All that reads audio takes `channels`, which is "mix" or the number of one channel, and `track`,
    which is the number or the language of a file's audio track. Numbers count from 0. To
    transcribe, `channels` may also be "split": each is transcribed apart, and they merge by time.

    Attributes:
        sample_rate: The rate that audio is resampled to.
        frame_seconds: The time between frames of `log_probs`, `embed` and `codes`.
    """

    def __init__(
        self,
        model: StoredModel | Pretrained,
        batch_seconds: float | None = None,
        precision: Precision = "float32",
        decoding: Decoding | None = None,
        *,
        name: str = "This model",
    ) -> None:
        precision = _available(precision)
        model = Pretrained(model.network, model) if isinstance(model, StoredModel) else model
        network = model.network
        self._name, self._encoder = name, Encoder(network, model.pretext)
        self.sample_rate = network.config.sample_rate
        self.frame_seconds = network.window.stride / self.sample_rate
        self._head = None
        if model.recognizer:
            _, vocabulary, normalizer = model.recognizer
            options = vocabulary.blank, batch_seconds, precision
            acoustic = (
                CausalModel(network, *options)
                if isinstance(network, StreamingNetwork)
                else AcousticModel(network, *options)
            )
            decoder = Decoder(vocabulary, normalizer, decoding or Decoding())
            self._head = _Ctc(vocabulary, normalizer, acoustic, decoder)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The tokens that `log_probs` scores."""
        return self._ctc.vocabulary

    @cached_property
    def normalizer(self) -> Normalizer:
        """Puts a text in the form that the model writes."""
        return self._ctc.normalizer

    def transcribe(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> Transcript:
        """The words of a file of any length, or of an array of samples at `sample_rate`.

        Raises:
            AudioError: The audio cannot be read.
        """
        selection = self._to_transcribe(channels, track)
        recordings = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)
        [result] = self._transcripts(recordings, no_progress)
        if isinstance(result, AudioError):
            raise result
        return result

    def transcribe_all(
        self,
        recordings: Iterable[str | os.PathLike[str] | Utterance],
        *,
        channels: int | str = "mix",
        track: int | str | None = None,
        progress: Progress = no_progress,
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe many files in batches, reading ahead, and yield results in input order.

        A file that cannot be read yields its error, and the rest go on. The word times of an
        `Utterance` with an offset count from the start of its file, and its own channel and track
        come before those given here. `progress` is told the seconds done of each long recording.
        """
        if isinstance(recordings, str | os.PathLike):
            raise UsageError("transcribe_all takes a list of files. For one file, use transcribe.")
        selection = self._to_transcribe(channels, track)
        opened = (selection.open_utterance(_as_utterance(e), self.sample_rate) for e in recordings)
        yield from self._transcripts(chain.from_iterable(opened), progress)

    def stream(
        self, *, sample_rate: int | None = None, pause_seconds: float = PAUSE_SECONDS
    ) -> Stream:
        """Begin a live recording, of which samples at `sample_rate` will be pushed.

        A streaming model gives the words and times of `transcribe`, and any other is heard in
        sliding windows. A phrase ends once nothing has been written for `pause_seconds`.
        """
        rate, acoustic = check_rate(sample_rate, "sample_rate"), self._ctc.acoustic
        check_pause(pause_seconds)
        engine = acoustic if isinstance(acoustic, CausalModel) else self._sliding
        endpointer = Endpointer(self._ctc.decoder.start, self.vocabulary, self._pace, pause_seconds)
        return Stream(engine, endpointer, rate, self.sample_rate)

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
        selection = Selection.of(channels, track).unsplit("a text is aligned to one waveform")
        [recording] = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)
        model = self._ctc.acoustic, self.vocabulary, self.normalizer
        return align_recording(*model, recording, text, clips, report, progress)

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
        recordings = self._to_frames(audio, sample_rate, Selection.of(channels, track))
        heard = self._ctc.acoustic.hear(recordings, mute_silence=False)
        return [np.concatenate([each.log_probs for each in frames]) for _, frames in heard]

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
        recordings = self._to_frames(audio, sample_rate, Selection.of(channels, track))
        results = [self._encoder.embed(each, layer) for each in recordings]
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
        recordings = self._to_frames(audio, sample_rate, Selection.of(channels, track))
        results = [self._encoder.codes(each) for each in recordings]
        return results if _is_batch(audio) else results[0]

    @property
    def _ctc(self) -> _Ctc:
        if self._head is None:
            raise headless_error(self._name)
        return self._head

    @property
    def _pace(self) -> Pace:
        return Pace(self.frame_seconds, self._ctc.acoustic.lag_frames)

    @cached_property
    def _sliding(self) -> SlidingWindows:
        return SlidingWindows(self._ctc.acoustic, self.vocabulary)

    def _to_transcribe(self, channels: int | str, track: int | str | None) -> Selection:
        selection = Selection.of(channels, track)
        if self._ctc.decoder.n_best > 1:
            return selection.unsplit("--n-best lists the texts of one waveform")
        return selection

    def _to_frames(self, audio: Any, rate: int | None, selection: Selection) -> list[Recording]:
        selection.unsplit("a recording gives one array of frames")
        return [
            selection.open(each, array_rate=rate, sample_rate=self.sample_rate)[0]
            for each in (audio if _is_batch(audio) else [audio])
        ]

    def _tuned(
        self, utterances: Sequence[Utterance], progress: Progress
    ) -> tuple[tuple[float, float, float], Iterator[Transcript | AudioError]]:
        """For `evaluate`: the language model's best weights, and `transcribe_all` with them."""
        if not self._ctc.decoder.has_lm:
            raise UsageError("--tune-lm needs a language model: give --lm.")
        heard: list[tuple[Recording, list[Frames]] | AudioError] = []
        log_probs, references = [], []
        results = self._ctc.acoustic.hear(Recording(each, self.sample_rate) for each in utterances)
        for utterance, (recording, frames) in zip(utterances, results, strict=True):
            try:
                heard.append((recording, kept := list(frames)))
                log_probs.append(np.concatenate([each.log_probs for each in kept]))
                references.append(utterance.text or "")
            except AudioError as error:
                heard.append(error)
            progress("Listening", len(heard), len(utterances))
        progress("Tuning", 0, 1)
        tuned = copy.copy(self)
        tuned._head = self._ctc._replace(decoder=copy.copy(self._ctc.decoder))
        weights = tuned._ctc.decoder.tune(log_probs, references) if log_probs else (0, 0, 0)
        return weights, (
            e if isinstance(e, AudioError) else make_transcript([tuned._decode(*e)]) for e in heard
        )

    def _transcripts(
        self, recordings: Iterable[Recording], progress: Progress
    ) -> Iterator[Transcript | AudioError]:
        heard = self._ctc.acoustic.hear(recordings, progress=progress)
        for recording, frames in heard:
            others = islice(heard, recording.num_split - 1)
            try:
                yield make_transcript(
                    [self._decode(*e) for e in chain([(recording, frames)], others)]
                )
            except AudioError as error:
                deque(others, maxlen=0)  # They are channels of the same file.
                yield error

    def _decode(self, recording: Recording, frames: Iterable[Frames]) -> Decoded:
        decode = self._in_phrases if isinstance(self._ctc.acoustic, CausalModel) else self._whole
        phrases, seconds, levels = decode(frames, recording.offset)
        return Decoded(
            recording=recording,
            seconds=seconds,
            words=tuple(word for phrase in phrases for word in phrase.words),
            alternatives=self._ctc.decoder.alternatives(phrase.hypotheses for phrase in phrases),
            levels=levels[: int(seconds / self.frame_seconds)].ravel(),  # Without a flush's zeros.
        )

    def _whole(self, frames: Iterable[Frames], offset: float) -> _Phrases:
        search, levels = self._ctc.decoder.start(), []
        for each in frames:
            search.push(each.log_probs)
            levels.append(each.levels)
        timeline = Timeline(self.frame_seconds, each.seconds, np.concatenate(levels), offset)
        found = search.hypotheses(self._ctc.decoder.n_best)
        words = timed_words(found[0].spikes, self.vocabulary, timeline)
        return [Phrase(words, found)], each.seconds, timeline.levels

    def _in_phrases(self, frames: Iterable[Frames], offset: float) -> _Phrases:
        """As a stream is decoded."""
        decoder, phrases, levels = self._ctc.decoder, [], []
        options = self.vocabulary, self._pace, PAUSE_SECONDS, offset, decoder.n_best
        endpointer = Endpointer(decoder.start, *options)
        for each in frames:
            phrases += endpointer.push(*each)
            levels.append(each.levels)
        return [*phrases, endpointer.finish()], each.seconds, np.concatenate(levels)


def _is_batch(audio: object) -> bool:
    return is_list_of_recordings(audio) or (isinstance(audio, list | tuple) and not audio)


def _available(precision: Precision) -> Precision:
    """Only the native kernels have int8. Without them, float32 is the fastest way on a CPU."""
    if precision != "int8":
        return precision
    if jax.default_backend() != "cpu":
        reason = why_not_native()
        raise UsageError(f"Use bfloat16 or float32. int8 is not available, because {reason}.")
    return precision if library.load_or_warn() else "float32"


def _as_utterance(recording: object) -> Utterance:
    if isinstance(recording, str | os.PathLike):
        return Utterance(os.fspath(recording), Path(recording))
    if not isinstance(recording, Utterance):
        raise UsageError("transcribe_all takes paths or Utterances. For an array, use transcribe.")
    return recording
