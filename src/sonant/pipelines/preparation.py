"""All that comes before a run's first step: reading, checking, planning, and recording it."""

import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sonant.errors import CorpusError
from sonant.pipelines import identity
from sonant.pipelines.lengths import Measured, is_small, measure
from sonant.pipelines.problems import Problems
from sonant.pipelines.recipe import Recipe, load_recipe
from sonant.pipelines.recordings import Progress
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.start import Start, choose_start
from sonant.pipelines.transcribed import hold_out, read_transcribed
from sonant.store import load_pretrained
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.ctc import CtcTask
from sonant.training import make_mesh
from sonant.training.cluster import check_same_in_all

_Path = str | os.PathLike[str]


class Sources(NamedTuple):
    """What the user named. `sonant.train` explains each."""

    corpus: _Path
    valid: _Path | None
    init: _Path | None
    recipe: _Path | None
    settings: Mapping[str, Any]


class Prepared(NamedTuple):
    """A run that can begin. `facts` describe it in its report and its model card."""

    config: Recipe
    start: Start
    task: CtcTask
    steps: int
    problems: Problems
    facts: dict[str, str]


def prepare(sources: Sources, run: RunFolder, progress: Progress) -> Prepared:
    """Plan a run, and record it in its folder only once nothing is left that could refuse it."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = load_recipe(sources.recipe, sources.settings, init and init.network.config)
    if config.layout.mesh:
        make_mesh(config.layout.mesh)
    init_print = identity.model_fingerprint(init, sources.init)
    check_same_in_all("--init or the recipe", msgspec.json.encode((init_print.digest, config)))
    if run.earlier and (change := identity.changed_setup(run.earlier, init_print, config)):
        raise run.refusal(change)

    problems, data, rate = Problems(run.problems), config.data, config.model.sample_rate
    train_set, valid_set = _read(sources, config, problems, progress)
    prints = map(identity.corpus_fingerprint, (train_set, valid_set))
    now = identity.Identity(
        identity.FORMAT_VERSION, 0, init_print, identity.settings_of(config), *prints
    )
    check_same_in_all("their utterances", msgspec.json.encode((now.corpus, now.valid)))
    if run.earlier and (change := identity.changed_data(run.earlier, now)):
        raise run.refusal(change)
    if run.earlier and not train_set.exact:
        problems.recall(chain(train_set.utterances, valid_set.utterances))

    start = choose_start(config, init, train_set.utterances)
    train, valid = (
        Clips(*part[:2], speeds, rate, start.split, run.cache(name), problems.unreadable)
        for part, speeds, name in ((train_set, data.speeds, "train"), (valid_set, (1.0,), "valid"))
    )
    batches = Batches(
        train,
        seconds=data.batch_seconds,
        num_shapes=data.num_shapes,
        seed=config.seed,
        pack_for=start.split.upper_window if config.layout.pack else None,
    )
    task = CtcTask(
        batches, valid, start.split, start.normalizer, start.vocabulary, problems.met_too_short
    )
    if train_set.exact:
        problems.too_short(task.too_short(), len(train.utterances), len(data.speeds))

    steps = max(
        config.length.total_steps(train.minutes, batches.per_epoch),
        run.earlier.steps if run.earlier else 0,
    )
    config = msgspec.structs.replace(
        config, length=msgspec.structs.replace(config.length, steps=steps)
    )
    held_out = valid.utterances if sources.valid is None else []
    run.start(msgspec.structs.replace(now, steps=steps), config, held_out)
    run.write_problems(problems.found)
    facts = {
        "Training": start.summary,
        **({"Started from": _public_name(sources.init)} if sources.init else {}),
        "Training data": f"{len(train.utterances):,} utterances, {train.minutes:,.1f} minutes",
        "Validation data": f"{len(valid.utterances):,} utterances, {valid.minutes:,.1f} minutes",
        "Steps": f"{steps:,}",
    }
    return Prepared(config, start, task, steps, problems, facts)


def _read(
    sources: Sources, config: Recipe, problems: Problems, progress: Progress
) -> tuple[Measured, Measured]:
    utterances = read_transcribed(sources.corpus)
    if sources.valid is None:
        parts = hold_out(utterances, config.data.valid_share)
    else:
        parts = utterances, read_transcribed(sources.valid)
    check_same_in_all("their number of utterances", msgspec.json.encode(list(map(len, parts))))
    limits = config.model.sample_rate, config.data.max_seconds
    train = measure(parts[0], *limits, problems, progress, exact=is_small(parts[0]))
    exact = train.exact if sources.valid is None else is_small(parts[1])
    valid = measure(parts[1], *limits, problems, progress, exact=exact)
    if not train.utterances:
        raise CorpusError(f"No utterance of {sources.corpus} can be trained on: see the warnings.")
    if sources.valid is not None and not any(config.text(e.text or "") for e in valid.utterances):
        raise CorpusError(f"{sources.valid} has no utterance with both readable audio and words.")
    return train, valid


def _public_name(model: _Path) -> str:
    """A hub id, or a folder's own name: a model card is shared, and a path is private."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (it leaves an unknown ~user as it is)
    name = path.resolve().name if path.exists() else str(model)
    return name.encode(errors="replace").decode()
