"""Print Sonant's dependencies and those of the given extras, for pip to install without Sonant."""

import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def requirements_of(extras: Iterable[str]) -> Iterator[str]:
    for extra in extras:
        for requirement in PROJECT["optional-dependencies"][extra]:
            if requirement.startswith("sonant["):
                yield from requirements_of(requirement.removeprefix("sonant[")[:-1].split(","))
            else:
                yield requirement


print(*PROJECT["dependencies"], *requirements_of(sys.argv[1:]), sep="\n")
