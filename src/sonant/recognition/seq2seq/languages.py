"""Choosing the language of each window of a recording, from its speech so far."""

from collections import Counter

from sonant.generation.seq2seq import Opening
from sonant.recognition.omissions import CERTAIN
from sonant.recognition.pauses import SpeechChunk

# A window leaves its recording's language only on this much evidence. An accent is often taken
# for the speaker's own language, and the model would then translate.
_SURE, _ENOUGH_SECONDS = 0.95, 3.0
# What a window weighs that has no certain speech.
_LEAST_SECONDS = 0.01


class LanguageDetector:
    """It gets a recording's windows in order, so its choices do not depend on their batches."""

    def __init__(self, sample_rate: int) -> None:
        self._rate, self._votes = sample_rate, Counter[str]()

    def choose(self, chunk: SpeechChunk, opening: Opening) -> str:
        """Count a window's vote, and give its language."""
        weight = max(self._seconds(chunk, opening), _LEAST_SECONDS)
        self._votes.update({code: weight * share for code, share in opening.languages.items()})
        return self.reconsider(chunk, opening, self._votes.most_common(1)[0][0])

    def reconsider(self, chunk: SpeechChunk, opening: Opening, language: str) -> str:
        """The given language, unless this speech is clearly in another."""
        own = max(opening.languages, key=opening.languages.__getitem__)
        is_clear = (
            opening.languages[own] > _SURE and self._seconds(chunk, opening) > _ENOUGH_SECONDS
        )
        return own if is_clear else language

    def _seconds(self, chunk: SpeechChunk, opening: Opening) -> float:
        """Those of speech. Without a detector, the model's own doubts stand in."""
        seconds = len(chunk.samples) / self._rate
        if chunk.speech is None:
            return seconds * (1 - opening.no_speech) * max(opening.languages.values())
        return seconds * float((chunk.speech > CERTAIN).mean())
