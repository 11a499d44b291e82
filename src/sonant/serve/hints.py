"""OpenAI's `language`, `prompt` and `keywords`, as options of the model that is served.

Clients send them to every model, so one that cannot be honoured gives a warning and no error.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

import sonant
from sonant.decode.options import MAX_HOTWORD_CHARACTERS, Task
from sonant.errors import UsageError
from sonant.serve.errors import HTTPError
from sonant.text.languages import parse_language

MAX_KEYWORDS, MAX_PROMPT_CHARACTERS = 1_000, 16_000
# A prompt whose parts all have up to this many words is a list of terms.
_TERM_WORDS = 3
_PART_END = re.compile(r"[,;:\n，、]")
# Unless it asks, exclaims, or ends a sentence before its own end.
_PROSE = re.compile(r"[?!？！。]|\.\s")
_SENTENCE_END = re.compile(r"[.?!](?:\s|$)|\n")
_TOKEN = re.compile(r"\w+(?:[-'’·.]\w+)*|\S")


class Hints(NamedTuple):
    """What a client says of its audio. Of several `languages`, the model chooses."""

    language: str = ""
    languages: tuple[str, ...] = ()
    prompt: str = ""
    keywords: tuple[str, ...] = ()


def choose_options(
    recognizer: "sonant.Recognizer", hints: Hints, task: Task | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The arguments for `transcribe` or `stream`, and a warning for each hint that is ignored."""
    _check_sizes(hints)
    options: dict[str, Any] = {}
    warnings = []

    def try_adding(**more: Any) -> bool:
        if is_honoured := _honours(recognizer, **options | more):
            options.update(more)
        return is_honoured

    if task and not try_adding(task=task):
        fix = "Start the server with --model whisper-small."
        raise HTTPError("invalid_value", f"This server's model cannot translate. {fix}", "model")
    asked = hints.language or (hints.languages[0] if len(hints.languages) == 1 else "")
    if asked and recognizer.languages:
        ignored = f"language {asked[:40]!r} is ignored."
        if (code := parse_language(asked[:40])) not in recognizer.languages:
            warnings.append(f"{ignored} The model has {', '.join(recognizer.languages)}.")
        elif not try_adding(language=code):
            warnings.append(f"{ignored} The server's hotwords are in another script.")
    terms = [each.strip() for each in hints.keywords if each.strip()]
    if hints.prompt.strip() and not try_adding(prompt=hints.prompt):
        terms += (found := terms_of(hints.prompt)[:MAX_KEYWORDS])
        if not found:
            warnings.append("prompt is ignored. This model takes only names or a list of terms.")
    terms, own = list(dict.fromkeys(terms)), tuple(recognizer.options.hotwords)
    if terms and not try_adding(hotwords=(*own, *terms)):
        usable = [each for each in terms if _honours(recognizer, **options, hotwords=[each])]
        while usable and not try_adding(hotwords=(*own, *usable)):  # Whisper has room for few.
            del usable[len(usable) * 4 // 5 :]
        unused = ", ".join(each for each in terms if each not in usable)[:200]
        warnings.append(
            f"Terms that the model cannot spell or has no room for are ignored: {unused}"
        )
    return options, warnings


def terms_of(prompt: str) -> list[str]:
    """The hotwords for a model that takes no prompt: the items of a list, or else the names.

    Boosting every word of a sentence would put common words where they were not said.
    """
    listed = prompt.strip().removesuffix(".")
    parts = [part.strip() for part in _PART_END.split(listed) if part.strip()]
    if not _PROSE.search(listed) and all(len(part.split()) <= _TERM_WORDS for part in parts):
        return parts
    return [name for sentence in _SENTENCE_END.split(prompt) for name in _names(sentence)]


def _names(sentence: str) -> Iterable[str]:
    """Runs of words with a capital, other than one that only begins the sentence."""
    tokens = _TOKEN.findall(sentence)

    def is_name(number: int) -> bool:
        token = tokens[number]
        letters = token if number else token[1:]
        return letters != letters.lower() and not re.fullmatch(r"I(['’]\w+)?", token)

    for has_capital, numbers in groupby(range(len(tokens)), is_name):
        if has_capital:
            yield " ".join(tokens[number] for number in numbers)


def _honours(recognizer: "sonant.Recognizer", **options: Any) -> bool:
    try:
        recognizer.check_options(**options)
    except UsageError:
        return False
    return True


def _check_sizes(hints: Hints) -> None:
    if len(hints.prompt) > MAX_PROMPT_CHARACTERS:
        message = f"A prompt may have up to {MAX_PROMPT_CHARACTERS:,} characters."
        raise HTTPError("string_above_max_length", message, "prompt")
    longest = max(map(len, hints.keywords), default=0)
    if len(hints.keywords) > MAX_KEYWORDS or longest > MAX_HOTWORD_CHARACTERS:
        limits = f"{MAX_KEYWORDS:,} keywords, of up to {MAX_HOTWORD_CHARACTERS} characters each"
        raise HTTPError("invalid_value", f"There may be up to {limits}.", "keywords")
