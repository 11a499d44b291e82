"""Sonant: speech recognition and synthesis on JAX.

>>> import sonant
>>> sonant.load("facebook/wav2vec2-base-960h").transcribe("talk.mp3").text  # doctest: +SKIP
"""

import importlib
from typing import TYPE_CHECKING, Any

from sonant.errors import SonantError, SonantWarning

if TYPE_CHECKING:
    from sonant.audio import read_audio
    from sonant.corpus import read_corpus
    from sonant.formats import format_words
    from sonant.pipelines.checking import CorpusCheck, check_corpus
    from sonant.pipelines.evaluation import Evaluation, evaluate
    from sonant.pipelines.exporting import export
    from sonant.pipelines.lm_building import build_lm
    from sonant.pipelines.loading import load
    from sonant.pipelines.pretraining import pretrain
    from sonant.pipelines.recognizer import Recognizer
    from sonant.pipelines.running import TrainingResult
    from sonant.pipelines.speech import Speech
    from sonant.pipelines.stream import Stream
    from sonant.pipelines.training import train
    from sonant.pipelines.voice import Voice
    from sonant.pipelines.voice_training import train_voice
    from sonant.records import (
        AlignedWord,
        Alignment,
        Segment,
        StreamEvent,
        Transcript,
        Utterance,
        Word,
    )

__all__ = [
    "AlignedWord",
    "Alignment",
    "CorpusCheck",
    "Evaluation",
    "Recognizer",
    "Segment",
    "SonantError",
    "SonantWarning",
    "Speech",
    "Stream",
    "StreamEvent",
    "TrainingResult",
    "Transcript",
    "Utterance",
    "Voice",
    "Word",
    "build_lm",
    "check_corpus",
    "evaluate",
    "export",
    "format_words",
    "load",
    "pretrain",
    "read_audio",
    "read_corpus",
    "train",
    "train_voice",
]

# Importing JAX takes seconds, so these names are imported when they are first used.
_HOMES = {
    "read_audio": "audio",
    "read_corpus": "corpus",
    "format_words": "formats",
    "CorpusCheck": "pipelines.checking",
    "check_corpus": "pipelines.checking",
    "Evaluation": "pipelines.evaluation",
    "evaluate": "pipelines.evaluation",
    "export": "pipelines.exporting",
    "build_lm": "pipelines.lm_building",
    "Recognizer": "pipelines.recognizer",
    "load": "pipelines.loading",
    "Speech": "pipelines.speech",
    "Voice": "pipelines.voice",
    "train_voice": "pipelines.voice_training",
    "pretrain": "pipelines.pretraining",
    "TrainingResult": "pipelines.running",
    "Stream": "pipelines.stream",
    "StreamEvent": "records",
    "train": "pipelines.training",
    "AlignedWord": "records",
    "Alignment": "records",
    "Segment": "records",
    "Transcript": "records",
    "Utterance": "records",
    "Word": "records",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sonant")
    if name not in _HOMES:
        raise AttributeError(f"module 'sonant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sonant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
