"""Recordings and arrays to mono float32 samples at the rate that a model wants."""

from sonant.audio.arrays import convert_samples, resample
from sonant.audio.folders import find_audio, search_folder
from sonant.audio.options import parse_channels, parse_track
from sonant.audio.reading import (
    count_channels,
    read_audio,
    read_utterance,
    stream_audio,
    stream_utterance,
)

__all__ = [
    "convert_samples",
    "count_channels",
    "find_audio",
    "parse_channels",
    "parse_track",
    "read_audio",
    "read_utterance",
    "resample",
    "search_folder",
    "stream_audio",
    "stream_utterance",
]
