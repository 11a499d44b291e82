"""Cutting a long recording into overlapping windows whose frames line up."""

from typing import NamedTuple

from sonant.nn import Window

# A recording up to this long, as any LibriSpeech utterance is, is heard whole.
WHOLE_SECONDS = 40
# A longer one is heard in windows nearer the length of the utterances that models are trained on.
WINDOW_SECONDS = 20
CONTEXT_SECONDS = 3


class Piece(NamedTuple):
    """The `samples` that a model hears, and which of the `frames` that it gives are kept."""

    samples: slice
    frames: slice


def cut_into_pieces(num_samples: int, sample_rate: int, window: Window) -> list[Piece]:
    """Pieces whose kept frames, joined, are the frames of the whole recording.

    Each starts on a multiple of the model's stride, so that times never drift.
    """
    if num_samples <= WHOLE_SECONDS * sample_rate:
        return [Piece(slice(0, num_samples), slice(None))]
    stride = window.stride
    size, context = (
        seconds * sample_rate // stride for seconds in (WINDOW_SECONDS, CONTEXT_SECONDS)
    )
    pieces, start, skip = [], 0, 0
    while (start + size) * stride < num_samples:
        pieces.append(
            Piece(slice(start * stride, (start + size) * stride), slice(skip, size - context))
        )
        start, skip = start + size - 2 * context, context
    return [*pieces, Piece(slice(start * stride, num_samples), slice(skip, None))]
