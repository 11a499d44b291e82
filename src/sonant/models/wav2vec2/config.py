"""The config of a wav2vec 2.0 model, and the limits on its front end."""

import math
from typing import Annotated, Literal

import msgspec

from sonant.models.family import NetworkConfig
from sonant.models.sizes import Count, Rate, Width

FILTERBANK_PHASES, FILTERBANK_LEVELS, FILTERBANK_ORDERS = 3, 6, 4

MAX_CONVOLUTIONS = 32
MAX_FRAMES_A_SECOND = 4_000
MAX_FILTERBANK_WEIGHTS = 10_000_000  # NumPy computes them even where only shapes are asked for.


class Wav2Vec2Config(NetworkConfig, frozen=True, tag="wav2vec2"):
    """The defaults are the paper's BASE.

    The LARGE models trained on Libri-Light, and XLS-R, have `conv_norm="layer"` and `pre_norm`.
    With `filterbank`, the convolutions give mel cepstra, and are never trained. With a
    `depthwise_kernel`, the layers are a Conformer's, and there is no positional convolution.
    """

    normalize_waveform: bool = True
    conv_sizes: tuple[Width, ...] = (512,) * 7
    conv_kernels: tuple[Count, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_strides: tuple[Count, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    conv_norm: Literal["group", "layer"] = "group"
    position_kernel: Count = 128
    position_groups: Count = 16
    size: Width = 768
    num_layers: Count = 12
    num_heads: Count = 12
    hidden_size: Width = 3072
    pre_norm: bool = False
    eps: Rate = 1e-5
    projection_dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    activation_dropout: Rate = 0.1
    dropout: Rate = 0.1
    head_dropout: Rate = 0.1
    filterbank: bool = False
    depthwise_kernel: Annotated[int, msgspec.Meta(ge=0, le=511)] = 0

    def __post_init__(self) -> None:
        if not 0 < len(self.conv_sizes) == len(self.conv_kernels) == len(self.conv_strides):
            raise ValueError("the convolutions need as many sizes as kernels and strides")
        self._check_front_end()
        if self.depthwise_kernel and not (self.depthwise_kernel % 2 and self.pre_norm):
            raise ValueError("depthwise_kernel must be 0, or odd and with pre_norm")
        if self.filterbank and not self._fits_a_filterbank():
            raise ValueError(
                f"a filterbank needs conv_sizes [{FILTERBANK_PHASES} x frequencies, "
                f"{FILTERBANK_LEVELS} x mels, {FILTERBANK_ORDERS} x cepstra], "
                "conv_kernels [samples, 1, frames], conv_bias "
                'and conv_norm "group"; for convolutions that learn, set filterbank to false'
            )

    def _check_front_end(self) -> None:
        sizes, kernels, strides = self.conv_sizes, self.conv_kernels, self.conv_strides
        if len(sizes) > MAX_CONVOLUTIONS:
            raise ValueError(
                f"there are {len(sizes):,} convolutions, and the limit is {MAX_CONVOLUTIONS}"
            )
        stride, rate = math.prod(strides), self.sample_rate
        if not stride <= rate <= stride * MAX_FRAMES_A_SECOND:
            raise ValueError(
                f"the strides of the convolutions give {rate / stride:.6g} frames a second, and "
                f"must give from 1 to {MAX_FRAMES_A_SECOND:,}"
            )
        span = 1 + sum((kernel - 1) * math.prod(strides[:n]) for n, kernel in enumerate(kernels))
        if span > rate:
            raise ValueError(
                f"the kernels of the convolutions span {span / rate:.6g} s, and the limit is 1 s"
            )
        count = sum(map(math.prod, zip((1, *sizes[:-1]), sizes, kernels, strict=True)))
        if self.filterbank and count > MAX_FILTERBANK_WEIGHTS:
            raise ValueError(
                f"the filterbank has {count:,} weights, and the limit is {MAX_FILTERBANK_WEIGHTS:,}"
            )

    def _fits_a_filterbank(self) -> bool:
        sizes, kernels = self.conv_sizes, self.conv_kernels
        return (
            (len(sizes), self.conv_bias, self.conv_norm) == (3, True, "group")
            and sizes[0] % FILTERBANK_PHASES == sizes[1] % FILTERBANK_LEVELS == 0
            and sizes[2] % FILTERBANK_ORDERS == 0
            and sizes[2] // FILTERBANK_ORDERS <= sizes[1] // FILTERBANK_LEVELS
            and kernels[1] == 1
            and kernels[2] >= FILTERBANK_ORDERS
        )
