"""`sonant` gives a type checker the names that it imports lazily for a program."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import sonant


def test_the_typed_names_are_the_public_ones():
    nodes = ast.walk(ast.parse(Path(sonant.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    typed = {each.asname: node.module for node in imports for each in node.names if each.asname}
    assert sorted(typed) == sonant.__all__ == dir(sonant)
    for name, module in typed.items():
        assert getattr(sonant, name) is getattr(importlib.import_module(module), name)


def test_no_import_starts_jaxs_back_end_which_training_must_first_configure():
    script = """
import importlib, pkgutil, jax, sonant
for module in pkgutil.walk_packages(sonant.__path__, "sonant."):
    if not module.name.endswith("__main__") and ".libsonant" not in module.name:
        importlib.import_module(module.name)
        assert not jax._src.xla_bridge.backends_are_initialized(), module.name
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
