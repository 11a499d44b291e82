"""From a model's name or folder to a `Recognizer` or a `Voice`."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast, get_args

from sonant.catalog import (
    MODEL_VARIABLE,
    SHORT_NAMES,
    HubModel,
    KnownModel,
    choose_model,
    find_model,
)
from sonant.core.compiler import enable_compile_cache
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions, LMWeights, Task, check_language, check_prompting
from sonant.errors import IsVoiceError, ModelError, UsageError
from sonant.kernels.matmul import Precision
from sonant.recognition.recognizer import Recognizer, available_precision, choose_precision
from sonant.store.locate import load_packed, load_pretrained, locate, model_kind

_MAX_BATCH_SECONDS = 100_000


def load_recognizer(
    model: str | os.PathLike[str] | None = None,
    *,
    precision: str | None = None,
    batch_seconds: float | None = None,
    lm: str | os.PathLike[str] | None = None,
    beam: int | None = None,
    hotwords: Sequence[str] = (),
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    unknown_penalty: float | None = None,
    n_best: int = 1,
    language: str | None = None,
    vad: bool | None = None,
    task: Task | None = None,
    prompt: str | None = None,
    fallback: bool = True,
) -> Recognizer:
    """Load a model. A recogniser decodes greedily, unless an option asks for a beam search.

    `sonant.load` gives a `Recognizer` or, for a voice, a `Voice`, which takes none of the options.

    Args:
        model: A short name, a hub id, a Transformers folder, a Sonant model folder, a run
            folder, "piper:NAME" or a Piper `.onnx` file. The default is `$SONANT_MODEL`, or else
            "parakeet".
        precision: "float32", "bfloat16" or, on a CPU, "int8": that of the large matrix
            multiplications. The default is int8 for Parakeet and Whisper on a CPU, and otherwise
            float32. Without the native kernels, int8 runs as float32, with a warning.
        batch_seconds: The audio computed at once, padding included. It changes speed and memory,
            and not the result. The default follows the device.
        lm: An n-gram language model: an ARPA file, plain or gzipped.
        beam: The most hypotheses that the search keeps after each frame.
        hotwords: Words or phrases to favour.
        lm_weight: How much the language model counts. `evaluate(tune_lm=True)` finds this and the
            next two.
        word_bonus: What each word adds to a text's score.
        unknown_penalty: How much less likely a word is that the language model lacks.
        n_best: Above 1, a transcript lists up to this many `alternatives`.
        language: The ISO 639-1 code of the speech. It must be one that the model has. Without it,
            Whisper detects the language.
        vad: Whether to skip what is not speech. By default only Parakeet and Whisper do.
        task: "transcribe" or, for a Whisper that can, "translate" into English.
        prompt: A text that Whisper takes to come before the speech, and whose style it follows.
        fallback: Whether Whisper tries a window again if it loops, is unsure or omits speech.

    Raises:
        ModelError: The model cannot be found, or is not one that Sonant can run.
        LanguageModelError: The ARPA file is missing or malformed.
    """
    if precision not in (None, *get_args(Precision)):
        raise UsageError(f"The precision must be float32, bfloat16 or int8, not {precision!r}.")
    if batch_seconds is not None and not 0 < batch_seconds <= _MAX_BATCH_SECONDS:
        raise UsageError(
            f"batch_seconds must be above 0 and up to {_MAX_BATCH_SECONDS:,}, not {batch_seconds}."
        )
    weights = LMWeights(lm_weight, word_bonus, unknown_penalty)
    if lm is None and weights != LMWeights():
        raise UsageError("A weight, bonus or penalty needs a language model: give --lm.")
    options = DecodeOptions(
        beam=beam,
        hotwords=hotwords or (),
        n_best=n_best,
        weights=weights,
        language=language,
        vad=vad,
        task=task,
        prompt=prompt,
        fallback=fallback,
    )
    language_model = None if lm is None else LanguageModel(lm)
    load_aligner = None
    if model is None and not os.environ.get(MODEL_VARIABLE):
        load_aligner = functools.partial(
            load_recognizer, precision=precision, batch_seconds=batch_seconds
        )
    model = choose_model(model)
    if known := _known_model(model):  # Before any download.
        check_language(options.language, known.languages, model)
        check_prompting(options, model, is_prompted=known.prompt, translates=known.translate)
    enable_compile_cache()
    asked = None if precision is None else available_precision(cast(Precision, precision))
    stored = load_packed(model, lambda family: choose_precision(family, asked))
    return Recognizer(
        stored,
        precision=asked,
        batch_seconds=batch_seconds,
        lm=language_model,
        options=options,
        name=str(model),
        languages=listed_languages(model),
        load_aligner=load_aligner,
        load_unpacked=functools.partial(load_pretrained, locate(model).absolute()),
    )


def default_options(folder: Path) -> dict[str, Any]:
    """The `precision` and `vad` that a folder's model gets on this machine, by its config alone."""
    family = model_kind(folder).family
    return {"precision": choose_precision(family, None), "vad": family.uses_vad}


def listed_languages(model: str | os.PathLike[str]) -> tuple[str, ...]:
    """Those of a hub model that has a short name."""
    return known.languages if (known := _known_model(model)) else ()


def _known_model(model: str | os.PathLike[str]) -> KnownModel | None:
    with contextlib.suppress(ModelError):  # Loading the model says what is wrong with its name.
        if isinstance(found := find_model(model), HubModel):
            return {each.hub_id: each for each in SHORT_NAMES.values()}.get(found.hub_id)
    return None


@functools.wraps(load_recognizer, assigned=["__doc__"])
def load(model: str | os.PathLike[str] | None = None, **options: Any) -> Any:
    try:
        return load_recognizer(model, **options)
    except IsVoiceError:
        model = choose_model(model)
        defaults = load_recognizer.__kwdefaults__ or {}
        if options.get("precision") == "float32":  # As a voice is.
            del options["precision"]
        if given := [name for name, value in options.items() if value != defaults[name]]:
            raise UsageError(f"{model} is a voice, and takes no {given[0]}.") from None
    from sonant.synthesis.loading import load_voice  # A recogniser starts sooner without it.

    return load_voice(model)
