"""Text to speech, above any synthesiser: checks, warnings, and the pauses between sentences."""

import dataclasses
import functools
import itertools
import numbers
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sonant.errors import TextError, UsageError, name_some, warn
from sonant.synthesis.speech import Speech
from sonant.synthesis.synthesizer import Synthesizer
from sonant.text.symbols import EncodedText

MAX_CHARACTERS = 200_000
MIN_SPEED, MAX_SPEED = 0.25, 4.0
_SENTENCE_PAUSE_SECONDS = 0.3


class Voice:
    """A voice that is ready to speak. Make one with `sonant.load`.

    Attributes:
        sample_rate: That of its speech.
        symbols: Its input alphabet: phonemes or letters, and marks.
    """

    def __init__(self, synthesizer: Synthesizer, load_network: Callable[[], Any]) -> None:
        self.synthesizer, self._load_network = synthesizer, load_network
        self.sample_rate, self.symbols = synthesizer.sample_rate, synthesizer.symbols

    @functools.cached_property
    def network(self) -> Any:
        """The Equinox module of a trained voice, to build on. It is read on first use."""
        return self._load_network()

    def speak(self, text: str, *, speed: float = 1.0, seed: int = 0) -> Speech:
        """Say a text of any number of sentences. Symbols that it lacks are named in a warning.

        Args:
            text: As typed, with case, punctuation and digits.
            speed: From 0.25 to 4, where 2 takes half the time. The pitch stays.
            seed: One seed always gives the same samples. Another gives a Piper voice other timing
                and intonation, and a trained voice only other noise.

        Raises:
            TextError: The text has nothing that the voice can say, or is too long.
        """
        return next(self.speak_all([text], speed=speed, seed=seed))

    def speak_all(
        self, texts: Iterable[str], *, speed: float = 1.0, seed: int = 0
    ) -> Iterator[Speech]:
        """What `speak` gives for each text, in order."""
        if isinstance(texts, str):
            raise UsageError("speak_all takes a list of texts. For one text, use speak.")
        check_options(speed, seed)
        encoded = [self._encode(text) for text in texts]
        _warn_of_missing(encoded)
        parts = self._synthesize(encoded, speed=speed, seed=seed)
        return (_join_sentences(text, parts) for text in encoded)

    def speak_sentences(
        self, text: str, *, speed: float = 1.0, seed: int = 0, warnings: bool = False
    ) -> Iterator[Speech]:
        """The audio of `speak`, a sentence at a time, to play while the rest is computed.

        Each part has `stopped` and `unknown`. Only with `warnings` are the unknown named in one.
        """
        check_options(speed, seed)
        encoded = [self._encode(text)]
        if warnings:
            _warn_of_missing(encoded)
        return self._synthesize(encoded, speed=speed, seed=seed)

    def _encode(self, text: str) -> EncodedText:
        if not isinstance(text, str):
            raise UsageError(f"The text must be a str, not {type(text).__name__}.")
        if len(text) > MAX_CHARACTERS:
            raise TextError(
                f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Speak it in parts."
            )
        encoded = self.synthesizer.encode(text)
        if encoded.sentences:
            return encoded
        if encoded.unknown:
            raise TextError(f"There is nothing to say. {describe_unknown(encoded)}")
        raise TextError("There is nothing to say: the text has no words.")

    def _synthesize(self, texts: list[EncodedText], *, speed: float, seed: int) -> Iterator[Speech]:
        """The sentences of all the texts, each with the pause that follows it."""
        sentences = [(sentence, text) for text in texts for sentence in text.sentences]
        ids = [sentence.ids for sentence, _ in sentences]
        parts = self.synthesizer.synthesize(ids, speed=speed, seed=seed)
        pause = round(_SENTENCE_PAUSE_SECONDS * self.sample_rate / speed)
        for (sentence, text), part in zip(sentences, parts, strict=True):
            has_pause = sentence.ends_sentence and sentence is not text.sentences[-1]
            samples = np.pad(part.samples, (0, pause)) if has_pause else part.samples
            yield dataclasses.replace(part, samples=samples, unknown=tuple(text.unknown))


def describe_unknown(text: EncodedText) -> str:
    """A message that gives each character's name too, since some cannot be seen."""
    names = [
        f"{each!r} ({', '.join(unicodedata.name(c, f'U+{ord(c):04X}').lower() for c in each)})"
        for each in text.unknown
    ]
    kind = "phonemes" if text.reads_phonemes else "characters"
    return f"The voice does not know these {kind}, and leaves them out: {name_some(names, 20)}."


def _warn_of_missing(texts: list[EncodedText]) -> None:
    if unknown := [character for text in texts for character in text.unknown]:
        warn(describe_unknown(texts[0]._replace(unknown=list(dict.fromkeys(unknown)))))
    if words := [word for text in texts for word in text.oov_words]:
        some = name_some(list(dict.fromkeys(words)), 10)
        warn(
            "The voice reads these words by their letters, since its lexicon lacks them or gives "
            f"them a phoneme that it was not trained on: {some}."
        )


def _join_sentences(text: EncodedText, parts: Iterator[Speech]) -> Speech:
    """Take the sentences of `text` from `parts`."""
    own = list(itertools.islice(parts, len(text.sentences)))
    pairs = zip(text.sentences, own, strict=True)
    if cut := [repr(sentence.text) for sentence, part in pairs if not part.stopped]:
        warn(
            f"The voice did not stop by itself, and was cut off, in {name_some(cut, 3)}. Reword "
            "or split it. If it is common, see the attention in the run's report, and train on."
        )
    return Speech.joined(own)


def check_options(speed: float, seed: int) -> None:
    if not (isinstance(speed, numbers.Real) and MIN_SPEED <= speed <= MAX_SPEED):
        raise UsageError(f"The speed must be from {MIN_SPEED} to {MAX_SPEED:g}, not {speed!r}.")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise UsageError(f"The seed must be an integer from 0 to {2**32 - 1}, not {seed!r}.")
