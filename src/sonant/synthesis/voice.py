"""Text to speech."""

import itertools
import numbers
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sonant.errors import TextError, UsageError, name_some, warn
from sonant.store.voice import StoredVoice
from sonant.synthesis.speech import Speech
from sonant.synthesis.synthesizer import MAX_SYMBOLS, ROWS, Synthesizer
from sonant.text.symbols import Reading

MAX_CHARACTERS = 200_000
MIN_SPEED, MAX_SPEED = 0.25, 4.0
_SENTENCE_PAUSE_SECONDS = 0.3


class Voice:
    """A voice that is ready to speak. Make one with `sonant.load`.

    Attributes:
        sample_rate: That of its speech.
        symbols: What it reads: letters, marks and any phonemes.
    """

    def __init__(self, voice: StoredVoice) -> None:
        self._speaker, self.symbols = Synthesizer(voice.network), voice.symbols
        self.sample_rate = voice.network.config.sample_rate

    def speak(self, text: str, *, speed: float = 1.0, seed: int = 0) -> Speech:
        """Say a text of any number of sentences. Characters that it lacks are named in a warning.

        Args:
            text: As typed, with case, punctuation and digits.
            speed: From 0.25 to 4, where 2 takes half the time. The pitch stays.
            seed: Draws the phases that the waveform starts from. Timing and intonation stay.

        Raises:
            TextError: The text has nothing that the voice can say, or is too long.
        """
        return next(self.speak_all([text], speed=speed, seed=seed))

    def speak_all(
        self, texts: Iterable[str], *, speed: float = 1.0, seed: int = 0
    ) -> Iterator[Speech]:
        """What `speak` gives for each text, in order, computed in batches."""
        if isinstance(texts, str):
            raise UsageError("speak_all takes a list of texts. For one text, use speak.")
        _check_options(speed, seed)
        readings = [self._read(text) for text in texts]
        if unknown := [each for reading in readings for each in reading.unknown]:
            warn(describe_unknown(list(dict.fromkeys(unknown))))
        if unlisted := [each for reading in readings for each in reading.unlisted]:
            words = name_some(list(dict.fromkeys(unlisted)), 10)
            warn(
                f"The voice reads these words by their letters, since its lexicon lacks them or "
                f"gives them a phoneme that it was not trained on: {words}."
            )
        parts = self._parts(readings, speed, seed)
        return (_whole(reading, parts) for reading in readings)

    def speak_sentences(self, text: str, *, speed: float = 1.0, seed: int = 0) -> Iterator[Speech]:
        """The audio of `speak`, a sentence at a time, to play while the rest is computed.

        It gives no warnings: see `stopped` and `unknown` of each part.
        """
        _check_options(speed, seed)
        return self._parts([self._read(text)], speed, seed)

    def _resynthesised(self, samples: np.ndarray) -> np.ndarray:
        """For `evaluate`: a recording, through the vocoder alone."""
        return self._speaker.to_samples(self._speaker.to_mels(samples))

    def _read(self, text: str) -> Reading:
        if not isinstance(text, str):
            raise UsageError(f"The text must be a str, not {type(text).__name__}.")
        if len(text) > MAX_CHARACTERS:
            raise TextError(
                f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Speak it in parts."
            )
        reading = self.symbols.read(text, MAX_SYMBOLS)
        if reading.sentences:
            return reading
        if reading.unknown:
            raise TextError(f"There is nothing to say. {describe_unknown(reading.unknown)}")
        raise TextError("There is nothing to say: the text has no words.")

    def _parts(self, readings: Sequence[Reading], speed: float, seed: int) -> Iterator[Speech]:
        waiting = ((each, reading) for reading in readings for each in reading.sentences)
        pause = round(_SENTENCE_PAUSE_SECONDS * self.sample_rate / speed)
        while batch := list(itertools.islice(waiting, ROWS)):
            said = self._speaker.say([sentence.ids for sentence, _ in batch])
            for (sentence, reading), (mels, stopped) in zip(batch, said, strict=True):
                samples = self._speaker.to_samples(mels, speed, seed)
                if sentence.is_whole and sentence is not reading.sentences[-1]:
                    samples = np.pad(samples, (0, pause))
                yield Speech(samples, self.sample_rate, stopped, tuple(reading.unknown))


def describe_unknown(characters: Sequence[str]) -> str:
    """Each by its name too, since some cannot be seen."""
    names = [
        f"{each!r} ({', '.join(unicodedata.name(c, f'U+{ord(c):04X}').lower() for c in each)})"
        for each in characters
    ]
    return f"The voice does not know these characters, and leaves them out: {name_some(names, 20)}."


def _whole(reading: Reading, parts: Iterator[Speech]) -> Speech:
    own = list(itertools.islice(parts, len(reading.sentences)))
    pairs = zip(reading.sentences, own, strict=True)
    if cut := [repr(sentence.text) for sentence, part in pairs if not part.stopped]:
        warn(
            f"The voice did not stop by itself, and was cut off, in {name_some(cut, 3)}. Reword "
            "or split it. If it is common, see the attention in the run's report, and train on."
        )
    return Speech.joined(own)


def _check_options(speed: float, seed: int) -> None:
    if not (isinstance(speed, numbers.Real) and MIN_SPEED <= speed <= MAX_SPEED):
        raise UsageError(f"The speed must be from {MIN_SPEED} to {MAX_SPEED:g}, not {speed!r}.")
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise UsageError(f"The seed must be an integer from 0 to {2**32 - 1}, not {seed!r}.")
