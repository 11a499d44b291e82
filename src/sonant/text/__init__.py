"""Transcripts: normalising them, spelling them in tokens and scoring them."""

from sonant.text.normalizer import Normalizer
from sonant.text.scoring import Score, score
from sonant.text.tags import remove_tags
from sonant.text.vocabulary import UnknownCharacterError, Vocabulary

__all__ = ["Normalizer", "Score", "UnknownCharacterError", "Vocabulary", "remove_tags", "score"]
