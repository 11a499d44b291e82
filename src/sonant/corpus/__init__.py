"""Corpora, in the forms that people have them, as lists of utterances."""

from sonant.corpus.reading import read_corpus

__all__ = ["read_corpus"]
