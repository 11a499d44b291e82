"""WavLM (Chen et al., 2022): wav2vec 2.0 whose attention has a gated bias for each distance."""

import dataclasses

from sonant.models import wav2vec2
from sonant.models.wavlm.hub import WavLMHub
from sonant.models.wavlm.model import WavLM, WavLMConfig

FAMILY = dataclasses.replace(
    wav2vec2.FAMILY,
    name="WavLM",
    configs=(WavLMConfig,),
    build=WavLM,
    hubs=(WavLMHub(),),
    pretraining=None,
)
