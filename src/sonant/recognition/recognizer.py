"""`Recognizer`, the public face of a loaded model. Its transcriber does the work."""

import dataclasses
import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from msgspec.structs import replace

from sonant.audio.arrays import is_list_of_recordings
from sonant.audio.given import as_given
from sonant.audio.options import check_rate
from sonant.audio.recording import Audio, AudioSelection, Recording
from sonant.catalog import DEFAULT_RECOGNIZER, choose_model, default_aligner, variable_hint
from sonant.corpus.plain_text import TextToAlign
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import (
    DecodeOptions,
    Task,
    check_language,
    check_prompting,
    language_code,
)
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError, ModelError, UsageError, warn
from sonant.kernels import library
from sonant.kernels.matmul import Precision
from sonant.models.family import Family, family_of
from sonant.nn.inference import why_not_native
from sonant.recognition.alignment import align_recording, as_text_to_align
from sonant.recognition.attention import attention_transcriber
from sonant.recognition.clip_export import ClipFolder, ClipOptions
from sonant.recognition.ctc import CtcTranscriber
from sonant.recognition.embeddings import Embedder
from sonant.recognition.phrases import PhraseStream
from sonant.recognition.seq2seq.transcriber import Seq2SeqTranscriber
from sonant.recognition.stream import Stream, Streamer, check_pause
from sonant.recognition.transcriber import Decoded, Emitter, Transcriber, Tunable, join_each
from sonant.recognition.transcripts import SegmentLimits, find_segments, make_transcripts
from sonant.recognition.transducer import TransducerTranscriber
from sonant.records import Alignment, Progress, Segment, Transcript, Utterance, no_progress
from sonant.reports.page import check_report, describe_options
from sonant.store import Pretrained, StoredModel
from sonant.store.locate import headless_error
from sonant.text import Normalizer, Vocabulary
from sonant.text.languages import parse_language

_ONE_ARRAY = "a recording gives one array of frames"
# By `Head.kind`.
TRANSCRIBERS: dict[str, Callable[..., Transcriber]] = {
    "ctc": CtcTranscriber,
    "transducer": TransducerTranscriber,
    "seq2seq": Seq2SeqTranscriber,
    "attention": attention_transcriber,
}


