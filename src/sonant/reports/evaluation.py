"""The page of an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sonant.records import ScoredUtterance
from sonant.reports.page import render
from sonant.text.scoring import align_words, bootstrap_interval, count_errors

_WORST, _CONFUSIONS, _MAX_LISTED = 10, 10, 2_000


def evaluation_page(
    facts: Mapping[str, str], heard: Sequence[ScoredUtterance], failed: Mapping[str, str]
) -> str:
    """Rates with their intervals, a table of speakers, and each error in its place."""
    counts = np.array([count_errors(each.reference, each.hypothesis) for each in heard])
    errors, words, character_errors, characters = counts.T
    by_speaker = defaultdict(list)
    for index, each in enumerate(heard):
        by_speaker[each.speaker].append(index)
    speakers = [
        {
            "name": name or "Not named",
            "utterances": len(own),
            "words": int(words[own].sum()),
            "wer": _rate(errors[own], words[own]),
            "cer": _rate(character_errors[own], characters[own]),
        }
        for name, own in by_speaker.items()
    ]
    wrong = np.flatnonzero(errors).tolist()
    worst = sorted(wrong, key=lambda n: (-errors[n], -errors[n] / max(1, words[n])))[:_WORST]
    pairs = (pair for n in wrong for pair in align_words(heard[n].reference, heard[n].hypothesis))
    return render(
        "evaluation.html",
        facts=facts,
        rates={
            "WER": (_rate(errors, words), *bootstrap_interval(errors, words)),
            "CER": (
                _rate(character_errors, characters),
                *bootstrap_interval(character_errors, characters),
            ),
        },
        speakers=sorted(speakers, key=lambda row: -(row["wer"] or 0))[:_MAX_LISTED],  # type: ignore[operator]
        confusions=Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(_CONFUSIONS),
        worst=[(heard[n], errors[n], words[n]) for n in worst],
        wrong=[(heard[n], errors[n], words[n]) for n in wrong[:_MAX_LISTED]],
        num_wrong=len(wrong),
        num_utterances=len(heard),
        failed=failed,
    )


def _rate(errors: np.ndarray, lengths: np.ndarray) -> float | None:
    return float(errors.sum() / lengths.sum()) if lengths.any() else None
