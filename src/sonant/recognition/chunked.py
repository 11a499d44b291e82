"""Transcribing chunks that are cut at pauses. `passages` orders the stages from file to words.

No word spans two chunks, so each is recognised alone, and its words are final at once.
"""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from sonant.audio.chunks import Samples
from sonant.audio.loudness import measure_levels
from sonant.audio.recording import Recording
from sonant.decode.greedy import Hypothesis
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming, Timeline, spans_of, timed_words
from sonant.errors import AudioError, warn
from sonant.recognition import vad
from sonant.recognition.batcher import map_chunks
from sonant.recognition.pauses import SpeechChunk, cut_at_pauses
from sonant.recognition.retries import recognize_chunks
from sonant.recognition.scheduling import Encode, give_way
from sonant.recognition.transcriber import Decoded, Transcriber, alternatives_of, join_passages
from sonant.records import Progress, Word
from sonant.store import StoredModel
from sonant.store.memory import release_freed_memory

# After this much audio, taking memory from the system again costs little beside the work.
_RELEASE_SECONDS = 100

# The parts of a chunk that were recognised, each with its hypotheses.
_Parts = list[tuple[SpeechChunk, list[Hypothesis]]]


class ChunkSearch(Protocol):
    """A head's search, from the network's frames to timed tokens."""

    def prepare(self, options: DecodeOptions) -> None:
        """As a `Transcriber`'s."""

    def __call__(
        self, encoded: Sequence[np.ndarray], options: DecodeOptions
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` hypotheses for each chunk, best first."""


class EncodedChunks(NamedTuple):
    """A recording's chunks, and the network's frames by the digest of each waveform that it got."""

    chunks: list[SpeechChunk]
    frames: dict[bytes, np.ndarray]
    offset: float
    language: str | None


class ChunkTranscriber(Transcriber):
    """Any head, given its network as `encode` and its `search`.

    `lookahead` is the number of samples that are read ahead, and then encoded and searched at once.
    """

    def __init__(
        self,
        model: StoredModel,
        *,
        encode: Encode,
        search: ChunkSearch,
        timing: FrameTiming,
        languages: tuple[str, ...],
        lookahead: int,
    ) -> None:
        network, self.vocabulary, self.normalizer = model
        self.timing, self.languages = timing, languages
        self._encode, self._search, self._lookahead = encode, search, lookahead
        self._rate, self._stride = network.config.sample_rate, network.window.stride

    def prepare(self, options: DecodeOptions) -> None:
        self._search.prepare(options)

    def passages(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Iterator[Decoded]]]:
        """Read the audio, cut it, run the network and the search on batches, and time the words."""

        def recognize(chunks: list[SpeechChunk], owners: list[Recording]) -> list[_Parts]:
            languages = [self.options_for(each, options).language for each in owners]
            return self._recognize(chunks, languages, options, self._encode)

        if options.vad:
            vad.load_detector()  # If it cannot be had, no reading thread need try.
        for recording, recognized in map_chunks(
            recognize,
            recordings,
            cut=partial(self._cut, options),
            lookahead=self._lookahead,
            progress=progress,
        ):
            own_options = self.options_for(recording, options)
            name = recording.path or "the audio"
            yield recording, self._time_words(recognized, own_options, recording.offset, name)

    def encode(
        self, recordings: Iterable[Recording], options: DecodeOptions
    ) -> Iterator[tuple[Recording, EncodedChunks | AudioError]]:
        """With `search`, what a `Tunable` head needs."""
        for recording in recordings:
            try:
                chunks = list(self._cut(options, recording.blocks()))
            except AudioError as error:
                yield recording, error
                continue
            language = self.options_for(recording, options).language
            encoded = EncodedChunks(chunks, {}, recording.offset, language)
            # Only a search shows which waveforms the network gets: a chunk may be tried in parts.
            self._search_encoded([encoded], options, encoded.frames)
            yield recording, encoded

    def search(self, encoded: Sequence[EncodedChunks], options: DecodeOptions) -> list[Decoded]:
        known = {key: frames for each in encoded for key, frames in each.frames.items()}
        return self._search_encoded(encoded, options, known)

    def _cut(self, options: DecodeOptions, blocks: Iterator[Samples]) -> Iterator[SpeechChunk]:
        return cut_at_pauses(blocks, self._rate, vad=bool(options.vad))

    def _recognize(
        self,
        chunks: Sequence[SpeechChunk],
        languages: Sequence[str | None],
        options: DecodeOptions,
        encode: Encode,
    ) -> list[_Parts]:
        """The chunks of each language share a search."""

        def recognize(language: str | None, waveforms: list[Samples]) -> list[list[Hypothesis]]:
            encoded = encode(waveforms)
            if sum(map(len, waveforms)) > _RELEASE_SECONDS * self._rate:
                release_freed_memory()
            give_way()
            return self._search(encoded, dataclasses.replace(options, language=language))

        by_language = defaultdict(list)
        for index, language in enumerate(languages):
            by_language[language].append(index)
        found: dict[int, _Parts] = {}
        for language, indices in by_language.items():
            parts = recognize_chunks(
                [chunks[index] for index in indices],
                partial(recognize, language),
                vocabulary=self.vocabulary,
                sample_rate=self._rate,
                stride=self._stride,
            )
            found.update(zip(indices, parts, strict=True))
        return [found[index] for index in range(len(chunks))]

    def _time_words(
        self,
        recognized: Iterable[tuple[SpeechChunk, _Parts]],
        options: DecodeOptions,
        offset: float,
        name: str | None = None,
    ) -> Iterator[Decoded]:
        """A passage for each part, and one with no words that accounts for its chunk's audio.

        Given the recording's `name`, it warns of speech that the language may have ruled out.
        """
        rate, step, wordless = self._rate, self._rate // 100, 0.0
        for chunk, parts in recognized:
            size = len(chunk.samples)
            seconds = (chunk.start + size) / rate
            spoken: list[Word] = []
            for part, hypotheses in parts:
                spans = spans_of(hypotheses[0].spikes, self.vocabulary)
                start = offset + part.start / rate
                words = timed_words(spans, Timeline.measure(part.samples, rate, self.timing, start))
                spoken += words
                yield Decoded(seconds, words, alternatives_of(hypotheses, self.vocabulary))
            wordless += _wordless_seconds(chunk, spoken, offset + chunk.start / rate)
            is_masked = options.language and len(self.languages) > 1
            if name and chunk.is_last and is_masked and wordless >= 1:
                warn(
                    f"{wordless:.0f} s of speech in {name} got no words. If it is "
                    f"not in the script of the language {options.language}, give no language."
                )
            skipped = size - sum(len(part.samples) for part, _ in parts)
            yield Decoded(
                seconds,
                words=(),
                levels=measure_levels(chunk.samples, rate, step, size // step).ravel(),
                skipped_seconds=max(skipped, 0) / rate if options.vad else None,
                language=options.language,
            )

    def _search_encoded(
        self,
        encoded: Sequence[EncodedChunks],
        options: DecodeOptions,
        known: dict[bytes, np.ndarray],
    ) -> list[Decoded]:
        """The network runs only on waveforms whose frames are not `known`, and they are added."""

        def encode(waveforms: Sequence[Samples]) -> list[np.ndarray]:
            keys = [hashlib.sha256(each.tobytes()).digest() for each in waveforms]
            new = {key: each for key, each in zip(keys, waveforms, strict=True) if key not in known}
            known.update(zip(new, self._encode(list(new.values())), strict=True))
            return [known[key] for key in keys]

        chunks = [chunk for each in encoded for chunk in each.chunks]
        languages = [each.language for each in encoded for _ in each.chunks]
        parts, results = iter(self._recognize(chunks, languages, options, encode)), []
        for each in encoded:
            own_options = dataclasses.replace(options, language=each.language)
            recognized = [(chunk, next(parts)) for chunk in each.chunks]
            passages = self._time_words(recognized, own_options, each.offset)
            results.append(join_passages(passages, options.n_best))
        return results


def _wordless_seconds(chunk: SpeechChunk, words: Sequence[Word], offset: float) -> float:
    """How much of what the detector is sure of lies over a second from any word."""
    if chunk.speech is None:
        return 0.0
    is_left = chunk.speech > 0.9
    for word in words:
        times = np.array([word.start - 1, word.end + 1]) - offset
        is_left[slice(*(times * vad.STEPS_PER_SECOND).astype(int).clip(0))] = False
    return float(is_left.sum()) / vad.STEPS_PER_SECOND
