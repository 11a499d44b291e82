"""`sonant models`."""

import json as json_format
from typing import Annotated

import typer

from sonant.catalog import SHORT_NAMES

_MOST_CODES = 25


def models(
    json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the models that have short names, and whether each is downloaded."""
    from sonant.weights.download import cached_model

    downloaded = {name: bool(cached_model(model.hub_id)) for name, model in SHORT_NAMES.items()}
    if json:
        records = [
            {"name": name, **model._asdict(), "downloaded": downloaded[name]}
            for name, model in SHORT_NAMES.items()
        ]
        print(json_format.dumps(records))
        return
    rows = [("Name", "Hub id", "Size", "Licence", "Downloaded", "Languages")]
    for name, model in SHORT_NAMES.items():
        size, is_here = f"{model.size_bytes / 1e9:.1f} GB", "yes" if downloaded[name] else "no"
        codes = model.languages
        listed = " ".join(codes) if len(codes) <= _MOST_CODES else f"{len(codes)}, listed by --json"
        rows.append((name, model.hub_id, size, model.licence, is_here, listed))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
