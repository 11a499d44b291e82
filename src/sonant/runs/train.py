"""`sonant.train`: from a corpus to a trained recogniser."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from sonant.audio import read_utterance
from sonant.corpus.languages import with_language_codes
from sonant.corpus.mixture import Mixture
from sonant.errors import CorpusError, UsageError, note
from sonant.inspection.preflight import PreflightChecks
from sonant.models.family import build_network
from sonant.models.sizes import weight_shapes
from sonant.records import Progress, ScoredUtterance, Transcript, Utterance, no_progress
from sonant.runs import format_1
from sonant.runs.adapting.model import build_adapted_model
from sonant.runs.adapting.new_head import why_new_head
from sonant.runs.adapting.references import Speller, leave_out_unspellable
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import InitialModel, build_initial_model, plan_transfer
from sonant.runs.objective import Objective, build_objective
from sonant.runs.prepared import (
    Baseline,
    PreparedRun,
    RunSetup,
    Sources,
    ValidationSamples,
    card_rows,
)
from sonant.runs.recipe import RecognitionRecipe, load_recipe
from sonant.runs.run import TrainingResult, run_training
from sonant.runs.sounds import SoundFolders
from sonant.runs.splitting import DataSplit
from sonant.store import Pretrained, StoredModel, load_pretrained
from sonant.store.adapter import pin_base
from sonant.store.card import model_card
from sonant.store.folder import Base
from sonant.store.locate import locate
from sonant.tasks.recognition import error_rates, scored
from sonant.text.languages import is_language, parse_language
from sonant.training import Step

_SAMPLES = 12


def train(
    corpus: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    init: str | os.PathLike[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    valid: str | os.PathLike[str] | None = None,
    weight: Sequence[float] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    noise: str | os.PathLike[str] | None = None,
    impulses: str | os.PathLike[str] | None = None,
    language: str | None = None,
    seed: int | None = None,
    batch_seconds: float | None = None,
    accumulate: int | None = None,
    pack: bool | None = None,
    mesh: Sequence[int] | None = None,
    checkpoint_every: int | None = None,
    progress: Progress = no_progress,
) -> TrainingResult:
    """Train a recogniser, or adapt one. The same call again resumes it.

    On Ctrl-C or SIGTERM it saves, and then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
        corpus: Recordings with transcripts, or a list of such corpora.
        out: The run folder: new, empty, or that of the run to resume.
        init: A model to start from: what `sonant.load` takes, or a wav2vec 2.0 with no CTC head.
        recipe: The name of a built-in recipe, or a TOML file. The default follows `init` and the
            device.
        settings: Changes to the recipe, such as `{"optimizer.learning_rate": 1e-3}`.
        valid: A corpus to validate on. Without one, a share of `corpus` is held out.
        weight: For each corpus, in proportion, its share of the utterances that are drawn. Without
            it, an epoch has each utterance once.
        steps: The number of optimiser steps. By default it follows the size of the corpus.
        minutes: In place of `steps`: as many as let this call end in about so many minutes.
        noise: A folder of recordings to add to the training speech.
        impulses: A folder of rooms' impulse responses to convolve it with.
        language: For the recipe `adapt`, the code of the utterances that name no language.
        seed: Decides the initial weights, the order of the data and the noise.
        batch_seconds: The audio in a logical batch, padding included.
        accumulate: Compute each batch in this many parts.
        pack: Put several utterances in each row.
        mesh: The (replica, data, model) sizes of the mesh of devices.
        checkpoint_every: Steps between checkpoints, beside those at each validation.
        progress: Called with the stage, how much of it is done, and its total.
    """
    arguments = dict(locals())
    Mixture.of(corpus, weight)  # So that a wrong call is refused before any model is loaded.
    if minutes is not None:
        if isinstance(minutes, bool) or not 0 < minutes < math.inf:
            raise UsageError(f"--minutes must be a number above 0, not {minutes}.")
        if steps is not None or "length.steps" in (settings or {}):
            raise UsageError("--minutes and --steps both set the length of the run. Give one.")
    if arguments.pop("language") is not None:
        arguments["settings"] = {**(settings or {}), "adapt.language": language}
    return run_training("train", prepare, **arguments)


def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
    """All that comes before the first step: the recipe, the data, the model and the task."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = _load_recipe(sources, init)
    if folder.is_format_1:
        config, init = format_1.with_literal_text(config, init)
    base = pin_base(sources.init, locate(sources.init)) if config.adapt and sources.init else None
    sounds = SoundFolders(sources, config, progress)
    weights = sources.mixture.weights
    options = sounds.fingerprints | {"minutes": sources.minutes, "weight": weights and [*weights]}
    setup = RunSetup(folder, sources, config=config, init=init, progress=progress, options=options)

    checks = PreflightChecks(config.text)
    split = setup.read_transcribed(read_utterance, observers=[checks.measure])
    if not split.train.utterances:
        raise CorpusError(f"No utterance of {sources.mixture} can be trained on: see the warnings.")
    has_words = any(config.text(each.text or "") for each in split.valid.utterances)
    if sources.valid is not None and not has_words:
        raise CorpusError(f"{sources.valid} has no utterance with both readable audio and words.")

    start = partial(_start_adapting, base=base) if base else _start
    initial, usable, evidence = start(setup, config, init, split)
    del init  # Its float32 weights are four times as large as those that an adapter's run keeps.
    objective = build_objective(setup, config, initial, usable, sounds.augmentation(folder))
    _report_checks(checks, split, setup, config.model.sample_rate)
    if evidence:
        note(evidence)
    steps, facts = setup.record(
        objective.batches,
        objective.valid,
        initial.summary,
        length_scale=initial.length_scale,
        num_utterances=len(usable.train.utterances),
    )
    objective.restyle(steps)

    model, task = initial.model, objective.task

    def save(step: Step, out: Path) -> None:
        network = model.to_network(task.validated)  # A step is saved right after its validation.
        trained = StoredModel(network, initial.vocabulary, initial.normalizer)
        _save(initial, trained, lambda: facts, step, out)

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
        baseline=_baseline(initial, objective, facts),
        batches=objective.batches,
        valid_words=sum(
            len(objective.normalize(x, x.text or "").split()) for x in objective.valid.utterances
        ),
    )


