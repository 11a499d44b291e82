"""Sharing one model between live streams and files, which run on threads of their own.

Outside a `Scheduler`'s blocks, nothing here has any effect.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from sonant.audio.chunks import Samples

Encode = Callable[[Sequence[Samples]], list[np.ndarray]]
"""The network: from waveforms to the frames of each."""

# Files give way to streams for this long at a time, so that busy streams cannot starve them.
_PATIENCE_SECONDS = 2
# Files fill a batch of streams only up to this share of a whole one, since they delay it.
_SHARED_BATCH = 1 / 3
# A final result that falls due during a batch of partial ones waits for about this long.
_PARTIALS_SECONDS = 0.3


class PartialBudget:
    """Lets partial results take only the time that final ones leave, and at most half of all."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._rest_until, self._seconds_each = clock, clock(), _PARTIALS_SECONDS

    def allowance(self) -> int:
        """How many may be computed now."""
        if self._clock() < self._rest_until:
            return 0
        return max(1, int(_PARTIALS_SECONDS / self._seconds_each))

    @contextmanager
    def spending(self, num_partials: int) -> Iterator[None]:
        """After the work in this block, none is allowed for as long again."""
        began = self._clock()
        yield
        spent = (now := self._clock()) - began
        self._rest_until = max(self._rest_until, now + spent)
        if num_partials:
            self._seconds_each = max(spent / num_partials, 1e-6)


@dataclass(eq=False)
class _Job:
    """A waveform of a file. It is taken while some thread computes its frames."""

    encode: Encode
    samples: Samples
    frames: np.ndarray | None = None
    is_taken: bool = False


class Scheduler:
    """Streams go first. Files go a batch at a time, and short parts join the streams' batches."""

    def __init__(self) -> None:
        self._changed, self._is_live = threading.Condition(), False
        self._jobs: list[_Job] = []

    @contextmanager
    def live(self) -> Iterator[None]:
        """A step of the streams, on one thread at a time."""
        token, self._is_live = _ROLE.set((self, True)), True
        try:
            yield
        finally:
            _ROLE.reset(token)
            with self._changed:
                self._is_live = False
                self._changed.notify_all()

    def adopt_thread(self) -> None:
        """From now on, the calling thread transcribes files."""
        _ROLE.set((self, False))

    def _give_way(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_live, _PATIENCE_SECONDS)

    def _encode_live(self, encode: Encode, own: Sequence[Samples], size: int) -> list[np.ndarray]:
        room = round(_SHARED_BATCH * size) - sum(map(len, own))
        with self._changed:
            guests = _take((job for job in self._jobs if job.encode == encode), room)
        try:
            return self._compute(encode, own, guests)
        except Exception:
            if not guests:
                raise
        return encode(own)  # The fault may be a file's, whose own thread will then meet it.

    def _encode_files(self, encode: Encode, own: Sequence[Samples], size: int) -> list[np.ndarray]:
        jobs = [_Job(encode, samples) for samples in own]
        longest_first = sorted(jobs, key=lambda job: -len(job.samples))
        with self._changed:
            self._jobs += jobs
        try:
            while left := [job for job in longest_first if job.frames is None]:
                self._give_way()
                with self._changed:
                    self._changed.wait_for(lambda: not any(job.is_taken for job in jobs))
                    batch = _take(left, max(size, len(left[0].samples)))
                if batch:
                    self._compute(encode, [], batch)
        finally:
            with self._changed:
                self._jobs = [job for job in self._jobs if job not in jobs]
        return [job.frames for job in jobs if job.frames is not None]

    def _compute(
        self, encode: Encode, own: Sequence[Samples], jobs: list[_Job]
    ) -> list[np.ndarray]:
        """If it fails, the jobs are left to their own threads."""
        try:
            computed = encode([*own, *(job.samples for job in jobs)])
            for job, frames in zip(jobs, computed[len(own) :], strict=True):
                job.frames = frames
            return computed[: len(own)]
        finally:
            with self._changed:
                for job in jobs:
                    job.is_taken = False
                self._changed.notify_all()


# The scheduler of this thread's work, and whether that is live.
_ROLE = ContextVar[tuple[Scheduler, bool] | None]("role", default=None)


def encode_in_turn(encode: Encode, waveforms: Sequence[Samples], size: int) -> list[np.ndarray]:
    """What `encode` gives. A batch of it holds `size` samples."""
    if (role := _ROLE.get()) is None:
        return encode(waveforms)
    scheduler, is_live = role
    return (scheduler._encode_live if is_live else scheduler._encode_files)(encode, waveforms, size)


def give_way() -> None:
    """Work on a file waits here for the streams' step to end."""
    if (role := _ROLE.get()) and not role[1]:
        role[0]._give_way()


def _take(jobs: Iterable[_Job], room: int) -> list[_Job]:
    """Those that are still to do and fit in so many samples."""
    taken = []
    for job in jobs:
        if job.frames is None and not job.is_taken and len(job.samples) <= room:
            job.is_taken, room = True, room - len(job.samples)
            taken.append(job)
    return taken
