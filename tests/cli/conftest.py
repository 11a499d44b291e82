import shutil
import warnings
from pathlib import Path

import pytest

from sonant import cli

STORED = Path(__file__).parents[1] / "store" / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


@pytest.fixture
def sonant(monkeypatch, capsys):
    """Run a command in this process. Returns its status, output lines and message lines."""
    monkeypatch.setattr("os.environ", dict(cli.os.environ))
    monkeypatch.setattr("sonant.cli.process.keep_freed_memory", lambda: None)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["sonant", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            cli.main()
        out, err = capsys.readouterr()
        return exit.value.code, out.splitlines(), err.splitlines()

    return run


@pytest.fixture
def hypothesis(sonant, tmp_path, monkeypatch):
    """The stored model's text of `a.opus`, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLIP, "a.opus")
    return sonant("transcribe", "a.opus", "--model", STORED)[1][0]
