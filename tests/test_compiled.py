"""What a command says when the native code is missing or damaged."""

import subprocess
import sys

import pytest

# Each package looks for its library in the given folder alone, once its modules are imported.
COMMAND = """
import sys, sonant.cli, sonant.decode.library, sonant.kernels.library, sonant.runs.build_lm
sonant.decode.__path__ = sonant.kernels.__path__ = [sys.argv.pop(1)]
try:
    sonant.cli.main()
finally:
    if "--help" not in sys.argv:
        assert sonant.decode.library.native() is None
"""


def run(libraries, *arguments):
    command = [sys.executable, "-c", COMMAND, libraries, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if "native" in line]


@pytest.mark.parametrize(
    ("damaged", "fix"),
    [((), "install a C++ compiler"), (("decode", "kernels"), "cannot be loaded")],
)
def test_a_command_works_and_warns_once_for_both_libraries(tmp_path, damaged, fix):
    for name in damaged:
        (tmp_path / f"libsonant_{name}.so").write_text("not a library")
    (text := tmp_path / "text.txt").write_text("a b c\nb c a\n")
    [warning] = run(tmp_path, "lm", text, "--output", tmp_path / "text.arpa")
    assert warning.startswith("warning: Recognition and training are slower")
    assert fix in warning
    assert "\\data\\" in (tmp_path / "text.arpa").read_text()


def test_help_does_not_warn(tmp_path):
    assert run(tmp_path, "lm", "--help") == []
