"""`sonant.pretrain`: from recordings without transcripts to a pretrained wav2vec 2.0 model."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from sonant.corpus.untranscribed import list_recordings
from sonant.errors import CorpusError, ModelError, UsageError, warn
from sonant.models.family import FixedFrontEnd, family_of, without_head
from sonant.models.sizes import weight_shapes
from sonant.models.wav2vec2.model import Wav2Vec2
from sonant.models.wav2vec2.pretraining import Pretraining, PretrainingHead
from sonant.nn.inference import for_inference
from sonant.nn.stack import restacked
from sonant.records import Progress, no_progress
from sonant.runs import format_1
from sonant.runs.cropping import crop_recordings
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import TrainingModel, new_network, thawing, with_config
from sonant.runs.prepared import Baseline, PreparedRun, RunSetup, Sources, card_rows
from sonant.runs.recipe import PretrainingRecipe, load_pretraining_recipe, refusing_impossible
from sonant.runs.run import TrainingResult, run_training
from sonant.runs.splitting import DataSplit
from sonant.store import Pretrained, load_pretrained, save_pretraining
from sonant.store.card import pretrained_card
from sonant.store.locate import model_kind
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.tasks.pretraining import Objective, PretrainingTask
from sonant.tasks.reading import CropReader
from sonant.training import Step

# One device validates, however many share a training batch.
_VALID_SECONDS = 32
# From a uniform draw within 1 / sqrt(fan-in) to the variance of He et al. (2015). Without it the
# signal fades through the seven convolutions, to below the epsilon of the norm that follows.
_HE_GAIN = math.sqrt(6)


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
    return run_training("pretrain", prepare, **locals())


def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
    """All that comes before the first step: the recipe, the model, the data and the task."""
    if sources.init is not None and (family := model_kind(sources.init).family).pretraining is None:
        raise ModelError(
            f"{sources.init} is a {family.name}, and only wav2vec 2.0 can be pretrained."
        )
    init = None if sources.init is None else load_pretrained(sources.init)
    head = None if init is None else init.pretraining_head
    configs: Any = init and (init.network.config, head and head.config)
    config = load_pretraining_recipe(sources.recipe, sources.settings, configs)
    setup = RunSetup(folder, sources, config=config, init=init, progress=progress)
    model, summary = _initial_model(config, init)

    split, data = _read_crops(setup, config), config.data
    setup.check_data(split)

    def dataset(crops: MeasuredCorpus, name: str, speeds: Sequence[float]) -> Dataset:
        cache, skips = folder.cache(f"{name}-audio"), data.skip_silence and not crops.exact
        read = CropReader(crops.utterances, cache, skip_silence=skips)
        return setup.dataset(crops, name, read=read, speeds=speeds, front_end=model.front_end)

    train, valid = dataset(split.train, "train", data.speeds), dataset(split.valid, "valid", (1.0,))
    window = train.window_of(model.module.network)
    span, frames = config.objective.mask_span, window.output_length(int(train.lengths.max()))
    if span >= frames:
        raise UsageError(
            f"Nothing could be masked: objective.mask_span is {span}, and the longest crop has "
            f"{frames} frames. Lower it, or give longer recordings."
        )
    batches = setup.batches(train, window)
    task = PretrainingTask(
        batches,
        Batches(valid, seconds=_VALID_SECONDS) if valid.utterances else None,
        objective=Objective(config.objective, cached=train.gives_features),
        codebook=config.quantizer,
    )
    steps, facts = setup.record(batches, valid, summary)

    def save(step: Step, out: Path) -> None:
        rows = card_rows(step.model.network, facts, step)
        card = pretrained_card(rows, family_of(config.model).name)
        save_pretraining(step.model.network, step.model.pretext, out, card)

    return PreparedRun(
        config,
        model.module,
        task,
        steps=steps,
        facts=facts,
        best_by="strict_loss",
        save_model=save,
        trainable=model.trainable,
        rate_factor=model.rate_factor,
        baseline=Baseline(model.module, task.validate, save) if init else None,
    )


def _read_crops(setup: RunSetup, config: PretrainingRecipe) -> DataSplit:
    sources, is_format_1 = setup.sources, setup.folder.is_format_1

    def crops_of(corpus: str | os.PathLike[str], split: str) -> MeasuredCorpus:
        crops = crop_recordings(
            format_1.list_recordings(corpus) if is_format_1 else list_recordings(corpus, split),
            config.data,
            sample_rate=config.model.sample_rate,
            problems=setup.folder.problems,
            progress=setup.progress,
            fingerprints=setup.fingerprints,
        )
        if not crops.utterances:
            raise CorpusError(f"No recording of {corpus} can be used: see the warnings.")
        return crops

    train = crops_of(sources.corpus, "train")
    valid = None if sources.valid is None else crops_of(sources.valid, "dev")
    if is_format_1:
        return format_1.split_crops(train, valid, config.data.valid_share)
    return setup.split(train, valid)


def _initial_model(config: PretrainingRecipe, init: Pretrained | None) -> tuple[TrainingModel, str]:
    """A new model, or `--init` with its own quantiser or a new one, and a line on which."""
    network, head = _initial_network(config, init), _initial_head(config, init)
    warm_up = config.warm_up if init is not None and init.pretraining_head is None else None
    summary = "Pretrained from scratch" if init is None else "Pretrained further"
    if warm_up:
        summary += ", with a new quantiser"
        warn(
            "--init has no quantiser, as models that were saved for CTC have none. The quantiser "
            f"is new, and warms up for the first {warm_up.frozen_share:.0%} of the steps with the "
            "encoder frozen."
        )
    objective, front_end = config.objective, network.front_end
    stack = restacked(network.encoder.layers, drop=objective.layer_drop, remat=objective.remat)
    is_fixed = config.model.filterbank or objective.front_end_gradient == 0
    is_cached = is_fixed and config.data.cache

    def rate_factor(name: str, done: float) -> float:
        if warm_up is None:
            return 1.0
        if name.startswith("pretext."):  # The pretraining head, by its name in checkpoints.
            return warm_up.rate_factor
        return thawing(done, start=warm_up.frozen_share, ramp=warm_up.thaw_share)

    model = TrainingModel(
        Pretraining(eqx.tree_at(lambda each: each.encoder, network, stack), head),
        FixedFrontEnd(for_inference(front_end), front_end.window) if is_cached else None,
        trainable=lambda name: not (is_fixed and name.startswith("network.front_end.")),
        rate_factor=rate_factor,
    )
    return model, summary


def _initial_network(config: PretrainingRecipe, init: Pretrained | None) -> Wav2Vec2:
    def kernels(each: Wav2Vec2) -> list[object]:
        return [conv.weight for conv in each.front_end.convs]

    shape = config.model
    network = (
        with_config(init.network, shape, init.network.head.weight.shape[1])
        if init
        else new_network(shape, 1, config.seed)
    )
    assert isinstance(network, Wav2Vec2)
    if init is None and not shape.filterbank:
        network = eqx.tree_at(kernels, network, replace_fn=lambda weight: _HE_GAIN * weight)
    return without_head(network)


def _initial_head(config: PretrainingRecipe, init: Pretrained | None) -> PretrainingHead:
    if init is not None and init.pretraining_head is not None:
        if init.pretraining_head.config != config.quantizer:
            raise UsageError("The recipe's [quantizer] must stay that of --init.")
        return init.pretraining_head
    build = partial(PretrainingHead, config.model, config.quantizer)
    with refusing_impossible("quantizer"):
        weight_shapes(build)
        head = build(key=jax.random.key(config.seed))
    scale = config.objective.quantizer_scale
    head = eqx.tree_at(
        lambda each: each.quantizer.layers[0].weight, head, replace_fn=lambda w: scale * w
    )
    if init is None or init.mask_embedding is None:
        return head
    return eqx.tree_at(lambda each: each.mask_embedding, head, jnp.asarray(init.mask_embedding))
