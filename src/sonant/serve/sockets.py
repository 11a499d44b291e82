"""The listening socket, and the timeouts that uvicorn lacks."""

import asyncio
import errno
import socket

from uvicorn.protocols.http.h11_impl import H11Protocol

from sonant.errors import UsageError
from sonant.serve.settings import Settings


def listen(settings: Settings) -> socket.socket:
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
    # Connections inherit these. Without the first, a small event would wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing waits for what was written to be read, which a stalled client never does.
        milliseconds = min(round(2_000 * settings.idle_seconds) + 5_000, 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def impatient_http(idle_seconds: float) -> type[H11Protocol]:
    """uvicorn's HTTP, closing a connection that never gets to the end of a request's headers."""

    class Impatient(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._watch = self.loop.call_later(idle_seconds, self._check, None)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watch.cancel()
            super().connection_lost(exc)

        def _check(self, answered_before: object) -> None:
            if self.transport.get_protocol() is not self:  # It has become a WebSocket.
                return
            if self.cycle is answered_before:
                self.transport.close()
            else:
                answered = self.cycle if self.cycle and self.cycle.response_complete else None
                self._watch = self.loop.call_later(idle_seconds, self._check, answered)

    return Impatient
