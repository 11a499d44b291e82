"""Speaking texts in turns, so that a short one never waits for the whole of a long one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from sonant.errors import TextError, UsageError
from sonant.serve.refusals import Refusal
from sonant.serve.worker import Worker
from sonant.synthesis.speech import Speech

if TYPE_CHECKING:
    from sonant.synthesis.voice import Voice


class Texts:
    """One thread for the voice. After each sentence, a text goes to the back of its queue."""

    def __init__(self, voice: "Voice") -> None:
        self._voice, self._turns = voice, Worker(_call_each, 1)

    async def speak(self, text: str, speed: float, seed: int) -> Speech:
        """Cancelling the call ends the work, once the turn that is running is over."""
        begin = partial(self._voice.speak_sentences, text, speed=speed, seed=seed)
        try:
            sentences = await self._turns.do(begin)
        except TextError as error:
            raise Refusal("invalid_value", str(error), "input") from error
        except UsageError as error:
            # The speed was checked with the request, which leaves only the seed.
            raise Refusal("invalid_value", str(error), "seed") from error
        parts = []
        while (part := await self._turns.do(partial(next, sentences, None))) is not None:
            parts.append(part)
        return Speech.joined(parts)


def warm_up_voice(voice: "Voice") -> None:
    """One word compiles all of it. The word is of the voice's own letters, in whatever script."""
    letters = [symbol for symbol in voice.symbols.symbols if symbol.isalnum()]
    list(voice.speak_sentences("".join(letters[:3])))


def _call_each(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return [call() for call in calls]
