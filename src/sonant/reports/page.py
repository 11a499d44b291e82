"""What all report pages share: the check of the file that `--report` names, and the templates."""

import base64
import functools
import hashlib
import shlex
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonant.errors import UsageError
from sonant.files import OutputFile, starts_with_mark
from sonant.formats.fields import is_right_to_left, one_line
from sonant.records import describe_place
from sonant.text.scoring import align_words

if TYPE_CHECKING:
    import jinja2

_MAX_WARNINGS = 20


def check_report(path: Path, title: str) -> OutputFile:
    """Refuse, before the work starts, a name that would replace anything but such a report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes the name of an .html file, not {path}.")
    file = OutputFile(path)
    file.check("--report")
    if path.exists() and not starts_with_mark(path, f"<title>{title}<"):
        kind = f"{'an' if title[0] in 'AEIOU' else 'a'} {title.lower()}"
        raise UsageError(f"{path} exists and is not {kind}. Give --report a new name.")
    return file


def render(
    template: str,
    *,
    sounds: Mapping[str, str | None] | None = None,
    script: str | None = None,
    **values: Any,
) -> str:
    """Fill a template of `pages/`, with every value escaped.

    Args:
        sounds: What the player can play, as `data:` URLs in the order of the page.
        script: A file of `pages/` that adds to the player's.
    """
    sounds, pages = sounds or {}, resources.files("sonant.reports") / "pages"
    names = filter(None, ["player.js", script]) if any(sounds.values()) else ()
    code = "\n".join((pages / name).read_text("utf-8") for name in names)
    values |= {
        "sounds": sounds,
        "sound_numbers": {key: number for number, key in enumerate(sounds)},
        "script": code,
        # The page's security policy allows this script, and no other.
        "script_hash": base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    }
    return _templates().get_template(template).render(values).encode(errors="replace").decode()


def describe_options(*options: Mapping[str, object]) -> str:
    """Those that are set, as on a command line. A later value replaces an earlier one."""
    given = {name: x for each in options for name, x in each.items() if x not in (None, (), [])}
    words = []
    for name, value in given.items():
        name = {"hotwords": "hotword"}.get(name, name).replace("_", "-")
        for each in value if isinstance(value, list | tuple) else [value]:
            is_flag = isinstance(each, bool)
            words += [f"--{'no-' * (not each)}{name}"] if is_flag else [f"--{name}", str(each)]
    return shlex.join(words) or "The defaults"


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
    templates.globals.update(align_words=align_words, max_warnings=_MAX_WARNINGS)
    templates.filters.update(
        percent=lambda share: "–" if share is None else f"{share:.2%}",
        whole_percent=lambda share: "–" if share is None else f"{share:z.0%}",
        direction=lambda text: "rtl" if is_right_to_left(text) else "ltr",
        one_line=one_line,
        place=lambda each: describe_place(each.audio, each.offset),
        count="{:,}".format,
        clock=lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{s % 60 // 1:02.0f}",
    )
    return templates
