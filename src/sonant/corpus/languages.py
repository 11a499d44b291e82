"""The language of each utterance: reading its field, and matching it with a model's languages."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from sonant.corpus.fields import Row, as_text
from sonant.errors import CorpusError, name_some, warn
from sonant.records import Utterance
from sonant.text.languages import parse_language


def with_language(utterance: Utterance, row: Row) -> Utterance:
    """The field is kept as it is written and never refused, since most commands do not use it."""
    label = (as_text(row.get("language", "lang", "locale", "sourcelang")) or "").strip()
    return replace(utterance, language=sys.intern(label)) if label else utterance


def with_language_codes(utterances: Sequence[Utterance], default: str | None) -> list[Utterance]:
    """Each with the code of its own language or, if it names none, with `default`."""
    coded = [replace(e, language=parse_language(e.language or "") or default) for e in utterances]
    if default and (others := [each.id for each in coded if each.language != default]):
        warn(
            f"--language {default} does not apply to {len(others):,} of the {len(coded):,} "
            f"utterances, which name their own language: {name_some(others, 5)}."
        )
    return coded


def require_languages(utterances: Sequence[Utterance], known: Collection[str]) -> None:
    """Refuse codes that a model lacks. One that lists no languages may have any."""
    lacking = [each for each in utterances if each.language and each.language not in known]
    if known and lacking:
        counts = Counter(each.language for each in lacking).most_common()
        listed = name_some([f"{code} ({count:,})" for code, count in counts], 10)
        raise CorpusError(
            f"{len(lacking):,} of the {len(utterances):,} utterances, first {lacking[0].id}, are "
            f"in a language that the model lacks: {listed}. It has {', '.join(sorted(known))}. "
            "Leave those rows out, or give another --model."
        )
