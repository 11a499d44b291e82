"""Reading a request's body within limits, and noticing that its client has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from sonant.serve.refusals import Refusal

T = TypeVar("T")

# Less than this in the idle time counts as a stall, so that a trickle cannot hold a slot.
_PROGRESS_BYTES = 1_024


def limited(request: Request, max_mb: float, idle_seconds: float, fix: str) -> Request:
    """The same request, whose body raises a `Refusal` once it is too large, or stalls."""
    too_large = Refusal(
        "request_too_large", f"The request is larger than the limit of {max_mb:,g} MB. {fix}"
    )
    if int(request.headers.get("content-length", 0)) > max_mb * 1e6:
        raise too_large
    now = asyncio.get_running_loop().time
    num_bytes, mark, deadline = 0, 0, now() + idle_seconds

    async def receive() -> Message:
        nonlocal num_bytes, mark, deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            cause = f"The upload stalled for {idle_seconds:g} s. Send it again."
            raise Refusal("idle_timeout", cause) from None
        num_bytes += len(message.get("body", b""))
        if num_bytes > max_mb * 1e6:  # A chunked body states no length.
            raise too_large
        if num_bytes >= mark + _PROGRESS_BYTES:
            mark, deadline = num_bytes, now() + idle_seconds
        return message

    return Request(request.scope, receive)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Do some work for a request whose body has been read, and cancel it if the client leaves."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
