"""wav2vec 2.0: Transformers' checkpoints of it, and the models that `sonant pretrain` makes."""

import jax

from sonant.models.family import Family
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.model import Wav2Vec2


def _recipe(config: Wav2Vec2Config) -> str:
    if config.filterbank:
        return "finetune-small"
    return "finetune-cpu" if jax.default_backend() == "cpu" else "finetune"


FAMILY = Family(name="wav2vec 2.0", configs=(Wav2Vec2Config,), build=Wav2Vec2, recipe=_recipe)
