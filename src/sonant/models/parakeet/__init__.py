"""NVIDIA's Parakeet models, as Transformers stores them."""

import msgspec

from sonant.models.family import Family, Head
from sonant.models.parakeet.config import ParakeetConfig
from sonant.models.parakeet.hub import ParakeetHub
from sonant.models.parakeet.model import Parakeet
from sonant.models.parakeet.word_edges import CTC_EDGES, TDT_EDGES


def _head(config: ParakeetConfig) -> Head:
    edges = TDT_EDGES if config.transducer and config.transducer.durations else CTC_EDGES
    return Head("transducer" if config.transducer else "ctc", edges, config.languages)


FAMILY = Family(
    name="Parakeet",
    configs=(ParakeetConfig,),
    build=Parakeet,
    hubs=(ParakeetHub("TDT"), ParakeetHub("RNNT"), ParakeetHub("CTC")),
    head=_head,
    packs_features=True,
    precision="int8",
    uses_vad=True,
    mutes_silence=False,
    recipe=lambda config: "adapt",
    with_ctc_head=lambda config: msgspec.structs.replace(config, transducer=None, languages=()),
    fixed_front_end=lambda network: None,
)
