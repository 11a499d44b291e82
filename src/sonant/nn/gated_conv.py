"""The residual block of convolutional text-to-speech networks."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from sonant.core import Noise, Seq
from sonant.nn.conv import Conv
from sonant.nn.dropout import Dropout
from sonant.nn.normalization import LayerNorm
from sonant.nn.streaming import LeftContext, advance
from sonant.nn.window import Window


class GatedConv(eqx.Module):
    """A residual convolution with a gated linear unit (Dauphin et al., 2017)."""

    norm: LayerNorm
    conv: Conv
    dropout: Dropout

    def __init__(self, size: int, window: Window, dropout: float, *, key: PRNGKeyArray) -> None:
        self.norm, self.dropout = LayerNorm(size), Dropout(dropout)
        self.conv = Conv(size, 2 * size, window, key=key)

    @property
    def window(self) -> Window:
        return self.conv.window

    @property
    def streams(self) -> bool:
        return self.conv.streams

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        return self.step(x, None, noise)[0]

    def init_state(self, batch_size: int) -> LeftContext:
        return self.conv.init_state(batch_size)

    def step(
        self, x: Seq, state: LeftContext | None, noise: Noise | None = None
    ) -> tuple[Seq, Any]:
        y, state = advance(self.conv, self.norm(x), state)
        return x + self.dropout(y.map(jax.nn.glu), noise), state
