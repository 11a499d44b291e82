"""`sonant stream`."""

import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonant.cli import options, process
from sonant.defaults import DEFAULT_MODEL, PAUSE_SECONDS
from sonant.errors import AudioError, UsageError, warn

if TYPE_CHECKING:
    import numpy as np


def stream(
    audio: Annotated[
        Path,
        typer.Argument(
            metavar="AUDIO",
            help="A recording, or - for mono 16-bit little-endian PCM on standard input.",
            readable=False,
            allow_dash=True,
        ),
    ],
    model: options.Model = DEFAULT_MODEL,
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="The sample rate of standard input.")
    ] = None,
    push_ms: Annotated[
        float, typer.Option(metavar="N", help="The milliseconds of audio in a push.")
    ] = 100,
    pause_seconds: options.PauseSeconds = PAUSE_SECONDS,
    channels: options.Channels = "mix",
    track: options.Track = None,
    batch_seconds: options.BatchSeconds = None,
    precision: options.Precision = "float32",
    lm: options.Lm = None,
    beam: options.Beam = None,
    hotword: options.Hotword = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    unknown_penalty: options.UnknownPenalty = None,
) -> None:
    """Recognise speech as it comes, and print partial and final results as lines of JSON."""
    from sonant.audio import stream_audio
    from sonant.audio.limits import check_rate
    from sonant.audio.reading import stated_seconds
    from sonant.audio.recording import Selection
    from sonant.records import to_json
    from sonant.signals import StopSignals

    if not 0 < push_ms <= 60_000:
        raise UsageError(f"--push-ms must be above 0 and up to 60,000, not {push_ms:g}.")
    channel, chosen = Selection.of(channels, track).unsplit("a stream follows one waveform")
    assert channel != "split"
    if is_piped := str(audio) == "-":
        check_rate(rate, "--rate")
        if chosen is not None or channel not in ("mix", 0):
            option = f"--channels {channel}" if chosen is None else f"--track {chosen}"
            raise UsageError(f"{option} is for a file. Standard input is one channel of raw PCM.")
        if sys.stdin is None:
            raise UsageError("Standard input is closed. Pipe PCM into it, or name a file.")
    elif rate is not None:
        raise UsageError("--rate is for PCM on standard input, as -. A file states its own rate.")
    else:
        stated_seconds(audio, chosen)  # It refuses a bad file before the model is loaded.
    process.keep_freed_memory()
    from sonant.audio.chunks import cut_chunks
    from sonant.loading import load_recognizer

    recognizer = load_recognizer(
        model,
        precision=precision,
        batch_seconds=batch_seconds,
        lm=lm,
        beam=beam,
        hotwords=hotword or (),
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        unknown_penalty=unknown_penalty,
    )
    rate = rate or recognizer.sample_rate
    live = recognizer.stream(sample_rate=rate, pause_seconds=pause_seconds)
    size = max(1, round(rate * push_ms / 1_000))
    pushes = (
        _piped(size)
        if is_piped
        else (
            chunk.samples
            for chunk in cut_chunks(stream_audio(audio, rate, channels=channel, track=chosen), size)
        )
    )

    def show(events: Iterable[object]) -> None:
        for event in events:
            print(to_json(event), flush=True)

    # Ctrl-C is how a microphone's stream ends, so the open phrase is still given.
    with StopSignals((signal.SIGINT,)) as stop:
        for samples in pushes:
            show(live.push(samples))
            if stop():
                break
        show(live.finish())
    if stop():
        raise stop.exception()


def _piped(size: int) -> Iterator["np.ndarray"]:
    import numpy as np

    from sonant.audio.arrays import starts_a_file

    data = sys.stdin.buffer.read(max(8, 2 * size))
    if starts_a_file(data):
        raise AudioError(
            "Standard input holds an audio file, and not raw PCM. Name the file instead, or pipe "
            "it through: ffmpeg -i - -f s16le -ac 1 -ar 16000 -"
        )
    while data:
        if len(data) % 2:
            warn("Standard input ended in the middle of a sample. Is it 16-bit PCM?")
        yield np.frombuffer(data, "<i2", len(data) // 2)
        data = sys.stdin.buffer.read(2 * size)
