"""A run that is ready to begin, and the checks that any must pass on the way there."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import msgspec

from sonant.models import Network
from sonant.models.dctts import DCTTS
from sonant.pipelines import identity
from sonant.pipelines.lengths import Measured
from sonant.pipelines.problems import Problems
from sonant.pipelines.recipe import Recipe
from sonant.pipelines.run_folder import RunFolder
from sonant.store import Pretrained
from sonant.store.voice import StoredVoice
from sonant.tasks import Task
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.text.lexicon import Lexicon
from sonant.training import Step, make_mesh
from sonant.training.cluster import check_same_in_all

_Path = str | os.PathLike[str]


class Sources(NamedTuple):
    """What the user named. `sonant.train` explains each."""

    corpus: _Path
    valid: _Path | None
    init: _Path | None
    recipe: _Path | None
    settings: Mapping[str, Any]


class Showcase(NamedTuple):
    """What a report shows beside its curves. It is kept in samples.json.

    Attributes:
        kind: Its type.
        updated: Gives it after a validated step, from that step and what was there before.
    """

    kind: Any
    updated: Callable[[Step, Any], Any]


class Job(NamedTuple):
    """What `fit` needs, and what a run folder is told.

    Attributes:
        model: The pytree that the loop trains.
        facts: Describe the run in its report and its model card.
        summary: One line on what is trained.
        best_by: The validation score whose lowest value marks the model to keep.
        status: A format string that shows validation scores beside the progress.
        save_model: Writes the model of a step to a folder.
        validate_at: Steps to validate beside the regular ones.
        rate_share: Scales the learning rate of the whole run.
    """

    config: Recipe
    model: Any
    task: Task
    steps: int
    problems: Problems
    facts: dict[str, str]
    summary: str
    best_by: str
    status: str
    save_model: Callable[[Step, Path], None]
    rate_factor: Callable[[str, float], float] = lambda name, done: 1.0
    showcase: Showcase | None = None
    validate_at: Sequence[int] = ()
    rate_share: float = 1.0


class Admission:
    """Checks a run against its folder and its other processes, as each part becomes known.

    The folder is changed only by `record`, once nothing is left that could refuse the run.
    """

    def __init__(
        self,
        run: RunFolder,
        sources: Sources,
        config: Recipe,
        init: Pretrained | StoredVoice | None,
        lexicon: Lexicon | None = None,
    ) -> None:
        if config.layout.mesh:
            make_mesh(config.layout.mesh)
        self._run, self._sources, self._config = run, sources, config
        self._init = identity.model_fingerprint(init, sources.init)
        self._settings = identity.settings_of(config, lexicon)
        compared = self._init.digest, self._settings, config
        check_same_in_all("--init or the recipe", msgspec.json.encode(compared))
        setup = self._init, self._settings, config.length.steps
        if run.earlier and (change := identity.changed_setup(run.earlier, *setup)):
            raise run.refusal(change)
        self.problems = Problems(run.problems)

    def check_data(self, train: Measured, valid: Measured) -> None:
        earlier, prints = self._run.earlier, map(identity.corpus_fingerprint, (train, valid))
        self._identity = now = identity.Identity(
            identity.FORMAT_VERSION, 0, self._init, self._settings, *prints
        )
        check_same_in_all("their utterances", msgspec.json.encode((now.corpus, now.valid)))
        if earlier and (change := identity.changed_data(earlier, now)):
            raise self._run.refusal(change)
        if earlier and not train.exact:
            self.problems.recall(chain(train.utterances, valid.utterances))

    def record(
        self, batches: Batches, valid: Clips | None, summary: str
    ) -> tuple[int, dict[str, str]]:
        """Write the run to its folder. Returns its number of steps, and its facts."""
        run, config, train, init = self._run, self._config, batches.clips, self._sources.init
        steps = max(
            config.length.total_steps(train.minutes, batches.per_epoch),
            run.earlier.steps if run.earlier else 0,
        )
        config = msgspec.structs.replace(
            config, length=msgspec.structs.replace(config.length, steps=steps)
        )
        held_out = valid.utterances if valid and self._sources.valid is None else []
        run.start(msgspec.structs.replace(self._identity, steps=steps), config, held_out)
        run.write_problems(self.problems.found)
        return steps, {
            "Training": summary,
            **({"Started from": _public_name(init)} if init else {}),
            "Training data": _amount(train),
            "Validation data": _amount(valid) if valid else "None",
            "Steps": f"{steps:,}",
        }


def card_facts(network: Network | DCTTS, facts: Mapping[str, str], step: Step) -> dict[str, str]:
    """What a model card says of any network, given the facts of its run."""
    weights = sum(leaf.size for leaf in jax.tree.leaves(network))
    return {
        "Network": f"{type(network).__name__}, {weights:,} weights",
        "Sample rate": f"{network.config.sample_rate:,} Hz",
        **facts,
        "Steps": f"{step.number:,} of {facts['Steps']}",
    }


def _amount(clips: Clips) -> str:
    return f"{len(clips.utterances):,} utterances, {clips.minutes:,.1f} minutes"


def _public_name(model: _Path) -> str:
    """A hub id, or a folder's own name: a model card is shared, and a path is private."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (it leaves an unknown ~user as it is)
    name = path.resolve().name if path.exists() else str(model)
    return name.encode(errors="replace").decode()
