"""uvicorn in a thread of its own, so that the port answers while the caller loads the model."""

import asyncio
import ipaddress
import logging
import socket
import threading
from typing import TYPE_CHECKING, Self

import numpy as np
import uvicorn

from sonant.errors import warn
from sonant.serve import inbox
from sonant.serve.app import make_app
from sonant.serve.service import Service
from sonant.serve.settings import Settings
from sonant.serve.sockets import impatient_http, listen
from sonant.serve.texts import warm_up_voice

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer
    from sonant.synthesis.voice import Voice

# One length for each shape that uploads are padded to on a CPU. The first three make a batch.
_WARM_UPLOAD_SECONDS = (1, 1, 1, 2, 3, 6, 11, 21)
# After the drain: for the last answers to be read, and for streams to close in good order.
_FLUSH_SECONDS, _CLOSING_SECONDS = 10, 2


class Server:
    """Answers within a `with` block, and drains at its end. It gives 503 until `open`.

    Attributes:
        url: With the port that was taken.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._service = settings, Service(settings)
        listener = listen(settings)
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not is_loopback and not settings.api_key:
            warn(
                f"Anyone who can reach {self.url} can use this server. "
                "Set SONANT_API_KEY, or leave out --host."
            )
        config = uvicorn.Config(
            make_app(self._service, is_loopback),
            loop="asyncio",
            http=impatient_http(settings.idle_seconds),
            ws="websockets-sansio",
            ws_max_size=inbox.MAX_BYTES,
            # A pong would queue behind the audio of a fast sender. The idle time does their job.
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        self._uvicorn = _Draining(config, self._service)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)

    def __enter__(self) -> Self:
        self._service.warnings.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        try:
            self._uvicorn.stopped.wait()
        except KeyboardInterrupt:
            logging.getLogger("uvicorn.error").disabled = True  # A traceback for each request.
            self._uvicorn.force_exit = True
            self._uvicorn.stopped.wait()
            raise
        finally:
            self._service.warnings.stop()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def warm_up(self, recognizer: "Recognizer", voice: "Voice | None" = None) -> None:
        """Compile what the first clients would otherwise wait for."""
        rate, rng = recognizer.sample_rate, np.random.default_rng(0)
        clips = [rng.normal(0, 0.1, seconds * rate) for seconds in _WARM_UPLOAD_SECONDS]
        stream = recognizer.stream(sample_rate=rate, pause_seconds=self._settings.pause_seconds)
        stream.push(np.concatenate(clips[:3]))
        stream.finish()
        recognizer.log_probs(clips, sample_rate=rate)
        recognizer.transcribe(clips[0], sample_rate=rate)
        if voice is not None:
            warm_up_voice(voice)

    def open(self, recognizer: "Recognizer", voice: "Voice | None" = None) -> None:
        self._service.open(recognizer, voice)


class _Draining(uvicorn.Server):
    """uvicorn would close the port and every WebSocket at once. This finishes their work first."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service, self.stopped = service, threading.Event()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            super().run(sockets)
        finally:
            self.stopped.set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.draining.set()
        while any(self._service.counts.values()) and not self.force_exit:
            await asyncio.sleep(0.05)
        # Closing a socket on which audio still arrives resets it, and its last events are lost.
        for _ in range(round(_CLOSING_SECONDS / 0.05)):
            is_socket = (not hasattr(each, "cycle") for each in self.server_state.connections)
            if self.force_exit or not any(is_socket):
                break
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)
