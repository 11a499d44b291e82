"""Mixing channels down to one without letting them cancel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Spaced microphones can correlate somewhat negatively; only inverted wiring goes this far.
_INVERTED_CORRELATION = -0.7


class Layout(NamedTuple):
    """What a file says of its channels.

    Attributes:
        centre: The number of the front centre channel, in surround sound.
        lfe: The numbers of the channels of low-frequency effects.
        is_assumed: Whether the format gives these roles to any file with so many channels.
    """

    num_channels: int
    centre: int | None = None
    lfe: tuple[int, ...] = ()
    is_assumed: bool = False


def channel_products(channels: NDArray[np.float32]) -> NDArray[np.float64]:
    """The inner products [C, C] of channels [C, N]. Those of successive blocks add up."""
    return np.einsum("in,jn->ij", channels, channels, dtype=np.float64)


def find_inverted(products: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark each channel that is in opposite phase to an earlier one, from `channel_products`."""
    norms = np.sqrt(products.diagonal())
    opposed = products < _INVERTED_CORRELATION * np.outer(norms, norms)
    inverted = np.zeros(len(products), bool)
    for channel in range(1, len(products)):
        inverted[channel] = (opposed[channel, :channel] & ~inverted[:channel]).any()
    return inverted


def mix_down(
    channels: NDArray[np.float32], inverted: NDArray[np.bool_] | None = None
) -> NDArray[np.float32]:
    """Average channels [C, N], after flipping the `inverted` ones.

    A silent channel counts like any other. Leaving it out would make the level of a two-sided call
    depend on which part of it is read.
    """
    if len(channels) == 1:
        return channels[0]
    total = channels[0].copy()
    for index in range(1, len(channels)):
        total += -channels[index] if inverted is not None and inverted[index] else channels[index]
    total /= len(channels)
    return total
