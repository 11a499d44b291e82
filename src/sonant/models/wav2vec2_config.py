"""The shape of a wav2vec 2.0 model."""

from typing import Literal

import msgspec

from sonant.models.sizes import Count, Rate, SampleRate, Width


class Wav2Vec2Config(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="wav2vec2", tag_field="type"
):
    """The defaults are the paper's BASE.

    The LARGE models trained on Libri-Light, and XLS-R, have `conv_norm="layer"` and `pre_norm`.
    """

    sample_rate: SampleRate = 16_000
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

    def __post_init__(self) -> None:
        if not 0 < len(self.conv_sizes) == len(self.conv_kernels) == len(self.conv_strides):
            raise ValueError("the convolutions need as many sizes as kernels and strides")
