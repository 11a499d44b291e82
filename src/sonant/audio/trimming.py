"""Making the recordings of a voice alike: no silence at their ends, and one loudness."""

import numpy as np
from jaxtyping import Float32

from sonant.audio.loudness import find_sound
from sonant.errors import AudioError

# The quiet ends of words, such as a final "f", lie outside what counts as sound.
_BEFORE_SECONDS, _AFTER_SECONDS = 0.04, 0.08
_LEVEL = 0.07  # -23 dB of full scale leaves room for peaks.


def trim_and_level(
    samples: Float32[np.ndarray, " samples"], sample_rate: int
) -> Float32[np.ndarray, " samples"]:
    """The speech of a recording, at a fixed root mean square.

    Raises:
        AudioError: Nothing in it stands out from its noise.
    """
    if (sound := find_sound(samples, sample_rate)) is None:
        raise AudioError("It is silent.")
    start = max(0, sound[0] - round(_BEFORE_SECONDS * sample_rate))
    speech = samples[start : sound[1] + round(_AFTER_SECONDS * sample_rate)]
    speech = speech - speech.mean()
    return speech * (_LEVEL / float(speech.std(dtype=np.float64)))
