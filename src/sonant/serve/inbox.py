"""The PCM that a stream has received, and has yet to hear."""

import asyncio

import numpy as np
from numpy.typing import NDArray

# Two minutes at 16 kHz. Beyond it the socket is left unread, which holds the sender back.
MAX_BYTES = 4 * 2**20
# Samples are resampled on the event loop, so they are handed on a little at a time.
_TAKEN_BYTES = 2**15


class Inbox:
    """Between one task that puts and one that takes. A sample may be split between two puts."""

    def __init__(self) -> None:
        self._bytes, self._is_closed = bytearray(), False
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()

    async def put(self, data: bytes) -> None:
        """Add the bytes at once, and return when there is room for more."""
        self._bytes += data
        self._filled.set()
        while len(self._bytes) >= MAX_BYTES:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self) -> None:
        self._is_closed = True
        self._filled.set()

    async def take(self) -> NDArray[np.int16] | None:
        """The next samples, or None after the last."""
        while len(self._bytes) < 2:
            if self._is_closed:
                return None
            self._filled.clear()
            await self._filled.wait()
        size = min(len(self._bytes) // 2 * 2, _TAKEN_BYTES)
        samples = np.frombuffer(self._bytes[:size], "<i2")
        del self._bytes[:size]
        self._emptied.set()
        return samples
