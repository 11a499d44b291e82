"""Recordings to words: a transcriber for each head, streams and alignment."""
