"""The checks that `train` runs first, on no more audio than it decodes anyway."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from sonant.errors import name_some, warn
from sonant.inspection import rules
from sonant.inspection.problems import KINDS, by_kind
from sonant.inspection.rules import Entry
from sonant.inspection.scanning import AudioMeter, AudioStats
from sonant.records import Utterance
from sonant.text import Normalizer


class PreflightChecks:
    """These only warn: leaving an utterance out would change the fingerprint of a stored run."""

    def __init__(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._stats: dict[Utterance, AudioStats] = {}

    def measure(self, utterance: Utterance, samples: np.ndarray, sample_rate: int) -> None:
        """Measure mono samples that were decoded for another purpose."""
        meter = AudioMeter(sample_rate, 1)
        meter.push(samples[None], sample_rate)
        self._stats[utterance] = meter.stats()

    def report(
        self, train: Iterable[tuple[Utterance, float]], valid: Iterable[tuple[Utterance, float]]
    ) -> None:
        """One warning for each kind of problem, given the utterances with their seconds."""
        entries = self._entries(train)
        problems = chain(
            rules.level_problems(entries),
            rules.duplicate_problems(entries, ()),
            rules.spelling_problems(entries),
            rules.rate_problems(entries),
            rules.overlap_problems(entries, self._entries(valid)),
        )
        for kind, group in by_kind(problems).items():
            title, advice = KINDS[kind]
            warn(
                f"{title} in {len(group):,} of {len(entries):,} utterances, which are used all the "
                f"same: {name_some([each.id for each in group], 5)}. {advice} "
                "sonant check tells more."
            )

    def _entries(self, timed: Iterable[tuple[Utterance, float]]) -> list[Entry]:
        return [
            Entry(each, self._normalizer(each.text or ""), seconds, self._stats.get(each))
            for each, seconds in timed
        ]
