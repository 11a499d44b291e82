"""uvicorn in a thread of its own, so that the port answers while the caller loads the model."""

import asyncio
import errno
import ipaddress
import logging
import socket
import threading
from typing import Self

import numpy as np
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

import sonant
from sonant.errors import UsageError, warn
from sonant.serve.app import make_app
from sonant.serve.service import Load, Service
from sonant.serve.settings import Settings
from sonant.serve.sockets import MAX_MESSAGE_BYTES

# Batches with the shapes that audio is padded to on a CPU. Most are one clip, since a family that
# packs clips into rows would compile only its longest row. The others reuse the first one's memory.
_WARM_UP_SECONDS = ((21,), (16,), (11,), (8,), (6,), (3,), (2,), (1,), (1, 1, 1))
# After the drain: the time for the last responses to be read, and for WebSockets to close.
_FLUSH_SECONDS, _CLOSING_SECONDS = 10, 2


class Server:
    """Serves at `url` within a `with` block, and drains at its end. It answers 503 until `open`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._service = settings, Service(settings)
        listener = _listen(settings)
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
            http=_http_with_header_timeout(settings.idle_seconds),
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            # A pong would queue behind the audio of a fast sender. The idle timeout serves instead.
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        self._uvicorn = _DrainingServer(config, self._service)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)

    def __enter__(self) -> Self:
        self._service.warnings.install()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        try:
            self._uvicorn.stopped.wait()
        except KeyboardInterrupt:
            # It would log each request's traceback.
            logging.getLogger("uvicorn.error").disabled = True
            self._uvicorn.force_exit = True
            self._uvicorn.stopped.wait()
            raise
        finally:
            self._service.warnings.uninstall()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def warm_up(self, recognizer: "sonant.Recognizer") -> None:
        """Compile what the first clients would otherwise wait for."""
        rate, rng = recognizer.sample_rate, np.random.default_rng(0)
        stream = recognizer.stream(sample_rate=rate, pause_seconds=self._settings.pause_seconds)
        stream.push(rng.normal(0, 0.1, 3 * rate))
        stream.finish()
        for batch in _WARM_UP_SECONDS:
            recognizer.warm_up([rng.normal(0, 0.1, seconds * rate) for seconds in batch])

    def open(
        self, recognizer: "sonant.Recognizer | Load", voice: "sonant.Voice | None" = None
    ) -> None:
        self._service.open(recognizer, voice)


class _DrainingServer(uvicorn.Server):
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
        while any(self._service.active.values()) and not self.force_exit:
            await asyncio.sleep(0.05)
        # Closing a socket on which audio still arrives resets it, and its last events are lost.
        for _ in range(round(_CLOSING_SECONDS / 0.05)):
            is_socket = (not hasattr(each, "cycle") for each in self.server_state.connections)
            if self.force_exit or not any(is_socket):
                break
            await asyncio.sleep(0.05)
        await super().shutdown(sockets)


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.host.strip("[]"), settings.port
    try:
        # For a name with both kinds of address, IPv4: that is what 127.0.0.1 reaches.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        match getattr(error, "errno", None):
            case errno.EADDRINUSE:
                cause = f"Port {port} is in use. Choose another with --port, or 0 for any."
            case errno.EACCES:
                cause = f"This user may not listen on port {port}. Choose a --port above 1023."
            case _:
                cause = f"--host {host} is not an address of this machine. Try 127.0.0.1."
        raise UsageError(cause) from error
    # Connections inherit these. Without the first, a small event would wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing waits for what was written to be read, which a stalled client never does.
        milliseconds = min(round(2_000 * settings.idle_seconds) + 5_000, 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def _http_with_header_timeout(idle_seconds: float) -> type[H11Protocol]:
    """uvicorn's HTTP protocol, with the timeout that it lacks: on sending a request's headers."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._timer = self.loop.call_later(idle_seconds, self._check, None)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def _check(self, answered_before: object) -> None:
            if self.transport.get_protocol() is not self:  # It has become a WebSocket.
                return
            if self.cycle is answered_before:
                self.transport.close()
            else:
                answered = self.cycle if self.cycle and self.cycle.response_complete else None
                self._timer = self.loop.call_later(idle_seconds, self._check, answered)

    return Protocol
