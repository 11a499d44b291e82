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
    from sonant.evaluation.scoring import Evaluation, evaluate
    from sonant.formats import format_words
    from sonant.inspection.check import CorpusCheck, check_corpus
    from sonant.loading import load
    from sonant.recognition.recognizer import Recognizer
    from sonant.recognition.stream import Stream
    from sonant.records import (
        AlignedWord,
        Alignment,
        Segment,
        StreamEvent,
        Transcript,
        Utterance,
        Word,
    )
    from sonant.runs.build_lm import build_lm
    from sonant.runs.pretrain import pretrain
    from sonant.runs.run import TrainingResult
    from sonant.runs.train import train
    from sonant.runs.train_voice import train_voice
    from sonant.store.export import export
    from sonant.synthesis.speech import Speech
    from sonant.synthesis.voice import Voice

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
    "CorpusCheck": "inspection.check",
    "check_corpus": "inspection.check",
    "Evaluation": "evaluation.scoring",
    "evaluate": "evaluation.scoring",
    "export": "store.export",
    "build_lm": "runs.build_lm",
    "Recognizer": "recognition.recognizer",
    "load": "loading",
    "Speech": "synthesis.speech",
    "Voice": "synthesis.voice",
    "train_voice": "runs.train_voice",
    "pretrain": "runs.pretrain",
    "TrainingResult": "runs.run",
    "Stream": "recognition.stream",
    "StreamEvent": "records",
    "train": "runs.train",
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
