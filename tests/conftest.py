from types import SimpleNamespace

import onnx
import pytest

from graphopt.cli import app
from graphopt.precision.search import Search
from tests.harness import parse

pytest_plugins = ["tests.examining", "tests.rule_coverage", "tests.unlogged_edits"]


@pytest.fixture(autouse=True, scope="session")
def is_slower():
    """No search is timed, since on so small a model noise would choose the forms.

    A test of that guard gets it from here.
    """
    guard = Search._is_slower
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Search, "_is_slower", lambda _: False)
        yield guard


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty repository."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments, expect=0):
        with pytest.raises(SystemExit) as ended:
            app.run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == expect, out + err
        return SimpleNamespace(out=out, err=err, lines=out.splitlines())

    return run


@pytest.fixture
def save(tmp_path):
    """Writes a model, or ONNX text, and gives its name in the scratch folder."""

    def write(model, name="model.onnx", **keywords):
        onnx.save(parse(model) if isinstance(model, str) else model, tmp_path / name, **keywords)
        return name

    return write
