"""Recordings and arrays to mono float32 samples at the rate that a model wants."""

from sonant.audio.arrays import convert_samples, resample
from sonant.audio.folders import find_audio
from sonant.audio.reading import read_audio, stream_audio

__all__ = ["convert_samples", "find_audio", "read_audio", "resample", "stream_audio"]
