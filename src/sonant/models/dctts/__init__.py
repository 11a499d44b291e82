"""DC-TTS, the network of the voices that `sonant train-voice` makes."""

from sonant.models.dctts.model import DCTTS, DCTTSConfig
from sonant.models.family import VoiceFamily

FAMILY = VoiceFamily(config=DCTTSConfig, build=DCTTS)
