"""Sonant: speech recognition and synthesis on JAX.

>>> import sonant
>>> sonant.load().transcribe("talk.mp3").text  # doctest: +SKIP
"""

import importlib
from typing import TYPE_CHECKING, Any

from sonant.errors import SonantError as SonantError
from sonant.errors import SonantWarning as SonantWarning

# Importing JAX takes seconds, so the public names of these modules are imported on first use.
_EXPORTS = {
    "audio": ["read_audio"],
    "corpus": ["read_corpus"],
    "corpus.results": ["read_results"],
    "embedding": ["Embeddings", "embed"],
    "evaluation.comparison": ["Comparison", "compare"],
    "evaluation.scoring": ["Evaluation", "evaluate"],
    "formats": ["format_words"],
    "inspection.check": ["CorpusCheck", "check_corpus"],
    "loading": ["load"],
    "recognition.recognizer": ["Recognizer"],
    "recognition.stream": ["Stream"],
    "recognition.vad": ["SpeechRegion", "VoiceActivity", "detect_speech"],
    "records": [
        "AlignedWord",
        "Alignment",
        "Difference",
        "Segment",
        "StreamEvent",
        "Transcript",
        "Utterance",
        "JoinedWord",
        "Word",
    ],
    "runs.build_lm": ["build_lm"],
    "runs.corpus_batches": ["CorpusBatches"],
    "runs.log": ["TrainingLog"],
    "runs.pretrain": ["pretrain"],
    "runs.run": ["TrainingResult"],
    "runs.train": ["train"],
    "runs.train_voice": ["train_voice"],
    "saving": ["save"],
    "store.export": ["export"],
    "synthesis.speech": ["Speech"],
    "synthesis.voice": ["Voice"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from sonant.audio import read_audio as read_audio
    from sonant.corpus import read_corpus as read_corpus
    from sonant.corpus.results import read_results as read_results
    from sonant.embedding import Embeddings as Embeddings
    from sonant.embedding import embed as embed
    from sonant.evaluation.comparison import Comparison as Comparison
    from sonant.evaluation.comparison import compare as compare
    from sonant.evaluation.scoring import Evaluation as Evaluation
    from sonant.evaluation.scoring import evaluate as evaluate
    from sonant.formats import format_words as format_words
    from sonant.inspection.check import CorpusCheck as CorpusCheck
    from sonant.inspection.check import check_corpus as check_corpus
    from sonant.loading import load as load
    from sonant.recognition.recognizer import Recognizer as Recognizer
    from sonant.recognition.stream import Stream as Stream
    from sonant.recognition.vad import SpeechRegion as SpeechRegion
    from sonant.recognition.vad import VoiceActivity as VoiceActivity
    from sonant.recognition.vad import detect_speech as detect_speech
    from sonant.records import AlignedWord as AlignedWord
    from sonant.records import Alignment as Alignment
    from sonant.records import Difference as Difference
    from sonant.records import JoinedWord as JoinedWord
    from sonant.records import Segment as Segment
    from sonant.records import StreamEvent as StreamEvent
    from sonant.records import Transcript as Transcript
    from sonant.records import Utterance as Utterance
    from sonant.records import Word as Word
    from sonant.runs.build_lm import build_lm as build_lm
    from sonant.runs.corpus_batches import CorpusBatches as CorpusBatches
    from sonant.runs.log import TrainingLog as TrainingLog
    from sonant.runs.pretrain import pretrain as pretrain
    from sonant.runs.run import TrainingResult as TrainingResult
    from sonant.runs.train import train as train
    from sonant.runs.train_voice import train_voice as train_voice
    from sonant.saving import save as save
    from sonant.store.export import export as export
    from sonant.synthesis.speech import Speech as Speech
    from sonant.synthesis.voice import Voice as Voice


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sonant")
    if name not in _HOMES:
        raise AttributeError(f"module 'sonant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sonant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(["SonantError", "SonantWarning", *_HOMES])


if not TYPE_CHECKING:  # A type checker cannot evaluate it, and would take it to export nothing.
    __all__ = __dir__()
