"""The geometry of a window that slides along time, shared by spectrograms and convolutions."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from sonant import checks
from sonant.core import Seq


@dataclass(frozen=True)
class Window:
    """`size` frames, taken every `stride` frames, of an utterance with zeros added at both ends.

    Output frame j belongs to the utterance that holds input frame `j * stride`. Packed utterances
    must therefore start on a multiple of `stride`, and lie `gap` frames apart.
    """

    size: int
    stride: int = 1
    padding: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        checks.count("size", self.size)
        checks.count("stride", self.stride)
        checks.equal("the length of padding", len(self.padding), 2)
        for side in self.padding:
            checks.count("padding", side, 0)
        checks.less("the total of padding", sum(self.padding), self.size, other_name="size")

    @classmethod
    def centred(cls, size: int, stride: int = 1) -> "Window":
        """A window that gives `ceil(length / stride)` frames."""
        return cls(size, stride, (size // 2, (size - 1) // 2))

    @classmethod
    def causal(cls, size: int, stride: int = 1) -> "Window":
        """A window that ends with its stride, so it streams. It gives `length // stride` frames."""
        checks.count("size", size)
        checks.at_most("stride", stride, size, other_name="size")
        return cls(size, stride, (size - stride, 0))

    @property
    def is_causal(self) -> bool:
        return tuple(self.padding) == (self.size - self.stride, 0)

    @property
    def gap(self) -> int:
        """The padding needed between packed utterances."""
        return max(self.padding)

    def then(self, *others: "Window") -> "Window":
        """The single window that covers what this and the others do, one after another."""
        size, stride, (before, after) = self.size, self.stride, self.padding
        for window in others:
            size += (window.size - 1) * stride
            before += window.padding[0] * stride
            after += window.padding[1] * stride
            stride *= window.stride
        return Window(size, stride, (before, after))

    def output_length(self, length: int) -> int:
        """The number of windows in an utterance."""
        return max(0, (length + sum(self.padding) - self.size) // self.stride + 1)

    def output_lengths(self, lengths: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
        """`output_length` of each of many utterances."""
        return np.maximum(0, (lengths + sum(self.padding) - self.size) // self.stride + 1)

    def padded(self, x: Seq) -> Shaped[Array, "batch padded_time ..."]:
        """The cleaned values, with the zeros that the first and last windows read."""
        values = x.cleaned()
        return jnp.pad(values, [(0, 0), self.padding] + [(0, 0)] * (values.ndim - 2))

    def taps(self, x: Seq) -> list[Shaped[Array, "batch windows ..."]]:
        """Frame 0 of every window, frame 1 of every window, and so on."""
        values, count = self.padded(x), self.output_length(x.segments.shape[1])
        return [values[:, tap :: self.stride][:, :count] for tap in range(self.size)]

    def unfold(self, x: Seq) -> Shaped[Array, "batch windows size ..."]:
        """Every window, whole."""
        values, count = self.padded(x), self.output_length(x.segments.shape[1])
        # A window is a few consecutive blocks of `stride` frames, so slices do for a gather.
        rows, time, *frame = values.shape
        spanned = -(-self.size // self.stride)
        needed = (count + spanned - 1) * self.stride
        values = jnp.pad(values, [(0, 0), (0, max(0, needed - time))] + [(0, 0)] * len(frame))
        blocks = values[:, :needed].reshape(rows, count + spanned - 1, self.stride, *frame)
        parts = [
            blocks[:, block : block + count, : self.size - block * self.stride]
            for block in range(spanned)
        ]
        return jnp.concatenate(parts, axis=2)

    def segments(self, x: Seq) -> Int[Array, "batch windows"]:
        """The utterance of each window. One that leaves its utterance is padding."""
        count, reach = self.output_length(x.segments.shape[1]), self.size - 1 - sum(self.padding)
        first = x.segments[:, :: self.stride][:, :count]
        last = x.segments[:, reach :: self.stride][:, :count]
        return jnp.where(first == last, first, 0)

    def output(self, x: Seq, values: Shaped[Array, "batch windows ..."]) -> Seq:
        """Wrap one value for each window of `x`."""
        return Seq(values, self.segments(x), x.packed).with_values(values)
