"""Reading the samples of an utterance for training, all through `sonant.audio.read_utterance`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from sonant.audio import read_utterance, stream_utterance
from sonant.audio.chunks import Samples, cut_spans
from sonant.audio.loudness import is_silent, trim_and_normalize
from sonant.errors import AudioError
from sonant.records import Utterance
from sonant.tasks.feature_cache import FeatureCache

_SEEKABLE = (".flac", ".wav")
_NEAR_THE_START_SECONDS = 60

Reader = Callable[[Utterance, int], Samples | None]
"""`read_utterance`, or a variant of it, which may give None for an utterance to be skipped."""


def read_trimmed(utterance: Utterance, sample_rate: int) -> Samples:
    """An utterance without the silence at its ends, and at the loudness of every other."""
    return trim_and_normalize(read_utterance(utterance, sample_rate), sample_rate)


class CropReader:
    """Reads the crops of long recordings in any order, and gives None for silence if asked to.

    Most compressed audio can be cut exactly only by decoding it from its start. To do that for each
    crop would take the square of a file's length, so one pass puts them all in the `cache`.
    """

    def __init__(
        self, crops: Sequence[Utterance], cache: FeatureCache, *, skip_silence: bool
    ) -> None:
        self._cache, self._skip_silence = cache, skip_silence
        self._numbers: dict[Utterance, dict[Utterance, int]] = defaultdict(dict)
        for number, crop in enumerate(crops):
            if _is_slow_to_reach(crop):
                self._numbers[_recording_of(crop)][crop] = number

    def __call__(self, crop: Utterance, sample_rate: int) -> Samples | None:
        read = self._cached if _is_slow_to_reach(crop) else read_utterance
        samples = read(crop, sample_rate)
        return None if self._skip_silence and is_silent(samples, sample_rate) else samples

    def _cached(self, crop: Utterance, sample_rate: int) -> Samples:
        recording = _recording_of(crop)
        number = self._numbers[recording][crop]
        if (samples := self._cache.get(number)) is None:
            self._decode(recording, sample_rate)
            samples = self._cache.get(number)
        if samples is None or not len(samples):
            raise AudioError(f"{crop.audio} ends before the offset of {crop.offset:g} s.")
        return samples

    def _decode(self, recording: Utterance, sample_rate: int) -> None:
        numbers, spans = self._numbers[recording], {}
        for crop in sorted(numbers, key=lambda each: each.offset or 0):
            start, count = (round((s or 0) * sample_rate) for s in (crop.offset, crop.duration))
            spans[numbers[crop]] = start, start + count
        cut = cut_spans(stream_utterance(recording, sample_rate), spans.values())
        for number, samples in zip(spans, cut, strict=True):
            self._cache.put(number, samples)


def _recording_of(crop: Utterance) -> Utterance:
    """Each channel and track of a file is a recording of its own."""
    return Utterance(id="", audio=crop.audio, channel=crop.channel, track=crop.track)


def _is_slow_to_reach(crop: Utterance) -> bool:
    is_deep = (crop.offset or 0) > _NEAR_THE_START_SECONDS and crop.duration is not None
    return is_deep and crop.audio.suffix.lower() not in _SEEKABLE
