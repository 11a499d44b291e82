"""What the manual's prose names exists: links, pictures, options, recipe keys, files, variables."""

import pkgutil
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer

from sonant import cli

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "sonant"
GROUP = typer.main.get_command(cli.app)
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")


def options_of(command):
    names = (name for each in command.params for name in each.opts + each.secondary_opts)
    return set(filter(OPTION.match, names))


def links(page):
    """The file and the anchor of each link or picture that is not on another site."""
    for token in page.inline("link_open", "image"):
        url = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not url.scheme:
            path = page.path.parent / unquote(url.path) if url.path else page.path
            yield path.resolve(), url.fragment


@pytest.fixture(scope="module")
def code():
    """The text of all that is not the manual."""
    patterns = "src/**/*.py", "src/**/*.cc", "tests/**/conftest.py", "tests/golden/*.py", ".ci/*"
    patterns += "benchmarks/*.py", "examples/*.py", "Makefile", "CMakeLists.txt", "pyproject.toml"
    files = (path for each in patterns for path in ROOT.glob(each) if path.is_file())
    return "\n".join(path.read_text("utf-8") for path in files)


def test_links_lead_somewhere(page, pages):
    def exists(path, anchor):
        is_file = path.exists() and path.is_relative_to(ROOT)
        return is_file and (not anchor or anchor in pages[path].anchors)

    assert [
        f"{path.name}#{anchor}" for path, anchor in links(page) if not exists(path, anchor)
    ] == []


def test_the_readme_lists_every_page_and_every_picture_is_shown(pages):
    readme = ROOT / "README.md"
    assert set(pages) - {path for path, _ in links(pages[readme])} == {readme}
    shown = {path for page in pages.values() for path, _ in links(page)}
    assert set(ROOT.glob("docs/images/*")) <= shown


def test_options_belong_to_their_commands(page, code):
    anywhere = set().union(*map(options_of, [GROUP, *GROUP.commands.values()]))
    for span in page.spans:
        words, named = span.split(), set(OPTION.findall(span))
        if re.match(r"sonant [a-z]", span):
            assert named <= options_of(GROUP.commands[words[1]]) | {"--help"}, span
        elif span.startswith(("--", "sonant --")):
            assert all(f'"{name}"' in code for name in named - anywhere), span
        elif script := re.match(r"python ((benchmarks|examples)/\S+)", span):
            source = (ROOT / script[1]).read_text("utf-8")
            assert all(f'"{name}"' in source for name in named), span


def test_every_command_and_option_is_in_the_manual(pages):
    text = "\n".join(page.text for page in pages.values())
    for name, command in GROUP.commands.items():
        assert f"sonant {name}" in text
        assert options_of(command) - set(OPTION.findall(text)) == set()


def test_recipe_keys_exist(page):
    recipes = [tomllib.loads(path.read_text()) for path in PACKAGE.glob("runs/recipes/*.toml")]
    tables = [item for each in recipes for item in each.items() if isinstance(item[1], dict)]
    keys = {f"{name}.{key}" for name, table in tables for key in table}
    keys.add("adapt.new_head")  # By default it is unset, which TOML cannot write.
    # `model` and `text` are also variables, so they count as tables only after --set.
    alone = "|".join({name for name, _ in tables} - {"model", "text"})
    for span in page.spans:
        named = re.findall(r"--set '?([a-z]\w*\.\w+)=", span)
        named += re.findall(rf"^(?:{alone})\.(?!py$|md$|toml$)\w+$", span)
        assert set(named) <= keys, span


def test_python_names_files_and_variables_exist(page, code):
    for span in page.spans:
        if name := re.match(r"sonant(\.\w+)+", span):
            pkgutil.resolve_name(name[0])
        elif re.fullmatch(r"(\w+/)+\w+\.(py|cc|h)|(src|tests|benchmarks|examples)/[\w/.-]+", span):
            assert (ROOT / span).exists() or (PACKAGE / span).exists(), span
    for variable in re.findall(r"\bSONANT_[A-Z_]+", page.text):
        assert variable in code
