"""From a corpus to a trained recogniser."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sonant.audio import read_utterance
from sonant.errors import CorpusError, note
from sonant.inspection.quick import QuickChecks
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Transcript, Utterance, no_progress
from sonant.runs import format_1
from sonant.runs.data import read_parts
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import Start, build_start, plan_start
from sonant.runs.lengths import Measured
from sonant.runs.prepared import Admission, Baseline, Job, Showcase, Sources, card_facts
from sonant.runs.problems import Problems
from sonant.runs.recipe import CtcRecipe, load_recipe
from sonant.runs.run import TrainingResult, run_job, with_options
from sonant.runs.splitting import Parts
from sonant.store import StoredModel, load_pretrained, save_model
from sonant.store.card import model_card
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.ctc import CtcTask
from sonant.text import score
from sonant.training import Step


def train(
    corpus: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    init: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    valid: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_seconds: float | None = None,
    accumulate: int | None = None,
    pack: bool | None = None,
    mesh: Sequence[int] | None = None,
    checkpoint_every: int | None = None,
    progress: Progress = no_progress,
) -> TrainingResult:
    """Train a CTC recogniser. The same call again resumes it.

    On Ctrl-C or SIGTERM it saves, and then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
        corpus: Recordings with transcripts.
        out: The run folder: new, empty, or that of the run to resume.
        init: A model to fine-tune: what `sonant.load` takes, or a wav2vec 2.0 with no CTC head.
        recipe: The name of a built-in recipe, or a TOML file. The default follows `init` and the
            device.
        settings: Changes to the recipe, such as `{"optimizer.learning_rate": 1e-3}`.
        valid: A corpus to validate on. Without one, a share of `corpus` is held out.
        steps: The number of optimiser steps. By default it follows the size of the corpus.
        seed: Decides the initial weights, the order of the data and the noise.
        batch_seconds: The audio in a logical batch, padding included.
        accumulate: Compute each batch in this many parts.
        pack: Put several utterances in each row.
        mesh: The (replica, data, model) sizes of the mesh of devices.
        checkpoint_every: Steps between checkpoints, beside those at each validation.
        progress: Called with the stage, how much of it is done, and its total.
    """
    options = steps, seed, batch_seconds, accumulate, pack, mesh, checkpoint_every
    sources = Sources(corpus, valid, init, recipe, with_options(settings, *options))
    return run_job(lambda run: prepare(sources, run, progress), Path(out), progress)


_SAMPLES = 12


def prepare(sources: Sources, run: RunFolder, progress: Progress) -> Job:
    """Plan a run, and record it in its folder."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = load_recipe(sources.recipe, sources.settings, init and init.network.config)
    if run.format_version == 1:
        config, init = format_1.normalizing(config, init)
    admission = Admission(run, sources, config, init)
    problems, data, rate = admission.problems, config.data, config.model.sample_rate
    checks = QuickChecks(config.text)
    train_set, valid_set, _ = parts = _read(sources, config, admission, checks, progress)
    admission.check_data(parts)

    choose = format_1.plan_start if admission.is_format_1 else plan_start
    plan = choose(config, init, train_set.utterances)
    start = build_start(plan, config=config, init=init, corpus=train_set.utterances)

    def clips(part: Measured, speeds: Sequence[float], name: str, edge_share: float) -> Clips:
        lower = start.split.lower, start.split.lower_window
        shared = *part[:2], speeds, rate, *lower, run.cache(name), problems.unreadable
        return Clips(*shared, flush=start.split.flush, edge_share=edge_share)

    train = clips(train_set, data.speeds, "train", data.edge_share)
    valid = clips(valid_set, (1.0,), "valid", 0)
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
    unnamed = [_unnamed(part, problems, rate) for part in (train_set, valid_set)]
    if sources.valid is None:
        checks.report(chain(*unnamed), ())
    else:
        checks.report(*unnamed)

    if plan.evidence:
        note(plan.evidence)
    steps, facts = admission.record(batches, valid, start.summary)
    return Job(
        config,
        start.split.upper,
        task,
        steps,
        problems,
        facts,
        start.summary,
        best_by="cer",
        save_model=partial(_save_model, start, facts),
        rate_factor=start.rate_factor,
        showcase=Showcase(list[ScoredUtterance], lambda step, earlier: _some(task.heard)),
        rate_share=start.rate_share,
        baseline=_baseline(start, valid_set.utterances, facts),
    )


def _read(
    sources: Sources,
    config: CtcRecipe,
    admission: Admission,
    checks: QuickChecks,
    progress: Progress,
) -> Parts:
    def read(utterance: Utterance, sample_rate: int) -> np.ndarray:
        samples = read_utterance(utterance, sample_rate)
        checks.hear(utterance, samples, sample_rate)
        return samples

    parts = read_parts(sources, config, admission=admission, read=read, progress=progress)
    train, valid, _ = parts
    if not train.utterances:
        raise CorpusError(f"No utterance of {sources.corpus} can be trained on: see the warnings.")
    if sources.valid is not None and not any(config.text(e.text or "") for e in valid.utterances):
        raise CorpusError(f"{sources.valid} has no utterance with both readable audio and words.")
    return parts


def _unnamed(part: Measured, problems: Problems, rate: int) -> Iterator[tuple[Utterance, float]]:
    """Those of which no warning has told yet, with their seconds."""
    timed = zip(part.utterances, (part.num_samples / rate).tolist(), strict=True)
    return (pair for pair in timed if pair[0] not in problems.found)


def _some(heard: Sequence[ScoredUtterance]) -> Sequence[ScoredUtterance]:
    return heard[:: max(1, len(heard) // _SAMPLES)][:_SAMPLES]


def _baseline(start: Start, valid: Sequence[Utterance], facts: dict[str, str]) -> Baseline | None:
    """`--init` as it was given, though the run's own network may lack its top layers and head."""
    if (initial := start.initial) is None:
        return None

    def validate() -> dict[str, float]:
        results = zip(valid, Recognizer(initial).transcribe_all(valid), strict=True)
        read = [(each, result) for each, result in results if isinstance(result, Transcript)]
        references = [start.normalizer(each.text or "") for each, _ in read]
        if not any(references):
            return {}
        errors = score(references, [start.normalizer(result.text) for _, result in read])
        return {"wer": errors.wer, "cer": errors.cer}

    def save(scores: dict[str, float], folder: Path) -> None:
        untrained = facts | {"Training": "None: no step beat the model that the run started from"}
        _save(initial, untrained, Step(0, None, {}, scores, None), folder)

    return Baseline(validate, save)


def _save_model(start: Start, facts: dict[str, str], step: Step, folder: Path) -> None:
    model = StoredModel(start.split.join(step.model), start.vocabulary, start.normalizer)
    _save(model, facts, step, folder)


def _save(model: StoredModel, facts: dict[str, str], step: Step, folder: Path) -> None:
    scores = {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    save_model(model, folder, model_card(card_facts(model.network, facts, step) | scores))
