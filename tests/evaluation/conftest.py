import json
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write lines, or objects as JSON lines, to a file in a new working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, *rows):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return name

    return write
