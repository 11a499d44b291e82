"""The samples of a live recording that a model has yet to hear, or will hear again."""

from typing import Any

import numpy as np
from jaxtyping import Float32

_Samples = Float32[np.ndarray, " samples"]


class Listener:
    """Takes pushes of any size, and hands on steps of one size.

    Args:
        hop: The new samples in a step.
        flush: Added after the last sample.

    Attributes:
        state: What the model carries from step to step.
        position: The number of samples that have been handed on.
        is_done: The last step, which is the first to fall short of a `hop`, has been handed on.
    """

    def __init__(self, hop: int, flush: _Samples, state: Any) -> None:
        self._hop, self._flush, self.state = hop, flush, state
        self._pushes, self._first, self._end = [np.zeros(0, np.float32)], 0, 0
        self._length: int | None = None
        self.position, self.is_done = 0, False

    @property
    def num_waiting(self) -> int:
        return self._end - self.position

    @property
    def num_heard(self) -> int:
        """`position`, without the flush."""
        return self.position if self._length is None else min(self.position, self._length)

    @property
    def is_ready(self) -> bool:
        """Whether there is a step to take."""
        return not self.is_done and (self._length is not None or self.num_waiting >= self._hop)

    def add(self, samples: _Samples) -> None:
        if len(samples):
            self._pushes.append(samples)
            self._end += len(samples)

    def close(self) -> None:
        self._length = self._end
        if self._length:
            self.add(self._flush)

    def take(self, start: int, count: int) -> _Samples:
        """Take a step: up to `count` samples from number `start`. Earlier ones are forgotten."""
        whole = self._pushes[0] if len(self._pushes) == 1 else np.concatenate(self._pushes)
        self._pushes, self._first = [whole[start - self._first :]], start
        self.is_done = self.num_waiting < self._hop
        self.position += min(self.num_waiting, self._hop)
        return self._pushes[0][:count]
