"""`sonant models`."""

import json as json_format
from typing import Annotated

import typer

from sonant.catalog import PIPER_PREFIX, SHORT_NAMES, VOICES, piper_path

_MOST_CODES = 25


def models(
    json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the recognisers and voices that have short names, and whether each is downloaded."""
    listed = SHORT_NAMES | VOICES
    if json:
        records = [
            {
                "name": name,
                "kind": "voice" if name in VOICES else "recognizer",
                **model._asdict(),
                "downloaded": _is_downloaded(name),
            }
            for name, model in listed.items()
        ]
        print(json_format.dumps(records))
        return
    rows = [("Name", "Hub id", "Size", "Licence", "Downloaded", "Languages")]
    for name, model in listed.items():
        size, is_here = f"{model.size_bytes / 1e9:.1f} GB", "yes" if _is_downloaded(name) else "no"
        codes = model.languages
        spoken = " ".join(codes) if len(codes) <= _MOST_CODES else f"{len(codes)}, listed by --json"
        rows.append((name, model.hub_id, size, model.licence, is_here, spoken))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _is_downloaded(name: str) -> bool:
    from sonant.weights.download import cached_file, cached_model

    if name in SHORT_NAMES:
        return bool(cached_model(SHORT_NAMES[name].hub_id))
    graph = piper_path(name.removeprefix(PIPER_PREFIX))
    return all(cached_file(VOICES[name].hub_id, f"{graph}{suffix}") for suffix in ("", ".json"))
