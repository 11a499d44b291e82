"""What all report pages share: the check of the file that `--report` names, and the templates."""

import base64
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark
from sonant.text.scoring import align_words

if TYPE_CHECKING:
    import jinja2


def check_report(path: Path, title: str) -> OutputFile:
    """Refuse, before the work starts, a name that would replace anything but such a report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    file = OutputFile(path)
    file.check("--report")
    if path.exists() and not starts_with_mark(path, f"<title>{title}<"):
        raise UsageError(f"{path} exists and is not an {title.lower()}. Give --report a new name.")
    return file


def render(template: str, **values: Any) -> str:
    """Fill a template of `pages/`, with every value escaped."""
    return _templates().get_template(template).render(values).encode(errors="replace").decode()


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # A command that writes no report starts sooner without it.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sonant.reports", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["align_words"] = align_words
    templates.filters.update(
        percent=lambda share: "–" if share is None else f"{share:.2%}",
        whole_percent=lambda share: "–" if share is None else f"{share:z.0%}",
        count="{:,}".format,
        clock=lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{s % 60 // 1:02.0f}",
    )
    return templates
