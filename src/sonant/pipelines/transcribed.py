"""Corpora whose every utterance has a transcript, as training and scoring need."""

import os
from collections.abc import Sequence

from sonant.corpus import read_corpus
from sonant.errors import CorpusError
from sonant.records import Utterance

_MAX_NAMES = 50


def read_transcribed(corpus: str | os.PathLike[str], split: str) -> list[Utterance]:
    """Of a corpus with several splits, this takes `split` unless the user has named another."""
    return require_texts(read_corpus(corpus, default_split=split), corpus)


def require_texts(utterances: list[Utterance], corpus: str | os.PathLike[str]) -> list[Utterance]:
    if missing := [utterance.id for utterance in utterances if utterance.text is None]:
        raise CorpusError(
            f'{len(missing)} of {len(utterances)} utterances in {corpus} have no "text": '
            f"{name_some(missing, 5)}. Add their transcripts, or remove them."
        )
    return utterances


def name_some(names: Sequence[str], most: int = _MAX_NAMES) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
