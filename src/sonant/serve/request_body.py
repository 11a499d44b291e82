"""Limits on the size and speed of a request's body, and cancelling work on a disconnect."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from sonant.serve.errors import HTTPError

T = TypeVar("T")

# Less than this in the idle time counts as a stall, so that a trickle cannot hold a slot.
_PROGRESS_BYTES = 1_024


def limit_body(request: Request, *, max_mb: float, fix: str) -> Request:
    """The same request, whose body raises an `HTTPError` if it is too large or stalls."""
    too_large = HTTPError(
        "request_too_large", f"The request is larger than the limit of {max_mb:,g} MB. {fix}"
    )
    if int(request.headers.get("content-length", 0)) > max_mb * 1e6:
        raise too_large
    idle_seconds = request.app.state.service.settings.idle_seconds
    now = asyncio.get_running_loop().time
    num_bytes, mark, deadline = 0, 0, now() + idle_seconds

    async def receive() -> Message:
        nonlocal num_bytes, mark, deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            cause = f"The upload stalled for {idle_seconds:g} s. Send it again."
            raise HTTPError("idle_timeout", cause) from None
        num_bytes += len(message.get("body", b""))
        if num_bytes > max_mb * 1e6:  # A chunked body states no length.
            raise too_large
        if num_bytes >= mark + _PROGRESS_BYTES:
            mark, deadline = num_bytes, now() + idle_seconds
        return message

    return Request(request.scope, receive)


async def cancel_on_disconnect(request: Request, work: Awaitable[T]) -> T:
    """Do some work for a request whose body has been read, and cancel it if the client leaves."""
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()
        await asyncio.wait([task])
