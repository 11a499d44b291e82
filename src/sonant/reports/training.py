"""The page of a training run."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sonant.records import ScoredUtterance
from sonant.reports.charts import Curve, line_chart
from sonant.reports.page import render
from sonant.reports.voice_samples import VoiceSamples

_MAX_LISTED = 30
# The title of each chart, its curves by metric, and how it is drawn.
_Chart = tuple[str, dict[str, str], dict[str, bool]]
_PRETRAINING_CHARTS: list[_Chart] = [
    (
        "Contrastive loss, in nats for each masked frame",
        {
            "contrastive_loss": "Training",
            "valid_contrastive_loss": "Validation",
            "chance_loss": "Chance",
        },
        {},
    ),
    (
        "Contrastive accuracy",
        {"accuracy": "Training", "valid_accuracy": "Validation", "chance_accuracy": "Chance"},
        {"percent": True},
    ),
    (
        "Perplexity of the codebook",
        {"perplexity": "Softmax", "hard_perplexity": "Chosen codes"},
        {},
    ),
    (
        "Code usage: the share of the codebook that is chosen",
        {"code_usage": "In a batch", "valid_code_usage": "In validation"},
        {"percent": True},
    ),
    ("Gumbel temperature", {"temperature": "Temperature"}, {}),
]
_CTC_CHARTS: list[_Chart] = [
    ("Loss, in nats for each token", {"loss": "Loss"}, {"log": True}),
    ("Validation error", {"valid_wer": "WER", "valid_cer": "CER"}, {"percent": True}),
    ("Frames that write nothing", {"blank_rate": "Blank"}, {"percent": True}),
]
_VOICE_CHARTS: list[_Chart] = [
    (title, {name: "Training", f"valid_{name}": "Validation"}, style)
    for title, name, style in (
        ("Mel loss", "mel_loss", {}),
        ("Monotonicity: the text crossed in order", "monotonicity", {"percent": True}),
        ("Focus: the weight on one symbol", "focus", {"percent": True}),
        ("Coverage: the symbols attended to", "coverage", {"percent": True}),
        ("Guided attention loss", "guide_loss", {"log": True}),
        ("Stop loss", "stop_loss", {"log": True}),
        ("Vocoder loss", "vocoder_loss", {}),
    )
]
_CHARTS: list[_Chart] = [
    ("Learning rate", {"learning_rate": "Rate"}, {}),
    ("Gradient norm", {"gradient_norm": "Norm"}, {"log": True}),
    ("Seconds of audio a second", {"throughput": "Throughput"}, {}),
    ("Padding share", {"padding_share": "Padding"}, {"percent": True}),
]
# Each task's validation scores in words, by the name of one that only it has.
_SCORES = {
    "wer": "WER {wer:.2%}  CER {cer:.2%}",
    "chance_accuracy": "accuracy {accuracy:.1%}, where chance is {chance_accuracy:.1%}",
    "mel_loss": "mel loss {mel_loss:.3f}, attention {monotonicity:.0%} monotonic",
}


def describe_scores(scores: Mapping[str, float]) -> str:
    """The main scores of a validation, on one line."""
    return next(words for name, words in _SCORES.items() if name in scores).format(**scores)


def training_page(
    facts: Mapping[str, str],
    lines: Iterable[Mapping[str, Any]],
    samples: Sequence[ScoredUtterance] | VoiceSamples | None,
    problems: Mapping[str, str],
    stopped_by: str | None = None,
) -> str:
    """Curves from the lines of metrics.jsonl, alarms, and any samples."""
    curves, alarms = _columns(lines)
    facts = dict(facts)
    if "seconds" in curves and "audio_seconds" in curves:
        (steps, clock), audio = curves["seconds"], curves["audio_seconds"][1]
        curves["throughput"] = steps, audio / np.maximum(np.diff(clock, prepend=0), 1e-3)
        facts["Steps"] = f"{steps[-1]:,.0f} of {facts['Steps']}, in {clock[-1] / 60:,.1f} minutes"
        facts["Throughput"] = f"{audio.sum() / clock[-1]:,.1f} s of audio a second, all told"
        facts["Padding share"] = f"{curves['padding_share'][1].mean():.1%} in the average step"
    if impossible := "too_short" in curves and int(curves["too_short"][1].sum()):
        alarms.insert(
            0, f"Utterances too short for their transcript added no gradient {impossible:,} times."
        )
    if stopped_by:
        alarms.insert(0, stopped_by)
    own = _PRETRAINING_CHARTS if "contrastive_loss" in curves else _CTC_CHARTS
    own = _VOICE_CHARTS if "mel_loss" in curves else own
    charts = {
        title: line_chart(found, **style)
        for title, names, style in own + _CHARTS
        if (found := {label: curves[name] for name, label in names.items() if name in curves})
    }
    return render(
        "voice.html" if isinstance(samples, VoiceSamples) else "training.html",
        facts=facts,
        alarms=alarms[:_MAX_LISTED],
        num_alarms=len(alarms),
        charts=charts,
        samples=samples,
        problems=list(itertools.islice(problems.items(), _MAX_LISTED)),
        num_problems=len(problems),
    )


def _columns(lines: Iterable[Mapping[str, Any]]) -> tuple[dict[str, Curve], list[str]]:
    points: dict[str, array[float]] = defaultdict(lambda: array("d"))
    alarms = []
    for line in lines:
        for name, value in line.items():
            if name == "alarm":
                alarms.append(value)
            else:
                points[name].extend((line["step"], math.nan if value is None else value))
    return {
        name: (np.array(each[::2]), np.array(each[1::2])) for name, each in points.items()
    }, alarms
