"""Decoding windows, and trying again those whose text has a fault.

A text that only copies the prompt is decoded without it, one that loops or is unsure is sampled
anew, and one without punctuation gets a prompt that has some. Those all use the encoder's output
again. If speech is omitted, or the text still repeats or is too long for the decoder, the window is
cut at pauses and each part is decoded alone.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonant.audio.chunks import Samples
from sonant.audio.loudness import is_silent
from sonant.decode.attention_times import attended_spans
from sonant.decode.options import DecodeOptions
from sonant.decode.prompts import PromptFormat
from sonant.decode.words import FrameTiming, Span, Timeline
from sonant.generation.filters import count_looped
from sonant.generation.seq2seq import Generated, Opening, Request, TokenSearch
from sonant.nn.decoder_attention import Memory
from sonant.recognition.omissions import Attempt, are_better, halves, parts_to_retry, phrases
from sonant.recognition.pauses import SpeechChunk
from sonant.recognition.seq2seq import faults
from sonant.recognition.seq2seq.languages import LanguageDetector
from sonant.recognition.vad import samples_per_step
from sonant.records import Alternative
from sonant.text import Vocabulary

_TEMPERATURES = (0.3, 0.6, 0.9)
# How often a window may be cut in turn, and the words that its parts must gain.
_MOST_CUTS, _GAIN = 2, 2
# In steps of 10 ms. A translation reorders its words, so only a longer gap is an omission.
_OMISSIONS = {"transcribe": 50, "translate": 300}
# A text that was prompted to punctuate may have this share of the words, and no fewer.
_LEAST_KEPT = 0.9


class Job(NamedTuple):
    """Audio to decode. With a `detector`, `language` is that of its window, if it is a part."""

    chunk: SpeechChunk
    language: str | None
    detector: LanguageDetector | None


class Text(NamedTuple):
    """What a search made of a chunk. Noise has no `spans`.

    Attributes:
        is_cut_short: It was ended in a loop, or for want of room, so later speech may be missing.
    """

    spans: list[Span]
    timeline: Timeline
    language: str
    alternatives: tuple[Alternative, ...] = ()
    score: float = 0.0
    loops: bool = False
    is_cut_short: bool = False

    @property
    def is_unsure(self) -> bool:
        return self.loops or self.score < faults.UNSURE

    @property
    def needs_parts(self) -> bool:
        return self.loops or self.is_cut_short or faults.repeats(self.spans)

    def ahead_of(self, other: "Text") -> "Text":
        """A sample, with the alternatives of the text that it replaces."""
        [own] = self.alternatives
        rest = (each for each in other.alternatives if each.text != own.text)
        ranked = (Alternative(each.text, min(each.score, own.score)) for each in rest)
        return self._replace(alternatives=(own, *ranked))


class _Window(NamedTuple):
    chunk: SpeechChunk
    memory: Memory
    opening: Opening
    timeline: Timeline
    language: str


@dataclass(frozen=True, kw_only=True)
class WindowDecoder:
    """A model with the options of one call. `prompt` has their hotwords and prompt, as tokens."""

    encode: Callable[[Sequence[Samples]], list[Memory]]
    search: TokenSearch
    format: PromptFormat
    vocabulary: Vocabulary
    timing: FrameTiming
    attention_lag: int
    sample_rate: int
    options: DecodeOptions
    prompt: tuple[int, ...]

    def __call__(self, jobs: Sequence[Job], cuts: int = _MOST_CUTS) -> list[list[Attempt]]:
        """For each job, its parts in order, each with its `Text`. Noise has none."""
        size, step = self.search.batch_size, samples_per_step(self.sample_rate)
        batches = (jobs[first : first + size] for first in range(0, len(jobs), size))
        wholes = [attempt for batch in batches for attempt in self._decode(batch)]
        splits = [self._parts(whole, is_last_cut=cuts == 1) if cuts else [] for whole in wholes]
        parts = [
            Job(part, whole.result.language, job.detector)
            for job, whole, split in zip(jobs, wholes, splits, strict=True)
            for part in split
        ]
        retried, results = iter(self(parts, cuts - 1) if parts else []), []
        for whole, split in zip(wholes, splits, strict=True):
            found, text = [attempt for _ in split for attempt in next(retried)], whole.result
            if found and (text.needs_parts or are_better(found, whole, step, _GAIN)):
                results.append(found)
            else:
                results.append([whole] if text.spans else [])
        return results

    def _decode(self, jobs: Sequence[Job]) -> list[Attempt]:
        """Each chunk whole. Their keys and values are freed on return."""
        options = self.options
        memories = self.encode([job.chunk.samples for job in jobs])
        windows = list(map(self._window, jobs, memories, self.search.open(memories)))
        texts = self._search(windows, [self.prompt] * len(jobs))
        if options.fallback and self.prompt:
            self._unprompt(windows, texts)
        texts = list(map(self._without_noise, windows, texts))
        if options.fallback:
            self._resample(windows, texts)
        if options.fallback and not options.prompt:
            self._punctuate(windows, texts)
        steps = self.timing.frame_seconds * self.sample_rate / samples_per_step(self.sample_rate)
        return [
            Attempt.of(job.chunk, t, t.spans, steps) for job, t in zip(jobs, texts, strict=True)
        ]

    def _window(self, job: Job, memory: Memory, opening: Opening) -> _Window:
        chunk, language, detector = job
        if detector:
            language = (
                detector.reconsider(chunk, opening, language)
                if language
                else detector.choose(chunk, opening)
            )
        assert language is not None
        timeline = Timeline.measure(chunk.samples, self.sample_rate, self.timing)
        return _Window(chunk, memory, opening, timeline, language)

    def _without_noise(self, window: _Window, text: Text) -> Text:
        """With neither a detector nor the fallback, the model's own text stands."""
        chunk, opening = window.chunk, window.opening
        if chunk.speech is not None:
            is_noise = faults.is_noise(text.spans, chunk.speech, opening)
        else:
            is_doubted = opening.no_speech > faults.NO_SPEECH and text.score < faults.UNSURE
            is_noise = self.options.fallback and (
                is_doubted or is_silent(chunk.samples, self.sample_rate)
            )
        return Text([], text.timeline, text.language) if is_noise else text

    def _unprompt(self, windows: list[_Window], texts: list[Text]) -> None:
        """Replace each text that the prompt has too, unless it is much the same without that."""
        prompt = self.vocabulary.decode(self.prompt)
        indices = [n for n, text in enumerate(texts) if faults.copies(text.spans, prompt)]
        plain = self._search([windows[n] for n in indices], [()] * len(indices))
        for n, text in zip(indices, plain, strict=True):
            if not faults.are_alike(text.spans, texts[n].spans):
                texts[n] = text

    def _resample(self, windows: list[_Window], texts: list[Text]) -> None:
        """Replace each text that loops or is unsure by a better one, if sampling finds any."""
        for temperature in _TEMPERATURES:
            indices = [n for n, text in enumerate(texts) if text.is_unsure]
            again = [windows[n] for n in indices]
            sampled = self._search(again, [self.prompt] * len(again), temperature=temperature)
            for n, text in zip(indices, sampled, strict=True):
                if (not text.loops, text.score) > (not texts[n].loops, texts[n].score):
                    texts[n] = text.ahead_of(texts[n])

    def _punctuate(self, windows: list[_Window], texts: list[Text]) -> None:
        indices = [n for n, text in enumerate(texts) if faults.lacks_punctuation(text.spans)]
        examples = (
            self.vocabulary.encode(faults.punctuated_example(texts[n].spans)) for n in indices
        )
        prompts = [(*self.prompt, *each)[1 - self.format.max_tokens // 2 :] for each in examples]
        prompted = self._search([windows[n] for n in indices], prompts)
        for n, text in zip(indices, prompted, strict=True):
            is_whole = len(text.spans) >= _LEAST_KEPT * len(texts[n].spans)
            if is_whole and not (text.needs_parts or faults.lacks_punctuation(text.spans)):
                texts[n] = text

    def _parts(self, whole: Attempt, *, is_last_cut: bool) -> list[SpeechChunk]:
        """Few at first, which keep the most context, and at last one for each phrase."""
        text, chunk, rate = whole.result, whole.chunk, self.sample_rate
        parts = []
        if not self.options.fallback:
            # With no detector either, a whole clip gets the model's own text.
            is_own = chunk.speech is None and chunk.is_last and not chunk.start
            parts = halves(chunk, rate) if text.is_cut_short and not is_own else []
        elif text.needs_parts:
            parts = halves(chunk, rate)
        elif text.spans or chunk.speech is not None:
            parts = parts_to_retry(whole, rate, _OMISSIONS[self.options.task or self.format.task])
        if len(parts) < 2:  # Trimming alone changes nothing for this model.
            return []
        return max(parts, phrases(chunk, rate), key=len) if is_last_cut else parts

    def _search(
        self,
        windows: Sequence[_Window],
        prompts: Sequence[tuple[int, ...]],
        *,
        temperature: float = 0.0,
    ) -> list[Text]:
        requests = [
            Request(
                window.memory,
                self.format.prefix(prompt, window.language, self.options.task),
                temperature,
                _seed(window.chunk.samples, temperature) if temperature else 0,
            )
            for window, prompt in zip(windows, prompts, strict=True)
        ]
        beam = 1 if temperature else max(self.options.beam or 1, self.options.n_best)
        found = self.search(requests, beam=beam, cuts_loops=self.options.fallback)
        return list(map(self._text, windows, found))

    def _text(self, window: _Window, found: Sequence[Generated]) -> Text:
        """The best of a search's results, with its words timed and any loop cut out."""
        best = found[0]
        kept = np.arange(len(best.tokens) - (count_looped(best.tokens) if best.is_looping else 0))
        spans = attended_spans(
            best.tokens[kept],
            log_probs=best.log_probs[kept],
            attention=best.attention[kept],
            vocabulary=self.vocabulary,
            timeline=window.timeline,
            lag=self.attention_lag,
        )
        echoes = (
            faults.find_echoes(spans, self.timing.frame_seconds) if self.options.fallback else ()
        )
        spans = [span for n, span in enumerate(spans) if n not in echoes]
        others = (
            Alternative(self.vocabulary.decode(each.tokens.tolist()), min(each.score, best.score))
            for each in found[1 : self.options.n_best]
        )
        text = "".join(" " * (not span.is_joined) + span.word for span in spans).strip()
        return Text(
            spans=spans,
            timeline=window.timeline,
            language=window.language,
            alternatives=(Alternative(text, best.score), *others),
            score=best.score,
            loops=best.is_looping or bool(echoes),
            is_cut_short=best.is_truncated or best.is_looping,
        )


def _seed(samples: Samples, temperature: float) -> int:
    """Keyed by the window's own audio, so that no batch or order changes it."""
    return int.from_bytes(hashlib.sha256(samples.tobytes() + b"%g" % temperature).digest()[:8])
