"""Scoring a recogniser or a voice on a corpus."""
