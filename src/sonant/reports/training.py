"""The page of a training run."""

import contextlib
import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sonant.records import ScoredUtterance
from sonant.reports.charts import Curve, line_chart
from sonant.reports.page import render
from sonant.reports.verdict import Outcome, judge
from sonant.reports.voice_samples import VoiceSamples

_MAX_LISTED = 30


class _Chart(NamedTuple):
    """A title, the label of each metric that is drawn, and the kind of axis."""

    title: str
    labels: dict[str, str]
    percent: bool = False
    log: bool = False


def _with_validation(metric: str, **others: str) -> dict[str, str]:
    return {metric: "Training", f"valid_{metric}": "Validation", **others}


_CTC_CHARTS = [
    _Chart("Loss, in nats for each token", {"loss": "Loss"}, log=True),
    _Chart("Validation error", {"valid_wer": "WER", "valid_cer": "CER"}, percent=True),
    _Chart("Share of blank frames", {"blank_rate": "Blank"}, percent=True),
]
_PRETRAINING_CHARTS = [
    _Chart(
        "Contrastive loss, in nats for each masked frame",
        _with_validation("contrastive_loss", chance_loss="Chance"),
    ),
    _Chart(
        "Contrastive accuracy", _with_validation("accuracy", chance_accuracy="Chance"), percent=True
    ),
    _Chart(
        "Perplexity of the codebook", {"perplexity": "Softmax", "hard_perplexity": "Chosen codes"}
    ),
    _Chart(
        "Code usage: the share of the codebook that is chosen",
        {"code_usage": "In a batch", "valid_code_usage": "In validation"},
        percent=True,
    ),
    _Chart("Gumbel temperature", {"temperature": "Temperature"}),
]
_VOICE_CHARTS = [
    _Chart("Mel loss", _with_validation("mel_loss")),
    _Chart("Duration loss", _with_validation("duration_loss")),
    _Chart("Pitch loss", _with_validation("pitch_loss")),
    _Chart("Monotonicity: the text read in order", _with_validation("monotonicity"), percent=True),
    _Chart("Focus: the weight on one symbol", _with_validation("focus"), percent=True),
    _Chart("Coverage: the symbols attended to", _with_validation("coverage"), percent=True),
    _Chart("Guided attention loss", _with_validation("guide_loss"), log=True),
    _Chart("Stop loss", _with_validation("stop_loss"), log=True),
    _Chart("Vocoder loss", _with_validation("vocoder_loss")),
]
_COMMON_CHARTS = [
    _Chart("Learning rate", {"learning_rate": "Rate"}),
    _Chart("Gradient norm", {"gradient_norm": "Norm"}, log=True),
    _Chart("Throughput, times real time", {"throughput": "Throughput"}),
    _Chart("Padding share", {"padding_share": "Padding"}, percent=True),
]
# The summary of each task's validation.
_SCORES = [
    "WER {wer:.2%}  CER {cer:.2%}",
    "accuracy {accuracy:.1%}, where chance is {chance_accuracy:.1%}",
    "mel loss {mel_loss:.3f}, attention {monotonicity:.0%} monotonic",
    "mel loss {mel_loss:.3f}, duration loss {duration_loss:.3f}",
]


def describe_scores(scores: Mapping[str, float]) -> str:
    """The main scores of a validation, on one line."""
    for summary in _SCORES:
        with contextlib.suppress(KeyError, TypeError):  # They are another task's, or not finite.
            return summary.format(**scores)
    return "  ".join(f"{name} {math.nan if x is None else x:.4g}" for name, x in scores.items())


def training_page(
    facts: Mapping[str, str],
    lines: Iterable[Mapping[str, Any]],
    samples: Sequence[ScoredUtterance] | VoiceSamples | None,
    problems: Mapping[str, str],
    outcome: Outcome,
    warnings: Sequence[str],
) -> str:
    """A verdict, curves from the lines of metrics.jsonl, alarms, and any samples."""
    curves, alarms = _read_metrics(lines)
    facts = dict(facts)
    if "seconds" in curves:
        (steps, clock), total = (
            curves["seconds"],
            f" of {facts['Steps']}" if "Steps" in facts else "",
        )
        facts["Steps"] = f"{steps[-1]:,.0f}{total}, in {clock[-1] / 60:,.1f} minutes"
    if "seconds" in curves and "audio_seconds" in curves:
        audio = curves["audio_seconds"][1]
        curves["throughput"] = steps, audio / np.maximum(np.diff(clock, prepend=0), 1e-3)
        facts["Throughput"] = f"{audio.sum() / clock[-1]:,.1f} s of audio a second on average"
    if "padding_share" in curves:
        facts["Padding share"] = f"{curves['padding_share'][1].mean():.1%} in the average step"
    if too_short := "too_short" in curves and int(curves["too_short"][1].sum()):
        alarms.insert(
            0, f"Utterances too short for their transcript added no gradient {too_short:,} times."
        )
    if (verdict := judge(curves, outcome)).alarm:
        alarms.insert(0, verdict.alarm)
    sounds: dict[str, str] = {}
    known = set(alarms)
    for each in samples.samples if isinstance(samples, VoiceSamples) else ():
        sounds |= {f"recording {each.id}": each.recording, f"speech {each.id}": each.speech}
    return render(
        "voice.html" if isinstance(samples, VoiceSamples) else "training.html",
        facts=facts,
        verdict=verdict,
        warnings=[each for each in warnings if each not in known],
        sounds=sounds,
        alarms=alarms[:_MAX_LISTED],
        num_alarms=len(alarms),
        charts=_draw_charts(curves),
        samples=samples,
        problems=list(itertools.islice(problems.items(), _MAX_LISTED)),
        num_problems=len(problems),
    )


def _draw_charts(curves: Mapping[str, Curve]) -> dict[str, str]:
    """The task's charts and the common ones, by title. One with no curve is left out."""
    own = _PRETRAINING_CHARTS if "contrastive_loss" in curves else _CTC_CHARTS
    own = _VOICE_CHARTS if "mel_loss" in curves else own
    if "padding_share" not in curves:  # It is a user's own task, so every term gets a chart.
        common = {"step", "seconds", *(name for each in _COMMON_CHARTS for name in each.labels)}
        names = dict.fromkeys(name.removeprefix("valid_") for name in curves if name not in common)
        own = [_Chart(name, _with_validation(name)) for name in names]
    return {
        title: line_chart(found, percent=percent, log=log)
        for title, labels, percent, log in own + _COMMON_CHARTS
        if (found := {label: curves[name] for name, label in labels.items() if name in curves})
    }


def _read_metrics(lines: Iterable[Mapping[str, Any]]) -> tuple[dict[str, Curve], list[str]]:
    """The curve of each metric, and the alarms."""
    points: dict[str, array[float]] = defaultdict(lambda: array("d"))
    alarms = []
    for line in lines:
        for name, value in line.items():
            if name == "alarm":
                alarms.append(value)
            else:
                points[name].extend((line["step"], math.nan if value is None else value))
    curves = {name: (np.array(each[::2]), np.array(each[1::2])) for name, each in points.items()}
    return curves, alarms
