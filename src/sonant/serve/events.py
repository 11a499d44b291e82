"""Responses that are server-sent events."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, suppress
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sonant.serve.errors import HTTPError
from sonant.serve.request_body import cancel_on_disconnect

Events = AsyncGenerator[dict[str, Any]]


async def respond_with_events(
    request: Request, events: Events, resources: AsyncExitStack
) -> Response:
    """The response takes over the request's `resources`, and frees them when it ends.

    A fault before the first event is raised, so that it has an HTTP status.
    """
    resources.push_async_callback(events.aclose)
    first = await cancel_on_disconnect(request, anext(events))
    return _EventStream(request, first, events, resources.pop_all())


class _EventStream(Response):
    def __init__(
        self, request: Request, first: dict[str, Any], rest: Events, resources: AsyncExitStack
    ) -> None:
        self._request, self._first, self._rest, self._resources = request, first, rest, resources
        self._idle_seconds = request.app.state.service.settings.idle_seconds
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resources:
            with suppress(ClientDisconnect):
                await cancel_on_disconnect(self._request, self._send_all(send))

    async def _send_all(self, send: Send) -> None:
        async def send_event(event: dict[str, Any]) -> None:
            body = b"data: %b\n\n" % msgspec.json.encode(event)
            try:
                async with asyncio.timeout(self._idle_seconds):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            except TimeoutError:
                raise ClientDisconnect from None

        # The second keeps nginx from holding events back.
        headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            await send_event(self._first)
            async for event in self._rest:
                await send_event(event)
        except ClientDisconnect:
            raise
        except HTTPError as error:
            await send_event({"type": "error", **error.body()})
        except Exception:
            logging.getLogger(__name__).exception("A response failed.")
            await send_event({"type": "error", **HTTPError.internal().body()})
        await send({"type": "http.response.body"})
