"""The Conformer that Sonant trains from scratch."""

from typing import Any

import jax

from sonant.models.conformer.model import Conformer, ConformerConfig, ConformerTransducerConfig
from sonant.models.family import Family, FixedFrontEnd, Head


def log_mel_front_end(network: Any) -> FixedFrontEnd:
    """The front end of a network whose `features` are log-mels, which have no weights."""
    return FixedFrontEnd(
        jax.tree_util.Partial(type(network).features, network), network.log_mel.window
    )


def _has_transducer(config: ConformerConfig) -> bool:
    return isinstance(config, ConformerTransducerConfig)


def _with_ctc_head(config: ConformerConfig) -> ConformerConfig:
    return ConformerConfig(*(getattr(config, name) for name in ConformerConfig.__struct_fields__))


FAMILY = Family(
    name="Conformer",
    configs=(ConformerConfig, ConformerTransducerConfig),
    build=Conformer,
    head=lambda config: Head("transducer" if _has_transducer(config) else "ctc"),
    recipe=lambda config: "conformer-transducer" if _has_transducer(config) else "conformer-small",
    with_ctc_head=_with_ctc_head,
    fixed_front_end=log_mel_front_end,
)
