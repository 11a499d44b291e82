"""`sonant serve`."""

import gc
import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import sonant
from sonant import serve as server
from sonant.catalog import MODEL_VARIABLE, choose_model, is_piper
from sonant.cli import options, process, terminal
from sonant.cli.options import option
from sonant.defaults import PAUSE_SECONDS
from sonant.serve import Settings

_NOTES = {
    "starting": "Listening on {url} and loading the model.",
    "ready": "Ready at {url}",
    "draining": "Finishing the active requests. Ctrl-C stops at once.",
}


@dataclass(kw_only=True)
class Limits:
    """Each field is the server's setting of that name."""

    max_upload_mb: Annotated[float, option("MB", "The size of an upload.")] = Settings.max_upload_mb
    max_upload_seconds: Annotated[float, option("S", "The audio in an upload.")] = (
        Settings.max_upload_seconds
    )
    max_uploads: Annotated[int, option("N", "Uploads at once, waiting or running.")] = (
        Settings.max_uploads
    )
    max_stream_seconds: Annotated[float, option("S", "The audio in a live stream.")] = (
        Settings.max_stream_seconds
    )
    max_streams: Annotated[int, option("N", "Live streams at once.")] = Settings.max_streams
    max_speech_characters: Annotated[int, option("N", "The length of a text to speak.")] = (
        Settings.max_speech_characters
    )
    idle_seconds: Annotated[float, option("S", "How long a client may stall.")] = (
        Settings.idle_seconds
    )


def serve(
    *,
    model: options.Model = None,
    voice: Annotated[
        str | None, option("VOICE", "Speak, with piper:NAME or a trained voice.", name="--voice")
    ] = None,
    host: Annotated[
        str, option("ADDRESS", "Where to listen. 0.0.0.0 is every network.")
    ] = Settings.host,
    port: Annotated[int, option("N", "0 takes any free port.")] = Settings.port,
    api_key: Annotated[
        str | None, option("KEY", "Ask clients for this key. Or set SONANT_API_KEY.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, option("URL", "Another site whose pages may call. Repeatable.")
    ] = None,
    limits: Limits,
    pause_seconds: options.PauseSeconds = PAUSE_SECONDS,
    selection: options.AudioOptions,
    recognition: options.RecognitionOptions,
) -> None:
    """Serve OpenAI's transcription and speech API, live recognition, and a web page."""
    # Who names only a voice may never transcribe, and should not wait for a large download.
    names_recognizer = model is not None or os.environ.get(MODEL_VARIABLE)
    on_demand = bool(voice) and not names_recognizer and recognition == type(recognition)()
    model = choose_model(model)
    settings = Settings(
        host=host,
        port=port,
        # Not Typer's `envvar`, which ignores an empty variable and would leave the server open.
        api_key=os.environ.get("SONANT_API_KEY") if api_key is None else api_key,
        allow_origins=tuple(allow_origin or ()),
        model_name=_display_name(model),
        voice_name=_display_name(voice or Settings.voice_name),
        pause_seconds=pause_seconds,
        **vars(selection),
        **vars(limits),
    )
    process.keep_freed_memory()
    _log_requests()
    load = partial(recognition.load, model)
    load_voice = None if voice is None else partial(_load_voice, voice)
    server.serve(load, settings, load_voice=load_voice, on_demand=on_demand, report=_report)


def _log_requests() -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("sonant.serve.monitoring")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def _display_name(model: str) -> str:
    """Clients see it, and a path is private."""
    if os.path.isdir(model):  # noqa: PTH112 (never raises)
        return terminal.plain(Path(model).resolve().name)
    return terminal.plain(Path(model).name if is_piper(model) else model)


def _load_voice(name: str) -> "sonant.Voice":
    from sonant.synthesis.loading import load_voice  # The port answers before JAX is loaded.

    return load_voice(name)


def _report(stage: str, url: str) -> None:
    if stage == "ready":
        # A failed request leaves its buffers in a cycle, so collect often. Freezing keeps the
        # collector from scanning JAX's objects again, which would pause every stream.
        gc.freeze()
        gc.set_threshold(5_000)
    terminal.report("note", _NOTES[stage].format(url=url))
