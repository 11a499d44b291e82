"""Defaults that the command line shows in its help, before anything heavy is imported."""

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
# The pause that ends a phrase of a stream.
PAUSE_SECONDS = 0.8
