"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from docs import make_paddle_operators
from graphopt.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PYTHON = shlex.quote(sys.executable)
EXAMPLE = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@each_page([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_examples(page, command, tmp_path):
    shutil.copytree(ROOT / "sample_models", tmp_path / "sample_models")
    names = {}
    for kind, text in EXAMPLE.findall(page.read_text()):
        if kind == "python":
            exec(text, names)
        for line in re.findall(r"^\$ (.*)", text, re.MULTILINE):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "graphopt"
            arguments = [sys.executable if each == "python" else each for each in arguments]
            arguments = [each.replace("python ", f"{PYTHON} ", 1) for each in arguments]
            command(*arguments, expect=int(line.partition("# exits ")[2] or 0))


@each_page(PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_table_of_paddle_operators_is_current():
    page = make_paddle_operators.PAGE.read_text()
    assert make_paddle_operators.with_operators(page) == page
    assert not [name for name in make_paddle_operators.CONVERTERS if f"`{name}`" not in page]


def test_ci_runs_the_readmes_test_command():
    (line,) = re.findall(r"^.*pytest.*$", PAGES[0].read_text(), re.MULTILINE)
    assert line in (ROOT / ".ci" / "run").read_text().splitlines()


def test_each_flag_of_optimize_is_described():
    from typer.main import get_command

    flags = {each.opts[0] for each in get_command(app.build_app()).commands["optimize"].params}
    described = (ROOT / "docs" / "commands.md").read_text().replace("--no-", "--")
    assert not [flag for flag in flags - {"models"} if flag not in described]
