"""The HTTP and WebSocket server, and its page. It needs the `serve` extra."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sonant.errors import ModelError, UsageError
from sonant.serve.settings import Settings
from sonant.signals import StopSignals

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer
    from sonant.synthesis.voice import Voice

__all__ = ["Settings", "serve"]

_EXTRA = ("fastapi", "python_multipart", "uvicorn", "websockets")


def serve(
    load: Callable[[], "Recognizer"],
    settings: Settings | None = None,
    *,
    load_voice: Callable[[], "Voice"] | None = None,
    report: Callable[[str, str], None] = lambda stage, url: None,
) -> None:
    """Serve a model until SIGTERM or Ctrl-C, and then finish the work in hand.

    Args:
        load: Gives the model. It is called once the port is open, so that a wrong port is
            reported at once, and `/health` answers during a download.
        settings: The address, who may call, and the limits.
        load_voice: Gives a voice for `/v1/audio/speech`. It is called just before `load`.
        report: Told "starting", "ready" and "draining" in turn, with the server's address.

    Raises:
        UsageError: The extra is not installed, or the address cannot be listened on.
        ModelError: `load` gave a voice, or `load_voice` did not.
    """
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise UsageError(f"The server needs {missing[0]}. Run: pip install 'sonant[serve]'")
    from sonant.serve.server import Server

    # Signals are noted only once there is work to finish, and then until it is finished.
    with ExitStack() as signals, Server(settings or Settings()) as server:
        report("starting", server.url)
        voice = load_voice() if load_voice else None
        recognizer = load()
        _check_kinds(recognizer, voice)
        server.warm_up(recognizer, voice)
        stop = signals.enter_context(StopSignals())
        server.open(recognizer, voice)
        report("ready", server.url)
        while server.is_running and not stop():
            time.sleep(0.1)
        report("draining", server.url)


def _check_kinds(recognizer: object, voice: object) -> None:
    """`sonant.load` gives either kind, so the two are easily swapped."""
    from sonant.synthesis.voice import Voice

    if isinstance(recognizer, Voice):
        raise ModelError("`load` gave a voice, which cannot listen. Pass it as `load_voice`.")
    if voice is not None and not isinstance(voice, Voice):
        raise ModelError("`load_voice` gave a model that is not a voice. Pass it as `load`.")
