"""The keys and tensors that a WavLM has in Transformers, beside those of wav2vec 2.0."""

import re

from sonant.models.wav2vec2.hub import Wav2Vec2Hub
from sonant.models.wavlm.model import WavLMConfig

_RENAMES = [
    ("^distance_bias", "encoder.layers.0.attention.rel_attn_embed.weight"),
    (r"^(layers\.\d+\.attention)\.gate_gain", r"encoder.\1.gru_rel_pos_const"),
    (r"^(layers\.\d+\.attention)\.gate", r"encoder.\1.gru_rel_pos_linear"),
]


class WavLMHub(Wav2Vec2Hub):
    model_type = "wavlm"
    config = WavLMConfig
    architecture = "WavLM"
    prefix = "wavlm"
    config_keys = Wav2Vec2Hub.config_keys | {
        "num_buckets": "num_buckets",
        "max_bucket_distance": "max_distance",
    }

    def _their_name(self, ours: str) -> str:
        for own, theirs in _RENAMES:
            ours = re.sub(own, theirs, ours)
        return super()._their_name(ours)
