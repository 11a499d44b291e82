"""The corpus of a voice: its language and symbols, and the utterances that it can learn from."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from langcodes import Language

from sonant.errors import (
    CorpusError,
    MissingProgramError,
    ModelError,
    UsageError,
    name_some,
    note,
    warn,
)
from sonant.losses.attention_scores import MAX_ADVANCE
from sonant.models.family import FixedFrontEnd
from sonant.models.fastpitch.model import FRAMES_PER_STEP
from sonant.models.spectra import Spectra
from sonant.records import Utterance
from sonant.runs.data import MeasuredCorpus
from sonant.runs.prepared import RunSetup
from sonant.runs.recipe import VoiceRecipe
from sonant.runs.splitting import DataSplit
from sonant.store.voice import StoredVoice
from sonant.synthesis.synthesizer import MAX_SYMBOLS
from sonant.synthesis.voice import describe_unknown
from sonant.tasks.dataset import Dataset
from sonant.tasks.durations import states_of
from sonant.tasks.reading import read_trimmed
from sonant.text import remove_tags
from sonant.text.espeak import is_language_name
from sonant.text.languages import find_english, parse_language
from sonant.text.lexicon import Lexicon
from sonant.text.phonemes import Phonemes
from sonant.text.symbols import Symbols

VALID_SECONDS = 64
"""The audio in a batch that is only scored. One device does that, however many train."""

_Ids = list[tuple[int, ...]]


class VoiceCorpus(NamedTuple):
    """`texts` has the ids of each training utterance, and then of each validation utterance."""

    symbols: Symbols | Phonemes
    split: DataSplit
    texts: tuple[_Ids, _Ids]

    @property
    def reads(self) -> str:
        """For a summary."""
        if self.symbols.language:
            return f"eSpeak NG's phonemes for {self.symbols.language}"
        return "phonemes" if self.symbols.lexicon else "letters"

    def datasets(self, setup: RunSetup, spectra: Spectra, prefix: str = "") -> list[Dataset]:
        """The training and the validation set. `prefix` starts the names of their caches."""
        front_end = FixedFrontEnd(spectra, spectra.window)
        return [
            setup.dataset(part, prefix + name, front_end=front_end, read=read_trimmed)
            for name, part in (("train", self.split.train), ("valid", self.split.valid))
        ]


def espeak_language(label: str) -> str:
    """eSpeak NG's name for "de", "deu", "pt_BR" or "German". "en" is American English here."""
    name = label.strip().lower().replace("_", "-")
    if not is_language_name(name):
        name = parse_language(label) or label
    elif len(name) == 3:  # "fra" is "fr". Unlike `parse_language`, it keeps "yue" apart from "zh".
        name = Language.get(name).language or name
    return "en-us" if name == "en" else name


def read_voice_corpus(
    setup: RunSetup, config: VoiceRecipe, *, init: StoredVoice | None, lexicon: Lexicon | None
) -> VoiceCorpus:
    split = setup.read_transcribed(read_trimmed)
    both = [split.train, split.valid]
    if not setup.folder.is_format_1:
        both = [part._replace(utterances=list(map(_untagged, part.utterances))) for part in both]
    # Held-out texts count too, so that their rare symbols can at least be read.
    utterances = [each for part in both for each in part.utterances]
    symbols = init.symbols if init else _choose_symbols(utterances, config, lexicon)
    (train, train_ids), (valid, valid_ids) = (_usable(x, symbols, config, setup) for x in both)
    for part, corpus in ((train, setup.sources.corpus), (valid, setup.sources.valid)):
        if corpus is not None and not part.utterances:
            raise CorpusError(f"No utterance of {corpus} can be used: see the warnings.")
    _warn_of_speakers_and_words(train.utterances, symbols)
    return VoiceCorpus(symbols, DataSplit(train, valid, split.method), (train_ids, valid_ids))


def _choose_symbols(
    utterances: Sequence[Utterance], recipe: VoiceRecipe, lexicon: Lexicon | None
) -> Symbols | Phonemes:
    texts, config = [each.text or "" for each in utterances], recipe.text
    if lexicon or config.letters:
        # The symbols of a DC-TTS, whose run may be resumed, depend on its recipe alone.
        named = {parse_language(each.language or "") for each in utterances} - {None}
        is_foreign = bool(recipe.student and named and "en" not in named)
        return Symbols.from_texts(texts, lexicon, config.english_numbers and not is_foreign)
    if (language := config.language or _language_of(utterances)) is None:
        note(
            "The corpus names no language and does not read as English, so the voice learns "
            "letters, and cannot read numbers. For phonemes and numbers, give --language."
        )
        return Symbols.from_texts(texts, None, english_numbers=False)
    try:
        return Phonemes.from_texts(texts, espeak_language(language), config.english_numbers)
    except (MissingProgramError, ModelError) as error:
        kind = UsageError if config.language and isinstance(error, ModelError) else type(error)
        raise kind(f"{error} To train a voice that reads letters, give --letters.") from error


def _language_of(utterances: Sequence[Utterance]) -> str | None:
    if named := Counter(each.language for each in utterances if each.language):
        if len({parse_language(each) for each in named}) > 1:
            raise CorpusError(
                f"The corpus names several languages ({name_some(list(named), 5)}), and a voice "
                "has one. Keep the rows of one, or give --language."
            )
        return named.most_common(1)[0][0]
    reads_as_english = find_english([each.text or "" for each in utterances])
    return "en" if 2 * sum(reads_as_english) > len(utterances) else None


def _untagged(utterance: Utterance) -> Utterance:
    return msgspec.structs.replace(utterance, text=remove_tags(utterance.text or ""))


def _usable(
    part: MeasuredCorpus, symbols: Symbols | Phonemes, config: VoiceRecipe, setup: RunSetup
) -> tuple[MeasuredCorpus, _Ids]:
    texts, roles = symbols.encode_all(each.text or "" for each in part.utterances), symbols.roles
    lengths = np.array(list(map(len, texts)))
    is_short = lengths > MAX_ADVANCE * config.model.spectra.window.output_lengths(part.num_samples)
    if config.student:
        steps = config.student_model.spectra.window.output_lengths(part.num_samples)
        fewest = np.array([states_of(ids, roles).fewest_frames if ids else 0 for ids in texts])
        is_short |= fewest > FRAMES_PER_STEP * steps
    faults = {"without a word to say": lengths == 0, "too short for their transcript": is_short}
    for reason, is_faulty in faults.items():
        setup.folder.problems.left_out(part.select(is_faulty).utterances, len(lengths), reason)
    is_usable = ~np.any(list(faults.values()), axis=0)
    return part.select(is_usable), [texts[index] for index in np.flatnonzero(is_usable)]


def _warn_of_speakers_and_words(utterances: list[Utterance], symbols: Symbols | Phonemes) -> None:
    if len(speakers := sorted({each.speaker for each in utterances if each.speaker})) > 1:
        warn(
            f"The corpus has {len(speakers):,} speakers ({name_some(speakers, 5)}), and a voice "
            "is of one: it will blur them. Keep one speaker's recordings."
        )
    text = "\n\n".join(each.text or "" for each in utterances)
    reading = symbols.encode_sentences(text, MAX_SYMBOLS)
    if reading.unknown:
        warn(describe_unknown(reading))
    if reading.oov_words:
        warn(
            f"The lexicon lacks {len(reading.oov_words):,} words of the transcripts, which the "
            f"voice learns as letters: {name_some(reading.oov_words, 10)}."
        )
