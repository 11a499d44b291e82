"""`sonant.train_voice`: from one speaker's recordings and their transcripts to a voice."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from sonant.errors import CorpusError, UsageError, name_some, warn
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.models.dctts.model import DCTTS
from sonant.models.family import FixedFrontEnd
from sonant.models.sizes import weight_shapes
from sonant.records import Progress, Utterance, no_progress
from sonant.reports.voice_samples import VoiceSamples
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import RunFolder
from sonant.runs.initial_model import initialised
from sonant.runs.prepared import (
    Baseline,
    PreparedRun,
    RunSetup,
    Sources,
    ValidationSamples,
    card_rows,
)
from sonant.runs.problems import Problems
from sonant.runs.recipe import VoiceRecipe, load_voice_recipe
from sonant.runs.run import TrainingResult, run_training
from sonant.runs.splitting import DataSplit
from sonant.runs.voice_samples import VoiceSampler
from sonant.store.card import voice_card
from sonant.store.voice import StoredVoice, load_stored_voice, save_voice
from sonant.synthesis.synthesizer import MAX_SYMBOLS, Synthesizer
from sonant.synthesis.voice import describe_unknown
from sonant.tasks.batches import Batches
from sonant.tasks.reading import read_trimmed
from sonant.tasks.voice import VoiceData, VoiceTask
from sonant.text import remove_tags
from sonant.text.lexicon import Lexicon, read_lexicon
from sonant.text.symbols import Symbols
from sonant.training import Step

# One device validates, however many share a training batch.
_VALID_SECONDS = 64
# Attention learns to align early in a run, so early steps are validated more often.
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
    return run_training("train-voice", prepare, **locals())


def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
    """All that comes before the first step: the recipe, the data, the model and the task."""
    if sources.init is not None and sources.lexicon is not None:
        raise UsageError("A voice keeps the symbols of --init, so it can take no --lexicon.")
    init = None if sources.init is None else load_stored_voice(sources.init)
    lexicon = None if sources.lexicon is None else read_lexicon(Path(sources.lexicon))
    config = load_voice_recipe(sources.recipe, sources.settings, init)
    setup = RunSetup(folder, sources, config=config, init=init, progress=progress, lexicon=lexicon)

    symbols, split = _read_corpus(setup, config, init=init, lexicon=lexicon)
    setup.check_data(split)
    model, spectra = _initial_network(config, len(symbols), init), config.model.spectra

    def with_texts(batches: Batches) -> VoiceData:
        texts = [symbols.encode(each.text or "") for each in batches.dataset.utterances]
        return VoiceData(batches, texts, model.text_encoder.window.gap)

    front_end = FixedFrontEnd(spectra, spectra.window)
    dataset = partial(setup.dataset, front_end=front_end, read=read_trimmed)
    train_set, valid_set = dataset(split.train, "train"), dataset(split.valid, "valid")
    train = with_texts(setup.batches(train_set, model.window))
    valid = with_texts(Batches(valid_set, seconds=_VALID_SECONDS)) if valid_set.utterances else None
    task = VoiceTask(train, valid, config.loss)

    weights = sum(leaf.size for leaf in jax.tree.leaves(model))
    kind = "phonemes" if symbols.lexicon else "letters"
    summary = f"A voice of {weights:,} weights, which reads {kind}"
    steps, facts = setup.record(train.batches, valid_set, summary)
    padded = with_texts(Batches(train_set, seconds=_VALID_SECONDS))
    sampler = VoiceSampler(
        task, Synthesizer(model), symbols, train=padded, shown=valid or padded, steps=steps
    )
    first_regular = steps / config.length.validations

    def save(step: Step, out: Path) -> None:
        rows = card_rows(step.model, facts, step)
        save_voice(StoredVoice(step.model, symbols), out, voice_card(rows))

    return PreparedRun(
        config,
        model,
        task,
        steps=steps,
        facts=facts,
        best_by="mel_loss",
        save_model=save,
        validate_at=[step for n in range(32) if (step := _FIRST_VALIDATED << n) < first_regular],
        samples=ValidationSamples(VoiceSamples, sampler.update),
        baseline=Baseline(model, task.validate, save) if init else None,
    )


def _read_corpus(
    setup: RunSetup, config: VoiceRecipe, *, init: StoredVoice | None, lexicon: Lexicon | None
) -> tuple[Symbols, DataSplit]:
    """The symbols of the voice, and the utterances that it can learn from."""
    split = setup.read_transcribed(read_trimmed)
    both = [split.train, split.valid]
    if not setup.folder.is_format_1:
        both = [part._replace(utterances=list(map(_untagged, part.utterances))) for part in both]
    # Held-out texts count too, so that their rare letters can at least be read.
    texts = [each.text or "" for part in both for each in part.utterances]
    numbers = config.text.english_numbers
    symbols = init.symbols if init else Symbols.from_texts(texts, lexicon, numbers)
    train, valid = (_usable(part, symbols, config, setup.folder.problems) for part in both)
    for part, corpus in ((train, setup.sources.corpus), (valid, setup.sources.valid)):
        if corpus is not None and not part.utterances:
            raise CorpusError(f"No utterance of {corpus} can be used: see the warnings.")
    _warn_of_speakers_and_words(train.utterances, symbols)
    return symbols, DataSplit(train, valid, split.method)


def _untagged(utterance: Utterance) -> Utterance:
    return msgspec.structs.replace(utterance, text=remove_tags(utterance.text or ""))


def _usable(
    part: MeasuredCorpus, symbols: Symbols, config: VoiceRecipe, problems: Problems
) -> MeasuredCorpus:
    lengths = np.array([len(symbols.encode(each.text or "")) for each in part.utterances])
    steps = config.model.spectra.window.output_lengths(part.num_samples)
    faults = {
        "without a word to say": lengths == 0,
        "too short for their transcript": lengths > MAX_ADVANCE * steps,
    }
    for reason, is_faulty in faults.items():
        problems.left_out(part.select(is_faulty).utterances, len(lengths), reason)
    return part.select(~np.any(list(faults.values()), axis=0))


def _warn_of_speakers_and_words(utterances: list[Utterance], symbols: Symbols) -> None:
    if len(speakers := sorted({each.speaker for each in utterances if each.speaker})) > 1:
        warn(
            f"The corpus has {len(speakers):,} speakers ({name_some(speakers, 5)}), and a voice "
            "is of one: it will blur them. Keep one speaker's recordings."
        )
    text = "\n\n".join(each.text or "" for each in utterances)
    reading = symbols.encode_sentences(text, MAX_SYMBOLS)
    if reading.unknown:
        warn(describe_unknown(reading.unknown))
    if reading.oov_words:
        warn(
            f"The lexicon lacks {len(reading.oov_words):,} words of the transcripts, which the "
            f"voice learns as letters: {name_some(reading.oov_words, 10)}."
        )


def _initial_network(config: VoiceRecipe, num_symbols: int, init: StoredVoice | None) -> DCTTS:
    build = partial(DCTTS, config.model, num_symbols)
    if init is None:
        return initialised(build, config.seed)
    structure = jax.tree.structure(weight_shapes(build))
    return jax.tree.unflatten(structure, jax.tree.leaves(init.network))
