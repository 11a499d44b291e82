"""From a recipe's file to its tables."""

import re
import tomllib
from pathlib import Path
from typing import Any

from sonant.errors import UsageError

MAX_RECIPE_CHARACTERS = 100_000
MAX_RECIPE_LINE_CHARACTERS = 2_000  # tomllib needs memory by the square of a dotted key's length.


def read_tables(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_RECIPE_CHARACTERS + 1)
        _check_text(path, text)
        # Joining files leaves their byte-order marks at the starts of lines.
        return tomllib.loads(text.replace("\n\N{BYTE ORDER MARK}", "\n"))
    except UnicodeDecodeError as error:
        raise UsageError(f"The recipe {path} is not UTF-8. Save it as UTF-8.") from error
    except RecursionError as error:
        raise UsageError(f"The recipe {path} is nested too deeply. Give a TOML recipe.") from error
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        # Quoted, a line shows what an editor hides, such as a no-break space.
        line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().rpartition("\n")[2]
        raise UsageError(
            f"The recipe {path} is not TOML: {error}. Correct the line {line[:80]!r}."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {path}: {error.strerror}.") from error


def _check_text(path: Path, text: str) -> None:
    if "\0" in text:
        raise UsageError(f"The recipe {path} holds NUL characters. Save it as UTF-8.")
    if len(text) > MAX_RECIPE_CHARACTERS:
        raise UsageError(
            f"The recipe {path} has more than {MAX_RECIPE_CHARACTERS:,} characters. "
            "Give a TOML recipe."
        )
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > MAX_RECIPE_LINE_CHARACTERS:
            raise UsageError(
                f"The recipe {path}, line {number}: longer than {MAX_RECIPE_LINE_CHARACTERS:,} "
                "characters. Put each key on a line of its own."
            )
