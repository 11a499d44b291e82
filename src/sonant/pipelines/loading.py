"""Turning a corpus into training examples, and naming every utterance that cannot serve."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonant.errors import AudioError, CorpusError, warn
from sonant.models import Network
from sonant.pipelines.recipe import Recipe
from sonant.pipelines.recordings import Progress, read_recordings
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.transcribed import name_some
from sonant.records import Utterance
from sonant.tasks.ctc import CtcTask
from sonant.tasks.examples import Example, cache_examples
from sonant.tasks.feature_cache import FeatureCache


class Loader:
    """Turns utterances into examples, and notes those that it has to leave out."""

    def __init__(
        self, network: Network, config: Recipe, cache: FeatureCache, progress: Progress
    ) -> None:
        self._network, self._config, self._cache, self._progress = network, config, cache, progress
        self.problems: dict[Utterance, str] = {}
        self.failed: list[str] = []

    def load(
        self, utterances: Sequence[Utterance], speeds: Sequence[float], stage: str
    ) -> list[Example]:
        recordings = self._usable(utterances, stage)
        return list(cache_examples(recordings, self._network, speeds, self._cache))

    def _usable(
        self, utterances: Sequence[Utterance], stage: str
    ) -> Iterator[tuple[Utterance, np.ndarray]]:
        rate, limit = self._config.model.sample_rate, self._config.data.max_seconds
        too_long = []
        for done, (utterance, samples) in enumerate(read_recordings(utterances, rate), 1):
            self._progress(stage, done, len(utterances))
            if isinstance(samples, AudioError):
                warn(f"Leaving out {utterance.id}: {samples}")
                self.problems[utterance] = str(samples)
                self.failed.append(utterance.id)
            elif len(samples) > limit * rate:
                too_long.append(utterance.id)
                self.problems[utterance] = f"Longer than {limit:g} s."
            elif len(samples):
                yield utterance, samples
            else:
                self.problems[utterance] = "Has no samples."
        if too_long:
            warn(
                f"Leaving out {len(too_long)} of {len(utterances)} utterances that are longer than "
                f"{limit:g} s: {name_some(too_long)}. Cut them up, or raise data.max_seconds."
            )


def name_too_short(
    task: CtcTask, examples: Sequence[Example], config: Recipe, run: RunFolder
) -> dict[Utterance, str]:
    """Name and count the utterances that have fewer frames than their transcript needs."""
    counts, num_speeds = task.too_short(), len(config.data.speeds)
    always = [name for name, count in counts.items() if count == num_speeds]
    sometimes = [name for name, count in counts.items() if count < num_speeds]
    if len(always) == len(examples):
        raise CorpusError(
            f"Every utterance is too short for its transcript: {name_some(always)}. "
            "Check that the transcripts belong to the audio."
        )
    for names, when in ((always, "at every speed"), (sometimes, "at some speeds")):
        if names:
            warn(
                f"{len(names)} of {len(examples)} utterances are too short for their transcript "
                f"{when}, and add no gradient then: {name_some(names)}. "
                f"All are listed in {run.path / 'problems.jsonl'}."
            )
    return {
        each: f"Too short for its transcript at {counts[each.id]} of {num_speeds} speeds."
        for each in (example.utterance for example in examples)
        if each.id in counts
    }
