"""The rules of runs in format 1, by which those resume.

Such a run stores neither its reading of the corpus, nor its split, nor how it changed `--init`,
and its checkpoints fit no others.
"""

import hashlib
import heapq
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from sonant.audio.folders import COMMON_SUFFIXES, walk_files
from sonant.corpus.reading import read_as_in_format_1, require_texts
from sonant.corpus.untranscribed import as_recordings
from sonant.records import Utterance
from sonant.runs.data import MeasuredCorpus
from sonant.runs.initial_model import TransferPlan, missing_characters, sample_score
from sonant.runs.recipe import RecognitionRecipe, VoiceRecipe
from sonant.runs.splitting import DataSplit
from sonant.store import Pretrained
from sonant.text import Normalizer

_MAX_HELD_OUT, _SAMPLE_SECONDS = 1_000, 40
_BY_ID = "held out by utterance, as when the run began"


def with_literal_text(
    config: RecognitionRecipe, init: Pretrained | None
) -> tuple[RecognitionRecipe, Pretrained | None]:
    """Text is normalised as it was then: tags are words, and signs such as % are punctuation."""
    if init is not None and (model := init.recognizer) is not None:
        init = init._replace(recognizer=model._replace(normalizer=_literal(model.normalizer)))
    return msgspec.structs.replace(config, text=_literal(config.text)), init


def split_transcribed(
    corpus: str | os.PathLike[str],
    valid: str | os.PathLike[str] | None,
    *,
    config: RecognitionRecipe | VoiceRecipe,
    measure: Callable[..., MeasuredCorpus],
) -> DataSplit:
    """The split goes by id alone, and comes before any utterance is found to be unusable."""
    utterances = _read_transcribed(corpus)
    if valid is not None:
        given = _read_transcribed(valid)
        return DataSplit(measure(utterances), measure(given), "from --valid")
    ids = _held_out_ids(utterances, config.data.valid_share)
    train = measure([each for each in utterances if each.id not in ids])
    exact = train.exact if isinstance(config, RecognitionRecipe) else None
    return DataSplit(train, measure([each for each in utterances if each.id in ids], exact), _BY_ID)


def split_crops(train: MeasuredCorpus, valid: MeasuredCorpus | None, share: float) -> DataSplit:
    """By id alone too, and without a look for audio that is in both sets."""
    if valid is not None:
        return DataSplit(train, valid, "from --valid")
    ids = _held_out_ids(train.utterances, share)
    is_held = np.array([each.id in ids for each in train.utterances])
    return DataSplit(train.select(~is_held), train.select(is_held), _BY_ID)


def list_recordings(corpus: str | os.PathLike[str]) -> list[Utterance]:
    """Pretraining takes all the audio of a folder, whatever its manifests list."""
    path = Path(corpus)
    found = walk_files(path) if path.is_dir() else [path]
    files = sorted(file for file in found if file.suffix.lower() in COMMON_SUFFIXES)
    if files:
        return as_recordings(files, path if path.is_dir() else path.parent)
    return [msgspec.structs.replace(each, text=None) for each in read_as_in_format_1(path)]


def plan_transfer(
    config: RecognitionRecipe, init: Pretrained | None, corpus: Sequence[Utterance]
) -> TransferPlan:
    """The head is kept only if it spells every transcript, and the language is judged by CER."""
    model, tuning = init and init.recognizer, config.finetune
    keeps_head = (
        model is not None
        and not config.data.subwords
        and config.text in (_literal(Normalizer()), model.normalizer)
        and not any(missing_characters(model, corpus))
    )
    sample = None
    if model is not None and keeps_head and tuning is not None:
        sample = sample_score(model, corpus, _SAMPLE_SECONDS)
    return TransferPlan(keeps_head, bool(sample and tuning and sample.cer <= tuning.known_cer))


def _read_transcribed(corpus: str | os.PathLike[str]) -> list[Utterance]:
    return require_texts(read_as_in_format_1(corpus), corpus)


def _held_out_ids(utterances: Sequence[Utterance], share: float) -> set[str]:
    count = min(int(share * len(utterances)), _MAX_HELD_OUT)
    ids = (each.id for each in utterances)
    return set(heapq.nsmallest(count, ids, key=lambda id: hashlib.blake2s(id.encode()).digest()))


def _literal(normalizer: Normalizer) -> Normalizer:
    return msgspec.structs.replace(normalizer, remove_tags=False, keep_symbols=False)
