"""All that comes before a recogniser's first step: reading, checking and planning."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from sonant.errors import CorpusError
from sonant.pipelines.inspection.quick import QuickChecks
from sonant.pipelines.job import Admission, Job, Showcase, Sources, card_facts
from sonant.pipelines.lengths import Measured, is_small, measure, read_utterance
from sonant.pipelines.problems import Problems
from sonant.pipelines.recipe import CtcRecipe, load_recipe
from sonant.pipelines.recordings import Progress
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.start import Start, choose_start
from sonant.pipelines.transcribed import read_parts
from sonant.records import Heard, Utterance
from sonant.store import StoredModel, load_pretrained, save_model
from sonant.store.card import model_card
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.ctc import CtcTask
from sonant.training import Step
from sonant.training.cluster import check_same_in_all

_SAMPLES = 12


def prepare(sources: Sources, run: RunFolder, progress: Progress) -> Job:
    """Plan a run, and record it in its folder."""
    init = None if sources.init is None else load_pretrained(sources.init)
    config = load_recipe(sources.recipe, sources.settings, init and init.network.config)
    admission = Admission(run, sources, config, init)
    problems, data, rate = admission.problems, config.data, config.model.sample_rate
    checks = QuickChecks(config.text)
    train_set, valid_set = _read(sources, config, problems, checks, progress)
    admission.check_data(train_set, valid_set)

    start = choose_start(config, init, train_set.utterances)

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
        status=", valid CER {cer:.1%}",
        save_model=partial(_save_model, start, facts),
        rate_factor=start.rate_factor,
        showcase=Showcase(list[Heard], lambda step, earlier: _some(task.heard)),
        rate_share=start.rate_share,
    )


def _read(
    sources: Sources, config: CtcRecipe, problems: Problems, checks: QuickChecks, progress: Progress
) -> tuple[Measured, Measured]:
    def read(utterance: Utterance, sample_rate: int) -> np.ndarray:
        samples = read_utterance(utterance, sample_rate)
        checks.hear(utterance, samples, sample_rate)
        return samples

    parts = read_parts(sources.corpus, sources.valid, config.data.valid_share)
    check_same_in_all("their number of utterances", msgspec.json.encode(list(map(len, parts))))
    limits = config.model.sample_rate, config.data.max_seconds
    train = measure(parts[0], *limits, problems, progress, exact=is_small(parts[0]), read=read)
    exact = train.exact if sources.valid is None else is_small(parts[1])
    valid = measure(parts[1], *limits, problems, progress, exact=exact, read=read)
    if not train.utterances:
        raise CorpusError(f"No utterance of {sources.corpus} can be trained on: see the warnings.")
    if sources.valid is not None and not any(config.text(e.text or "") for e in valid.utterances):
        raise CorpusError(f"{sources.valid} has no utterance with both readable audio and words.")
    return train, valid


def _unnamed(part: Measured, problems: Problems, rate: int) -> Iterator[tuple[Utterance, float]]:
    """Those of which no warning has told yet, with their seconds."""
    timed = zip(part.utterances, (part.num_samples / rate).tolist(), strict=True)
    return (pair for pair in timed if pair[0] not in problems.found)


def _some(heard: Sequence[Heard]) -> Sequence[Heard]:
    return heard[:: max(1, len(heard) // _SAMPLES)][:_SAMPLES]


def _save_model(start: Start, facts: dict[str, str], step: Step, folder: Path) -> None:
    network = start.split.join(step.model)
    scores = {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    card = model_card(card_facts(network, facts, step) | scores)
    save_model(StoredModel(network, start.vocabulary, start.normalizer), folder, card)
