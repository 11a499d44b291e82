"""Access control. It looks only at headers, so the body of a rejected request is never stored."""

import base64
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonant.serve.errors import HTTPError
from sonant.serve.settings import Settings

# A browser's WebSocket can set no header but its subprotocols, and a URL ends up in logs.
_KEY_PROTOCOL, _OPENAI_KEY_PROTOCOL = "bearer.", "openai-insecure-api-key."
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class OriginMiddleware:
    """Rejects cross-site requests and DNS rebinding, and adds the security headers."""

    def __init__(self, app: ASGIApp, settings: Settings, is_loopback: bool) -> None:
        self._app, self._origins, self._is_loopback = app, settings.origins, is_loopback
        self._names = {"localhost", settings.host.lower(), *map(_host_name, self._origins)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        error = self._check(Headers(scope=scope))
        await (error.response() if error else self._app)(scope, receive, send_with_headers)

    def _check(self, headers: Headers) -> HTTPError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A site can point its own name at 127.0.0.1, and its pages then count as the same origin.
        if self._is_loopback and host and not self._is_own_host(_host_name(f"//{host}")):
            return HTTPError(
                "forbidden_host",
                f"This server does not answer to {host}. Call it as localhost or, behind a proxy, "
                "start it with --allow-origin and the proxy's address.",
            )
        allowed = {f"http://{host}", f"https://{host}", *self._origins}
        if origin and origin not in allowed and "*" not in allowed:
            return HTTPError(
                "forbidden_origin",
                f"Pages from {origin} may not call this server. Start it with --allow-origin.",
            )
        return None

    def _is_own_host(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names or name.endswith(".localhost")
        return True


class APIKeyMiddleware:
    """Requires the API key on every path under `/v1`, and for `/metrics`."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, key.encode()
        self._protocol = _KEY_PROTOCOL.encode() + base64.urlsafe_b64encode(self._key).rstrip(b"=")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(("/v1", "/metrics")) and not self._has_key(scope):
            message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
            await HTTPError("invalid_api_key", message).response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return hmac.compare_digest(key.strip().encode(), self._key)
        # Only the first counts, or one handshake could try many keys.
        prefixes = _KEY_PROTOCOL, _OPENAI_KEY_PROTOCOL
        offer = next((x for x in scope.get("subprotocols", ()) if x.startswith(prefixes)), "")
        if offer.startswith(_OPENAI_KEY_PROTOCOL):
            return hmac.compare_digest(offer.removeprefix(_OPENAI_KEY_PROTOCOL).encode(), self._key)
        return hmac.compare_digest(offer.encode(), self._protocol)


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
