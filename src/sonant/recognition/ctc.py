"""The transcriber of a CTC head. `emissions` and `_decode` order the stages from file to words."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.recording import Recording
from sonant.decode.beam import BeamSearch, Search
from sonant.decode.endpointing import Endpointer, Phrase
from sonant.decode.greedy import GreedySearch, Hypothesis, path_tokens
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming, Timeline, spans_of, timed_words
from sonant.defaults import PAUSE_SECONDS, num_cores
from sonant.errors import AudioError
from sonant.kernels.matmul import Precision
from sonant.models.family import Head, family_of
from sonant.recognition.acoustic import AcousticModel, FullContextModel
from sonant.recognition.batcher import LOOKAHEAD_BATCHES, map_chunks
from sonant.recognition.causal import CausalModel
from sonant.recognition.chunked import ChunkTranscriber
from sonant.recognition.stream import FrameStream, Stream, Streamer
from sonant.recognition.transcriber import (
    Decoded,
    Emitter,
    Frames,
    Tunable,
    alternatives_of,
    join_passages,
)
from sonant.records import Progress, no_progress
from sonant.store import StoredModel
from sonant.text import Normalizer, Vocabulary

_KEPT_SEARCHES = 8


class CtcSearch:
    """Greedy decoding or prefix beam search, as the options of each call ask."""

    def __init__(
        self, vocabulary: Vocabulary, normalizer: Normalizer, lm: LanguageModel | None
    ) -> None:
        self._vocabulary, self._normalizer, self._lm = vocabulary, normalizer, lm

    def prepare(self, options: DecodeOptions) -> None:
        self.starter(options)

    def __call__(
        self, encoded: Sequence[np.ndarray], options: DecodeOptions
    ) -> list[list[Hypothesis]]:
        start, found = self.starter(options), []
        is_allowed = self._vocabulary.script_mask(options.language) if options.language else True
        for log_probs in encoded:
            search = start()
            search.push(np.where(is_allowed, log_probs, -np.inf))
            found.append(search.hypotheses(options.n_best))
        return found

    def lm_weight_for(self, log_probs: np.ndarray, options: DecodeOptions) -> float:
        return self._beam_searches(options).lm_weight_for(log_probs)

    def is_greedy(self, options: DecodeOptions) -> bool:
        return self._lm is None and not options.wants_beam

    def starter(self, options: DecodeOptions) -> Callable[[], GreedySearch | Search]:
        """What begins the search of one utterance."""
        if self.is_greedy(options):
            return functools.partial(GreedySearch, self._vocabulary)
        return self._beam_searches(options).start

    @functools.cached_property
    def _beam_searches(self) -> Callable[[DecodeOptions], BeamSearch]:
        """The language model is prepared once, and the latest options' hotwords are kept."""
        search = BeamSearch(self._vocabulary, self._normalizer, lm=self._lm)
        return functools.lru_cache(_KEPT_SEARCHES)(search.with_options)


class _EncodedFrames(NamedTuple):
    frames: list[Frames]
    offset: float
    language: str | None


