"""Choosing the form in which each utterance's texts are compared: `--normalize`."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Literal, get_args

from sonant.errors import CorpusError, UsageError, name_some, note, warn
from sonant.records import ScoredUtterance, Utterance
from sonant.text import Normalizer
from sonant.text.languages import find_english
from sonant.text.scoring_normalizers import normalize_basic, normalize_english

Normalize = Literal["model", "basic", "english", "none"]

# NIST's mark for a stretch that nobody transcribed, once it is normalised.
_IGNORED = "ignore time segment in scoring"
_CURLY = re.compile(r"\w’\w")


def check_normalize(name: str | None) -> None:
    if name not in (None, *get_args(Normalize)):
        raise UsageError(f"--normalize takes model, basic, english or none, not {name!r}.")


def depends_on_language(name: str | None, model: Normalizer | None) -> bool:
    return (name or _default_for(model)) in (None, "basic")


class Normalization:
    """The normaliser of each utterance of a corpus.

    Args:
        utterances: Each has a language code, or None.
        name: That of the normaliser for all of them. By default it is "model" if the model writes
            no punctuation, and otherwise "english" or "basic", by each utterance's language.
        model: The model's own normaliser, if there is a model.
    """

    def __init__(
        self, utterances: Sequence[Utterance], name: str | None, model: Normalizer | None
    ) -> None:
        self._model = model
        name = name or _default_for(model)
        ids = (each.id for each in utterances)
        self._names = dict.fromkeys(ids, name) if name else _by_language(utterances)

    def __call__(self, utterance: Utterance, text: str) -> str:
        match self._names[utterance.id]:
            case "model" if self._model is not None:
                return self._model(text)
            case "basic":
                return normalize_basic(text, utterance.language)
            case "english":
                try:
                    return normalize_english(text)
                except (AssertionError, ValueError):  # Python converts at most 4,300 digits.
                    raise CorpusError(
                        f"The English normaliser cannot read a number in a text of {utterance.id}. "
                        "Shorten the number, or give --normalize basic."
                    ) from None
        return " ".join(text.split())

    def compare(self, utterance: Utterance, hypothesis: str) -> ScoredUtterance:
        texts = self(utterance, utterance.text or ""), self(utterance, hypothesis)
        return ScoredUtterance(utterance.id, utterance.speaker, *texts, written=hypothesis)

    def name_for(self, scored: Sequence[ScoredUtterance]) -> str:
        return "+".join(sorted({self._names[each.id] for each in scored}))

    def drop_empty(self, utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[str]]:
        """Those to score, and the ids of the rest. The leaderboard drops empty references."""
        english = [each for each in utterances if self._names[each.id] == "english"]
        if curly := [each.id for each in english if _CURLY.search(each.text or "")]:
            warn(
                "As on the leaderboard, --normalize english splits a word at a curly apostrophe, "
                f"so that don’t differs from don't. Write ' in {name_some(curly, 5)}, or give "
                "--normalize basic."
            )
        ids = [each.id for each in english if self(each, each.text or "") in ("", _IGNORED)]
        if len(ids) == len(utterances):
            raise CorpusError(
                "The references have no words under --normalize english, so there is no error "
                "rate. Give the utterances their text."
            )
        dropped = set(ids)
        return [each for each in utterances if each.id not in dropped], ids


def _default_for(model: Normalizer | None) -> str | None:
    """None leaves it to each utterance's language."""
    return "model" if model is not None and model.remove_punctuation else None


def _by_language(utterances: Sequence[Utterance]) -> dict[str, str]:
    english = {each.id for each in utterances if each.language == "en"}
    if unnamed := [each for each in utterances if each.language is None]:
        is_english = find_english([each.text or "" for each in unnamed])
        english.update(each.id for each in compress(unnamed, is_english))
        if all(is_english):
            found = "They read as English, and are scored with --normalize english"
        elif any(is_english):
            found = f"{sum(is_english):,} read as English, and get english, and the rest get basic"
        else:
            found = "They do not read as English, and are scored with --normalize basic"
        note(
            f"No language is named for {len(unnamed):,} of {len(utterances):,} references. "
            f"{found}. To choose, give --language or --normalize."
        )
    return {each.id: "english" if each.id in english else "basic" for each in utterances}
