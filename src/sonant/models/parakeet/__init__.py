"""NVIDIA's Parakeet models, as Transformers stores them."""

from sonant.decode.words import CTC_WORD_EDGES
from sonant.models.family import Family, Head
from sonant.models.parakeet.config import ParakeetConfig
from sonant.models.parakeet.hub import ParakeetHub
from sonant.models.parakeet.model import Parakeet


def _head(config: ParakeetConfig) -> Head:
    return Head("transducer" if config.transducer else "ctc", CTC_WORD_EDGES, config.languages)


FAMILY = Family(
    name="Parakeet",
    configs=(ParakeetConfig,),
    build=Parakeet,
    hubs=(ParakeetHub("CTC"), ParakeetHub("RNNT"), ParakeetHub("TDT")),
    head=_head,
    packs_features=True,
    precision="int8",
    uses_vad=True,
    mutes_silence=False,
    recipe=None,
    fixed_front_end=lambda network: None,
)
