"""The checks that `train` runs first, on no more audio than it decodes anyway."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from sonant.errors import name_some, warn
from sonant.inspection.audio_rules import level_problems
from sonant.inspection.kinds import KINDS, by_kind
from sonant.inspection.repeats import duplicate_problems, overlap_problems
from sonant.inspection.sound import Meter, Sound
from sonant.inspection.text_rules import Entry, rate_problems, spelling_problems
from sonant.records import Utterance
from sonant.text import Normalizer


class QuickChecks:
    """Only warns: which utterances a run uses is part of what it resumes by."""

    def __init__(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._sounds: dict[Utterance, Sound] = {}

    def hear(self, utterance: Utterance, samples: np.ndarray, sample_rate: int) -> None:
        """Take note of mono samples that were decoded for another purpose."""
        meter = Meter(sample_rate, 1)
        meter.push(samples[None])
        self._sounds[utterance] = meter.sound()

    def report(
        self, train: Iterable[tuple[Utterance, float]], valid: Iterable[tuple[Utterance, float]]
    ) -> None:
        """One warning for each kind of problem, given the utterances with their seconds."""
        entries = self._entries(train)
        problems = chain(
            *(level_problems(each.utterance, each.sound) for each in entries if each.sound),
            duplicate_problems(entries, ()),
            spelling_problems(entries),
            rate_problems(entries),
            overlap_problems(entries, self._entries(valid)),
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
            Entry(each, self._normalizer(each.text or ""), seconds, self._sounds.get(each))
            for each, seconds in timed
        ]
