"""Live recognition with a model that needs context on both sides, in sliding windows."""

from collections.abc import Sequence

import numpy as np

from sonant.audio.loudness import is_silent
from sonant.recognition.acoustic import AcousticModel, Frames
from sonant.recognition.listening import Listener
from sonant.text import Vocabulary

# In each hop the latest window is heard. Its frames are used up to a seam, which lies between words
# if it can, before the context on the right.
_WINDOW_SECONDS, _HOP_SECONDS, _RIGHT_SECONDS, _SEAM_SECONDS = 5.0, 1.0, 0.5, 0.3
_SEAM_REACH_SECONDS = 0.08


class SlidingWindows:
    """Has the `listen`, `hear_next` and `delay_seconds` of a `CausalModel`."""

    def __init__(self, model: AcousticModel, vocabulary: Vocabulary) -> None:
        self._model, self._stride = model, round(model.frame_seconds * model.sample_rate)
        self._window, self._hop, self._right, self._seam, self._reach = (
            max(1, int(seconds / model.frame_seconds + 1e-6))
            for seconds in (
                _WINDOW_SECONDS, _HOP_SECONDS, _RIGHT_SECONDS, _SEAM_SECONDS, _SEAM_REACH_SECONDS,
            )
        )  # fmt: skip
        spellings = [vocabulary.spell(id) for id in range(len(vocabulary))]
        self._writes = np.array([bool(each.strip()) for each in spellings])
        self._spaces = np.array([each.isspace() for each in spellings])
        self.delay_seconds = round((self._hop + self._right + self._seam) * model.frame_seconds, 3)

    def listen(self) -> Listener:
        """Its state is the number of frames that have been given."""
        return Listener(self._hop * self._stride, np.zeros(0, np.float32), 0)

    def hear_next(self, listeners: Sequence[Listener]) -> list[Frames]:
        """The frames that the next hop of each settles."""
        stride, rate = self._stride, self._model.sample_rate
        ends = [each.position // stride + self._hop for each in listeners]
        starts = [max(0, end - self._window) for end in ends]
        windows = [
            each.take(start * stride, (end - start) * stride)
            for each, start, end in zip(listeners, starts, ends, strict=True)
        ]
        found = []
        for each, start, end, samples, log_probs in zip(
            listeners, starts, ends, windows, self._model.log_probs(windows), strict=True
        ):
            frames = self._model.frames(samples, log_probs, start * stride, mute_silence=True)
            if len(samples) and is_silent(samples, rate):  # `frames` needs longer to tell.
                self._model.mute(log_probs, slice(None))
            first = each.state - start
            stop = (
                len(log_probs) if each.is_done else self._find_seam(log_probs, first, end - start)
            )
            found.append(frames.part(slice(first, stop)))
            each.state = start + stop
        return found

    def _find_seam(self, log_probs: np.ndarray, first: int, end: int) -> int:
        """Two windows may put a letter a frame or two apart, so a seam avoids letters."""
        candidates = np.arange(end - self._right - self._seam, end - self._right + 1)
        if candidates[0] <= first:
            return first
        probs, reach = np.exp(log_probs), self._reach
        weights = np.bartlett(2 * reach + 2) ** 2
        cost = probs[:, self._writes].sum(axis=1) - 0.3 * probs[:, self._spaces].sum(axis=1)
        nearby = np.convolve(cost, weights)[reach:]
        return int(candidates[nearby[candidates].argmin()])
