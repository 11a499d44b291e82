"""SIGTERM and Ctrl-C as a request to stop in good order."""

import signal
import threading
from typing import Any, Self


class StopSignals:
    """Within a `with` block, a signal is only noted. Ctrl-C after that acts at once.

    Outside the main thread, Python delivers no signals, and this does nothing.
    """

    def __init__(self, numbers: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM)) -> None:
        self._numbers = numbers
        self.received: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in self._numbers:
                self._before[number] = signal.signal(number, self._note) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def __call__(self) -> bool:
        return self.received is not None

    def exception(self) -> BaseException:
        """What ends the program as the signal would have, once the work is safe."""
        interrupted = self.received == signal.SIGINT
        return KeyboardInterrupt() if interrupted else SystemExit(128 + signal.SIGTERM)

    def _note(self, number: int, _: object) -> None:
        self.received = number
        # A scheduler may send SIGTERM again through a wrapper, and follows it with SIGKILL anyway.
        signal.signal(signal.SIGINT, self._before[signal.SIGINT])
