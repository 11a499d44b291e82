import warnings

import pytest

from sonant import cli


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
