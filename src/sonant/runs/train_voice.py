"""`sonant.train_voice`: from one speaker's recordings and their transcripts to a voice."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonant.errors import UsageError
from sonant.models.dctts.model import DCTTS
from sonant.records import Progress, no_progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import PreparedRun, RunSetup, Sources
from sonant.runs.recipe import VoiceRecipe, load_voice_recipe
from sonant.runs.run import TrainingResult, run_training
from sonant.runs.voice.corpus import espeak_language, read_voice_corpus
from sonant.runs.voice.student import prepare_student
from sonant.runs.voice.teacher import prepare_teacher
from sonant.store.voice import StoredVoice, load_stored_voice
from sonant.text.lexicon import read_lexicon


def train_voice(
    corpus: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    language: str | None = None,
    letters: bool = False,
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
        language: For the phonemes, as eSpeak NG names it. By default it is the one that the
            corpus names, or American English if the transcripts read as English.
        letters: Give the voice letters, and not phonemes. It then needs no eSpeak NG.
        lexicon: Pronunciations, in the format of the CMU dictionary. Its words are given to the
            voice as phonemes, and all others as letters. It is saved with the voice.
        init: A voice to go on from. Its symbols and lexicon are kept.
        recipe: `voice-small`, which is the default, or a TOML file.
    """
    arguments = dict(locals())
    chosen = {"text.letters": arguments.pop("letters")}
    if arguments.pop("language") is not None:
        chosen["text.language"] = espeak_language(str(language))
    arguments["settings"] = {**(settings or {}), **{key: x for key, x in chosen.items() if x}}
    return run_training("train-voice", prepare, **arguments)


def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
    """All that comes before the voice's first step, which includes the run of its teacher."""
    if sources.init is not None and sources.lexicon is not None:
        raise UsageError("A voice keeps the symbols of --init, so it can take no --lexicon.")
    init = None if sources.init is None else load_stored_voice(sources.init)
    lexicon = None if sources.lexicon is None else read_lexicon(Path(sources.lexicon))
    config = _recipe(sources, folder, init)
    if config.text.language and (config.text.letters or lexicon):
        other = "--lexicon" if lexicon else "--letters"
        raise UsageError(f"--language is for the phonemes of eSpeak NG, which {other} replaces.")
    setup = RunSetup(folder, sources, config=config, init=init, progress=progress, lexicon=lexicon)
    corpus = read_voice_corpus(setup, config, init=init, lexicon=lexicon)
    prepare_network = prepare_student if config.student else prepare_teacher
    return prepare_network(setup, config, corpus, init)


def _recipe(sources: Sources, folder: RunFolder, init: StoredVoice | None) -> VoiceRecipe:
    """A DC-TTS goes on as it is, whether it is `--init` or the run that is in the folder."""
    earlier, settings = folder.earlier.settings if folder.earlier else None, sources.settings
    is_teacher = isinstance(init and init.network, DCTTS)
    if earlier is not None and "student.size" not in earlier:
        is_teacher = True
        if init is None and earlier.get("text.letters", True):
            settings = {"text.letters": True, **settings}
    return load_voice_recipe(sources.recipe, settings, init, has_student=not is_teacher)
