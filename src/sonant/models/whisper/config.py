"""The shape of a Whisper, and how it decodes. The default sizes are those of `whisper-tiny`."""

from typing import Annotated, Literal

from msgspec import Meta

from sonant.models.family import NetworkConfig
from sonant.models.sizes import Count, Rate, Width

_Index = Annotated[int, Meta(ge=0)]


class WhisperConfig(NetworkConfig, frozen=True, tag="whisper"):
    """An encoder of 30 s windows, and a decoder of the same `size`.

    Attributes:
        max_tokens: The most that the decoder takes, with the prompt.
        is_tied: Whether the weights that score the tokens are also their embeddings.
        alignment_heads: The layer and the head of each cross attention that follows the speech.
            With none, all those of the decoder's upper half are used.
        suppressed: The ids of tokens that are never written, and then of those that start no text.
        languages: The ISO 639 codes of its language tokens. An English-only model has none.
        language, task: What it was fine-tuned to use where none is given.
    """

    num_mels: Count = 80
    size: Width = 384
    num_layers: Count = 4
    num_heads: Count = 6
    hidden_size: Width = 1536
    decoder_layers: Count = 4
    decoder_heads: Count = 6
    decoder_hidden_size: Width = 1536
    max_tokens: Annotated[int, Meta(ge=16, le=4_096)] = 448
    is_tied: bool = True
    dropout: Rate = 0.0
    alignment_heads: tuple[tuple[_Index, _Index], ...] = ()
    suppressed: tuple[_Index, ...] = ()
    suppressed_first: tuple[_Index, ...] = ()
    languages: tuple[str, ...] = ()
    language: str | None = None
    task: Literal["transcribe", "translate"] = "transcribe"
