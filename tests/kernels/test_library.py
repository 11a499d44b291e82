import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sonant.errors import SonantWarning
from sonant.kernels import describe_ctc, library


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_kernel_is_built_wherever_there_is_a_compiler():
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        pytest.skip("no C++ compiler")
    assert describe_ctc() in [
        f"native ({name})" for name in ("AVX-512", "AVX2", "NEON", "portable")
    ]


def test_the_instruction_set_can_be_capped(built, monkeypatch):
    monkeypatch.setenv("SONANT_INSTRUCTION_SET", built.instruction_sets[-1].swapcase())
    code = "from sonant.kernels import library; print(*library.load().instruction_sets)"
    assert run_python(code) == [built.instruction_sets[-1]]


def test_an_unknown_instruction_set_is_named(built, monkeypatch):
    monkeypatch.setenv("SONANT_INSTRUCTION_SET", "AVX3")
    with pytest.warns(SonantWarning, match=f"AVX3 is ignored.*{built.instruction_sets[-1]}"):
        library.open_library(Path(built.symbols._name), "0.100.0")


def test_describing_the_back_end_does_not_import_jax():
    code = "import sys, sonant.kernels as k; print(k.describe_ctc()); print('jax' in sys.modules)"
    assert run_python(code) == [describe_ctc(), "False"]


def test_without_the_library_the_loss_runs_in_jax():
    description, probability, error = run_python("""
import math, sonant.kernels
from sonant.losses import ctc_loss
sonant.kernels.__path__ = []
print(sonant.kernels.describe_ctc())
print(math.exp(-ctc_loss([[[0.0, 0.0]] * 2], None, [[1]], None)[0]))
try:
    ctc_loss([[[0.0, 0.0]] * 2], None, [[1]], None, backend="native")
except ValueError as error:
    print(error)
""")
    assert description.startswith("pure JAX (the native kernel was not built")
    assert float(probability) == pytest.approx(3 / 4)
    assert error.startswith("backend 'native' cannot run")


def test_a_damaged_library_is_reported(tmp_path):
    path = tmp_path / "damaged.so"
    path.write_text("not a library")
    assert "cannot be loaded" in library.open_library(path, "0.10.0").reason


def test_a_library_newer_than_jaxlib_is_refused(built):
    path = Path(built.symbols._name)
    assert "not 0.9.2" in library.open_library(path, "0.9.2").reason
    assert isinstance(library.open_library(path, "0.100.0.dev1"), library.Library)
