"""Text: normalisation, tokens, error rates, sentence ends, and the front end of a voice."""

from sonant.text.normalizer import Normalizer
from sonant.text.scoring import Score, score
from sonant.text.tags import remove_tags
from sonant.text.vocabulary import UnknownCharacterError, Vocabulary

__all__ = ["Normalizer", "Score", "UnknownCharacterError", "Vocabulary", "remove_tags", "score"]
