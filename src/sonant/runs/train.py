"""`sonant.train`: from a corpus to a trained recogniser."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from sonant.audio import read_utterance
from sonant.errors import CorpusError, ModelError, note
from sonant.inspection.preflight import PreflightChecks
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, ScoredUtterance, Transcript, Utterance, no_progress
from sonant.runs import format_1
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import InitialModel, build_initial_model, plan_transfer
from sonant.runs.prepared import (
    Baseline,
    PreparedRun,
    RunSetup,
    Sources,
    ValidationSamples,
    card_rows,
)
from sonant.runs.recipe import load_recipe
from sonant.runs.run import TrainingResult, run_training
from sonant.runs.splitting import DataSplit
from sonant.store import StoredModel, load_pretrained, save_model
from sonant.store.card import model_card
from sonant.store.locate import model_kind
from sonant.tasks.ctc import CtcTask, error_rates
from sonant.training import Step

_SAMPLES = 12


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
    if init is not None:
        _check_trainable(init)
    return run_training(prepare, **locals())


def _check_trainable(init: str | os.PathLike[str]) -> None:
    if (family := model_kind(init).family).recipe is None:
        raise ModelError(
            f"--init {init} is a {family.name}, which Sonant runs and cannot fine-tune. Give "
            "--init wav2vec2 or, to teach it a few words with no training, use --hotword."
        )


def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
    """All that comes before the first step: the recipe, the data, the model and the task."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = load_recipe(sources.recipe, sources.settings, init and init.network.config)
    if folder.is_format_1:
        config, init = format_1.with_literal_text(config, init)
    setup = RunSetup(folder, sources, config=config, init=init, progress=progress)

    checks = PreflightChecks(config.text)
    split = setup.read_transcribed(read_utterance, observers=[checks.measure])
    if not split.train.utterances:
        raise CorpusError(f"No utterance of {sources.corpus} can be trained on: see the warnings.")
    has_words = any(config.text(each.text or "") for each in split.valid.utterances)
    if sources.valid is not None and not has_words:
        raise CorpusError(f"{sources.valid} has no utterance with both readable audio and words.")
    setup.check_data(split)

    corpus = split.train.utterances
    plan = (format_1.plan_transfer if folder.is_format_1 else plan_transfer)(config, init, corpus)
    initial = build_initial_model(plan, config=config, init=init, corpus=corpus)
    model, data, problems = initial.model, config.data, folder.problems

    flush = getattr(model.module, "flush", 0)  # Only a causal network has one.
    dataset = partial(setup.dataset, front_end=model.front_end, flush=flush)
    train = dataset(split.train, "train", speeds=data.speeds, edge_share=data.edge_share)
    valid = dataset(split.valid, "valid")
    window = train.window_of(model.module)
    batches = setup.batches(train, window)
    task = CtcTask(
        batches,
        valid,
        window=window,
        normalizer=initial.normalizer,
        vocabulary=initial.vocabulary,
        note_too_short=problems.found_too_short,
    )

    if split.train.exact:
        problems.too_short(task.too_short(), len(corpus), len(data.speeds))
    _report_checks(checks, split, setup, config.model.sample_rate)
    if plan.evidence:
        note(plan.evidence)
    steps, facts = setup.record(batches, valid, initial.summary)

    def save(step: Step, out: Path) -> None:
        network = model.to_network(step.model)
        _save(StoredModel(network, initial.vocabulary, initial.normalizer), facts, step, out)

    def some_hypotheses(*_: object) -> Sequence[ScoredUtterance]:
        return task.hypotheses[:: max(1, len(task.hypotheses) // _SAMPLES)][:_SAMPLES]

    return PreparedRun(
        config,
        model.module,
        task,
        steps=steps,
        facts=facts,
        best_by="cer",
        save_model=save,
        trainable=model.trainable,
        rate_factor=model.rate_factor,
        rate_scale=initial.rate_scale,
        samples=ValidationSamples(list[ScoredUtterance], some_hypotheses),
        baseline=_baseline(initial, valid.utterances, facts),
    )


def _report_checks(checks: PreflightChecks, split: DataSplit, setup: RunSetup, rate: int) -> None:
    """Warn of what the checks find in the utterances that no warning has named yet."""

    def with_seconds(corpus: MeasuredCorpus) -> Iterator[tuple[Utterance, float]]:
        pairs = zip(corpus.utterances, (corpus.num_samples / rate).tolist(), strict=True)
        return (pair for pair in pairs if pair[0] not in setup.folder.problems.found)

    train, valid = with_seconds(split.train), with_seconds(split.valid)
    if setup.sources.valid is None:
        checks.report(chain(train, valid), ())
    else:
        checks.report(train, valid)


def _baseline(
    initial: InitialModel, valid: Sequence[Utterance], facts: dict[str, str]
) -> Baseline | None:
    """`--init` as it was given, though the run's own network may lack its top layers and head."""
    if initial.baseline is None:
        return None

    def validate(model: StoredModel) -> dict[str, float]:
        results = zip(valid, Recognizer(model).transcribe_all(valid), strict=True)
        texts = [(each.text or "", r.text) for each, r in results if isinstance(r, Transcript)]
        return error_rates([(initial.normalizer(a), initial.normalizer(b)) for a, b in texts])

    untrained = facts | {"Training": "None: no step beat the model that the run started from"}
    return Baseline(initial.baseline, validate, partial(_save, initial.baseline, untrained))


def _save(model: StoredModel, facts: dict[str, str], step: Step, out: Path) -> None:
    rows = card_rows(model.network, facts, step._replace(validation=None))
    scores = {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    save_model(model, out, model_card(rows | scores))
