"""The page of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from sonant.records import ScoredUtterance
from sonant.reports.page import render
from sonant.text.scoring import align_words, bootstrap_interval, score_utterance

_MAX_WORST, _MAX_CONFUSIONS, _MAX_LISTED = 10, 10, 2_000


def evaluation_page(
    facts: Mapping[str, str],
    scored: Sequence[ScoredUtterance],
    failed: Mapping[str, str],
    languages: Mapping[str, Mapping[str, Any]],
) -> str:
    """Error rates with their intervals, by language and by speaker, and each error in its place."""
    scores = [astuple(score_utterance(each.reference, each.hypothesis)) for each in scored]
    words, substitutions, deletions, insertions, characters, character_errors = np.array(scores).T
    errors = substitutions + deletions + insertions
    metrics = {"WER": (errors, words), "CER": (character_errors, characters)}
    by_speaker = defaultdict(list)
    for index, each in enumerate(scored):
        by_speaker[each.speaker].append(index)
    speakers: list[dict[str, Any]] = [
        {"name": name or "Not named", "utterances": len(own), "words": int(words[own].sum())}
        | {metric: _rate(count[own], total[own]) for metric, (count, total) in metrics.items()}
        for name, own in by_speaker.items()
    ]
    wrong = [(scored[n], errors[n], words[n]) for n in np.flatnonzero(errors).tolist()]
    pairs = (pair for each, *_ in wrong for pair in align_words(each.reference, each.hypothesis))
    confusions = Counter((ref, hyp) for ref, hyp in pairs if ref != hyp)
    return render(
        "evaluation.html",
        facts=facts,
        rates={name: (_rate(*each), *bootstrap_interval(*each)) for name, each in metrics.items()},
        languages=languages,
        speakers=sorted(speakers, key=lambda row: -(row["WER"] or 0))[:_MAX_LISTED],
        confusions=confusions.most_common(_MAX_CONFUSIONS),
        # Most errors first, and of those the shortest utterance.
        worst=sorted(wrong, key=lambda row: (-row[1], max(1, row[2])))[:_MAX_WORST],
        wrong=wrong[:_MAX_LISTED],
        num_wrong=len(wrong),
        num_utterances=len(scored),
        failed=failed,
    )


def _rate(errors: np.ndarray, lengths: np.ndarray) -> float | None:
    return float(errors.sum() / lengths.sum()) if lengths.any() else None
