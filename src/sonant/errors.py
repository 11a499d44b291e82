"""What Sonant raises and warns when the fault is in its input.

Each message names the file, line or option at fault and, where there is one, the fix. The command
line prints these without a traceback; any other exception is a bug.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Not a context variable, since audio is read, and warned of, in other threads.
_COLLECTED: dict[int, dict[str, None]] = {}


class SonantError(Exception):
    """The base of every error that a user can put right."""


class AudioError(SonantError, ValueError):
    """A recording is missing, unreadable or not usable as speech."""


class CorpusError(SonantError, ValueError):
    """A corpus is missing, malformed or has nothing to work on."""


class ModelError(SonantError):
    """A model cannot be found, or is not one that Sonant can run."""


class IsVoiceError(ModelError):
    """A voice was given where a recogniser is needed."""

    @classmethod
    def of(cls, name: object) -> "IsVoiceError":
        return cls(
            f"{name} is a voice: it speaks, and cannot transcribe. Use it with `sonant speak` or "
            "`sonant serve --voice`."
        )


class TextError(SonantError, ValueError):
    """A text has nothing that a voice can say, or is too long."""


class MissingProgramError(SonantError):
    """A program that Sonant runs is not installed, or fails."""


class LanguageModelError(SonantError, ValueError):
    """An ARPA file is missing or malformed, or a text gives no language model."""


class AlignmentError(SonantError, ValueError):
    """A text cannot be aligned with a recording."""


class TrainingError(SonantError):
    """A training run cannot go on."""


class UsageError(SonantError, ValueError):
    """The call itself is wrong: an option, a recipe or an output path."""


class SonantWarning(UserWarning):
    """The work went on, but its result may not be what the user meant."""


def warn(message: str) -> None:
    """Issue a `SonantWarning`."""
    for messages in list(_COLLECTED.values()):
        messages[message] = None
    warnings.warn(message, SonantWarning, stacklevel=3)


@contextmanager
def collecting_warnings() -> Iterator[dict[str, None]]:
    """Each warning that is issued meanwhile, once and in order, for a report to repeat."""
    messages: dict[str, None] = {}
    _COLLECTED[id(messages)] = messages
    try:
        yield messages
    finally:
        del _COLLECTED[id(messages)]


def note(message: str) -> None:
    """Log a choice that was made for the user. A command prints it on standard error."""
    logging.getLogger("sonant.notes").info(message)


def name_some(names: Sequence[str], most: int = 50) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
