"""HuBERT (Hsu et al., 2021): the network of wav2vec 2.0, pretrained with another objective."""

import dataclasses

from sonant.models import wav2vec2


class HubertConfig(wav2vec2.Wav2Vec2Config, frozen=True, tag="hubert"):
    """The fields of wav2vec 2.0, under a tag of its own."""


class HubertHub(wav2vec2.Wav2Vec2Hub):
    model_type = "hubert"
    config = HubertConfig
    architecture = "Hubert"
    prefix = "hubert"
    required = wav2vec2.Wav2Vec2Hub.required | {
        "feat_proj_layer_norm": True,
        "conv_pos_batch_norm": False,
    }


FAMILY = dataclasses.replace(
    wav2vec2.FAMILY,
    name="HuBERT",
    configs=(HubertConfig,),
    hubs=(HubertHub(),),
    pretraining=None,
)
