"""Scoring a recogniser or a voice on a corpus, and tuning a language model."""
