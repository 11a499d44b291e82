"""From recordings without transcripts to a pretrained wav2vec 2.0 model."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sonant.corpus.untranscribed import list_recordings
from sonant.errors import CorpusError, ModelError, UsageError
from sonant.models import Wav2Vec2
from sonant.records import Progress, no_progress
from sonant.reports.training import describe_scores
from sonant.runs import format_1
from sonant.runs.cropping import crop
from sonant.runs.folder import RunFolder
from sonant.runs.initial_pretraining import PretrainingStart, choose_start
from sonant.runs.lengths import Measured
from sonant.runs.prepared import Admission, Baseline, Job, Sources, card_facts
from sonant.runs.recipe import PretrainingRecipe, load_pretraining_recipe
from sonant.runs.run import TrainingResult, run_job, with_options
from sonant.runs.splitting import Parts, Splitter
from sonant.store import load_pretrained, save_pretraining
from sonant.store.card import pretrained_card
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.objective import Objective
from sonant.tasks.pieces import PieceReader
from sonant.tasks.pretraining import PretrainingTask
from sonant.training import Step

# One device validates, however many share a training batch.
_VALIDATED_SECONDS = 32


def pretrain(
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
    """Pretrain wav2vec 2.0 on audio alone. The same call again resumes it.

    The arguments that are not listed here are those of `sonant.train`.

    Args:
        corpus: A folder of recordings of any length, one recording, or a corpus.
        init: A wav2vec 2.0 model to go on from. If it has no quantiser, it gets a new one.
        recipe: `pretrain-small`, which is the default, `pretrain-base`, or a TOML file.

    Raises:
        TrainingError: The codebook has collapsed, or the run has diverged.
    """
    options = steps, seed, batch_seconds, accumulate, pack, mesh, checkpoint_every
    sources = Sources(corpus, valid, init, recipe, with_options(settings, *options))
    return run_job(lambda run: prepare(sources, run, progress), Path(out), progress)


def prepare(sources: Sources, run: RunFolder, progress: Progress) -> Job:
    """Plan a run, and record it in its folder."""
    init, shapes = None, None
    if sources.init is not None:
        init = load_pretrained(sources.init)
        if not isinstance(init.network, Wav2Vec2):
            kind = type(init.network).__name__
            raise ModelError(f"{sources.init} is a {kind}, and only wav2vec 2.0 can be pretrained.")
        shapes = init.network.config, init.pretext.config if init.pretext else None
    config = load_pretraining_recipe(sources.recipe, sources.settings, shapes)
    admission = Admission(run, sources, config, init)
    start, problems, data = choose_start(config, init), admission.problems, config.data
    train_set, valid_set, _ = parts = _read(sources, config, admission, progress)
    admission.check_data(parts)

    def clips(part: Measured, speeds: Sequence[float], name: str) -> Clips:
        rate, skips = config.model.sample_rate, data.skip_silence and not part.exact
        read = PieceReader(part.utterances, rate, run.cache(f"{name}-audio"), skips)
        lower = start.lower, start.lower_window
        return Clips(*part[:2], speeds, rate, *lower, run.cache(name), problems.unreadable, read)

    train, valid = clips(train_set, data.speeds, "train"), clips(valid_set, (1.0,), "valid")
    span, frames = config.objective.mask_span, start.window.output_length(int(train.lengths.max()))
    if span >= frames:
        raise UsageError(
            f"Nothing could be masked: objective.mask_span is {span}, and the longest piece has "
            f"{frames} frames. Lower it, or give longer recordings."
        )
    batches = Batches(
        train,
        seconds=data.batch_seconds,
        num_shapes=data.num_shapes,
        seed=config.seed,
        pack_for=start.window if config.layout.pack else None,
    )
    validated = None
    if valid.utterances:
        validated = Batches(valid, seconds=_VALIDATED_SECONDS, num_shapes=1, seed=0, pack_for=None)
    steps, facts = admission.record(batches, valid, start.summary)
    task = PretrainingTask(batches, validated, Objective(config.objective), config.quantizer)
    save = partial(_save_model, start, facts)
    return Job(
        config,
        start.model,
        task,
        steps,
        problems,
        facts,
        start.summary,
        best_by="strict_loss",
        save_model=save,
        rate_factor=start.rate_factor,
        baseline=Baseline.of(start.model, task, save) if init else None,
    )


def _read(
    sources: Sources, config: PretrainingRecipe, admission: Admission, progress: Progress
) -> Parts:
    rate, data, problems = config.model.sample_rate, config.data, admission.problems
    splitter = Splitter(rate, problems)

    def pieces_of(corpus: str | os.PathLike[str], split: str) -> Measured:
        recordings = (
            format_1.list_recordings(corpus)
            if admission.is_format_1
            else list_recordings(corpus, split)
        )
        pieces = crop(recordings, rate, data, problems, progress, splitter.fingerprints)
        if not pieces.utterances:
            raise CorpusError(f"No recording of {corpus} can be used: see the warnings.")
        return pieces

    pieces = pieces_of(sources.corpus, "train")
    if sources.valid is not None:
        valid = pieces_of(sources.valid, "dev")
        if admission.is_format_1:
            return Parts(pieces, valid, "from --valid")
        return splitter.set_apart(pieces, valid)
    if admission.is_format_1:
        return format_1.hold_out_pieces(pieces, data.valid_share)
    return splitter.hold_out(pieces, data.valid_share, has_init=sources.init is not None)


def _save_model(start: PretrainingStart, facts: dict[str, str], step: Step, folder: Path) -> None:
    model = start.join(step.model)
    rows = card_facts(model.network, facts, step)
    if scores := step.validation:
        rows["Validation"] = describe_scores(scores)
    save_pretraining(model, folder, pretrained_card(rows))
