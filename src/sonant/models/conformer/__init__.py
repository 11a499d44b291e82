"""The Conformer that Sonant trains from scratch."""

from sonant.models.conformer.model import Conformer, ConformerConfig
from sonant.models.family import Family

FAMILY = Family(
    name="Conformer",
    configs=(ConformerConfig,),
    build=Conformer,
    recipe=lambda config: "conformer-small",
)
