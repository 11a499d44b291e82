"""`sonant` gives a type checker the names that it imports lazily for a program."""

import ast
import importlib
from pathlib import Path

import sonant


def test_the_typed_names_are_the_public_ones():
    nodes = ast.walk(ast.parse(Path(sonant.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    typed = {each.asname: node.module for node in imports for each in node.names if each.asname}
    assert sorted(typed) == sonant.__all__ == dir(sonant)
    for name, module in typed.items():
        assert getattr(sonant, name) is getattr(importlib.import_module(module), name)
