"""From a corpus to a trained recogniser."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from sonant.core.compiler import keep_compiled_programs
from sonant.errors import AudioError, CorpusError, UsageError, warn
from sonant.models import Network, build_network
from sonant.pipelines.defaults import DEFAULT_RECIPE
from sonant.pipelines.recipe import Recipe, load_recipe
from sonant.pipelines.recordings import Progress, no_progress, read_recordings
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.transcribed import hold_out, name_some, read_transcribed
from sonant.records import Utterance
from sonant.store import StoredModel, save_model
from sonant.tasks.ctc import CtcTask
from sonant.tasks.examples import Example, cache_examples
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

    keep_compiled_programs()
    network = _new_network(config, len(vocabulary))
    run.path.mkdir(parents=True, exist_ok=True)
    with closing(FeatureCache(run.path)) as cache:
        loader = _Loader(network, config, cache, progress)
        examples = loader.load(train_set, config.data.speeds, "Reading training audio")
        if not examples:
            raise CorpusError(f"No utterance of {corpus} can be trained on: see the warnings.")
        task = CtcTask(
            examples,
            loader.load(valid_set, (1.0,), "Reading validation audio"),
            cache,
            config.text,
            vocabulary,
            batch_seconds=config.data.batch_seconds,
            num_shapes=config.data.num_shapes,
            seed=config.seed,
        )
        total = config.length.total_steps(_minutes(examples), task.steps_per_epoch)
        length = msgspec.structs.replace(config.length, steps=total)
        problems = loader.problems | _too_short(task, len(examples), config, run)
        run.start(msgspec.structs.replace(config, length=length))
        if problems:
            faulty = [each for each in train_set + valid_set if each.id in problems]
            run.write_manifest("problems.jsonl", faulty, problem=problems)
        if valid is None and valid_set:
            run.write_manifest("held_out.jsonl", valid_set)

        scores: dict[str, float] = {}
        interval = -(-total // length.validations)
        progress("Training", 0, total)
        for step in fit(
            network, task, config.optimizer, steps=total, seed=config.seed, validate_every=interval
        ):
            run.log(step)
            if step.validation is not None:
                scores = step.validation
                model = StoredModel(step.model, vocabulary, config.text)
                save_model(model, run.path / "model", _card(step, total, examples, config))
            status = f", valid WER {scores['wer']:.1%}" if scores else ""
            progress(f"Training: loss {step.metrics['loss']:.3f}{status}", step.number, total)
    return TrainingResult(run.path / "model", total, scores, tuple(loader.failed))


def _new_network(config: Recipe, num_tokens: int) -> Network:
    build = jax.jit(lambda key: build_network(config.model, num_tokens, key=key))
    try:
        return build(jax.random.key(config.seed, impl="rbg"))
    except ValueError as error:
        raise UsageError(f"The recipe's model is impossible: {error}.") from error


class _Loader:
    """Turns utterances into examples, and notes those that it has to leave out."""

    def __init__(
        self, network: Network, config: Recipe, cache: FeatureCache, progress: Progress
    ) -> None:
        self._network, self._config, self._cache, self._progress = network, config, cache, progress
        self.problems: dict[str, str] = {}
        self.failed: list[str] = []

    def load(
        self, utterances: Sequence[Utterance], speeds: Sequence[float], stage: str
    ) -> list[Example]:
        recordings = self._usable(utterances, stage)
        return list(cache_examples(recordings, self._network, speeds, self._cache))

    def _usable(
        self, utterances: Sequence[Utterance], stage: str
    ) -> Iterator[tuple[Utterance, np.ndarray]]:
        rate, limit = self._config.model.sample_rate, self._config.data.max_seconds
        too_long = []
        for done, (utterance, samples) in enumerate(read_recordings(utterances, rate), 1):
            self._progress(stage, done, len(utterances))
            if isinstance(samples, AudioError):
                warn(f"Leaving out {utterance.id}: {samples}")
                self.problems[utterance.id] = str(samples)
                self.failed.append(utterance.id)
            elif len(samples) > limit * rate:
                too_long.append(utterance.id)
                self.problems[utterance.id] = f"Longer than {limit:g} s."
            elif len(samples):
                yield utterance, samples
            else:
                self.problems[utterance.id] = "Has no samples."
        if too_long:
            warn(
                f"Leaving out {len(too_long)} of {len(utterances)} utterances that are longer than "
                f"{limit:g} s: {name_some(too_long)}. Cut them up, or raise data.max_seconds."
            )


def _too_short(task: CtcTask, num_examples: int, config: Recipe, run: RunFolder) -> dict[str, str]:
    """Name and count the utterances that have fewer frames than their transcript needs."""
    counts, num_speeds = task.too_short(), len(config.data.speeds)
    always = [name for name, count in counts.items() if count == num_speeds]
    sometimes = [name for name, count in counts.items() if count < num_speeds]
    if len(always) == num_examples:
        raise CorpusError(
            f"Every utterance is too short for its transcript: {name_some(always)}. "
            "Check that the transcripts belong to the audio."
        )
    for names, when in ((always, "at every speed"), (sometimes, "at some speeds")):
        if names:
            warn(
                f"{len(names)} of {num_examples} utterances are too short for their transcript "
                f"{when}, and add no gradient then: {name_some(names)}. "
                f"All are listed in {run.path / 'problems.jsonl'}."
            )
    return {
        name: f"Too short for its transcript at {count} of {num_speeds} speeds."
        for name, count in counts.items()
    }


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
