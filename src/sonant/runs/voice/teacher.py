"""The run of a DC-TTS, which learns to align the corpus by guided attention."""

from functools import partial
from pathlib import Path
from typing import Any

import jax

from sonant.models.dctts.model import DCTTS
from sonant.models.sizes import weight_shapes
from sonant.reports.voice_samples import VoiceSamples
from sonant.runs.initial_model import initialised
from sonant.runs.prepared import Baseline, PreparedRun, RunSetup, ValidationSamples, card_rows
from sonant.runs.recipe import VoiceRecipe
from sonant.runs.voice.corpus import VALID_SECONDS, VoiceCorpus
from sonant.runs.voice.samples import TeacherSampler
from sonant.store.card import voice_card
from sonant.store.voice import StoredVoice, save_voice
from sonant.synthesis.trained import DCTTSSynthesizer
from sonant.tasks import Task
from sonant.tasks.batches import Batches
from sonant.tasks.voice import VoiceData, VoiceTask
from sonant.training import Step

# Attention learns to align early in a run, so early steps are validated more often.
_FIRST_VALIDATED = 32


def prepare_teacher(
    setup: RunSetup, config: VoiceRecipe, corpus: VoiceCorpus, init: StoredVoice | None
) -> PreparedRun:
    setup.check_data(corpus.split)
    model = initial_network(partial(DCTTS, config.model, len(corpus.symbols)), config.seed, init)
    train_set, valid_set = corpus.datasets(setup, config.model.spectra)
    (train_ids, valid_ids), gap = corpus.texts, model.text_encoder.window.gap
    train = VoiceData(setup.batches(train_set, model.window), train_ids, gap)
    padded, valid = VoiceData(Batches(train_set, seconds=VALID_SECONDS), train_ids, gap), None
    if valid_ids:
        valid = VoiceData(Batches(valid_set, seconds=VALID_SECONDS), valid_ids, gap)
    task = VoiceTask(train, valid, config.loss)
    steps, facts = setup.record(train.batches, valid_set, summarize("A DC-TTS", model, corpus))
    synthesizer = DCTTSSynthesizer(model, corpus.symbols)
    sampler = TeacherSampler(task, synthesizer, train=padded, shown=valid or padded, steps=steps)
    first_regular = steps / config.length.validations
    run = voice_run(config, model, task, corpus=corpus, steps=steps, facts=facts, init=init)
    return run._replace(
        validate_at=[step for n in range(32) if (step := _FIRST_VALIDATED << n) < first_regular],
        samples=ValidationSamples(VoiceSamples, sampler.update),
    )


def initial_network(build: partial[Any], seed: int, init: StoredVoice | None) -> Any:
    """New weights, or those of `init` under the recipe's dropouts."""
    if init is None:
        return initialised(build, seed)
    structure = jax.tree.structure(weight_shapes(build))
    return jax.tree.unflatten(structure, jax.tree.leaves(init.network))


def summarize(name: str, model: Any, corpus: VoiceCorpus) -> str:
    weights = sum(leaf.size for leaf in jax.tree.leaves(model))
    return f"{name} of {weights:,} weights, which reads {corpus.reads}"


def voice_run(
    config: VoiceRecipe,
    model: Any,
    task: Task,
    *,
    corpus: VoiceCorpus,
    steps: int,
    facts: dict[str, str],
    init: StoredVoice | None,
) -> PreparedRun:
    """What the runs of a teacher and a student share: each keeps the voice with the best mels."""

    def save(step: Step, out: Path) -> None:
        card = voice_card(card_rows(step.model, facts, step))
        save_voice(StoredVoice(step.model, corpus.symbols), out, card)

    return PreparedRun(
        config,
        model,
        task,
        steps=steps,
        facts=facts,
        best_by="mel_loss",
        save_model=save,
        baseline=Baseline(model, task.validate, save) if init else None,
    )
