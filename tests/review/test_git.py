"""The hooks and the diff driver, under the real git and pre-commit."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest

from tests.harness import ops

ROOT = Path(__file__).parents[2]
CLEAN = "g (float[3] x) => (float[3] y) <float[3] bias = {1, 2, 3}> { y = Add(x, bias) }"

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="git is not installed")


@pytest.fixture
def shell(tmp_path, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.org\n")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | {
        "PATH": os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"])),
        "GIT_CONFIG_GLOBAL": str(home / "gitconfig"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "PRE_COMMIT_HOME": str(home / "pre-commit"),
    }

    def run(line, expect=0):
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    run("git init")
    return run


@pytest.fixture
def install(shell, tmp_path, tmp_path_factory):
    """Uses the published hooks with the installed command, so that nothing is downloaded."""

    def hook(name):
        hooks = tmp_path_factory.mktemp("hooks")
        shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
        shell(f'cd "{hooks}" && git init && git add . && git commit -m hooks && git tag v1')
        chosen = f"{{id: {name}, language: system}}"
        config = f"repos: [{{repo: '{hooks}', rev: v1, hooks: [{chosen}]}}]"
        (tmp_path / ".pre-commit-config.yaml").write_text(config)
        shell(f'"{sys.executable}" -m pre_commit install')

    return hook


def test_a_nan_is_stopped_and_a_clean_model_is_committed(shell, install, save):
    install("graphopt-check")
    save(CLEAN.replace("2, 3}", "nan, 3}"), "my model.ONNX")
    assert "non-finite-weight" in shell("git add . && git commit -m model", expect=1)
    save(CLEAN, "my model.ONNX")
    assert "Passed" in shell("git add . && git commit -m model")
    assert "my model.ONNX" in shell("git ls-tree HEAD")


def test_the_optimizer_rewrites_and_fails_once(shell, install, save, tmp_path):
    install("graphopt-optimize")
    save(CLEAN.replace("y = Add(x,", "a = Identity(x) y = Add(a,"))
    assert "modified by this hook" in shell("git add . && git commit -m model", expect=1)
    assert ops(onnx.load(tmp_path / "model.onnx")) == ["Add"]
    assert "Passed" in shell("git add . && git commit -m model")


def test_git_diff_shows_a_changed_node_with_the_documented_lines(shell, save):
    page = (ROOT / "docs" / "reviewing.md").read_text()
    for line in re.findall(r"^(?:git config diff|echo .*gitattributes).*", page, re.MULTILINE):
        shell(line)
    save(CLEAN)
    shell("git add . && git commit -m model")
    save(CLEAN.replace("Add", "Mul"))
    changed = [line for line in shell("git diff").splitlines() if re.match(r"[-+] ", line)]
    assert changed == ["-  y: float[3] = Add(x, bias)", "+  y: float[3] = Mul(x, bias)"]
