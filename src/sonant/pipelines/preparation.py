"""All that comes before a recogniser's first step: reading, checking and planning."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from sonant.audio import read_utterance
from sonant.errors import CorpusError, note
from sonant.pipelines import run_format_1
from sonant.pipelines.inspection.quick import QuickChecks
from sonant.pipelines.job import Admission, Baseline, Job, Showcase, Sources, card_facts
from sonant.pipelines.lengths import Measured
from sonant.pipelines.problems import Problems
from sonant.pipelines.recipe import CtcRecipe, load_recipe
from sonant.pipelines.recognizer import Recognizer
from sonant.pipelines.recordings import Progress
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.splitting import Parts
from sonant.pipelines.start import Start, build_start, plan_start
from sonant.pipelines.training_data import read_parts
from sonant.records import Heard, Transcript, Utterance
from sonant.store import StoredModel, load_pretrained, save_model
from sonant.store.card import model_card
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.ctc import CtcTask
from sonant.text import score
from sonant.training import Step

_SAMPLES = 12


def prepare(sources: Sources, run: RunFolder, progress: Progress) -> Job:
    """Plan a run, and record it in its folder."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = load_recipe(sources.recipe, sources.settings, init and init.network.config)
    if run.format_version == 1:
        config, init = run_format_1.normalizing(config, init)
    admission = Admission(run, sources, config, init)
    problems, data, rate = admission.problems, config.data, config.model.sample_rate
    checks = QuickChecks(config.text)
    train_set, valid_set, _ = parts = _read(sources, config, admission, checks, progress)
    admission.check_data(parts)

    choose = run_format_1.plan_start if admission.is_format_1 else plan_start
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
        showcase=Showcase(list[Heard], lambda step, earlier: _some(task.heard)),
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


def _some(heard: Sequence[Heard]) -> Sequence[Heard]:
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
