"""`sonant speak`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonant.catalog import DEFAULT_VOICE
from sonant.cli import terminal
from sonant.cli.options import option
from sonant.errors import TextError, UsageError
from sonant.files import free_name

if TYPE_CHECKING:
    from sonant.synthesis.voice import Voice

_MAX_BYTES = 2**24
_NOT_UTF_8 = "The text on standard input is not UTF-8. Save it as UTF-8."


def speak(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What to say, or - to read standard input.")
    ],
    model: Annotated[
        str, option("VOICE", "piper:NAME, a Piper .onnx file, or a trained voice.", name="--model")
    ] = DEFAULT_VOICE,
    output: Annotated[
        str | None,
        option(
            "FILE",
            "Its suffix gives the format, and only earlier speech is ever replaced. With -, WAV "
            "streams to standard output. The default is a new speech.wav.",
        ),
    ] = None,
    speed: Annotated[float, option("X", "From 0.25 to 4.")] = 1.0,
    seed: Annotated[int, option("N", "One seed always gives the same samples.")] = 0,
) -> None:
    """Say a text, in a ready voice or in one that `sonant train-voice` made."""
    from sonant.synthesis.loading import load_voice
    from sonant.synthesis.speech import SpeechFile
    from sonant.synthesis.voice import check_options

    check_options(speed, seed)
    if output == "-" and sys.stdout.isatty():
        raise UsageError("--output - writes audio. Pipe it to a player, as in `| ffplay -`.")
    path = free_name(Path("speech"), ".wav") if output is None else Path(output)
    file = None if output == "-" else SpeechFile(path, "--output")
    text = _standard_input() if text == "-" else text
    voice = load_voice(model)
    if file is None:
        _stream(voice, text, speed=speed, seed=seed)
        return
    speech = voice.speak(text, speed=speed, seed=seed)
    file.write(speech)
    print(f"{speech.duration:,.1f} s of speech are in {terminal.plain(path)}")


def _stream(voice: "Voice", text: str, *, speed: float, seed: int) -> None:
    from sonant.audio.encoding import FORMATS, encode_blocks
    from sonant.synthesis.speech import SYNTHETIC

    sentences = voice.speak_sentences(text, speed=speed, seed=seed, warnings=True)
    blocks = (each.samples for each in sentences)
    for part in encode_blocks(blocks, voice.sample_rate, FORMATS["wav"], SYNTHETIC):
        sys.stdout.buffer.write(part)
        sys.stdout.buffer.flush()


def _standard_input() -> str:
    content = sys.stdin.buffer.read(_MAX_BYTES)
    if len(content) == _MAX_BYTES:
        raise TextError("The text on standard input is far too long. Speak it in parts.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextError(_NOT_UTF_8) from error
    if "\0" in text:  # As UTF-16 has, and it would be spelled out letter by letter.
        raise TextError(_NOT_UTF_8)
    return text
