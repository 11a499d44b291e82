"""A run that is ready to begin, and the checks that any must pass on the way there."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import msgspec

from sonant.audio.reading import has_gaps_or_tracks
from sonant.errors import note, warn
from sonant.files import read_records
from sonant.models import Network
from sonant.models.dctts.model import DCTTS
from sonant.runs import resume
from sonant.runs.folder import RunFolder
from sonant.runs.problems import Problems
from sonant.runs.recipe import Recipe
from sonant.runs.splitting import Parts
from sonant.store import Pretrained
from sonant.store.voice import StoredVoice
from sonant.tasks import Task
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.text.lexicon import Lexicon
from sonant.training import Step, make_mesh
from sonant.training.cluster import check_same_in_all, is_first_process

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


class Baseline(NamedTuple):
    """The model of `--init`, which a run keeps unless a step beats it.

    Attributes:
        validate: Gives its scores.
        save: Writes it to a folder, given those.
    """

    validate: Callable[[], Mapping[str, float]]
    save: Callable[[dict[str, float], Path], None]

    @classmethod
    def of(cls, model: Any, task: Task, save_model: Callable[[Step, Path], None]) -> Self:
        """For a run whose own model is that of `--init` until its first step."""
        return cls(
            lambda: task.validate(model),
            lambda scores, folder: save_model(Step(0, model, {}, scores, None), folder),
        )


class Job(NamedTuple):
    """What `fit` needs, and what a run folder is told.

    Attributes:
        model: The pytree that the loop trains.
        facts: Describe the run in its report and its model card.
        summary: One line on what is trained.
        best_by: The validation score whose lowest value marks the model to keep.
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
    save_model: Callable[[Step, Path], None]
    rate_factor: Callable[[str, float], float] = lambda name, done: 1.0
    showcase: Showcase | None = None
    validate_at: Sequence[int] = ()
    rate_share: float = 1.0
    baseline: Baseline | None = None


class Admission:
    """Checks a run against its folder and its other processes, as each part becomes known.

    The folder is changed only by `record`, once nothing is left that could refuse the run.

    Attributes:
        is_format_1: Whether the run is resumed, and goes by the rules of `run_format_1`.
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
        self._init = resume.model_fingerprint(init, sources.init)
        self._settings = resume.settings_of(config, lexicon)
        compared = self._init.digest, self._settings, config
        check_same_in_all("--init or the recipe", msgspec.json.encode(compared))
        setup = self._init, self._settings, config.length.steps
        if run.earlier and (change := resume.changed_setup(run.earlier, *setup)):
            raise run.refusal(change)
        self.problems, self.is_format_1 = Problems(run.problems), run.format_version == 1

    def check_data(self, parts: Parts) -> None:
        train, valid, self._method = parts
        earlier = self._run.earlier
        before = (earlier.corpus, earlier.valid) if earlier else (None, None)
        prints = map(resume.corpus_fingerprint, (train, valid), before)
        self._identity = now = resume.Identity(
            self._run.format_version, 0, self._init, self._settings, *prints
        )
        check_same_in_all("their utterances", msgspec.json.encode((now.corpus, now.valid)))
        if earlier and (change := resume.changed_data(earlier, now)):
            if not (self.is_format_1 and self._has_only_other_lengths(earlier, now, parts)):
                raise self._run.refusal(change)
            warn(
                f"Some recordings of {self._sources.corpus} have gaps or several tracks, and so "
                "other lengths than when the run began. It goes on without checking the rest."
            )
            if is_first_process():
                self._run.cache().clear()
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
        validation = f"{_amount(valid)}, {self._method}" if valid and valid.utterances else "None"
        note(f"{summary}: {steps:,} steps, on {_amount(train)}.")
        note(f"Validation data: {validation}.")
        return steps, {
            "Training": summary,
            **({"Started from": _public_name(init)} if init else {}),
            "Training data": _amount(train),
            "Validation data": validation,
            "Steps": f"{steps:,}",
        }

    def _has_only_other_lengths(
        self, earlier: resume.Identity, now: resume.Identity, parts: Parts
    ) -> bool:
        """Whether timestamps or tracks, which format 1 ignored, explain another fingerprint."""
        valid = parts.valid.utterances if self._sources.valid is None else []
        held_out = [(row.get("id"), row.get("text")) for row in read_records(self._run.held_out)]
        files = {each.audio for each in chain(parts.train.utterances, parts.valid.utterances)}
        return (
            (earlier.corpus.about, earlier.valid.about) == (now.corpus.about, now.valid.about)
            and held_out == [(each.id, each.text) for each in valid]
            and any(map(has_gaps_or_tracks, files))
        )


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
