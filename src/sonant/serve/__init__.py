"""The HTTP and WebSocket server, and its page. It needs the `serve` extra."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec

import sonant
from sonant.errors import ModelError, UsageError
from sonant.serve.settings import Settings
from sonant.signals import StopSignals

__all__ = ["Settings", "serve"]

_EXTRA = ("fastapi", "prometheus_client", "python_multipart", "uvicorn", "websockets")


def serve(
    load: Callable[[], "sonant.Recognizer"],
    settings: Settings | None = None,
    *,
    load_voice: Callable[[], "sonant.Voice"] | None = None,
    on_demand: bool = False,
    report: Callable[[str, str], None] = lambda stage, url: None,
) -> None:
    """Serve a model until SIGTERM or Ctrl-C, and then finish the active requests.

    Args:
        load: Gives the model. It is called once the port is open, so that a wrong port is
            reported at once, and `/health` answers during a download.
        settings: The address, who may call, and the limits.
        load_voice: Gives a voice for `/v1/audio/speech`. It is called just before `load`.
        on_demand: Call `load` only when a request first needs the model. That request waits.
        report: Called with "starting", "ready" and "draining" in turn, with the server's address.

    Raises:
        UsageError: The extra is not installed, or the address cannot be listened on.
        ModelError: `load` gave a voice, or `load_voice` did not.
    """
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise UsageError(f"The server needs {missing[0]}. Run: pip install 'sonant[serve]'")
    from sonant.serve.server import Server

    # Until the server is ready, a signal stops it at once. From then on it drains first.
    with ExitStack() as signals, Server(settings or Settings()) as server:
        report("starting", server.url)

        def ready_recognizer() -> "sonant.Recognizer":
            recognizer = _checked_recognizer(load())
            server.warm_up(recognizer)
            return recognizer

        voice = _ready_voice(load_voice()) if load_voice else None
        recognizer = ready_recognizer if on_demand else ready_recognizer()
        stop = signals.enter_context(StopSignals())
        server.open(recognizer, voice)
        report("ready", server.url)
        while server.is_running and not stop():
            time.sleep(0.1)
        report("draining", server.url)


def _checked_recognizer(recognizer: "sonant.Recognizer") -> "sonant.Recognizer":
    """`sonant.load` gives either kind, so the two are easily swapped."""
    if isinstance(recognizer, sonant.Voice):
        raise ModelError("`load` gave a voice, which cannot transcribe. Pass it as `load_voice`.")
    return recognizer


def _ready_voice(voice: "sonant.Voice") -> "sonant.Voice":
    if not isinstance(voice, sonant.Voice):
        raise ModelError("`load_voice` gave a model that is not a voice. Pass it as `load`.")
    # One word compiles it, and shows whether eSpeak NG has its language. A voice without one has
    # letters that make a word, in whatever script.
    letters = [symbol for symbol in voice.symbols.symbols if symbol.isalnum()]
    list(voice.speak_sentences("hello" if voice.symbols.language else "".join(letters[:3])))
    return voice
