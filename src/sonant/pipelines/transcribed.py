"""Corpora whose every utterance has a transcript, as training and scoring need."""

import hashlib
import heapq
import os
from collections.abc import Sequence

from sonant.corpus import read_corpus
from sonant.errors import CorpusError
from sonant.records import Utterance

_MAX_HELD_OUT = 1_000
_MAX_NAMES = 50


def read_transcribed(corpus: str | os.PathLike[str]) -> list[Utterance]:
    utterances = read_corpus(corpus)
    if missing := [utterance.id for utterance in utterances if utterance.text is None]:
        raise CorpusError(
            f'{len(missing)} of {len(utterances)} utterances in {corpus} have no "text": '
            f"{name_some(missing, 5)}. Add their transcripts, or remove them."
        )
    return utterances


def read_parts(
    corpus: str | os.PathLike[str], valid: str | os.PathLike[str] | None, valid_share: float
) -> tuple[list[Utterance], list[Utterance]]:
    """The utterances to train on and to validate on. Without `valid`, some are held out."""
    utterances = read_transcribed(corpus)
    if valid is None:
        return hold_out(utterances, valid_share)
    return utterances, read_transcribed(valid)


def hold_out(utterances: list[Utterance], share: float) -> tuple[list[Utterance], list[Utterance]]:
    """Split off `share` of a corpus, chosen by id, so that neither order nor seed changes it."""
    count = min(int(share * len(utterances)), _MAX_HELD_OUT)
    ids = (utterance.id for utterance in utterances)
    held = set(heapq.nsmallest(count, ids, key=lambda id: hashlib.blake2s(id.encode()).digest()))
    return (
        [utterance for utterance in utterances if utterance.id not in held],
        [utterance for utterance in utterances if utterance.id in held],
    )


def name_some(names: Sequence[str], most: int = _MAX_NAMES) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
