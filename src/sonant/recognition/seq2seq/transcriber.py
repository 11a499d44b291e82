"""Transcribing with an encoder-decoder. `passages` orders the stages from file to words.

No window is told the text of the one before. So windows are decoded in batches, and an error in
one cannot spread to the next.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import cast

import jax

from sonant.audio.chunks import Samples
from sonant.audio.recording import Recording
from sonant.batching.padding import pad_rows
from sonant.core import Seq
from sonant.core.compiler import jit
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions
from sonant.decode.prompts import encode_prompt
from sonant.decode.words import FrameTiming, timed_words
from sonant.errors import UsageError, warn
from sonant.generation.seq2seq import MAX_BEAM, TokenSearch
from sonant.kernels.matmul import PackedWeights, Precision
from sonant.models.family import Head, Seq2SeqNetwork
from sonant.nn.decoder_attention import Memory
from sonant.nn.inference import for_inference
from sonant.recognition import vad
from sonant.recognition.batcher import map_chunks
from sonant.recognition.omissions import Attempt
from sonant.recognition.scheduling import give_way
from sonant.recognition.seq2seq.fallback import Job, WindowDecoder
from sonant.recognition.seq2seq.languages import LanguageDetector
from sonant.recognition.seq2seq.windows import SpeechWindow, fill_windows, on_timeline
from sonant.recognition.transcriber import Decoded, Transcriber
from sonant.records import Progress
from sonant.store import StoredModel
from sonant.store.memory import release_freed_memory

# A step of the token loop reads all the decoder's weights, which then serve this many windows.
# Each window's keys and values take memory, and are read at each step too.
_CPU_BATCH, _ACCELERATOR_BATCH, _LARGEST_BATCH = 3, 16, 32
# A window with no speech counts as this share of one, so that progress is told in long silence.
_EMPTY_SHARE = 0.25


class Seq2SeqTranscriber(Transcriber):
    """A decoder that attends to a fixed window of audio, as Whisper's does to 30 s."""

    def __init__(
        self,
        model: StoredModel,
        *,
        head: Head,
        precision: Precision,
        batch_seconds: float | None,
        lm: LanguageModel | None,
    ) -> None:
        if lm is not None:
            raise UsageError(
                "--lm cannot be honoured: this model's decoder is its own language model. Give "
                "names with --hotword or --prompt, or use --model parakeet."
            )
        _, self.vocabulary, self.normalizer = model
        network = cast(Seq2SeqNetwork, jax.device_put(for_inference(model.network, precision)))
        self.languages, self._rate = head.languages, network.config.sample_rate
        self._format, self._size = network.prompt_format(self.vocabulary), network.window_samples
        self._batch_size = _CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH
        if batch_seconds is not None:
            windows = int(batch_seconds * self._rate / self._size)
            self._batch_size = min(max(windows, 1), _LARGEST_BATCH)
        is_rounded = precision != "float32" and not isinstance(network.head.weight, PackedWeights)
        self._project = partial(jit(partial(_project, in_bfloat16=is_rounded)), network)
        self._encode_prompt = functools.lru_cache(16)(partial(encode_prompt, self.vocabulary))
        self._decoder = partial(
            WindowDecoder,
            encode=self._encode,
            search=TokenSearch(network, self._format, self._batch_size),
            format=self._format,
            vocabulary=self.vocabulary,
            timing=FrameTiming(network.window.stride / self._rate, head.word_edges),
            attention_lag=head.attention_lag,
            sample_rate=self._rate,
        )

    def prepare(self, options: DecodeOptions) -> None:
        for name, value in (("--beam", options.beam or 1), ("--n-best", options.n_best)):
            if value > MAX_BEAM:
                raise UsageError(f"With this model, {name} is at most {MAX_BEAM}, not {value:,}.")
        self._prompt(options)

    def passages(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Iterator[Decoded]]]:
        """Read the audio, fill windows with its speech, decode batches of them, and time words."""
        decoder = self._decoder(options=options, prompt=self._prompt(options))
        detector = LanguageDetector(self._rate)

        def recognize(windows: list[SpeechWindow], owners: list[Recording]) -> list[list[Attempt]]:
            nonlocal detector
            jobs = []
            for window, owner in zip(windows, owners, strict=True):
                detector = detector if window.start else LanguageDetector(self._rate)
                if not window.speech.is_skipped:
                    language = self._language(owner, options)
                    jobs.append(Job(window.speech, language, None if language else detector))
            found = iter(decoder(jobs))
            return [[] if window.speech.is_skipped else next(found) for window in windows]

        if options.vad:
            vad.load_detector()  # If it cannot be had, no reading thread need try.
        for recording, recognized in map_chunks(
            recognize,
            recordings,
            cut=partial(
                fill_windows, sample_rate=self._rate, size=self._size, vad=bool(options.vad)
            ),
            lookahead=self._batch_size * self._size,
            progress=progress,
            cost=lambda window: round(
                self._size * (_EMPTY_SHARE if window.speech.is_skipped else 1)
            ),
        ):
            yield recording, self._time_words(recognized, recording, options)

    def _time_words(
        self,
        recognized: Iterable[tuple[SpeechWindow, list[Attempt]]],
        recording: Recording,
        options: DecodeOptions,
    ) -> Iterator[Decoded]:
        """A passage for each part, and one with no words that accounts for its window's audio.

        The recording's language is the one in which most of it was decoded.
        """
        rate, lengths, name = self._rate, Counter[str](), recording.path or "the audio"
        for window, parts in recognized:
            seconds, num_skipped = window.stop / rate, window.stop - window.start
            for chunk, text, *_ in parts:
                words = timed_words(text.spans, text.timeline._replace(offset=chunk.start / rate))
                words = tuple(on_timeline(words, window, rate, recording.offset))
                if text.is_cut_short and words:
                    warn(
                        f"Speech just after {words[-1].end:.0f} s in {name} "
                        "may be missing: the model's text looped there, or grew too long."
                    )
                lengths[text.language] += len(chunk.samples)
                num_skipped -= len(chunk.samples)
                yield Decoded(seconds, words, text.alternatives)
            language = max(lengths, key=lengths.__getitem__, default=None)
            yield Decoded(
                seconds,
                words=(),
                levels=window.levels,
                skipped_seconds=num_skipped / rate if options.vad else None,
                language=language or self._language(recording, options),
            )

    def _language(self, recording: Recording, options: DecodeOptions) -> str | None:
        """None if it is to be detected."""
        return self.options_for(recording, options).language or self._format.language

    def _prompt(self, options: DecodeOptions) -> tuple[int, ...]:
        return self._encode_prompt(options.prompt, options.hotwords, self._format.max_tokens)

    def _encode(self, waveforms: Sequence[Samples]) -> list[Memory]:
        memories = []
        for samples in waveforms:
            give_way()
            padded = pad_rows([samples], 1, self._size)
            memories.append(jax.block_until_ready(self._project(padded)))
        release_freed_memory()  # Or the encoder's scratch memory adds to the token loop's.
        return memories


def _project(network: Seq2SeqNetwork, waveform: Seq, *, in_bfloat16: bool) -> Memory:
    """One window fills a CPU. Without the kernels, layers compute in the dtype that they get."""
    features = network.features(waveform)
    features = features.map(lambda x: x.astype("bfloat16")) if in_bfloat16 else features
    return network.project(network.classify(features))
