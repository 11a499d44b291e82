"""From a corpus to a trained recogniser."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import msgspec

from sonant.core.compiler import keep_compiled_programs
from sonant.errors import CorpusError, UsageError, warn
from sonant.models import Network, build_network
from sonant.pipelines.defaults import DEFAULT_RECIPE
from sonant.pipelines.loading import Loader, name_too_short
from sonant.pipelines.recipe import Recipe, load_recipe
from sonant.pipelines.recordings import Progress, no_progress
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.transcribed import hold_out, read_transcribed
from sonant.store import StoredModel, save_model
from sonant.tasks.ctc import CtcTask
from sonant.tasks.examples import Example
from sonant.tasks.feature_cache import FeatureCache
from sonant.text import Vocabulary
from sonant.training import Step, fit


class TrainingResult(msgspec.Struct, frozen=True):
    """A finished run.

    Attributes:
        model: The model folder, for `sonant.load`.
        steps: The number of optimiser steps.
        validation: `wer` and `cer` on the validation utterances, if there were any.
        failed: The ids of utterances whose audio could not be read.
    """

    model: Path
    steps: int
    validation: dict[str, float]
    failed: tuple[str, ...]


def train(
    corpus: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    recipe: str | os.PathLike[str] = DEFAULT_RECIPE,
    settings: Mapping[str, Any] | None = None,
    valid: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    batch_seconds: float | None = None,
    progress: Progress = no_progress,
) -> TrainingResult:
    """Train a CTC recogniser from scratch.

    Args:
        corpus: Recordings with transcripts.
        out: The run folder, which must be new or empty.
        recipe: The name of a built-in recipe, or a TOML file.
        settings: Changes to the recipe, such as `{"optimizer.learning_rate": 1e-3}`.
        valid: A corpus to validate on. Without one, a share of `corpus` is held out.
        steps: The number of optimiser steps. By default it follows the size of the corpus.
        seed: Decides the initial weights, the order of the data and the noise.
        batch_seconds: The audio in a batch, padding included.
        progress: Called with the stage, how much of it is done, and its total.
    """
    options = {"length.steps": steps, "seed": seed, "data.batch_seconds": batch_seconds}
    given = {key: value for key, value in options.items() if value is not None}
    config = load_recipe(recipe, {**(settings or {}), **given})
    run = RunFolder(Path(out))
    train_set = read_transcribed(corpus)
    if valid is None:
        train_set, valid_set = hold_out(train_set, config.data.valid_share)
    else:
        valid_set = read_transcribed(valid)
    vocabulary = Vocabulary.from_texts(config.text(each.text or "") for each in train_set)
    if len(vocabulary) == 1:
        raise CorpusError(f"Every transcript in {corpus} is empty, so there is nothing to learn.")

    run.create()
    keep_compiled_programs()
    network = _new_network(config, len(vocabulary))
    with closing(FeatureCache(run.path)) as cache:
        loader = Loader(network, config, cache, progress)
        examples = loader.load(train_set, config.data.speeds, "Reading training audio")
        if not examples:
            raise CorpusError(f"No utterance of {corpus} can be trained on: see the warnings.")
        held_out = loader.load(valid_set, (1.0,), "Reading validation audio")
        if valid is not None and not any(config.text(e.utterance.text or "") for e in held_out):
            raise CorpusError(f"{valid} has no utterance with both readable audio and words.")
        task = CtcTask(
            examples,
            held_out,
            cache,
            config.text,
            vocabulary,
            batch_seconds=config.data.batch_seconds,
            num_shapes=config.data.num_shapes,
            seed=config.seed,
        )
        total = config.length.total_steps(_minutes(examples), task.steps_per_epoch)
        length = msgspec.structs.replace(config.length, steps=total)
        problems = loader.problems | name_too_short(task, examples, config, run)
        run.start(msgspec.structs.replace(config, length=length))
        if problems:
            run.write_manifest("problems.jsonl", problems, problem=problems)
        if valid is None and valid_set:
            run.write_manifest("held_out.jsonl", valid_set)

        interval = -(-total // length.validations)
        stepping = fit(
            network, task, config.optimizer, steps=total, seed=config.seed, validate_every=interval
        )

        def save(step: Step) -> None:
            model = StoredModel(step.model, vocabulary, config.text)
            save_model(model, run.path / "model", _card(step, total, examples, config))

        scores = _follow(stepping, total, run, save, progress)
    return TrainingResult(run.path / "model", total, scores, tuple(loader.failed))


def _follow(
    steps: Iterator[Step],
    total: int,
    run: RunFolder,
    save: Callable[[Step], None],
    progress: Progress,
) -> dict[str, float]:
    """Log each step, and save each that is validated. Returns the last scores."""
    scores: dict[str, float] = {}
    done = saved = 0
    try:
        progress("Training", 0, total)
        for step in steps:
            done = step.number
            run.log(step)
            if step.validation is not None:
                save(step)
                scores, saved = step.validation, done
            status = f", valid WER {scores['wer']:.1%}" if scores else ""
            progress(f"Training: loss {step.metrics['loss']:.3f}{status}", done, total)
    except KeyboardInterrupt:
        if not done:
            run.clear()
        kept = f"{run.path / 'model'} is that of step {saved:,}" if saved else "No model was saved"
        warn(f"Stopped after {done:,} of {total:,} steps. {kept}.")
        raise
    return scores


def _new_network(config: Recipe, num_tokens: int) -> Network:
    build = jax.jit(lambda key: build_network(config.model, num_tokens, key=key))
    try:
        return build(jax.random.key(config.seed, impl="rbg"))
    except ValueError as error:
        raise UsageError(f"The recipe's model is impossible: {error}.") from error


def _minutes(examples: Sequence[Example]) -> float:
    return sum(example.seconds for example in examples) / 60


def _card(step: Step, total: int, examples: Sequence[Example], config: Recipe) -> str:
    weights = sum(leaf.size for leaf in jax.tree.leaves(step.model))
    rows = {
        "Network": f"{type(step.model).__name__}, {weights:,} weights",
        "Sample rate": f"{config.model.sample_rate:,} Hz",
        "Training data": f"{len(examples):,} utterances, {_minutes(examples):,.1f} minutes",
        "Steps": f"{step.number:,} of {total:,}",
    } | {f"Validation {k.upper()}": f"{v:.2%}" for k, v in (step.validation or {}).items()}
    return (
        "---\nlibrary_name: sonant\npipeline_tag: automatic-speech-recognition\n---\n\n"
        "# A CTC speech recogniser\n\n"
        "Trained from scratch with Sonant. Run it: `sonant transcribe AUDIO --model FOLDER`.\n\n"
        "| | |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in rows.items())
    )
