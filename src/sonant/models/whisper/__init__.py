"""OpenAI's Whisper, and its fine-tuned and distilled relatives, as Transformers stores them."""

from sonant.models.family import Family, Head
from sonant.models.whisper.config import WhisperConfig
from sonant.models.whisper.hub import WhisperHub
from sonant.models.whisper.model import Whisper
from sonant.models.whisper.word_edges import EDGES, attention_lag


def _head(config: WhisperConfig) -> Head:
    # large-v3-turbo was pruned to four decoder layers, and then trained only to transcribe.
    is_turbo = (config.num_layers, config.decoder_layers) == (32, 4)
    translates = bool(config.languages) and (not is_turbo or config.task == "translate")
    return Head("seq2seq", EDGES, config.languages or ("en",), translates, attention_lag(config))


FAMILY = Family(
    name="Whisper",
    configs=(WhisperConfig,),
    build=Whisper,
    hubs=(WhisperHub(),),
    head=_head,
    precision="int8",
    uses_vad=True,
    mutes_silence=False,
    recipe=lambda config: "adapt",
    fixed_front_end=lambda network: None,
)
