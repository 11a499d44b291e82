"""Live recognition with any head: pauses end phrases, and each is transcribed as a recording.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples or seconds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.loudness import is_silent, measure_levels
from sonant.audio.recording import Recording
from sonant.decode.options import DecodeOptions
from sonant.errors import AudioError
from sonant.recognition import vad
from sonant.recognition.acoustic import StreamBuffer
from sonant.recognition.pauses import find_pause, find_possible_speech
from sonant.recognition.stream import Stream
from sonant.recognition.transcriber import Transcriber
from sonant.records import StreamEvent, Word, no_progress

# After each hop, speech is detected in the latest window. That revises the scores of its end, which
# had little audio after them before.
_HOP, _WINDOW, _REVISED = 25, 500, 200
# A phrase has up to this much audio on each side of its speech.
_MARGIN = 100
# One that reaches the longest length is cut at its best pause after the shortest.
_SHORTEST, _LONGEST = 1_000, 2_000
# A partial result transcribes only the latest window, so its cost does not grow with the phrase.
# Words that end in the window's first half are kept from the result before.
_PARTIAL_EVERY = 100
# A scrap of noise gets words more often than the whole of it does. So partial results begin only
# once the detector has been this sure, as it is within about a second of most speech.
_SURE_FOR_PARTIALS = 0.99
# A word that ends this near the end of the audio may be cut off, and waits for the next result.
_UNFINISHED = 25
# Without the detector, sound is this far above the window's quietest tenth, and this near its peak.
_ABOVE_NOISE_DECIBELS, _BELOW_PEAK_DECIBELS = 10, 35
# Levels are averaged over this much on each side, so that a click does not end a pause.
_SMOOTHING = 4


class PhraseStream(Stream):
    """A final result is what `transcriber` gives for the audio of its phrase, with these options.

    Samples are pushed at `sample_rate`, and transcribed at `model_rate`.
    """

    delay_seconds = (_PARTIAL_EVERY + _UNFINISHED) / vad.STEPS_PER_SECOND

    def __init__(
        self,
        transcriber: Transcriber,
        options: DecodeOptions,
        *,
        sample_rate: float,
        model_rate: int,
        pause_seconds: float,
    ) -> None:
        self._rate, self._step = model_rate, vad.samples_per_step(model_rate)
        buffer = StreamBuffer(_HOP * self._step, flush=np.zeros(0, np.float32), state=None)
        super().__init__(buffer, sample_rate=sample_rate, model_rate=model_rate)
        self._transcriber, self._options = transcriber, options
        self._pause = round(pause_seconds * vad.STEPS_PER_SECOND)
        # The audio from step `_start` on, which no final has had, and its scores of speech.
        self._start, self._samples, self._scores = 0, np.zeros(0, np.float32), np.zeros(0)
        # The latest partial result, and where its audio ended, or 0 if a final has come since.
        self._words: tuple[Word, ...] = ()
        self._partial_end = 0

    @classmethod
    def _advance(cls, streams: Sequence[Self]) -> list[list[StreamEvent]]:
        batches = defaultdict[DecodeOptions, list[tuple[Self, Chunk]]](list)
        for stream in streams:
            stream._read()
            for chunk in stream._chunks():
                batches[stream._options].append((stream, chunk))
        events: dict[Self, list[StreamEvent]] = {stream: [] for stream in streams}
        for options, batch in batches.items():
            recordings = [Recording(chunk.samples, stream._rate) for stream, chunk in batch]
            results = streams[0]._transcriber.transcribe(recordings, options, no_progress)
            for (stream, chunk), (_, result) in zip(batch, results, strict=True):
                if isinstance(result, AudioError):
                    raise result
                events[stream] += stream._events(chunk, result.words)
        return list(events.values())

    def _read(self) -> None:
        """Take a hop of audio, and score it."""
        end = self._start + len(self._scores) + _HOP
        window_start = max(0, end - _WINDOW)
        first = min(self._start, window_start)
        samples = self._buffer.take(first * self._step, (end - first) * self._step)
        detect = vad.speech_probabilities if self._options.vad else _detect_sound
        scores = detect(samples[(window_start - first) * self._step :], self._rate)
        revised = max(self._start, end - _REVISED)
        self._samples = samples[(self._start - first) * self._step :]
        settled = self._scores[: revised - self._start]
        self._scores = np.r_[settled, scores[revised - window_start :]]

    def _chunks(self) -> Iterator[Chunk]:
        """What to transcribe now: each phrase that has ended, as `is_last`, then the open one."""
        while len(speech := vad.join_runs(find_possible_speech(self._scores), self._pause)):
            if speech[0, 0] > _MARGIN:
                self._cut(speech[0, 0] - _MARGIN)
            elif length := self._phrase_length(speech):
                yield self._end_phrase(length)
            else:
                yield from self._open_phrase(*speech[0] + self._start)
                return
        self._cut(max(0, len(self._scores) - _REVISED - _MARGIN))
        if self._partial_end:  # What it was a result of has turned out not to be speech.
            yield self._end_phrase(0)

    def _phrase_length(self, speech: np.ndarray) -> int | None:
        """That of the phrase whose speech is the first of these regions, if it has ended."""
        stop, held = int(speech[0, 1]), len(self._scores)
        pause = int(speech[1, 0] if len(speech) > 1 else held) - stop
        if self._buffer.is_done and len(speech) == 1:
            return min(stop + _MARGIN, held)
        if pause >= self._pause:
            return stop + min(pause // 2, _MARGIN)
        if held < _LONGEST:
            return None
        scores = self._scores[_SHORTEST:] if self._options.vad else None
        samples = self._samples[_SHORTEST * self._step :]
        best = _SHORTEST + find_pause(samples, self._rate, scores) // self._step
        return min(best, stop + _MARGIN)

    def _open_phrase(self, speech_start: int, speech_stop: int) -> Iterator[Chunk]:
        """Its latest window, if a partial result is due and would have new speech."""
        end = self._start + len(self._scores)
        is_due = end - max(speech_start, self._partial_end) >= _PARTIAL_EVERY
        is_speech = self._partial_end or self._scores.max() > _SURE_FOR_PARTIALS
        if is_due and is_speech and speech_stop + _UNFINISHED > self._partial_end:
            self._partial_end, first = end, max(self._start, end - _WINDOW)
            samples = self._samples[(first - self._start) * self._step :]
            yield Chunk(samples, first * self._step, is_last=False)

    def _end_phrase(self, length: int) -> Chunk:
        self._partial_end = 0
        return self._cut(length)

    def _cut(self, length: int) -> Chunk:
        """Take the start of the audio that is held."""
        samples, self._samples = np.split(self._samples, [length * self._step])
        chunk = Chunk(samples, self._start * self._step, is_last=True)
        self._start, self._scores = self._start + int(length), self._scores[length:]
        return chunk

    def _events(self, chunk: Chunk, found: tuple[Word, ...]) -> list[StreamEvent]:
        offset, seconds = chunk.start / self._rate, self._buffer.position / self._rate
        words = tuple(
            replace(word, start=round(word.start + offset, 3), end=round(word.end + offset, 3))
            for word in found
        )
        if chunk.is_last:
            return self._final(words, seconds)
        # The rest of a phrase that was cut may be longer than a window, so its words stay.
        start = self._start * self._step / self._rate
        before = tuple(word for word in self._words if _middle(word) > start)
        self._words = _merge_partial(before, words, seconds)
        return self._partial(self._words, seconds)


def _merge_partial(
    before: tuple[Word, ...], window: tuple[Word, ...], seconds: float
) -> tuple[Word, ...]:
    """The settled words of the last partial result, and then the whole words of a new window."""
    settled, finished = (seconds - n / vad.STEPS_PER_SECOND for n in (_WINDOW / 2, _UNFINISHED))
    kept = tuple(word for word in before if word.end <= settled)
    # Joined at a word that both have alike, its punctuation and the next word's capital agree.
    alike = [
        count
        for count, old in enumerate(kept, 1)
        if any(new.word == old.word and old.start < _middle(new) < old.end for new in window)
    ]
    kept = kept[: max(alike, default=None)]
    edge = kept[-1].end if kept else 0.0
    later = [word for word in window if _middle(word) > edge and word.end <= finished]
    # In a window that starts within a word, a model now and then passes over several.
    omitted = [
        old
        for old in before[len(kept) :]
        if not any(new.start <= _middle(old) <= new.end for new in window)
    ]
    words = list(kept)
    for word in sorted(later + omitted, key=_middle):
        words.append(replace(word, start=max(word.start, edge), end=max(word.end, edge)))
        edge = words[-1].end
    return tuple(words)


def _middle(word: Word) -> float:
    """Two results may put a word's edges a little apart, but not its middle on another word."""
    return (word.start + word.end) / 2


def _detect_sound(samples: Samples, sample_rate: int) -> vad.Probabilities:
    """1 for each step that stands out from the window's noise, and 0 for the others.

    Under loud noise less is enough, so that only a steady window has no sound at all.
    """
    step = vad.samples_per_step(sample_rate)
    levels = measure_levels(samples, sample_rate, step, -(-len(samples) // step)).ravel()
    if not len(levels) or is_silent(samples, sample_rate):
        return np.zeros_like(levels)
    nearby = sliding_window_view(np.pad(levels, _SMOOTHING, "edge"), 2 * _SMOOTHING + 1)
    levels = nearby.mean(axis=1)
    noise, peak = np.quantile(levels, [0.1, 1])
    least = max(noise + _ABOVE_NOISE_DECIBELS, peak - _BELOW_PEAK_DECIBELS)
    return (levels > min(least, (noise + peak) / 2)).astype(np.float32)
