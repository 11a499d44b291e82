"""Graceful shutdown on SIGTERM and Ctrl-C."""

import signal
import threading
from typing import Any, Self


class StopSignals:
    """Within a `with` block, a signal only sets a flag. A Ctrl-C after that stops at once.

    Calling the object reads the flag. Outside the main thread, Python delivers no signals, so
    the flag is never set.
    """

    def __init__(self, numbers: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM)) -> None:
        self._numbers = numbers
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in self._numbers:
                self._previous[number] = signal.signal(number, self._handle) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        return self.received is not None

    def exception(self) -> BaseException:
        """The exception that ends the program as the signal would have. Raise it after saving."""
        interrupted = self.received == signal.SIGINT
        return KeyboardInterrupt() if interrupted else SystemExit(128 + signal.SIGTERM)

    def _handle(self, number: int, _: object) -> None:
        self.received = number
        # A scheduler may send SIGTERM again through a wrapper, and follows it with SIGKILL anyway.
        signal.signal(signal.SIGINT, self._previous[signal.SIGINT])
