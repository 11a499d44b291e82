"""The utterances that a voice can learn from, and the symbols of their transcripts."""

from collections.abc import Callable
from itertools import compress

import msgspec
import numpy as np

from sonant.audio import read_utterance
from sonant.audio.loudness import trim_and_level
from sonant.errors import CorpusError, name_some, warn
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.records import Progress, Utterance
from sonant.runs.data import read_parts
from sonant.runs.lengths import Measured
from sonant.runs.prepared import Admission, Sources
from sonant.runs.problems import Problems
from sonant.runs.recipe import VoiceRecipe
from sonant.runs.splitting import Parts, select
from sonant.synthesis.synthesizer import MAX_SYMBOLS
from sonant.synthesis.voice import describe_unknown
from sonant.text import remove_tags
from sonant.text.symbols import Symbols


def read_speech(utterance: Utterance, sample_rate: int) -> np.ndarray:
    """An utterance without the silence at its ends, and at the loudness of every other."""
    return trim_and_level(read_utterance(utterance, sample_rate), sample_rate)


def read_voice_corpus(
    sources: Sources,
    config: VoiceRecipe,
    choose_symbols: Callable[[list[str]], Symbols],
    admission: Admission,
    progress: Progress,
) -> tuple[Symbols, Parts]:
    """The symbols for the training texts, and the training and validation utterances."""
    parts = read_parts(sources, config, admission=admission, read=read_speech, progress=progress)
    measured, problems = [parts.train, parts.valid], admission.problems
    if not admission.is_format_1:
        measured = [
            part._replace(utterances=list(map(_untagged, part.utterances))) for part in measured
        ]
    # Held-out texts count too, so that their rare letters can at least be read.
    symbols = choose_symbols([each.text or "" for part in measured for each in part.utterances])
    train, valid = (_sayable(part, symbols, config, problems) for part in measured)
    for part, corpus in ((train, sources.corpus), (valid, sources.valid)):
        if corpus is not None and not part.utterances:
            raise CorpusError(f"No utterance of {corpus} can be used: see the warnings.")
    _warn_of_doubts(train.utterances, symbols)
    return symbols, Parts(train, valid, parts.method)


def _untagged(utterance: Utterance) -> Utterance:
    return msgspec.structs.replace(utterance, text=remove_tags(utterance.text or ""))


def _sayable(part: Measured, symbols: Symbols, config: VoiceRecipe, problems: Problems) -> Measured:
    lengths = np.array([len(symbols.encode(each.text or "")) for each in part.utterances])
    steps = config.model.spectra.window.output_lengths(part.num_samples)
    faults = {
        "without a word to say": lengths == 0,
        "too short for their transcript": lengths > MAX_ADVANCE * steps,
    }
    for reason, is_faulty in faults.items():
        if is_faulty.any():
            problems.left_out(list(compress(part.utterances, is_faulty)), len(lengths), reason)
    return select(part, ~np.any(list(faults.values()), axis=0))


def _warn_of_doubts(utterances: list[Utterance], symbols: Symbols) -> None:
    if len(speakers := sorted({each.speaker for each in utterances if each.speaker})) > 1:
        warn(
            f"The corpus has {len(speakers):,} speakers ({name_some(speakers, 5)}), and a voice "
            "is of one: it will blur them. Keep one speaker's recordings."
        )
    reading = symbols.read("\n\n".join(each.text or "" for each in utterances), MAX_SYMBOLS)
    if reading.unknown:
        warn(describe_unknown(reading.unknown))
    if reading.unlisted:
        warn(
            f"The lexicon lacks {len(reading.unlisted):,} words of the transcripts, which the "
            f"voice learns as letters: {name_some(reading.unlisted, 10)}."
        )
