"""The API reference: its examples run, and it leaves out no public name."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {
    "": "api.md",
    "serve": "api.md",
    "nn": "layers.md",
    "models": "layers.md",
    "losses": "losses.md",
    "checks": "api.md",
    "testing": "promise.md",
    "training": "own-model.md",
}
WITH_EXAMPLES = sorted(path.name for path in DOCS.glob("*.md") if ">>>" in path.read_text("utf-8"))


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page):
    options = {"module_relative": False, "encoding": "utf-8", "optionflags": doctest.ELLIPSIS}
    failed, attempted = doctest.testfile(str(DOCS / page), **options)
    assert attempted
    assert not failed


@pytest.mark.parametrize("package", PAGES)
def test_every_public_name_is_on_its_page(package):
    words = set(re.findall(r"\w+", (DOCS / PAGES[package]).read_text("utf-8")))
    assert set(importlib.import_module(f"sonant.{package}".rstrip(".")).__all__) - words == set()