class CtcTranscriber(Emitter, Tunable, Streamer):
    """Searches the frames of a full-context or causal network.

    The frames of overlapping chunks are merged, and searched as one sequence. With `vad`, and in a
    family that uses it by default, chunks are cut at pauses and searched apart instead.
    """

    def __init__(
        self,
        model: StoredModel,
        *,
        head: Head,
        precision: Precision,
        batch_seconds: float | None,
        lm: LanguageModel | None,
    ) -> None:
        network, self.vocabulary, self.normalizer = model
        self._family = family_of(network.config)
        self.languages, self.has_lm = head.languages, lm is not None
        model_class = CausalModel if self._family.is_causal else FullContextModel
        self._model: AcousticModel = model_class(model, batch_seconds, precision)
        self._search = CtcSearch(self.vocabulary, self.normalizer, lm)
        self._lookahead = LOOKAHEAD_BATCHES * self._model.batch_samples
        self.timing = FrameTiming(
            frame_seconds=network.window.stride / network.config.sample_rate,
            edges=head.word_edges,
            lag_frames=getattr(network.config, "lag_frames", 0),
        )
        self._chunked = ChunkTranscriber(
            model,
            encode=self._log_probs,
            search=self._search,
            timing=self.timing,
            languages=self.languages,
            lookahead=self._lookahead,
        )

    def prepare(self, options: DecodeOptions) -> None:
        self._search.prepare(options)

    def passages(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Iterator[Decoded]]]:
        if self._cuts_at_pauses(options):
            return self._chunked.passages(recordings, options, progress)
        return (
            (each, self._decode(frames, self.options_for(each, options), each.offset))
            for each, frames in self.emissions(recordings, progress=progress)
        )

    def emissions(
        self,
        recordings: Iterable[Recording],
        *,
        raw: bool = False,
        progress: Progress = no_progress,
    ) -> Iterator[tuple[Recording, Iterator[Frames]]]:
        """Read the audio, cut it into chunks, run the network on batches, and merge the frames."""
        forward = self._model.forward(raw=raw)
        for recording, outputs in map_chunks(
            lambda chunks, _: forward(chunks),
            recordings,
            cut=self._model.cut,
            lookahead=self._lookahead,
            progress=progress,
        ):
            yield recording, self._model.merge(outputs)

    def streams_frames(self, options: DecodeOptions) -> bool:
        return not self._cuts_at_pauses(options)

    def stream(self, options: DecodeOptions, *, sample_rate: float, pause_seconds: float) -> Stream:
        endpointer = Endpointer(
            self._search.starter(options), self.vocabulary, self.timing, pause_seconds
        )
        return FrameStream(self._model, endpointer, sample_rate)

    def encode(
        self, recordings: Iterable[Recording], options: DecodeOptions
    ) -> Iterator[tuple[Recording, Any | AudioError]]:
        if self._cuts_at_pauses(options):
            yield from self._chunked.encode(recordings, options)
            return
        for recording, frames in self.emissions(recordings):
            language = self.options_for(recording, options).language
            try:
                yield recording, _EncodedFrames(list(frames), recording.offset, language)
            except AudioError as error:
                yield recording, error

    def search(self, encoded: Sequence[Any], options: DecodeOptions) -> list[Decoded]:
        def search_one(each: Any) -> Decoded:
            if self._cuts_at_pauses(options):
                return self._chunked.search([each], options)[0]
            whole = join_passages(self._decode(each.frames, options, each.offset), options.n_best)
            return whole._replace(language=each.language)

        self.prepare(options)  # Once, and not in each thread.
        with ThreadPoolExecutor(num_cores()) as threads:
            return list(threads.map(search_one, encoded))

    def default_lm_weight(self, encoded: Any, options: DecodeOptions) -> float:
        if self._cuts_at_pauses(options):
            searched = list(encoded.frames.values())
        else:
            searched = [np.concatenate([each.log_probs for each in encoded.frames])]
        return float(np.mean([self._search.lm_weight_for(each, options) for each in searched] or 0))

    def _cuts_at_pauses(self, options: DecodeOptions) -> bool:
        return options.vad or self._family.uses_vad

    def _log_probs(self, waveforms: Sequence[Samples]) -> list[np.ndarray]:
        chunks = [Chunk(samples, 0, is_last=True) for samples in waveforms]
        return [frames.log_probs for frames in self._model.forward(raw=False)(chunks)]

    def _decode(
        self, frames: Iterable[Frames], options: DecodeOptions, offset: float
    ) -> Iterator[Decoded]:
        """Search the frames for tokens, and turn those into timed words."""
        timeline = _GrowingTimeline(self.timing, offset)
        # A streaming model is decoded phrase by phrase, so that it equals its live stream.
        if self._family.is_causal:
            phrases = self._search_phrases(timeline.follow(frames), options, offset)
        elif self._search.is_greedy(options):
            phrases = self._search_greedily(timeline.follow(frames), timeline)
        else:
            phrases = self._search_whole(timeline.follow(frames), options, timeline)
        for words, hypotheses in phrases:
            yield Decoded(timeline.seconds, words, alternatives_of(hypotheses, self.vocabulary))
        num_frames = int(timeline.seconds / self.timing.frame_seconds)  # Without a flush.
        levels = timeline.so_far().levels[:num_frames].ravel()
        yield Decoded(timeline.seconds, words=(), levels=levels, language=options.language)

    def _search_phrases(
        self, frames: Iterable[Frames], options: DecodeOptions, offset: float
    ) -> Iterator[Phrase]:
        start = self._search.starter(options)
        endpointer = Endpointer(
            start, self.vocabulary, self.timing, PAUSE_SECONDS, offset=offset, n_best=options.n_best
        )
        for each in frames:
            yield from endpointer.push(each.log_probs, each.levels, each.seconds)
        yield endpointer.finish()

    def _search_greedily(
        self, frames: Iterable[Frames], timeline: "_GrowingTimeline"
    ) -> Iterator[Phrase]:
        """A word's edges depend on its neighbours, so it is final once the next word has begun.

        The path is kept from frame `first`, where the last word that was given starts.
        """
        path, peaks = np.zeros(0, np.int32), np.zeros(0, np.float32)
        first = num_given = 0
        for each in frames:
            path = np.r_[path, each.log_probs.argmax(axis=1).astype(np.int32)]
            peaks = np.r_[peaks, each.log_probs.max(axis=1)]
            tokens = path_tokens(path, peaks, self.vocabulary.blank)
            tokens = tokens._replace(starts=tokens.starts + first, ends=tokens.ends + first)
            spans = list(spans_of(tokens, self.vocabulary))
            words = timed_words(spans, timeline.so_far())[num_given:]
            # Punctuation alone has no frames, and is no neighbour.
            spoken = [n for n in range(num_given, len(spans)) if spans[n].is_spoken]
            if len(spoken) > 1:
                final = spans[: spoken[-2] + 1]
                yield Phrase(words[: len(final) - num_given], [])
                words = words[len(final) - num_given :]
                done, first = final[-1].start - first, final[-1].start
                path, peaks = path[done:], peaks[done:]
                num_given = sum(span.end > first for span in final)
        yield Phrase(words, [])

    def _search_whole(
        self, frames: Iterable[Frames], options: DecodeOptions, timeline: "_GrowingTimeline"
    ) -> Iterator[Phrase]:
        """Until the last frame, another hypothesis may yet win."""
        search = self._search.starter(options)()
        for each in frames:
            search.push(each.log_probs)
        found = search.hypotheses(options.n_best)
        words = timed_words(spans_of(found[0].spikes, self.vocabulary), timeline.so_far())
        yield Phrase(words, found)


@dataclasses.dataclass
class _GrowingTimeline:
    """The `Timeline` of the frames that have passed through `follow`."""

    timing: FrameTiming
    offset: float
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self._levels, self._count = np.zeros(0, np.float32), 0

    def follow(self, frames: Iterable[Frames]) -> Iterator[Frames]:
        for each in frames:
            start, self._count = self._count, self._count + len(each.levels)
            if self._count >= len(self._levels):  # Doubling keeps the copying linear.
                self._levels = np.resize(self._levels, (2 * self._count, each.levels.shape[1]))
            self._levels[start : self._count], self.seconds = each.levels, each.seconds
            yield each

    def so_far(self) -> Timeline:
        return Timeline(self.timing, self.seconds, self._levels[: self._count], self.offset)
