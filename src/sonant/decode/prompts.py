"""The tokens that an encoder-decoder's text starts with: a prompt, a language and a task."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sonant.errors import UsageError, warn
from sonant.text import Vocabulary

# No token is this long, so only the end of a huge prompt need be read.
_MOST_CHARACTERS_PER_TOKEN = 100


class PromptFormat(NamedTuple):
    """The ids of a model's special tokens, and how it decodes where nothing else is asked.

    Attributes:
        previous: It starts the text that came before the audio, which is how a prompt is given.
        no_speech: It follows `start`, in place of a language, if nobody speaks.
        languages, tasks: Both are empty if the model is told neither.
        language: The one that it always uses, or None if it detects one.
        suppressed, suppressed_first: Tokens that it never writes, and that never start its text.
        max_tokens: The most that it takes, with the prompt.
    """

    start: int
    end: int
    previous: int
    no_speech: int
    no_timestamps: int
    languages: Mapping[str, int]
    tasks: Mapping[str, int]
    language: str | None
    task: str
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    max_tokens: int

    def prefix(self, prompt: tuple[int, ...], language: str, task: str | None) -> list[int]:
        """All that comes before the first token of the text."""
        before = [self.previous, *prompt] if prompt else []
        told = [self.languages[language], self.tasks[task or self.task]] if self.languages else []
        return [*before, self.start, *told, self.no_timestamps]


def encode_prompt(
    vocabulary: Vocabulary, text: str | None, names: Sequence[str], max_tokens: int
) -> tuple[int, ...]:
    """Some hotwords and then a prompt, in up to half of what the model takes.

    A longer prompt loses its start, with a warning, since its end is what the speech continues.
    """
    limit = max_tokens // 2 - 1

    def encode(text: str) -> list[int]:
        text = " ".join(text.split())[-limit * _MOST_CHARACTERS_PER_TOKEN :]
        return vocabulary.encode(text) if text else []

    # Sorted, so that their order changes no result.
    listed = ", ".join(sorted({each.strip() for each in names} - {""}))
    hotwords, prompt = encode(listed and f"{listed}."), encode(text or "")
    if len(hotwords) > limit:
        raise UsageError(
            f"This model reads its hotwords as a prompt, which holds {limit} tokens, or about "
            f"{limit // 5} names. Give fewer than these {len(names):,}, or use parakeet."
        )
    if (excess := len(hotwords) + len(prompt) - limit) > 0:
        prompt = prompt[excess:]
        while prompt and not vocabulary.starts_character(prompt[0]):
            del prompt[0]
        kept = vocabulary.decode(prompt)
        warn(
            f"--prompt is too long: this model takes {limit} tokens"
            f"{', with the hotwords' * bool(hotwords)}. Only its last {len(kept):,} characters are "
            "used."
        )
    return (*hotwords, *prompt)
