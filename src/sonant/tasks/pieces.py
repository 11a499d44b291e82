"""Reading the pieces of long recordings in any order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32

from sonant.audio import read_utterance, stream_utterance
from sonant.audio.chunks import cut_spans
from sonant.audio.loudness import is_silent
from sonant.errors import AudioError
from sonant.records import Utterance
from sonant.tasks.feature_cache import FeatureCache

_SEEKABLE = (".flac", ".wav")
_NEAR_THE_START_SECONDS = 60


class PieceReader:
    """Reads a piece by its index, or gives None for one that is silent if `skip_silence`.

    Most compressed audio can be cut exactly only by decoding it from its start. To do that for each
    piece would take the square of a file's length, so one pass puts them all in the `cache`.
    """

    def __init__(
        self, pieces: Sequence[Utterance], sample_rate: int, cache: FeatureCache, skip_silence: bool
    ) -> None:
        self._pieces, self._rate = pieces, sample_rate
        self._cache, self._skip_silence = cache, skip_silence
        self._deep_in: dict[Utterance, list[int]] = defaultdict(list)
        for index, piece in enumerate(pieces):
            if _is_slow_to_reach(piece):
                self._deep_in[_whole(piece)].append(index)

    def __call__(self, index: int) -> Float32[np.ndarray, " samples"] | None:
        piece = self._pieces[index]
        if _is_slow_to_reach(piece):
            if self._cache.get(index) is None:
                self._decode(_whole(piece))
            if (cached := self._cache.get(index)) is None or not len(cached):
                raise AudioError(f"{piece.audio} ends before the offset of {piece.offset:g} s.")
            samples = cached
        else:
            samples = read_utterance(piece, self._rate)
        return None if self._skip_silence and is_silent(samples, self._rate) else samples

    def _decode(self, whole: Utterance) -> None:
        spans = {}
        for index in sorted(self._deep_in[whole], key=lambda each: self._pieces[each].offset or 0):
            piece = self._pieces[index]
            start, count = (round((s or 0) * self._rate) for s in (piece.offset, piece.duration))
            spans[index] = start, start + count
        cut = cut_spans(stream_utterance(whole, self._rate), spans.values())
        for index, samples in zip(spans, cut, strict=True):
            self._cache.put(index, samples)


def _whole(piece: Utterance) -> Utterance:
    """The recording that a piece is cut from. Each channel and track is one of its own."""
    return Utterance(id="", audio=piece.audio, channel=piece.channel, track=piece.track)


def _is_slow_to_reach(piece: Utterance) -> bool:
    is_deep = (piece.offset or 0) > _NEAR_THE_START_SECONDS and piece.duration is not None
    return is_deep and piece.audio.suffix.lower() not in _SEEKABLE
