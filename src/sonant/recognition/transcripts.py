"""Decoded words to a transcript: its segments and, for split channels, their merging."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from sonant.audio.recording import Recording
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError
from sonant.formats.segments import PHRASE_SECONDS, find_phrases, split_phrases
from sonant.recognition.transcriber import Decoded
from sonant.records import Segment, Transcript, join_words
from sonant.text import Vocabulary

_Levels = Float[np.ndarray, " parts"]

# Levels come every 10 ms, and are averaged over about a syllable.
_SYLLABLE_PARTS = 20
# An empty channel is steady, and either far below the loudest one or nearly all zeros.
_STEADY_DECIBELS, _FAINT_DECIBELS, _ZEROS_DECIBELS = 4.5, 20, -100
# A copy may have another gain or polarity, and a codec's noise where it is this far below its peak.
_RANGE_DECIBELS, _ALIKE_DECIBELS, _ALIKE_CORRELATION = 35, 3, 0.95


class SegmentLimits(NamedTuple):
    """Without a sentence end, a segment ends at this long a pause, or before it is this long."""

    pause_seconds: float = PAUSE_SECONDS
    longest_seconds: float = PHRASE_SECONDS

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        """A model that writes capitals and full stops can be left to end its own sentences."""
        written = "".join(map(vocabulary.spell, range(len(vocabulary))))
        has_both_cases = written not in (written.lower(), written.upper())
        return cls(2.0, 30.0) if has_both_cases and "." in written else cls()


def find_segments(passages: Iterable[Decoded], limits: SegmentLimits) -> Iterator[Segment]:
    """Those of one waveform's transcript, each as soon as the words after it show its end."""
    words = (word for passage in passages for word in passage.words)
    return map(Segment.from_words, split_phrases(words, *limits))


def make_transcripts(
    results: Iterable[tuple[Recording, Decoded | AudioError]],
    limits: SegmentLimits = SegmentLimits(),  # noqa: B008 (it cannot change)
) -> Iterator[Transcript | AudioError]:
    """One for each file or array, whose split channels are consecutive results."""
    results = iter(results)
    for first in results:
        channels = [first, *islice(results, first[0].num_split - 1)]
        errors = [each for _, each in channels if isinstance(each, AudioError)]
        yield errors[0] if errors else _transcript(*zip(*channels, strict=True), limits=limits)


def _transcript(
    recordings: Sequence[Recording], channels: Sequence[Decoded], *, limits: SegmentLimits
) -> Transcript:
    recording = recordings[0]
    is_split = recording.split_channel is not None
    kept = find_speaking([each.levels for each in channels]) if is_split else [0]
    spoken = {recordings[n].split_channel: channels[n].words for n in kept}
    phrases = list(find_phrases(spoken, *limits))
    words = tuple(word for phrase in phrases for word in phrase.words)
    speaking = [channels[n] for n in kept] or channels
    skipped = [each.skipped_seconds for each in speaking if each.skipped_seconds is not None]
    return Transcript(
        audio=recording.path,
        duration=max(each.seconds for each in channels),
        text=join_words(words),
        words=words,
        alternatives=channels[0].alternatives,
        segments=tuple(phrase.segment() for phrase in phrases),
        channel=recording.channel if not is_split else None,
        track=recording.track,
        language=channels[0].language,
        skipped_seconds=max(skipped, default=None),
        offset=recording.stated_offset,
    )


def find_speaking(levels: Sequence[_Levels]) -> list[int]:
    """The indices of the channels that are neither empty nor a copy of another."""
    if not (length := min(map(len, levels))):
        return [0]
    levels = [each[:length] for each in levels]
    peaks = [float(_smoothed(each).max()) for each in levels]
    loudest = max(peaks)
    kept: list[int] = []
    # Of copies the first is kept, unless a later one is much louder and so less noisy.
    for channel in sorted(range(len(peaks)), key=lambda n: (loudest - peaks[n]) // _ALIKE_DECIBELS):
        is_faint = peaks[channel] < max(loudest - _FAINT_DECIBELS, _ZEROS_DECIBELS)
        is_empty = is_faint and np.ptp(_smoothed(levels[channel])) < _STEADY_DECIBELS
        if not is_empty and not any(_is_copy(levels[channel], levels[other]) for other in kept):
            kept.append(channel)
    return sorted(kept)


def _is_copy(first: _Levels, second: _Levels) -> bool:
    """Whether they rise and fall together throughout, so that neither has a syllable of its own."""
    if np.array_equal(first, second):
        return True
    first, second = ((each - each.max()).clip(-_RANGE_DECIBELS) for each in (first, second))
    if not (first.std() and second.std()):
        return False
    differences = _smoothed(first - second)
    return bool(
        np.abs(differences - np.median(differences)).max() < _ALIKE_DECIBELS
        and np.corrcoef(first, second)[0, 1] > _ALIKE_CORRELATION
    )


def _smoothed(levels: _Levels) -> _Levels:
    return sliding_window_view(levels, min(_SYLLABLE_PARTS, len(levels))).mean(axis=1)
