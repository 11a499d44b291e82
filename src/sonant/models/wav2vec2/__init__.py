"""wav2vec 2.0: Transformers' checkpoints of it, and the models that `sonant pretrain` makes."""

import jax

from sonant.models.family import Architecture, Family, FixedFrontEnd
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.fine_tuning import for_fine_tuning
from sonant.models.wav2vec2.hub import Wav2Vec2ConformerHub, Wav2Vec2Hub
from sonant.models.wav2vec2.model import Wav2Vec2
from sonant.models.wav2vec2.pretraining import PretrainingHead, QuantizerConfig
from sonant.nn.inference import for_inference


def _recipe(config: Wav2Vec2Config) -> str:
    if config.filterbank:
        return "finetune-small"
    return "finetune-cpu" if jax.default_backend() == "cpu" else "finetune"


def _fixed_front_end(network: Wav2Vec2) -> FixedFrontEnd | None:
    if not network.config.filterbank:
        return None
    return FixedFrontEnd(for_inference(network.front_end), network.front_end.window)


FAMILY = Family(
    name="wav2vec 2.0",
    configs=(Wav2Vec2Config,),
    build=Wav2Vec2,
    hubs=(Wav2Vec2Hub(), Wav2Vec2ConformerHub()),
    recipe=_recipe,
    fixed_front_end=_fixed_front_end,
    fine_tuning=for_fine_tuning,
    pretraining=Architecture(QuantizerConfig, PretrainingHead),
)
