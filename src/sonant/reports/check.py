"""The page of `sonant check`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from sonant.records import Utterance
from sonant.reports.page import render
from sonant.reports.player import encode_utterance

_MAX_LISTED, _MAX_PLAYED = 500, 20  # Of each kind.


def check_page(
    facts: Mapping[str, str],
    warnings: Sequence[str],
    result: Any,
    kinds: Mapping[Any, Sequence[Any]],
    utterances: Sequence[Utterance],
) -> str:
    """`kinds` has the problems of a `CorpusCheck`, under each kind's title and advice."""
    listed = {k: sorted(x, key=lambda each: not each.fault)[:_MAX_LISTED] for k, x in kinds.items()}
    by_id = {each.id: each for each in utterances}
    played = itertools.chain.from_iterable(each[:_MAX_PLAYED] for each in listed.values())
    return render(
        "check.html",
        facts=facts,
        warnings=warnings,
        sounds={id: encode_utterance(by_id[id]) for id in dict.fromkeys(x.id for x in played)},
        result=result,
        kinds=kinds,
        listed=listed,
        utterances=by_id,
    )
