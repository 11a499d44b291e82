"""Filling a template, with all that it is given escaped."""

from typing import Any

import jinja2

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
_PAGES.filters["count"] = "{:,}".format


def render(template: str, **values: Any) -> str:
    return _PAGES.get_template(template).render(values).encode(errors="replace").decode()
