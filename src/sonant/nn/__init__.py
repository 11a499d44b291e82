"""Padding-safe layers.

Each is called as `layer(x, noise=None)` and maps a `Seq` to a `Seq` that is zero on padding. It is
training when it is given a `Noise`. One that looks along time has a `window`, which says how its
utterances may be packed.
"""

from sonant.core import Noise, Seq, hash_ids
from sonant.nn.attention import SelfAttention
from sonant.nn.conv import Conv
from sonant.nn.dropout import Dropout
from sonant.nn.linear import FeedForward, Linear
from sonant.nn.log_mel import LogMel
from sonant.nn.norms import GroupNorm, LayerNorm
from sonant.nn.spec_augment import SpecAugment
from sonant.nn.stack import Stack
from sonant.nn.subsampling import Subsampling
from sonant.nn.window import Window

__all__ = [
    "Conv",
    "Dropout",
    "FeedForward",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "LogMel",
    "Noise",
    "SelfAttention",
    "Seq",
    "SpecAugment",
    "Stack",
    "Subsampling",
    "Window",
    "hash_ids",
]
