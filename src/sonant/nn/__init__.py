"""Padding-safe layers.

Each is called as `layer(x, noise=None)` and maps a `Seq` to a `Seq` that is zero on padding. It is
training when it is given a `Noise`. One that looks along time has a `window`, which says how its
utterances may be packed. One that `streams` has `init_state` and `step`.
"""

from sonant.core import Noise, Seq, hash_ids
from sonant.nn.attention import SelfAttention
from sonant.nn.batch_norm import BatchNorm, gradient_and_statistics, update_statistics
from sonant.nn.conv import Conv
from sonant.nn.decoder_attention import CausalSelfAttention, CrossAttention, KeyValueCache
from sonant.nn.dropout import Dropout
from sonant.nn.embedding import Embedding
from sonant.nn.linear import FeedForward, Linear
from sonant.nn.log_mel import LogMel
from sonant.nn.lora import LoRALinear, add_adapters, is_adapter, merge_adapters
from sonant.nn.lstm import LSTM, LSTMCell, LSTMState
from sonant.nn.masking import SpanMask, Spans, SpecAugment
from sonant.nn.normalization import GroupNorm, LayerNorm, RunningMeanNorm
from sonant.nn.quantizer import GumbelQuantizer, Quantized, Temperature
from sonant.nn.stack import Stack
from sonant.nn.statistics import moments
from sonant.nn.subsampling import SeparableSubsampling, Subsampling
from sonant.nn.transducer import Transducer
from sonant.nn.window import Window

__all__ = [
    "LSTM",
    "BatchNorm",
    "CausalSelfAttention",
    "Conv",
    "CrossAttention",
    "Dropout",
    "Embedding",
    "FeedForward",
    "GroupNorm",
    "GumbelQuantizer",
    "KeyValueCache",
    "LSTMCell",
    "LSTMState",
    "LayerNorm",
    "Linear",
    "LoRALinear",
    "LogMel",
    "Noise",
    "Quantized",
    "RunningMeanNorm",
    "SelfAttention",
    "SeparableSubsampling",
    "Seq",
    "SpanMask",
    "Spans",
    "SpecAugment",
    "Stack",
    "Subsampling",
    "Temperature",
    "Transducer",
    "Window",
    "add_adapters",
    "gradient_and_statistics",
    "hash_ids",
    "is_adapter",
    "merge_adapters",
    "moments",
    "update_statistics",
]
