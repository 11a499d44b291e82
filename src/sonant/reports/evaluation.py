"""The pages of an evaluation, and of a comparison."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sonant.records import ScoredUtterance, Utterance
from sonant.reports.page import render
from sonant.reports.player import encode_utterance
from sonant.text.intervals import bootstrap_interval, clusters_of
from sonant.text.scoring import align_words, score_utterance

_MAX_PLAYED, _MAX_CONFUSIONS, _MAX_LISTED = 20, 10, 2_000


def evaluation_page(
    facts: Mapping[str, str],
    warnings: Sequence[str],
    scored: Sequence[ScoredUtterance],
    utterances: Sequence[Utterance],
    *,
    groups: Mapping[str, Mapping[str, Any]],
    sound_of: Callable[[Utterance], str | None] = encode_utterance,
) -> str:
    """Error rates with their intervals and by `groups`, and each error in its place."""
    scores = [score_utterance(each.reference, each.hypothesis) for each in scored]
    counts = np.array([(x.errors, x.words, x.character_errors, x.characters) for x in scores]).T
    clusters, resampled = clusters_of([each.speaker for each in scored])
    rates = {
        name: (errors.sum() / lengths.sum(), *bootstrap_interval(errors, lengths, clusters))
        for name, (errors, lengths) in {"WER": counts[:2], "CER": counts[2:]}.items()
    }
    wrong = [(each, x.errors, x.words) for each, x in zip(scored, scores, strict=True) if x.errors]
    wrong.sort(key=lambda row: (-row[1], max(1, row[2])))  # Of equals, the shortest comes first.
    pairs = (pair for each, *_ in wrong for pair in align_words(each.reference, each.hypothesis))
    confusions = Counter((ref, hyp) for ref, hyp in pairs if ref != hyp)
    by_id = {each.id: each for each in utterances}
    return render(
        "evaluation.html",
        facts=facts,
        warnings=warnings,
        sounds={each.id: sound_of(by_id[each.id]) for each, *_ in wrong[:_MAX_PLAYED]},
        rates=rates,
        resampled=resampled,
        groups={
            field: sorted(rows.items(), key=lambda row: -(row[1].wer or 0))[:_MAX_LISTED]
            for field, rows in groups.items()
        },
        confusions=confusions.most_common(_MAX_CONFUSIONS),
        utterances=by_id,
        worst=wrong[:_MAX_PLAYED],
        rest=wrong[_MAX_PLAYED:_MAX_LISTED],
        wrong=len(wrong),
    )


def comparison_page(
    facts: Mapping[str, str],
    warnings: Sequence[str],
    result: Any,
    scored: Sequence[Sequence[ScoredUtterance]],
    utterances: Sequence[Utterance],
) -> str:
    """That of a `Comparison`, given each system's hypotheses for the same utterances."""
    by_id, rows = {each.id: each for each in utterances}, []
    for hypotheses in zip(*scored, strict=True):
        errors = [score_utterance(each.reference, each.hypothesis).errors for each in hypotheses]
        if spread := max(errors) - min(errors):
            rows.append(
                (spread, by_id[hypotheses[0].id], list(zip(hypotheses, errors, strict=True)))
            )
    differing = [row[1:] for row in sorted(rows, key=lambda row: -row[0])[:_MAX_PLAYED]]
    return render(
        "comparison.html",
        facts=facts,
        warnings=warnings,
        sounds={each.id: encode_utterance(each) for each, _ in differing},
        result=result,
        differing=differing,
    )
