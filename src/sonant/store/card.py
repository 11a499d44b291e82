"""The README of a model folder."""

import re
from collections.abc import Mapping


def model_card(facts: Mapping[str, str]) -> str:
    """A card for the Hugging Face hub, with a table of `facts`."""
    rows = (f"| {name} | {_as_text(value)} |\n" for name, value in facts.items())
    return (
        "---\nlibrary_name: sonant\npipeline_tag: automatic-speech-recognition\n---\n\n"
        "# A CTC speech recogniser\n\n"
        "Made with Sonant. Run it: `sonant transcribe AUDIO --model FOLDER`.\n\n"
        "| | |\n|---|---|\n" + "".join(rows)
    )


def _as_text(value: str) -> str:
    return re.sub(r"[\\`*_<>&|\[\]]", r"\\\g<0>", " ".join(value.split()))
