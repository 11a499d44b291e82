"""From one speaker's recordings and their transcripts to a voice."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sonant.errors import UsageError
from sonant.models.dctts.model import DCTTS
from sonant.records import Progress, no_progress
from sonant.reports.training import describe_scores
from sonant.reports.voice_samples import VoiceSamples
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import initialised
from sonant.runs.lengths import Measured
from sonant.runs.prepared import Admission, Baseline, Job, Showcase, Sources, card_facts
from sonant.runs.recipe import VoiceRecipe, load_voice_recipe
from sonant.runs.run import TrainingResult, run_job, with_options
from sonant.runs.voice_corpus import read_speech, read_voice_corpus
from sonant.runs.voice_samples import Curator
from sonant.store.card import voice_card
from sonant.store.voice import StoredVoice, load_stored_voice, save_voice
from sonant.tasks.batches import Batches
from sonant.tasks.clips import Clips
from sonant.tasks.voice import Transcribed, VoiceTask
from sonant.text.lexicon import read_lexicon
from sonant.text.symbols import Symbols
from sonant.training import Step

# One device validates, however many share a training batch.
_VALIDATED_SECONDS = 64
# Attention finds its way early in a run.
_FIRST_VALIDATED = 32


def train_voice(
    corpus: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    lexicon: str | os.PathLike[str] | None = None,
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
    """Train text-to-speech. The same call again resumes it.

    The arguments that are not listed here are those of `sonant.train`.

    Args:
        corpus: Sentences of one speaker, with their transcripts.
        lexicon: Pronunciations, in the format of the CMU dictionary. Its words are given to the
            voice as phonemes, and all others as letters. It is saved with the voice.
        init: A voice to go on from. Its symbols and lexicon are kept.
        recipe: `voice-small`, which is the default, or a TOML file.
    """
    options = steps, seed, batch_seconds, accumulate, pack, mesh, checkpoint_every
    sources = Sources(corpus, valid, init, recipe, with_options(settings, *options))
    return run_job(lambda run: prepare(sources, lexicon, run, progress), Path(out), progress)


def prepare(
    sources: Sources, lexicon: str | os.PathLike[str] | None, run: RunFolder, progress: Progress
) -> Job:
    """Plan a run, and record it in its folder."""
    if sources.init is not None and lexicon is not None:
        raise UsageError("A voice keeps the symbols of --init, so it can take no --lexicon.")
    init = None if sources.init is None else load_stored_voice(sources.init)
    entries = None if lexicon is None else read_lexicon(Path(lexicon))
    config = load_voice_recipe(sources.recipe, sources.settings, init)
    admission = Admission(run, sources, config, init, entries)
    problems, spectra = admission.problems, config.model.spectra

    def choose_symbols(texts: list[str]) -> Symbols:
        return (
            init.symbols
            if init
            else Symbols.from_texts(texts, entries, config.text.english_numbers)
        )

    symbols, parts = read_voice_corpus(sources, config, choose_symbols, admission, progress)
    admission.check_data(parts)
    train_set, valid_set, _ = parts
    model = _network(config, len(symbols), init)

    def batched(part: Measured, name: str, **options: Any) -> Transcribed:
        rate, cache = spectra.sample_rate, run.cache(name)
        clips = Clips(
            *part[:2], (1.0,), rate, spectra, spectra.window, cache, problems.unreadable,
            lambda index: read_speech(part.utterances[index], rate),
        )  # fmt: skip
        texts = [symbols.encode(each.text or "") for each in part.utterances]
        return Transcribed(Batches(clips, **options), texts, model.text_encoder.window.gap)

    in_order = {"seconds": _VALIDATED_SECONDS, "num_shapes": 1, "seed": 0, "pack_for": None}
    train = batched(
        train_set,
        "train",
        seconds=config.data.batch_seconds,
        num_shapes=config.data.num_shapes,
        seed=config.seed,
        pack_for=model.window if config.layout.pack else None,
    )
    valid = batched(valid_set, "valid", **in_order) if valid_set.utterances else None
    task = VoiceTask(train, valid, config.loss)
    weights = sum(np.size(leaf) for leaf in jax.tree.leaves(model))
    kind = "phonemes" if symbols.lexicon else "letters"
    summary = f"A voice of {weights:,} weights, which reads {kind}"
    steps, facts = admission.record(train.batches, valid.batches.clips if valid else None, summary)
    curator = Curator(model, task, batched(train_set, "train", **in_order), valid, symbols, steps)
    save = partial(_save_model, symbols, facts)
    first = steps / config.length.validations
    return Job(
        config,
        model,
        task,
        steps,
        problems,
        facts,
        summary,
        best_by="mel_loss",
        save_model=save,
        showcase=Showcase(VoiceSamples, curator.updated),
        validate_at=[step for n in range(32) if (step := _FIRST_VALIDATED << n) < first],
        baseline=Baseline.of(model, task, save) if init else None,
    )


def _network(config: VoiceRecipe, num_symbols: int, init: StoredVoice | None) -> DCTTS:
    build = partial(DCTTS, config.model, num_symbols)
    if init is None:
        return initialised(build, config.seed)
    structure = jax.tree.structure(jax.eval_shape(lambda: build(key=jax.random.key(0))))
    return jax.tree.unflatten(structure, jax.tree.leaves(init.network))


def _save_model(symbols: Symbols, facts: dict[str, str], step: Step, folder: Path) -> None:
    rows = card_facts(step.model, facts, step)
    if scores := step.validation:
        rows["Validation"] = describe_scores(scores)
    save_voice(StoredVoice(step.model, symbols), folder, voice_card(rows))
