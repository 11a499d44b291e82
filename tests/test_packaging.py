"""The lock file follows pyproject.toml, and the extras follow JAX's."""

import importlib.metadata
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
LINES = (ROOT / "requirements.lock").read_text().splitlines()


@pytest.mark.parametrize("python", ["3.11", "3.12"])
def test_the_lock_file_pins_each_dependency_within_its_bounds(python):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    pins = {}
    for pin in (Requirement(line) for line in LINES if not line.startswith("#")):
        [exact] = pin.specifier
        assert exact.operator == "==" and not pin.url
        if not pin.marker or pin.marker.evaluate(environment):
            pins[pin.name] = exact.version
    command = [sys.executable, ROOT / ".ci/requirements.py", "slow-tests"]
    wanted = subprocess.check_output(command, text=True).splitlines()
    assert {*PROJECT["dependencies"], *EXTRAS["serve"], "pytest", "kenlm"} <= set(wanted)
    for each in map(Requirement, wanted):
        name = canonicalize_name(each.name)
        assert name in pins and pins[name] in each.specifier, "Run: make lock"


@pytest.mark.parametrize("extra", ["cuda", "cuda13", "tpu"])
def test_the_extra_of_an_accelerator_is_one_that_jax_has(extra):
    # Installers only warn of an unknown extra, and the user would get a JAX for the CPU.
    [jax] = map(Requirement, EXTRAS[extra])
    offered = importlib.metadata.metadata(jax.name).get_all("Provides-Extra")
    assert jax.extras and jax.extras <= set(offered)
