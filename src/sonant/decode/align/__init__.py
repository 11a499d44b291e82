"""Forced alignment of a text that need not be quite what is said."""
