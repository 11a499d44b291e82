"""`sonant vad`."""

from pathlib import Path
from typing import Annotated

import typer

from sonant.cli import options, terminal
from sonant.cli.options import input_path
from sonant.cli.transcribe import find_recordings
from sonant.errors import AudioError


def vad(
    audio: Annotated[list[Path], input_path("AUDIO...", "Recordings, or folders of them.")],
    *,
    selection: options.AudioOptions,
) -> None:
    """Find where recordings hold speech, and print a line of JSON for each."""
    from sonant.recognition.vad import detect_speech
    from sonant.records import to_json

    selected = selection.parse()
    recordings, has_failed = find_recordings(audio)
    with terminal.progress_bar() as progress:
        for done, (path, _) in enumerate(recordings):
            progress("Detecting speech", done, len(recordings))
            try:
                print(to_json(detect_speech(path, **selected)), flush=True)
            except AudioError as error:
                terminal.report("error", error)
                has_failed = True
    raise typer.Exit(int(has_failed))
