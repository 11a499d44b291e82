"""Mel cepstra and their changes, written as three of wav2vec 2.0's own convolutions.

Learning a front end from the waveform takes far more compute than a CPU has. These weights are
fixed instead, and the network is still a plain wav2vec 2.0, which Transformers can run.

1. A windowed cosine at three phases for each frequency. The group norm that follows takes out the
   microphone's response, and its large gain makes GELU a rectifier.
2. The rectified phases add up to a magnitude, within 7%. Each mel band is compared with six
   levels, 10 dB apart, and GELU keeps how far it lies below each.
3. Those add up to a logarithm. Cosine transforms along mels and time keep its outline, which holds
   the speech sound, and drop the pitch, which a network would otherwise learn to predict instead.
"""

import numpy as np
from jaxtyping import Float

from sonant.models.wav2vec2.config import (
    FILTERBANK_LEVELS,
    FILTERBANK_ORDERS,
    FILTERBANK_PHASES,
    Wav2Vec2Config,
)
from sonant.nn.log_mel import mel_filters

RECTIFIER_GAIN = 1_000.0
_TOP_LEVEL, _LEVEL_RATIO, _SHARPNESS = 12.0, 3.0, 3.0
# With these, each output has a deviation of about 1 on speech.
_TIME_LIFTER, _MEL_LIFTER, _MEAN_LEVEL_DEVIATION = 1.2, 0.8, 0.75
# Outputs lie around this, where GELU is straight.
_OFFSET = 6.0

_Layer = tuple[Float[np.ndarray, "window in_size out_size"], Float[np.ndarray, " out_size"]]


def filterbank_layers(config: Wav2Vec2Config) -> list[_Layer]:
    """The weight and the bias of each convolution."""
    num_bins = config.conv_sizes[0] // FILTERBANK_PHASES
    num_mels = config.conv_sizes[1] // FILTERBANK_LEVELS
    layers = (
        _cosines(config.conv_kernels[0], num_bins),
        _levels(mel_filters(config.sample_rate, 2 * num_bins, num_mels)[1:]),
        _cepstra(config.conv_kernels[2], num_mels, config.conv_sizes[2] // FILTERBANK_ORDERS),
    )
    return [(weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in layers]


def _cosines(window: int, num_bins: int) -> _Layer:
    """White noise comes out with unit variance, so the norm's epsilon lies 50 dB below it."""
    hann = np.hanning(window + 1)[:-1]
    angles = np.outer(np.arange(window), np.pi * np.arange(1, num_bins + 1) / num_bins)
    phases = 2 * np.pi * np.arange(FILTERBANK_PHASES) / FILTERBANK_PHASES
    waves = np.cos(angles[..., None] + phases).reshape(window, 1, -1)
    return waves * (hann / np.sqrt((hann**2).sum() / 2))[:, None, None], np.zeros(waves.shape[2])


def _levels(triangles: Float[np.ndarray, "bins mels"]) -> _Layer:
    means = triangles / triangles.sum(axis=0).clip(1e-9)
    levels = _TOP_LEVEL / _LEVEL_RATIO ** np.arange(FILTERBANK_LEVELS)
    weight = np.kron(means, np.tile(-_SHARPNESS / RECTIFIER_GAIN / levels, (FILTERBANK_PHASES, 1)))
    return weight[None], np.full(weight.shape[1], _SHARPNESS)


def _cepstra(num_frames: int, num_mels: int, count: int) -> _Layer:
    over_time = _cosine_basis(num_frames, FILTERBANK_ORDERS, _TIME_LIFTER)
    over_mels = _cosine_basis(num_mels, count, _MEL_LIFTER)
    basis = np.einsum("tj,mk->tmjk", over_time, over_mels).reshape(num_frames, num_mels, -1)
    basis /= _MEAN_LEVEL_DEVIATION
    weight = np.repeat(-basis / _SHARPNESS, FILTERBANK_LEVELS, axis=1)
    return weight, _OFFSET + basis.sum(axis=(0, 1)) * FILTERBANK_LEVELS / 2


def _cosine_basis(size: int, count: int, lifter: float) -> Float[np.ndarray, "size count"]:
    """A DCT that starts with the mean. Later terms are raised by a power of their rank."""
    ranks = np.arange(count)
    waves = np.cos(np.outer(np.arange(size) + 0.5, ranks) * np.pi / size)
    return waves / np.sqrt(size * (waves**2).sum(axis=0)) * (1 + ranks) ** lifter