class Recognizer:
    """A model that is ready to use. Make one with `sonant.load`.

    One that was only pretrained has `embed` and `codes`. All that needs a trained head then raises
    `ModelError`.

    All that reads audio takes `channels`, which is "mix" or the number of one channel, and `track`,
    which is the number or the language of a file's audio track. Numbers count from 0. To
    transcribe, `channels` may also be "split": each is transcribed apart, and they merge by time.
    To transcribe or align only a part, give its `start` and `end`. Times still count from the start
    of the file. Bytes, or a file that is open to read them, can stand for a path.

    Attributes:
        sample_rate: The rate that audio is resampled to.
        frame_seconds: The time between frames of `log_probs`, `embed` and `codes`.
        options: How it decodes, as given to `sonant.load`.
        languages: The ISO 639-1 codes that `language` takes, or none if the model does not tell.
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
        languages: tuple[str, ...] = (),
        load_aligner: Callable[[str], "Recognizer"] | None = None,
        load_unpacked: Callable[[], Pretrained] | None = None,
    ) -> None:
        """`languages` stand in for those that the model's files do not list. If no model was
        named, `load_aligner` loads the default of `align`, by its name. If it is packed for the
        kernels, `load_unpacked` gives it as it is stored.
        """
        model = Pretrained(model.network, model) if isinstance(model, StoredModel) else model
        network = model.network
        self.sample_rate = network.config.sample_rate
        self.frame_seconds = network.window.stride / self.sample_rate
        family, options = family_of(network.config), options or DecodeOptions()
        head = family.head(network.config)
        self.languages = head.languages or languages
        self._prompting = {"is_prompted": head.kind == "seq2seq", "translates": head.translates}
        vad = family.uses_vad if options.vad is None else options.vad
        self.options = dataclasses.replace(options, vad=vad)
        self._load_aligner = load_aligner and functools.cache(load_aligner)
        self._name, self._embedder = name, Embedder(network, model.pretraining_head, batch_seconds)
        self._load_unpacked = load_unpacked or functools.partial(Pretrained._make, model)
        self._transcriber = None
        self._loaded_with = {"precision": choose_precision(family, precision), "lm": lm and lm.path}
        if model.recognizer:
            self._transcriber = TRANSCRIBERS[head.kind](
                model.recognizer,
                head=head._replace(languages=self.languages),
                precision=choose_precision(family, precision),
                batch_seconds=batch_seconds,
                lm=lm,
            )
            self._limits = SegmentLimits.of(self.vocabulary)
            self._for_call()

    @functools.cached_property
    def stored(self) -> Pretrained:
        """All its parts in float32, whatever its precision. They are read on first use."""
        return self._load_unpacked()

    @property
    def network(self) -> Any:
        """Its Equinox module, from waveforms to frames, to train or to build on."""
        return self.stored.network

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokens that the model writes, and that `log_probs` scores."""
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
        start: float | str | None = None,
        end: float | str | None = None,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
        task: Task | None = None,
        prompt: str | None = None,
        fallback: bool | None = None,
    ) -> Transcript:
        """The words of a file of any length, or of an array of samples at `sample_rate`.

        `language` and the options after it replace those of `sonant.load`, for this call.

        Raises:
            AudioError: The audio cannot be read.
        """
        options = self._for_call(
            language=language,
            hotwords=hotwords,
            vad=vad,
            task=task,
            prompt=prompt,
            fallback=fallback,
        )
        selection = self._to_transcribe(channels, track, start, end)
        recordings = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)
        return self._transcript(recordings, options)

    def transcribe_segments(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
        task: Task | None = None,
        prompt: str | None = None,
        fallback: bool | None = None,
    ) -> Iterator[Segment]:
        """The `segments` of `transcribe`, each as soon as it is known. Each has its `words`.

        Those of split channels are known only at the end, since a channel may be a copy of another.

        Raises:
            AudioError: The audio cannot be read. It comes in place of the next segment.
        """
        options = self._for_call(
            language=language,
            hotwords=hotwords,
            vad=vad,
            task=task,
            prompt=prompt,
            fallback=fallback,
        )
        selection = self._to_transcribe(channels, track, start, end)
        recordings = selection.open(audio, array_rate=sample_rate, sample_rate=self.sample_rate)

        def segments() -> Iterator[Segment]:
            if selection.channels == "split":
                yield from self._transcript(recordings, options).segments
                return
            for _, passages in self._head().passages(recordings, options, no_progress):
                yield from find_segments(passages, self._limits)

        return segments()

    def transcribe_all(
        self,
        recordings: Iterable[Audio | Utterance],
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
        task: Task | None = None,
        prompt: str | None = None,
        fallback: bool | None = None,
        progress: Progress = no_progress,
        on_segment: Callable[[Segment], None] | None = None,
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe many files, or arrays at `sample_rate`, in batches. Results come in order.

        One that cannot be read yields its error, and the rest go on. The word times of an
        `Utterance` with an offset count from the start of its file, and its own channel, track and
        language come before those given here. `progress` is told the seconds done of each long
        recording, and `on_segment` each segment of the next result as soon as it is known.
        """
        is_one = isinstance(recordings, str | os.PathLike | bytes | bytearray)
        # A file that is open as text yields lines, which may be paths.
        is_one |= isinstance(recordings, io.RawIOBase | io.BufferedIOBase)
        if is_one or _holds_samples(recordings):
            raise UsageError("transcribe_all takes a list of recordings. For one, use transcribe.")
        options = self._for_call(
            language=language,
            hotwords=hotwords,
            vad=vad,
            task=task,
            prompt=prompt,
            fallback=fallback,
        )
        selection = self._to_transcribe(channels, track, start, end)

        opened = self._open_all(self._with_language_codes(recordings), sample_rate, selection)
        results = self._head().passages(opened, options, progress)
        is_split = selection.channels == "split"
        if on_segment and not is_split:
            results = ((each, self._announce(found, on_segment)) for each, found in results)
        for result in make_transcripts(join_each(results, options.n_best), self._limits):
            if on_segment and is_split and isinstance(result, Transcript):
                for segment in result.segments:
                    on_segment(segment)
            yield result

    def stream(
        self,
        *,
        sample_rate: int | None = None,
        pause_seconds: float = PAUSE_SECONDS,
        language: str | None = None,
        hotwords: Sequence[str] | None = None,
        vad: bool | None = None,
        task: Task | None = None,
        prompt: str | None = None,
        fallback: bool | None = None,
    ) -> Stream:
        """Begin a live recording, of which samples at `sample_rate` will be pushed.

        A phrase ends after `pause_seconds` without speech. With Parakeet, Whisper or `vad`, its
        final is what `transcribe` gives for that phrase. Otherwise a streaming model gives the
        words and times of `transcribe`, and any other runs on a sliding window.
        """
        rate, head = check_rate(sample_rate, "sample_rate"), self._head()
        check_pause(pause_seconds)
        options = self._for_call(
            language=language,
            hotwords=hotwords,
            vad=vad,
            task=task,
            prompt=prompt,
            fallback=fallback,
        )
        if isinstance(head, Streamer) and head.streams_frames(options):
            return head.stream(options, sample_rate=rate, pause_seconds=pause_seconds)
        return PhraseStream(
            head,
            options,
            sample_rate=rate,
            model_rate=self.sample_rate,
            pause_seconds=pause_seconds,
        )

    def align(
        self,
        audio: Audio,
        text: str | os.PathLike[str] | TextToAlign,
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        language: str | None = None,
        clips: str | os.PathLike[str] | None = None,
        speaker: str | None = None,
        clip_rate: int | None = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        min_confidence: float | None = None,
        report: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> Alignment:
        """Time each whitespace-separated word of `text`, which need not be quite what is said.

        If `sonant.load` was given no model, English is aligned with wav2vec2.

        Args:
            audio: A file of any length, or an array of samples at `sample_rate`.
            text: As typed, with case, punctuation and digits; or SRT, WebVTT, ASS or LRC, which
                `sonant.format_words` then writes with new times. A `pathlib.Path` is read.
            language: That of the text and the speech.
            clips: A folder to add a clip of each sentence to, with a manifest for training.
            speaker: That of the clips. By default, the name in the latest label of the text.
            clip_rate: Their sample rate. By default, that of the audio.
            min_seconds, max_seconds: The limits on their length: by default, 0.5 and 15.
            min_confidence: The least mean confidence of a clip's words.
            report: An HTML file to write, which plays the audio and shows the differences.
            progress: Called with the stage, the seconds of audio done, and their total.

        Raises:
            AudioError: The audio cannot be read.
            AlignmentError: The text is empty, or far too long for the audio.
            CorpusError: The subtitles are broken.
        """
        selection = AudioSelection.parse(channels, track, start, end)
        selection.refuse_split("a text is aligned to one waveform")
        cutting = ClipOptions.of(
            clips,
            speaker=speaker,
            clip_rate=clip_rate,
            min_seconds=min_seconds,
            max_seconds=max_seconds,
            min_confidence=min_confidence,
        )
        language = self.options.language if language is None else language_code(language)
        script, aligner = as_text_to_align(text), self
        page = None if report is None else check_report(Path(report), "Alignment report")
        if self._load_aligner and (name := default_aligner(language)) != DEFAULT_RECOGNIZER:
            aligner = self._load_aligner(str(choose_model(None, name)))
        options = aligner._for_call(language=language, task=self.options.task and "transcribe")
        opened = functools.partial(selection.open, as_given(audio), array_rate=sample_rate)
        [recording], folder = opened(sample_rate=aligner.sample_rate), None
        if clips is not None:
            rate = clip_rate or round(sample_rate or 0) or recording.source_rate()
            folder = ClipFolder(Path(clips), opened(sample_rate=rate)[0], cutting)
        return align_recording(
            aligner._head(),
            recording,
            script,
            options=options,
            clips=folder,
            report=page,
            facts=aligner.describe(language=language, start=start, end=end),
            progress=progress,
        )

    def log_probs(
        self,
        audio: Sequence[Audio],
        *,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> list[Float[np.ndarray, "frames tokens"]]:
        """The log-probabilities of each file, or of each array of samples at `sample_rate`.

        Raises:
            ModelError: The model has no CTC head.
        """
        if not _is_batch(audio):
            raise UsageError("log_probs takes a list of recordings. For one, pass [recording].")
        recordings = self._to_frames(audio, sample_rate, AudioSelection.parse(channels, track))
        emitted = self.emitter("log_probs").emissions(recordings, raw=True)
        return [np.concatenate([each.log_probs for each in frames]) for _, frames in emitted]

    def embed(
        self,
        audio: Audio | Sequence[Audio],
        *,
        layer: int | Sequence[int] = -1,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> Float[np.ndarray, "*layers frames size"] | list[np.ndarray]:
        """The features of each frame of a file of any length, or of an array at `sample_rate`.

        A list of recordings gives a list of results. `layer` counts the encoder's layers from 1,
        with 0 for its input and -1 for its output. A list of layers adds a first axis for them.
        """
        recordings = self._to_frames(audio, sample_rate, AudioSelection.parse(channels, track))
        results = list(map(_unless_failed, self._embedder.embed(recordings, layer)))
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
        results = list(map(_unless_failed, self._embedder.codes(recordings)))
        return results if _is_batch(audio) else results[0]

    def embed_all(
        self,
        recordings: Iterable[Audio | Utterance],
        *,
        layer: int | Sequence[int] = -1,
        codes: bool = False,
        sample_rate: int | None = None,
        channels: int | str = "mix",
        track: int | str | None = None,
    ) -> Iterator[np.ndarray | AudioError]:
        """What `embed`, or `codes`, gives for each in turn. One that fails yields its error."""
        if isinstance(recordings, str | os.PathLike) or _holds_samples(recordings):
            raise UsageError("embed_all takes a list of recordings. For one, use embed.")
        selection = AudioSelection.parse(channels, track).refuse_split(_ONE_ARRAY)
        opened = self._open_all(recordings, sample_rate, selection)
        return self._embedder.codes(opened) if codes else self._embedder.embed(opened, layer)

    def describe(self, **call: object) -> dict[str, str]:
        """What a report says of the model, and of its options with those of a call."""
        options = dataclasses.asdict(self.options)
        own = {**self._loaded_with, **options.pop("weights"), **options}
        usual = dataclasses.asdict(DecodeOptions())
        given = {name: x for name, x in own.items() if x != usual.get(name)}
        return {"Model": self._name, "Options": describe_options(given, call)}

    def check_options(self, **options: Any) -> None:
        """Raise the `UsageError` that a call with these options, such as `language`, would."""
        self._for_call(**options)

    def warm_up(self, waveforms: Sequence[np.ndarray]) -> None:
        """Compile the programs that a batch of these arrays needs, ahead of the first request."""
        recordings = (Recording(each.astype(np.float32), self.sample_rate) for each in waveforms)
        list(self._head().transcribe(recordings, self._for_call(vad=False), no_progress))

    def emitter(self, purpose: str) -> Emitter:
        """The transcriber, for a `purpose` that needs the scores of every frame."""
        if not isinstance(head := self._head(), Emitter):
            raise ModelError(
                f"{purpose} needs a model with a CTC head, and {self._name} has none. Load one, as "
                'with sonant.load("wav2vec2") or sonant.load("parakeet-ctc").'
                + variable_hint(self._name)
            )
        return head

    def tunable(self) -> Tunable:
        """The transcriber, for finding the weights of a language model."""
        if not isinstance(head := self._head(), Tunable):
            raise ModelError(f"--tune-lm does not work with {self._name}.")
        return head

    def _head(self) -> Transcriber:
        if self._transcriber is None:
            raise headless_error(self._name)
        return self._transcriber

    def _for_call(self, **arguments: Any) -> DecodeOptions:
        given = {name: value for name, value in arguments.items() if value is not None}
        options = dataclasses.replace(self.options, **given)
        head = self._head()
        check_language(options.language, self.languages, self._name)
        check_prompting(options, self._name, **self._prompting)
        head.prepare(options)
        return options

    def _with_language_codes(
        self, recordings: Iterable[Audio | Utterance]
    ) -> Iterator[Audio | Utterance]:
        """An utterance's language is a fact and no request, so one that is lacking only warns."""
        codes: dict[str, str] = {}
        for utterance in recordings:
            if (
                isinstance(utterance, Utterance)
                and (label := utterance.language)
                and self.languages
            ):
                if label not in codes:
                    codes[label] = parse_language(label) or label
                    if codes[label] not in self.languages:
                        warn(
                            f"{self._name} lacks the language {label}, so its text for "
                            f"{utterance.id} and any others in it will be wrong. It has "
                            f"{', '.join(self.languages)}."
                        )
                utterance = replace(utterance, language=codes[label])
            yield utterance

    def _open_all(
        self, inputs: Iterable[Audio | Utterance], rate: int | None, selection: AudioSelection
    ) -> Iterator[Recording]:
        """One that cannot be opened raises its error when it is read, in its turn."""
        for each in inputs:
            try:
                if isinstance(each, Utterance):
                    yield from selection.open_utterance(each, self.sample_rate)
                else:
                    yield from selection.open(each, array_rate=rate, sample_rate=self.sample_rate)
            except AudioError as error:
                yield Recording(error, self.sample_rate)

    def _transcript(self, recordings: Sequence[Recording], options: DecodeOptions) -> Transcript:
        decoded = self._head().transcribe(recordings, options, no_progress)
        [result] = make_transcripts(decoded, self._limits)
        if isinstance(result, AudioError):
            raise result
        return result

    def _announce(
        self, passages: Iterator[Decoded], on_segment: Callable[[Segment], None]
    ) -> Iterator[Decoded]:
        """The same passages, once `on_segment` has had each of their segments."""
        watched, kept = tee(passages)
        for segment in find_segments(watched, self._limits):
            on_segment(segment)
        yield from kept

    def _to_transcribe(self, *arguments: object) -> AudioSelection:
        selection = AudioSelection.parse(*arguments)
        if self.options.n_best > 1:
            return selection.refuse_split("--n-best lists the texts of one waveform")
        return selection

    def _to_frames(
        self, audio: Any, rate: int | None, selection: AudioSelection
    ) -> list[Recording]:
        selection.refuse_split(_ONE_ARRAY)
        return [
            selection.open(each, array_rate=rate, sample_rate=self.sample_rate)[0]
            for each in (audio if _is_batch(audio) else [audio])
        ]


def choose_precision(family: Family, asked: Precision | None) -> Precision:
    """By default the family's own, which is for a CPU. An accelerator has no int8."""
    default = family.precision if jax.default_backend() == "cpu" else "float32"
    return available_precision(asked or default)


def available_precision(precision: Precision) -> Precision:
    """Only the native kernels have int8. Without them, float32 is the fastest way on a CPU."""
    if precision != "int8":
        return precision
    if jax.default_backend() != "cpu":
        reason = why_not_native()
        raise UsageError(f"Use bfloat16 or float32. int8 is not available, because {reason}.")
    return precision if library.load_or_warn() else "float32"


def _unless_failed(result: np.ndarray | AudioError) -> np.ndarray:
    if isinstance(result, AudioError):
        raise result
    return result


def _is_batch(audio: object) -> bool:
    return is_list_of_recordings(audio) or (isinstance(audio, list | tuple) and not audio)


def _holds_samples(audio: object) -> bool:
    """Whether it is an array of numbers, which a column of paths is not."""
    return hasattr(audio, "__array__") and np.issubdtype(np.asarray(audio).dtype, np.number)
