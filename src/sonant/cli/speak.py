"""`sonant speak`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sonant.cli import terminal
from sonant.cli.options import option
from sonant.errors import TextError

_MAX_BYTES = 2**24


def speak(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What to say, or - to read standard input.")
    ],
    model: Annotated[str, option("VOICE", "A voice, or the run that made one.", name="--model")],
    output: Annotated[Path, option("FILE.wav", "Only earlier speech is ever replaced.")],
    speed: Annotated[float, option("X", "From 0.25 to 4.")] = 1.0,
    seed: Annotated[int, option("N", "For the phases of the waveform.")] = 0,
) -> None:
    """Say a text in a voice that `sonant train-voice` made."""
    from sonant.synthesis.speech import as_wav, check_output

    file = check_output(output, "--output")
    text = _standard_input() if text == "-" else text
    from sonant.loading import load_voice

    speech = load_voice(model).speak(text, speed=speed, seed=seed)
    file.write(as_wav(speech))
    print(f"{speech.duration:,.1f} s of speech are in {terminal.plain(output)}")


def _standard_input() -> str:
    content = sys.stdin.buffer.read(_MAX_BYTES)
    if len(content) == _MAX_BYTES:
        raise TextError("The text on standard input is far too long. Speak it in parts.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextError("The text on standard input is not UTF-8. Save it as UTF-8.") from error
