"""Filling a template, with all that it is given escaped."""

import base64
import hashlib
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark
from sonant.text.scoring import align_words

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("sonant.reports", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.globals["align_words"] = align_words
_PAGES.filters["percent"] = lambda share: "–" if share is None else f"{share:.2%}"
_PAGES.filters["share"] = lambda share: "–" if share is None else f"{share:z.0%}"
_PAGES.filters["count"] = "{:,}".format
_PAGES.filters["clock"] = lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{s % 60 // 1:02.0f}"


class Script(NamedTuple):
    """A page's one script, and the hash by which its security policy allows that and no other."""

    code: str
    sha256: str


def read_script(name: str) -> Script:
    code = (resources.files("sonant.reports") / "pages" / name).read_text(encoding="utf-8")
    return Script(code, base64.b64encode(hashlib.sha256(code.encode()).digest()).decode())


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(values).encode(errors="replace").decode()


def check_report(path: Path, title: str) -> OutputFile:
    """Before the work, and so that a slip cannot replace a manifest or another kind of report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    file = OutputFile(path)
    file.check("--report")
    if path.exists() and not starts_with_mark(path, f"<title>{title}<"):
        raise UsageError(f"{path} exists and is not an {title.lower()}. Give --report a new name.")
    return file
