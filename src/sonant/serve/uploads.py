"""Transcribing uploaded files, so that a short one never waits for a long one."""

import asyncio
import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from sonant.audio import read_utterance
from sonant.audio.reading import stated_seconds
from sonant.audio.recording import Selection
from sonant.errors import AudioError
from sonant.recognition.long_audio import WHOLE_SECONDS
from sonant.records import Transcript, Utterance
from sonant.serve.refusals import Refusal
from sonant.serve.worker import Worker

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer

_MAX_CLIPS = 16
_MEDIUM_SECONDS = 600


class _Upload(NamedTuple):
    utterance: Utterance
    is_split: bool
    dropped: threading.Event


class _Dropped(Exception):
    """Nobody is waiting for the batch any more."""


class Uploads:
    """Three queues, each with a thread: clips in batches, and two of longer files one by one."""

    def __init__(self, recognizer: "Recognizer", max_seconds: float) -> None:
        self._recognizer, self._max_seconds = recognizer, max_seconds
        self._clips = Worker(self._transcribe, _MAX_CLIPS)
        self._medium, self._long = Worker(self._transcribe, 1), Worker(self._transcribe, 1)
        # Measuring hours of audio can take many seconds, so it is kept out of the shared threads.
        self._measuring = ThreadPoolExecutor(2, "sonant-measuring")

    async def transcribe(self, path: Path, *, name: str, selection: Selection) -> Transcript:
        """The words of a file that the client calls `name`. Cancelling the call ends the work."""
        # The margin lets a file that the measuring missed still show that it is too long.
        utterance = selection.apply(Utterance(name, path, offset=0, duration=self._max_seconds + 1))
        upload = _Upload(utterance, selection.channels == "split", threading.Event())
        try:
            transcript = await (await self._choose_worker(utterance)).do(upload)
        except AudioError as error:
            raise Refusal("invalid_audio", str(error).replace(str(path), name), "file") from error
        finally:
            upload.dropped.set()
        if transcript.duration > self._max_seconds:
            raise self._too_long(name)
        return transcript

    async def _choose_worker(self, utterance: Utterance) -> Worker[_Upload, Transcript]:
        limit, run = self._max_seconds, asyncio.get_running_loop().run_in_executor
        if (await run(None, stated_seconds, utterance.audio, utterance.track) or 0) > limit:
            raise self._too_long(utterance.id)
        lanes = (WHOLE_SECONDS, self._clips), (_MEDIUM_SECONDS, self._medium), (limit, self._long)
        for seconds, worker in lanes:
            threads = self._measuring if worker is self._long else None
            if not await run(threads, self._outlasts, utterance, min(seconds, limit)):
                return worker
            if seconds >= limit:
                break
        raise self._too_long(utterance.id)

    def _outlasts(self, utterance: Utterance, seconds: float) -> bool:
        """By reading there, since a header may be wrong or state no length."""
        try:
            probe = replace(utterance, offset=seconds, duration=0.01)
            return len(read_utterance(probe, self._recognizer.sample_rate)) > 0
        except AudioError:  # It ends sooner, or has a fault that transcribing will report.
            return False

    def _transcribe(self, uploads: Sequence[_Upload]) -> Iterator[Transcript | Exception]:
        def check_wanted(stage: str, done: int, total: int) -> None:
            if all(upload.dropped.is_set() for upload in uploads):
                raise _Dropped

        num_done, transcribe = 0, partial(self._recognizer.transcribe_all, progress=check_wanted)
        try:
            for is_split, group in itertools.groupby(uploads, attrgetter("is_split")):
                batch = [upload.utterance for upload in group]
                for result in (
                    transcribe(batch, channels="split") if is_split else transcribe(batch)
                ):
                    yield result
                    num_done += 1
        except Exception as error:
            if len(uploads) == 1:
                yield error
            else:  # Only the file that caused it should fail.
                for upload in uploads[num_done:]:
                    yield from self._transcribe([upload])

    def _too_long(self, name: str) -> Refusal:
        return Refusal(
            "audio_too_long",
            f"{name} lasts longer than the limit of {self._max_seconds:,g} s. Split it, or start "
            "the server with a higher --max-upload-seconds.",
            "file",
        )
