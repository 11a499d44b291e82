"""The transcriber of a CTC head. `emissions` and `decode` order the stages from file to words."""

import functools
import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter

import numpy as np

from sonant.audio.recording import Recording
from sonant.decode.beam import BeamSearch, Search
from sonant.decode.endpointing import Endpointer, Phrase
from sonant.decode.greedy import GreedySearch
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming, Timeline, spans_of, timed_words
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError
from sonant.kernels.matmul import Precision
from sonant.models.family import family_of
from sonant.recognition.acoustic import AcousticModel, FullContextModel
from sonant.recognition.batcher import map_chunks
from sonant.recognition.causal import CausalModel
from sonant.recognition.stream import Stream, Streamer
from sonant.recognition.transcriber import Decoded, Emitter, Frames
from sonant.records import Alternative, Progress, no_progress
from sonant.store import StoredModel
from sonant.text import Vocabulary

# Clips are sorted into batches within this many batches' worth of audio.
_LOOKAHEAD_BATCHES = 16
_KEPT_SEARCHES = 8


class CtcTranscriber(Emitter, Streamer):
    """Greedy decoding or prefix beam search, on the frames of a full-context or causal network."""

    def __init__(
        self,
        model: StoredModel,
        *,
        precision: Precision,
        batch_seconds: float | None,
        lm: LanguageModel | None,
    ) -> None:
        network, self.vocabulary, self.normalizer = model
        family = family_of(network.config)
        self._is_causal, self._lm, self.has_lm = family.is_causal, lm, lm is not None
        model_class = CausalModel if family.is_causal else FullContextModel
        self._model: AcousticModel = model_class(model, batch_seconds, precision)
        self.timing = FrameTiming(
            frame_seconds=network.window.stride / network.config.sample_rate,
            edges=family.head(network.config).word_edges,
            lag_frames=getattr(network.config, "lag_frames", 0),
        )

    def prepare(self, options: DecodeOptions) -> None:
        self._starter(options)

    def transcribe(
        self, recordings: Iterable[Recording], options: DecodeOptions, progress: Progress
    ) -> Iterator[tuple[Recording, Decoded | AudioError]]:
        for recording, frames in self.emissions(recordings, progress=progress):
            try:
                yield recording, self.decode(frames, options, recording.offset)
            except AudioError as error:
                yield recording, error

    def emissions(
        self,
        recordings: Iterable[Recording],
        *,
        raw: bool = False,
        progress: Progress = no_progress,
    ) -> Iterator[tuple[Recording, Iterator[Frames]]]:
        """Read the audio, cut it into chunks, run the network on batches, and merge the frames."""
        model = self._model
        lookahead = _LOOKAHEAD_BATCHES * model.batch_samples
        for recording, outputs in map_chunks(
            model.forward(raw=raw),
            recordings,
            cut=model.cut,
            lookahead=lookahead,
            progress=progress,
        ):
            yield recording, model.merge(outputs)

    def decode(self, frames: Iterable[Frames], options: DecodeOptions, offset: float) -> Decoded:
        """Search the frames for tokens, and turn those into timed words."""
        # A streaming model is decoded phrase by phrase, so that it equals its live stream.
        search = self._search_phrases if self._is_causal else self._search_whole
        phrases, timeline = search(frames, options, offset)
        num_frames = int(timeline.duration / self.timing.frame_seconds)  # Without a flush.
        return Decoded(
            seconds=timeline.duration,
            words=tuple(word for phrase in phrases for word in phrase.words),
            alternatives=_n_best(phrases, self.vocabulary, options.n_best),
            levels=timeline.levels[:num_frames].ravel(),
        )

    def stream(self, options: DecodeOptions, *, sample_rate: float, pause_seconds: float) -> Stream:
        endpointer = Endpointer(self._starter(options), self.vocabulary, self.timing, pause_seconds)
        return Stream(self._model, endpointer, sample_rate)

    def beam_search(self, options: DecodeOptions) -> BeamSearch:
        return self._beam_searches(options)

    @functools.cached_property
    def _beam_searches(self) -> Callable[[DecodeOptions], BeamSearch]:
        """The language model is prepared once, and the latest options' hotwords are kept."""
        search = BeamSearch(self.vocabulary, self.normalizer, lm=self._lm)
        return functools.lru_cache(_KEPT_SEARCHES)(search.with_options)

    def _starter(self, options: DecodeOptions) -> Callable[[], GreedySearch | Search]:
        if self.has_lm or options.wants_beam:
            return self.beam_search(options).start
        return functools.partial(GreedySearch, self.vocabulary)

    def _search_whole(
        self, frames: Iterable[Frames], options: DecodeOptions, offset: float
    ) -> tuple[list[Phrase], Timeline]:
        search, levels = self._starter(options)(), []
        for each in frames:
            search.push(each.log_probs)
            levels.append(each.levels)
        timeline = Timeline(self.timing, each.seconds, np.concatenate(levels), offset)
        found = search.hypotheses(options.n_best)
        words = timed_words(spans_of(found[0].spikes, self.vocabulary), timeline)
        return [Phrase(words, found)], timeline

    def _search_phrases(
        self, frames: Iterable[Frames], options: DecodeOptions, offset: float
    ) -> tuple[list[Phrase], Timeline]:
        start, phrases, levels = self._starter(options), [], []
        endpointer = Endpointer(
            start, self.vocabulary, self.timing, PAUSE_SECONDS, offset=offset, n_best=options.n_best
        )
        for each in frames:
            phrases += endpointer.push(each.log_probs, each.levels, each.seconds)
            levels.append(each.levels)
        timeline = Timeline(self.timing, each.seconds, np.concatenate(levels), offset)
        return [*phrases, endpointer.finish()], timeline


def _n_best(
    phrases: Sequence[Phrase], vocabulary: Vocabulary, count: int
) -> tuple[Alternative, ...]:
    """The best texts that take one hypothesis from each phrase, if several are wanted."""
    if count == 1:
        return ()
    best = [("", 0.0)]
    for _, hypotheses in phrases:
        texts = [vocabulary.decode(each.spikes.tokens.tolist()) for each in hypotheses]
        scores: dict[str, float] = {}
        for rank, (before, score) in enumerate(best, 1):
            for text, each in zip(texts, hypotheses[: count // rank], strict=False):
                joined = f"{before} {text}".strip()
                scores[joined] = max(score + each.score, scores.get(joined, -math.inf))
        best = heapq.nlargest(count, scores.items(), key=itemgetter(1))
    return tuple(Alternative(text, round(score, 3)) for text, score in best)
