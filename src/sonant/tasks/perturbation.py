"""Changes to cached features, so that a small corpus is never heard twice the same.

The frozen layers below a cache have seen only a few speeds of each utterance, and the layers above
would learn those by heart.
"""

import numpy as np
from jaxtyping import Float32

_Frames = Float32[np.ndarray, "frames width"]
_FRAMES_PER_PACE = 10


def warped(frames: _Frames, depth: float, rng: np.random.Generator) -> _Frames:
    """As many frames, at a pace that wanders by up to `depth` of itself."""
    count = len(frames)
    if count < 2:
        return frames
    paces = rng.uniform(1 - depth, 1 + depth, count // _FRAMES_PER_PACE + 2)
    steps = np.interp(np.linspace(0, len(paces) - 1, count - 1), np.arange(len(paces)), paces)
    places = np.append(0, steps.cumsum()) * ((count - 1) / steps.sum())
    before = np.minimum(places.astype(int), count - 2)
    share = (places - before).astype(np.float32)[:, None]
    return frames[before] + share * (frames[before + 1] - frames[before])


def blended(frames: _Frames, other: _Frames, most: float, rng: np.random.Generator) -> _Frames:
    """With a share of up to `most` from another utterance, which starts anywhere and loops."""
    if not len(other):
        return frames
    behind = other.take(rng.integers(len(other)) + np.arange(len(frames)), axis=0, mode="wrap")
    return frames + np.float32(rng.uniform(0, most)) * (behind - frames)
