"""The model card: the README of a model folder."""

import re
from collections.abc import Mapping


def model_card(facts: Mapping[str, str]) -> str:
    """A card for the Hugging Face hub, with a table of `facts`."""
    use = "Run it: `sonant transcribe AUDIO --model FOLDER`"
    return _card("automatic-speech-recognition", "A speech recogniser", use, facts)


def pretrained_card(facts: Mapping[str, str], family: str) -> str:
    """The same, for a model of that family that was pretrained without transcripts."""
    use = "Fine-tune it: `sonant train CORPUS --init FOLDER --out RUN`"
    return _card("feature-extraction", f"A pretrained {family} model", use, facts)


def voice_card(facts: Mapping[str, str]) -> str:
    """The same, for a voice."""
    use = "Run it: `sonant speak TEXT --model FOLDER --output FILE.wav`"
    return _card("text-to-speech", "A synthetic voice", use, facts)


def _card(tag: str, title: str, use: str, facts: Mapping[str, str]) -> str:
    rows = (f"| {name} | {_as_text(value)} |\n" for name, value in facts.items())
    return (
        f"---\nlibrary_name: sonant\npipeline_tag: {tag}\n---\n\n# {title}\n\n"
        f"Made with Sonant. {use}.\n\n| | |\n|---|---|\n" + "".join(rows)
    )


def _as_text(value: str) -> str:
    return re.sub(r"[\\`*_<>&|\[\]]", r"\\\g<0>", " ".join(value.split()))