def _load_recipe(sources: Sources, init: Pretrained | None) -> RecognitionRecipe:
    if init is None:
        return load_recipe(sources.recipe, sources.settings)
    network = init.network
    seconds = getattr(network, "window_samples", 0) / network.config.sample_rate
    config = load_recipe(sources.recipe, sources.settings, network.config, window_seconds=seconds)
    if seconds and config.layout.pack:
        raise UsageError("--pack cannot be honoured: this model's windows are filled already.")
    if config.adapt and (label := config.adapt.language) and not is_language(label):
        raise UsageError(f"--language takes an ISO 639-1 code, such as de, not {label!r}.")
    return config


def _start(
    setup: RunSetup, config: RecognitionRecipe, init: Pretrained | None, split: DataSplit
) -> tuple[InitialModel, DataSplit, str]:
    """The model, the utterances to train it on, and a sentence on what was chosen for the user."""
    setup.check_data(split)
    corpus, is_format_1 = split.train.utterances, setup.folder.is_format_1
    plan = (format_1.plan_transfer if is_format_1 else plan_transfer)(config, init, corpus)
    return build_initial_model(plan, config=config, init=init, corpus=corpus), split, plan.evidence


def _start_adapting(
    setup: RunSetup,
    config: RecognitionRecipe,
    init: Pretrained | None,
    split: DataSplit,
    base: Base,
) -> tuple[InitialModel, DataSplit, str]:
    assert config.adapt and init is not None
    usable, valid = (
        each._replace(
            utterances=with_language_codes(each.utterances, parse_language(config.adapt.language))
        )
        for each in (split.train, split.valid)
    )
    reason = why_new_head(config, init, usable.utterances)
    if not reason and (model := init.recognizer):
        speller = Speller(model.vocabulary, model.normalizer)
        usable = leave_out_unspellable(usable, speller, setup.folder.problems)
    setup.check_data(split)
    if not any(config.text(each.text or "") for each in usable.utterances):
        raise CorpusError("Every transcript of the corpus is empty, so there is nothing to learn.")
    setup.progress("Preparing --init", 0, 1)
    initial = build_adapted_model(config, init, usable, base=base, has_new_head=bool(reason))
    return initial, split._replace(train=usable, valid=valid), reason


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
    initial: InitialModel, objective: Objective, facts: dict[str, str]
) -> Baseline | None:
    """`--init` as it was given, though the run's own network may lack its top layers and head."""
    if (baseline := initial.baseline) is None:
        return None

    def validate(_: object) -> dict[str, float]:
        if initial.keeps_head:  # Decoded as each later step is, so that only training differs.
            return objective.task.score(initial.model.module)
        valid = objective.valid.utterances
        results = zip(valid, objective.base().transcribe_all(valid), strict=True)
        texts = [(each, found.text) for each, found in results if isinstance(found, Transcript)]
        return error_rates([scored(each, text, objective.normalize) for each, text in texts])

    untrained = {"Training": "None: no step beat the model that the run started from"}
    return Baseline(
        baseline, validate, partial(_save, initial, baseline, lambda: facts | untrained)
    )


def _save(
    initial: InitialModel,
    model: StoredModel,
    facts: Callable[[], dict[str, str]],
    step: Step,
    out: Path,
) -> None:
    shapes = weight_shapes(partial(build_network, model.network.config, len(model.vocabulary)))
    rows = card_rows(model.network, facts(), step._replace(validation=None), shapes=shapes)
    scores = {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    initial.save(model, out, model_card(rows | scores))
