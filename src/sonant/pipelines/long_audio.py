"""Cutting a long recording into overlapping windows whose frames line up."""

from typing import NamedTuple

from sonant.nn import Window

# Attention's memory grows with the square of this. It is above any LibriSpeech utterance.
WINDOW_SECONDS = 40
CONTEXT_SECONDS = 4


class Piece(NamedTuple):
    """The `samples` that a model hears, and which of the `frames` that it gives are kept."""

    samples: slice
    frames: slice


def cut_into_pieces(num_samples: int, sample_rate: int, window: Window) -> list[Piece]:
    """Pieces whose kept frames, joined, are the frames of the whole recording.

    Each starts on a multiple of the model's stride, so that times never drift.
    """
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
