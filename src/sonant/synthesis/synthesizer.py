"""The seam between `Voice` and the networks that speak. It needs no JAX."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from sonant.synthesis.speech import Speech
from sonant.text.symbols import EncodedText

MAX_SYMBOLS = 200
"""The most that a trained voice says at once. A longer sentence is cut into chunks."""


class Alphabet(Protocol):
    """What a voice reads."""

    @property
    def symbols(self) -> tuple[str, ...]: ...

    @property
    def english_numbers(self) -> bool:
        """Whether Sonant spells out the numbers of English."""

    @property
    def language(self) -> str | None:
        """eSpeak NG's name for it, if that gives the phonemes."""


class Synthesizer(Protocol):
    """Sentences in, audio out. It is all that `Voice` knows of an architecture."""

    sample_rate: int

    @property
    def symbols(self) -> Alphabet: ...

    def encode(self, text: str) -> EncodedText:
        """The sentences of a text, each short enough to be synthesised at once."""

    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        """The audio of each sentence of ids, as it is asked for. No sentence affects another."""
