"""`sonant stream`."""

import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import sonant
from sonant.cli import options, process
from sonant.cli.options import input_path, option
from sonant.defaults import PAUSE_SECONDS
from sonant.errors import AudioError, UsageError, warn

if TYPE_CHECKING:
    import numpy as np

_AUDIO_HELP = "A recording, or - for mono 16-bit little-endian PCM on standard input."


def stream(
    audio: Annotated[Path, input_path("AUDIO", _AUDIO_HELP, allow_dash=True)],
    *,
    model: options.Model = None,
    rate: Annotated[int | None, option("HZ", "The sample rate of standard input.")] = None,
    push_ms: Annotated[float, option("N", "The milliseconds of audio in a push.")] = 100,
    pause_seconds: options.PauseSeconds = PAUSE_SECONDS,
    selection: options.AudioOptions,
    recognition: options.RecognitionOptions,
) -> None:
    """Recognise speech as it comes, and print partial and final results as lines of JSON."""
    from sonant.audio import stream_audio
    from sonant.audio.chunks import cut_chunks
    from sonant.audio.options import check_rate
    from sonant.audio.reading import stated_seconds
    from sonant.audio.recording import AudioSelection
    from sonant.signals import StopSignals

    if not 0 < push_ms <= 60_000:
        raise UsageError(f"--push-ms must be above 0 and up to 60,000, not {push_ms:g}.")
    channel, track, *_ = AudioSelection.parse(**vars(selection)).refuse_split(
        "a stream follows one waveform"
    )
    assert channel != "split"
    if is_piped := str(audio) == "-":
        check_rate(rate, "--rate")
        if track is not None or channel not in ("mix", 0):
            given = f"--channels {channel}" if track is None else f"--track {track}"
            raise UsageError(f"{given} is for a file. Standard input is one channel of raw PCM.")
        if sys.stdin is None:
            raise UsageError("Standard input is closed. Pipe PCM into it, or name a file.")
    elif rate is not None:
        raise UsageError("--rate is for PCM on standard input, as -. A file states its own rate.")
    else:
        stated_seconds(audio, track)  # It refuses a bad file before the model is loaded.
    process.keep_freed_memory()
    recognizer = recognition.load(model)
    rate = rate or recognizer.sample_rate
    live = recognizer.stream(sample_rate=rate, pause_seconds=pause_seconds)
    push_samples = max(1, round(rate * push_ms / 1_000))
    if is_piped:
        pushes = _read_standard_input(push_samples)
    else:
        blocks = stream_audio(audio, rate, channels=channel, track=track)
        pushes = (chunk.samples for chunk in cut_chunks(blocks, push_samples))

    # Ctrl-C is how a microphone's stream ends, so the last phrase is still printed.
    with StopSignals((signal.SIGINT,)) as stop:
        for samples in pushes:
            _print_events(live.push(samples))
            if stop():
                break
        _print_events(live.finish())
    if stop():
        raise stop.exception()


def _print_events(events: Iterable["sonant.StreamEvent"]) -> None:
    from sonant.records import to_json

    for event in events:
        print(to_json(event), flush=True)


def _read_standard_input(num_samples: int) -> Iterator["np.ndarray"]:
    import numpy as np

    from sonant.audio.arrays import has_file_header

    data = sys.stdin.buffer.read(max(8, 2 * num_samples))
    if has_file_header(data):
        raise AudioError(
            "Standard input holds an audio file, and not raw PCM. Name the file instead, or pipe "
            "it through: ffmpeg -i - -f s16le -ac 1 -ar 16000 -"
        )
    while data:
        if len(data) % 2:
            warn("Standard input ended in the middle of a sample. Is it 16-bit PCM?")
        yield np.frombuffer(data, "<i2", len(data) // 2)
        data = sys.stdin.buffer.read(2 * num_samples)
