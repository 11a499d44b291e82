import json
from pathlib import Path

import pytest

import sonant

DEMO = Path(__file__).parents[2] / "examples" / "demo-corpus"


@pytest.fixture(scope="session")
def rows():
    """The synthetic demo corpus, which has no problem."""
    rows = map(json.loads, (DEMO / "test.jsonl").read_text().splitlines())
    return [row | {"audio": str(DEMO / row["audio"])} for row in rows]


@pytest.fixture(scope="session")
def speech(rows):
    """Two seconds of it at 16 kHz, with a peak of a half."""
    samples = sonant.read_audio(max(rows, key=lambda row: row["duration"])["audio"], 16_000)
    return 0.5 * samples[:32_000] / abs(samples[:32_000]).max()


@pytest.fixture
def manifest(tmp_path):
    def write(rows, name="corpus.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write
