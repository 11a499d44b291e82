"""Error rates by language, and by any field of a corpus: `--group-by`."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from sonant.corpus.fields import Row, as_text, plain_name
from sonant.corpus.reading import read_rows, read_transcribed, require_texts
from sonant.errors import UsageError, name_some
from sonant.evaluation.normalization import Normalization
from sonant.records import ScoredUtterance, Utterance
from sonant.text.scoring import pool, score_utterance


class GroupScore(msgspec.Struct, frozen=True):
    """The errors of some utterances. Without reference words, they have no rates."""

    wer: float | None
    cer: float | None
    words: int
    utterances: int
    normalize: str


def read_grouped(
    corpus: str | os.PathLike[str], fields: Sequence[str] | str, rows: list[Row] | None = None
) -> tuple[list[Utterance], dict[str, dict[str, str]]]:
    """The utterances to score and, for each field, the value of each id. None is "".

    `rows` are those of the corpus, if they have been read.
    """
    if not fields and not rows:
        return read_transcribed(corpus, "test"), {}
    rows, values = rows or read_rows(corpus, default_split="test"), {}
    for field in [fields] if fields and isinstance(fields, str) else fields or ():
        values[field] = {row.utterance.id: _value(row, plain_name(field)) for row in rows}
        if not any(values[field].values()):
            known = list(dict.fromkeys(key for row in rows for key in row.keys))
            raise UsageError(
                f"--group-by {field}: no row of {corpus} has a text or a number in such a field. "
                f"It has {name_some(known, 20) or 'no named fields'}."
            )
    return require_texts([row.utterance for row in rows], corpus), values


def score_groups(
    scored: Sequence[ScoredUtterance], value_of: Mapping[str, str], normalization: Normalization
) -> dict[str, GroupScore]:
    groups, results = defaultdict(list), {}
    for each in scored:
        groups[value_of[each.id]].append(each)
    for value, group in sorted(groups.items()):
        total = pool(score_utterance(each.reference, each.hypothesis) for each in group)
        results[value] = GroupScore(
            wer=total.wer if total.words else None,
            cer=total.cer if total.words else None,
            words=total.words,
            utterances=len(group),
            normalize=normalization.name_for(group),
        )
    return results


def _value(row: Row, name: str) -> str:
    """`speaker` and `language` also find their aliases, and work for a corpus without fields."""
    if name in ("speaker", "language") and (own := getattr(row.utterance, name)):
        return own
    value = row.get(name)
    return json.dumps(value) if isinstance(value, bool) else (as_text(value) or "").strip()
