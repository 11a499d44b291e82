"""What a training run came to, how sure that is, and what to do next."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from sonant.reports.charts import Curve

State = Literal["running", "finished", "stopped", "failed"]

_SURE, _UNSURE = "This verdict is clear. ", "This verdict is not sure. "
_UNUSABLE_CER = 0.5
# A score that is no error rate has no interval, so a change of this share counts as clear.
_CLEAR_SHARE = 0.05
# Validation has got worse, though perhaps by chance, if it is this much above its best.
_WORSE_SHARE = 0.1


class Command(NamedTuple):
    """The command of a run, from its arguments. `settings` are those of `--set`."""

    name: str
    corpora: Sequence[Any]
    options: Mapping[str, Any]
    settings: Mapping[str, Any]

    def line(self, settings: Mapping[str, Any] | None = None, **options: Any) -> str:
        """For a shell, with these changes."""
        words = ["sonant", self.name, *map(str, self.corpora)]
        for name, value in {**self.options, **options}.items():
            for each in value if isinstance(value, list) else [value]:
                if each is not None and each is not False:
                    words += [f"--{name.replace('_', '-')}", *[str(each)] * (each is not True)]
        for key, value in {**self.settings, **(settings or {})}.items():
            words += ["--set", f"{key}={json.dumps(value, default=str)}"]
        return shlex.join(words)


class Outcome(NamedTuple):
    """What is known of a run beside its metrics.

    Attributes:
        cause: The error that ended it.
        best_by: The validation score whose lowest value, at `best_step`, chose the model.
        valid_words: The words that an error rate is of.
    """

    state: State = "finished"
    cause: str | None = None
    best_by: str | None = None
    best_step: int | None = None
    valid_words: int = 0
    command: Command | None = None
    learning_rate: float = 0.0


class Verdict(NamedTuple):
    """`steps` has what to do next, each with its command if that is known."""

    title: str
    is_good: bool
    reasons: list[str]
    steps: list[tuple[str, str | None]]
    alarm: str | None = None


def judge(curves: Mapping[str, Curve], outcome: Outcome) -> Verdict:
    done = int(curves["loss"][0][-1]) if "loss" in curves else 0
    verdict, same = _by_validation(curves, outcome, done), _line(outcome)
    # The verdict on a finished run does not hold yet, and nor does how sure that is.
    so_far = [x.removeprefix(_SURE).removeprefix(_UNSURE) for x in verdict.reasons]
    so_far *= outcome.best_step is not None
    if outcome.state == "finished":
        return verdict
    if outcome.state == "running":
        step = "If it is no longer running, the same command resumes it.", same
        return Verdict(
            f"The run has not finished: it is at step {done:,}", True, so_far, [step], verdict.alarm
        )
    if outcome.state == "stopped":
        step = "The same command resumes it.", same
        return Verdict(
            f"The run was stopped at step {done:,}", False, so_far, [step], verdict.alarm
        )
    cause = outcome.cause or ""
    step = (
        _lower_rate(outcome)
        if "learning_rate" in cause
        else ("Once that is mended, repeat the command.", same)
    )
    return Verdict(
        f"The run failed after step {done:,}", False, [cause, *so_far], [step], verdict.alarm
    )


def _by_validation(curves: Mapping[str, Curve], outcome: Outcome, done: int) -> Verdict:
    if outcome.best_step is None or f"valid_{outcome.best_by}" not in curves:
        reason = "No validation score was chosen or measured, so whether it learned is not known."
        return Verdict("The model was not validated", False, [reason], [_use(outcome)])
    steps, values = curves[f"valid_{outcome.best_by}"]
    steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
    at = int(steps.searchsorted(outcome.best_step))
    first, best, last = values[0], values[at], values[-1]
    is_rate = outcome.best_by in ("wer", "cer")
    name = f"Validation {str(outcome.best_by).upper() if is_rate else outcome.best_by}"
    show = ("{:.1%}" if is_rate else "{:.4g}").format
    began = "before training" if steps[0] == 0 else f"at step {steps[0]:,.0f}"
    story = f"{name} was {show(first)} {began}"
    story += f", and lowest, {show(best)}, at step {steps[at]:,.0f}" * (at > 0)
    story += f". It ended at {show(last)}." if at < len(steps) - 1 else "."
    margin = _margin(max(best, last), outcome) if is_rate else None
    size = f"The held-out set has {outcome.valid_words:,} words, so a change of under "
    sureness = "It has no interval, so a change of a few percent may be chance."
    if margin is not None:
        sureness = f"{size}about {100 * margin:.1f} points may be chance."
    margin = _CLEAR_SHARE * abs(best) if margin is None else margin
    is_worse = last - best > min(margin, _WORSE_SHARE * abs(best) + 0.005 * is_rate)
    alarm = f"{name} got worse after step {steps[at]:,.0f}: {show(best)} to {show(last)}."
    loss_fell = _mean_loss(curves, done) < _mean_loss(curves, steps[at])

    def verdict(title: str, is_good: bool, change: float | None, *next_steps: Any) -> Verdict:
        sure = "" if change is None else _SURE if change > margin else _UNSURE
        reasons = [story, sure + sureness]
        return Verdict(title, is_good, reasons, list(next_steps), alarm if is_worse else None)

    check = "Look for faults in the corpus.", _line(outcome, "check")
    longer = "Train for longer.", _line(outcome, steps=2 * done, minutes=None)
    if outcome.best_step == 0:
        title = "No step beat the model that it started from, so that one is kept"
        return verdict(title, False, last - first, check, _lower_rate(outcome))
    if is_rate and outcome.best_by == "cer" and best >= _UNUSABLE_CER:
        more = longer if at == len(steps) - 1 else _lower_rate(outcome)
        return verdict("The model did not learn", False, best - _UNUSABLE_CER, check, more)
    if is_worse and last - best > margin / 2 and loss_fell:
        kept = "The model of the best step is kept. More speech would help more than more steps."
        return verdict("The model overfitted", False, last - best, _use(outcome), (kept, None))
    if is_worse and last - best > margin:
        title = "The model learned, and then training became unstable"
        return verdict(title, False, last - best, _use(outcome), _lower_rate(outcome))
    gain = first - best if steps[0] == 0 or not is_rate else 1 - best
    if at == len(steps) - 1 > 0 and steps[-2] > 0 and values[-2] - best > margin:
        return verdict(
            "The model learned, and is still improving", True, gain, longer, _use(outcome)
        )
    return verdict("The model learned", True, gain, _use(outcome))


def _margin(rate: float, outcome: Outcome) -> float | None:
    """Half of a 95% interval, if each word were one trial."""
    if not (count := outcome.valid_words):
        return None
    share = min(max(rate, 1 / count), 0.5)
    return 1.96 * math.sqrt(share * (1 - share) / count)


def _mean_loss(curves: Mapping[str, Curve], step: float) -> float:
    """That of the steps around this one, or NaN."""
    steps, losses = curves.get("loss", (np.zeros(0), np.zeros(0)))
    near = losses[(np.abs(steps - step) <= max(len(steps) / 20, 1)) & np.isfinite(losses)]
    return float(near.mean()) if len(near) else math.nan


def _line(outcome: Outcome, name: str | None = None, **changes: Any) -> str | None:
    """The run's command with some changes, or another command on its first corpus."""
    if not (command := outcome.command):
        return None
    if name:
        return Command(name, command.corpora[:1], {"report": f"{name}.html"}, {}).line()
    return command.line(**changes)


def _lower_rate(outcome: Outcome) -> tuple[str, str | None]:
    rate = {"optimizer.learning_rate": float(f"{outcome.learning_rate / 3:.2g}")}
    out = outcome.command and f"{str(outcome.command.options['out']).rstrip('/')}-2"
    return "Start again with a lower learning rate.", _line(outcome, settings=rate, out=out)


def _use(outcome: Outcome) -> tuple[str, str | None]:
    if not (command := outcome.command):
        return "Score it on speech that it has not seen.", None
    run = shlex.quote(str(command.options["out"]))
    return {
        "pretrain": ("Fine-tune it.", f"sonant train TRANSCRIBED --init {run} --out runs/tuned"),
        "train-voice": ("Listen to it.", f"sonant speak Hello --model {run} --output hello.wav"),
    }.get(command.name) or (
        "Score it on speech that it has not seen.",
        f"sonant evaluate TEST_CORPUS --model {run} --report errors.html",
    )
