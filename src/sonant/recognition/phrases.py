"""Live recognition with any head: pauses end phrases, and each is transcribed as a recording.

Lengths and places are in the detector's steps of 10 ms, unless they are called samples or seconds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonant.audio.chunks import Chunk, Samples
from sonant.audio.loudness import is_silent, measure_levels
from sonant.audio.recording import Recording
from sonant.decode.options import DecodeOptions
from sonant.errors import AudioError
from sonant.recognition import vad
from sonant.recognition.acoustic import StreamBuffer
from sonant.recognition.partials import keep_stable, merge_partial, middle
from sonant.recognition.pauses import find_pause, find_possible_speech
from sonant.recognition.scheduling import PartialBudget
from sonant.recognition.stream import Outcome, Stream, attempt
from sonant.recognition.transcriber import Transcriber
from sonant.records import StreamEvent, Word, no_progress, shift_words

# After a hop that might end a phrase or make a partial result due, speech is detected in the latest
# window. That revises the scores of its end, which had little audio after them before.
_HOP, _WINDOW, _REVISED = 10, 500, 200
# A phrase has up to this much audio on each side of its speech.
_MARGIN = 100
# A long one ends at its next breath: a quiet stretch, after which speech has gone on as long again.
_LONG, _BREATH = 1_000, 25
# With none, it is cut at the best place near its end. An earlier one would make its final late.
_LONGEST, _LAST_PART = 2_000, 200
# A partial result transcribes only the latest window, so its cost does not grow with the phrase.
# Words that end in the window's first half are kept from the result before.
_PARTIAL_EVERY = 100
# About as long as one takes on a CPU. A final that may be due this soon would be held up by it.
_SOON = 40
# A scrap of noise gets words more often than the whole of it does. So partial results begin only
# once the detector has been this sure, as it is within about a second of most speech.
# Until then it is asked this often.
_SURE_FOR_PARTIALS, _DOUBT = 0.99, 30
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
        # When speech is next detected, and when a partial result of the open phrase last fell due,
        # if one has. Neither depends on which were computed, and so no final does.
        self._next_detection = self._last_due = 0
        # The latest partial result, how many of its words are stable, and where its audio ended.
        self._words: tuple[Word, ...] = ()
        self._stable = self._partial_end = 0
        self._is_partial_due = self._is_ending = False

    @classmethod
    def _advance(cls, streams: Sequence[Self], budget: PartialBudget | None) -> list[Outcome]:
        outcomes: dict[Self, Outcome] = {stream: [] for stream in streams}
        work: list[tuple[Self, Chunk]] = []
        for stream in streams:
            if isinstance(ended := attempt(stream._step_on), Exception):
                outcomes[stream] = ended
            else:
                work += [(stream, chunk) for chunk in ended]
        due = [x for x in streams if x._is_partial_due and isinstance(outcomes[x], list)]
        due.sort(key=lambda x: max(x._partial_end, x._start) * x._step - x._buffer.position)
        if budget:  # No final waits for a partial in its own batch, or for one of its own phrase.
            due = [stream for stream in due if not stream._is_ending]
            due = due[: 0 if work else budget.allowance()]
        work += [(stream, stream._latest_window()) for stream in due]
        with budget.spending(len(due)) if budget and work else nullcontext():
            results = cls._transcribe(work)
        for (stream, chunk), words in zip(work, results, strict=True):
            if isinstance(words, Exception):
                outcomes[stream] = words
            elif isinstance(events := outcomes[stream], list):
                events += stream._events(chunk, words)
        return list(outcomes.values())

    @classmethod
    def _transcribe(cls, work: Sequence[tuple[Self, Chunk]]) -> list[tuple[Word, ...] | Exception]:
        """Chunks with the same options share a batch. If that fails, each is tried alone."""

        def transcribe(numbers: list[int]) -> list[tuple[Word, ...] | Exception]:
            stream = work[numbers[0]][0]
            recordings = [Recording(work[n][1].samples, stream._rate) for n in numbers]
            try:
                found = stream._transcriber.transcribe(recordings, stream._options, no_progress)
                return [each if isinstance(each, AudioError) else each.words for _, each in found]
            except Exception as error:
                return [transcribe([n])[0] for n in numbers] if numbers[1:] else [error]

        batches = defaultdict[DecodeOptions, list[int]](list)
        for number, (stream, _) in enumerate(work):
            batches[stream._options].append(number)
        results: dict[int, tuple[Word, ...] | Exception] = {}
        for numbers in batches.values():
            results.update(zip(numbers, transcribe(numbers), strict=True))
        return [results[number] for number in range(len(work))]

    def _step_on(self) -> list[Chunk]:
        """Read a hop, and give the phrases that it ends."""
        end = self._buffer.position // self._step + _HOP
        window_start = max(0, end - _WINDOW)
        first = min(self._start, window_start)
        samples = self._buffer.take(first * self._step, (end - first) * self._step)
        self._samples = samples[(self._start - first) * self._step :]
        if end < self._next_detection and not self._buffer.is_done:
            return []
        detect = vad.speech_probabilities if self._options.vad else _detect_sound
        scores = detect(samples[(window_start - first) * self._step :], self._rate)
        revised = max(self._start, end - _REVISED)
        settled = self._scores[: revised - self._start]
        self._scores = np.r_[settled, scores[revised - window_start :]]
        self._next_detection = end + _PARTIAL_EVERY - _HOP
        return list(self._ended_phrases())

    def _ended_phrases(self) -> Iterator[Chunk]:
        while len(speech := vad.join_runs(find_possible_speech(self._scores), self._pause)):
            if speech[0, 0] > _MARGIN:
                self._cut(speech[0, 0] - _MARGIN)
            elif length := self._phrase_length(speech):
                yield self._end_phrase(length)
            else:
                self._plan(*(speech[0] + self._start).tolist())
                return
        self._cut(max(0, len(self._scores) - _REVISED - _MARGIN))
        if self._last_due:  # What it was a result of has turned out not to be speech.
            yield self._end_phrase(0)

    def _phrase_length(self, speech: np.ndarray) -> int | None:
        """That of the phrase whose speech is the first of these regions, if it has ended."""
        stop, held = int(speech[0, 1]), len(self._scores)
        pause = int(speech[1, 0] if len(speech) > 1 else held) - stop
        if self._buffer.is_done and len(speech) == 1:
            return min(stop + _MARGIN, held)
        if pause >= self._pause:
            return stop + min(pause // 2, _MARGIN)
        if held > _LONG and (breath := self._latest_breath(int(speech[-1, 1]))):
            return breath
        if held < _LONGEST:
            return None
        first = held - _LAST_PART
        scores = self._scores[first:] if self._options.vad else None
        best = (
            first
            + find_pause(self._samples[first * self._step :], self._rate, scores) // self._step
        )
        return min(best, stop + _MARGIN)

    def _latest_breath(self, speech_stop: int) -> int | None:
        """Its middle. The detector passes over so short a pause, but the level shows it."""
        first = len(self._scores) - _WINDOW
        is_quiet = _detect_sound(self._samples[first * self._step :], self._rate) == 0
        for start, stop in (vad.find_runs(is_quiet) + first).tolist()[::-1]:
            if stop - start >= _BREATH and _LONG <= stop <= speech_stop - _BREATH:
                return int(start + stop) // 2
        return None

    def _plan(self, speech_start: int, speech_stop: int) -> None:
        """Note whether the open phrase is due a partial result, and when it could next change."""
        end = self._start + len(self._scores)
        is_speech = self._last_due or self._scores.max() > _SURE_FOR_PARTIALS
        if is_speech and end - max(speech_start, self._last_due) >= _PARTIAL_EVERY:
            self._last_due = end
            self._is_partial_due = speech_stop + _UNFINISHED > self._partial_end
        self._is_ending = speech_stop < end and speech_stop + self._pause - end <= _SOON
        self._next_detection = min(
            max(speech_start, self._last_due) + _PARTIAL_EVERY if is_speech else end + _DOUBT,
            speech_stop + self._pause,
            max(self._start + _LONG, end + _PARTIAL_EVERY // 2),
        )

    def _latest_window(self) -> Chunk:
        """After partial results were skipped, it reaches back to overlap the last one."""
        end = self._buffer.position // self._step
        first = max(self._start, min(end - _WINDOW, self._partial_end - _WINDOW // 2))
        self._partial_end, self._is_partial_due = end, False
        samples = self._samples[(first - self._start) * self._step :]
        return Chunk(samples, first * self._step, is_last=False)

    def _end_phrase(self, length: int) -> Chunk:
        self._is_partial_due, self._last_due, self._stable = False, 0, 0
        return self._cut(length)

    def _cut(self, length: int) -> Chunk:
        """Take the start of the audio that is held."""
        samples, self._samples = np.split(self._samples, [length * self._step])
        chunk = Chunk(samples, self._start * self._step, is_last=True)
        self._start, self._scores = self._start + int(length), self._scores[length:]
        return chunk

    def _events(self, chunk: Chunk, found: tuple[Word, ...]) -> list[StreamEvent]:
        offset, seconds = chunk.start / self._rate, self._buffer.position / self._rate
        words = shift_words(found, offset)
        if chunk.is_last:
            return self._final(words, seconds)
        # The rest of a phrase that was cut may be longer than a window, so its words stay.
        start = self._start * self._step / self._rate
        before = tuple(word for word in self._words if middle(word) > start)
        half, unfinished = (n / vad.STEPS_PER_SECOND for n in (_WINDOW / 2, _UNFINISHED))
        merged = merge_partial(
            before, words, (offset, seconds), overlap=half, unfinished=unfinished
        )
        self._words, self._stable = keep_stable(before, self._stable, merged)
        return self._partial(self._words, seconds, self._stable)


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
