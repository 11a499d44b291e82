"""Corpora, in the forms that people have them, as lists of utterances."""

from sonant.corpus.reading import find_listings, read_corpus
from sonant.corpus.splits import parse_corpus_name

__all__ = ["find_listings", "parse_corpus_name", "read_corpus"]
