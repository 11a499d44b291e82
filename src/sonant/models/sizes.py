"""The ranges that a model's config may ask for. They lie far above any published model."""

from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=512)]
Width = Annotated[int, Meta(ge=1, le=32_768)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
SampleRate = Annotated[int, Meta(ge=4_000, le=96_000)]
