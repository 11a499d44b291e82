"""The options of decoding. They may change from call to call, with no new load of the model."""

import numbers
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from sonant.errors import UsageError
from sonant.text.languages import parse_language

MAX_BEAM = 2_000
MAX_BEST = 1_000
MAX_LM_WEIGHT = 10
MAX_WORD_BONUS = 20
MAX_UNKNOWN_PENALTY = 50
MAX_HOTWORDS = 10_000
MAX_HOTWORD_CHARACTERS = 200

Task = Literal["transcribe", "translate"]

_UNDECODED = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class LMWeights:
    """How much a language model counts in a beam search. None stands for the default.

    The defaults below are a CTC head's. A transducer's are in `generation/transducer.py`.

    Attributes:
        lm_weight: Multiplies its log-probabilities. By default each utterance derives its own.
        word_bonus: Added for each word, to offset what the language model charges. By default it
            is -1 beside a given weight, and minus the weight beside a derived one.
        unknown_penalty: Taken from ln P(text) for each word that it lacks. By default 0.
    """

    lm_weight: float | None = None
    word_bonus: float | None = None
    unknown_penalty: float | None = None

    def __post_init__(self) -> None:
        for name, value, low, high in (
            ("The LM weight", self.lm_weight, 0, MAX_LM_WEIGHT),
            ("The word bonus", self.word_bonus, -MAX_WORD_BONUS, MAX_WORD_BONUS),
            ("The unknown penalty", self.unknown_penalty, 0, MAX_UNKNOWN_PENALTY),
        ):
            if value is not None:
                check_number(name, value, low, high)


@dataclass(frozen=True)
class DecodeOptions:
    """All that a call can ask of a transcriber. With the defaults, decoding is greedy.

    `sonant.load` describes them. `weights` count only if the model has a language model.
    `language` is kept as a bare code, such as "de". If `vad` is None, the model's family decides.
    """

    beam: int | None = None
    hotwords: Sequence[str] = ()
    n_best: int = 1
    weights: LMWeights = LMWeights()
    language: str | None = None
    vad: bool | None = None
    task: Task | None = None
    prompt: str | None = None
    fallback: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.n_best, int) and 1 <= self.n_best <= MAX_BEST):
            raise UsageError(f"--n-best must be from 1 to {MAX_BEST:,}, not {self.n_best}.")
        if self.beam is not None:
            check_number("The beam", self.beam, 1, MAX_BEAM, whole=True)
        _check_hotwords(self.hotwords)
        object.__setattr__(self, "hotwords", tuple(self.hotwords))  # So that options can be hashed.
        if self.language is not None:
            object.__setattr__(self, "language", language_code(self.language))
        if not isinstance(self.vad, bool | None):
            raise UsageError(f"vad must be True or False, not {self.vad!r}.")
        if not isinstance(self.fallback, bool):
            raise UsageError(f"fallback must be True or False, not {self.fallback!r}.")
        if self.task not in (None, *get_args(Task)):
            raise UsageError(f"--task must be transcribe or translate, not {self.task!r}.")
        if not isinstance(self.prompt, str | None):
            raise UsageError(f"prompt must be a string, and not a {type(self.prompt).__name__}.")
        for option, texts in (("--prompt", [self.prompt or ""]), ("--hotword", self.hotwords)):
            if any(map(_UNDECODED.search, texts)):
                raise UsageError(f"{option} is not UTF-8 text. Check your terminal's encoding.")

    @property
    def wants_beam(self) -> bool:
        """Whether they ask for more than greedy decoding gives. So does any language model."""
        return self.beam is not None or bool(self.hotwords) or self.n_best > 1


def language_code(label: str) -> str:
    """The value of `--language`: "de" for "DE", "de-AT", "de_DE.UTF-8", "deu" and "German"."""
    if not (isinstance(label, str) and (code := parse_language(label))):
        raise UsageError(
            f"--language takes one ISO 639-1 code, such as de, and not {label!r}. If the language "
            "is not known, leave the option out."
        )
    return code


def check_language(language: str | None, languages: Sequence[str], model: object) -> None:
    """Refuse a language that is not among the `languages` of a model, which may list none."""
    if language is None or language in languages:
        return
    if not languages:
        raise UsageError(
            f"--language {language} cannot be honoured: {model} does not list its languages, and "
            "cannot be told one. Leave the option out."
        )
    raise UsageError(
        f"--language {language} is not a language of {model}, which has {', '.join(languages)}. "
        f"Give {'one of those' if languages[1:] else 'that'}, or use another model."
    )


def check_prompting(
    options: DecodeOptions, model: object, *, is_prompted: bool, translates: bool
) -> None:
    """Refuse the options of an encoder-decoder that a model cannot honour."""
    if options.task == "translate" and not translates:
        raise UsageError(
            f"--task translate cannot be honoured: {model} was trained only to transcribe. Use "
            "--model whisper-small, or openai/whisper-large-v3."
        )
    given = {"--prompt": options.prompt, "--no-fallback": not options.fallback}
    if not is_prompted and (option := next(filter(given.get, given), None)):
        raise UsageError(
            f"{option} is Whisper's, and {model} cannot honour it. Leave it out, or use --model "
            "whisper-small."
        )


def check_number(name: str, value: float, low: int, high: int, *, whole: bool = False) -> None:
    kind, noun = (numbers.Integral, "a whole number") if whole else (numbers.Real, "a number")
    if not (issubclass(type(value), kind) and low <= value <= high):
        raise UsageError(f"{name} must be {noun} from {low} to {high:,}, not {value!r}.")


def _check_hotwords(hotwords: Sequence[str]) -> None:
    listed = isinstance(hotwords, Collection) and not isinstance(hotwords, str)
    if not (listed and all(isinstance(hotword, str) for hotword in hotwords)):
        raise UsageError('hotwords takes a list of words or phrases, such as ["Sonant"].')
    if len(hotwords) > MAX_HOTWORDS or any(len(h) > MAX_HOTWORD_CHARACTERS for h in hotwords):
        raise UsageError(
            f"There may be up to {MAX_HOTWORDS:,} hotwords, of up to {MAX_HOTWORD_CHARACTERS} "
            "characters each. For more text than that, build a language model with sonant lm."
        )
