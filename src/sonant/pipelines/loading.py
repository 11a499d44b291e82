"""Loading a model of either kind: one that listens, or one that speaks."""

import functools
import os
from typing import Any

from sonant.errors import IsVoiceError, UsageError
from sonant.pipelines import recognizer
from sonant.pipelines.defaults import DEFAULT_MODEL


@functools.wraps(recognizer.load, assigned=["__doc__"])
def load(model: str | os.PathLike[str] = DEFAULT_MODEL, **options: Any) -> Any:
    try:
        return recognizer.load(model, **options)
    except IsVoiceError:
        defaults = recognizer.load.__kwdefaults__ or {}
        if given := [name for name, value in options.items() if value != defaults[name]]:
            raise UsageError(f"{model} is a voice, and takes no {given[0]}.") from None
    from sonant.pipelines.voice import load_voice  # A recogniser starts sooner without it.

    return load_voice(model)
