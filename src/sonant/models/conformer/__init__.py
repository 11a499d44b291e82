"""The Conformer that Sonant trains from scratch."""

from typing import Any

import jax

from sonant.models.conformer.model import Conformer, ConformerConfig
from sonant.models.family import Family, FixedFrontEnd


def log_mel_front_end(network: Any) -> FixedFrontEnd:
    """The front end of a network whose `features` are log-mels, which have no weights."""
    return FixedFrontEnd(
        jax.tree_util.Partial(type(network).features, network), network.log_mel.window
    )


FAMILY = Family(
    name="Conformer",
    configs=(ConformerConfig,),
    build=Conformer,
    recipe=lambda config: "conformer-small",
    fixed_front_end=log_mel_front_end,
)
