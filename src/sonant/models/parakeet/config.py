"""The shape of a Parakeet. The defaults are those of `nvidia/parakeet-ctc-0.6b`."""

from typing import Annotated

import msgspec
from msgspec import Meta

from sonant.models.family import NetworkConfig
from sonant.models.sizes import Count, Durations, Rate, Width


class TransducerConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of `nn.Transducer`. With `durations` it is a TDT, and without an RNN-T."""

    blank: Annotated[int, Meta(ge=0)]
    size: Width = 640
    num_layers: Count = 2
    durations: Durations = ()
    max_symbols: Count = 10


class ParakeetConfig(NetworkConfig, frozen=True, tag="parakeet"):
    """A FastConformer encoder, with a CTC head unless it has a `transducer`.

    Attributes:
        preemphasis: Each sample loses this share of the one before it.
        linear_bias: Whether attention and the feed-forward layers have biases.
        conv_bias: Whether the convolution blocks have.
        scale_input: Whether the encoder's input is multiplied by the root of its `size`.
        languages: The ISO 639-1 codes of those that it was trained on, if they are known.
    """

    num_mels: Count = 80
    preemphasis: Rate = 0.97
    subsampling_channels: Width = 256
    size: Width = 1024
    num_layers: Count = 24
    num_heads: Count = 8
    hidden_size: Width = 4096
    kernel_size: Count = 9
    linear_bias: bool = True
    conv_bias: bool = True
    scale_input: bool = True
    dropout: Rate = 0.1
    transducer: TransducerConfig | None = None
    languages: tuple[str, ...] = ()
