import json

import pytest

from graphopt.cli import settings

SPARE = "g (float[2] x, float spare) => (float[2] y) { a = Identity(x) y = Relu(a) }"


@pytest.fixture
def settle(tmp_path):
    def write(text, encoding="utf-8", newline="\n"):
        content = f"[tool.graphopt]\nruntime = false\n{text}\n"
        (tmp_path / "pyproject.toml").write_text(content, encoding, newline=newline)

    return write


def test_settings_apply_and_flags_win(command, save, settle):
    model = save(SPARE)
    settle('strict = true\nmax-size = 100000\nformat = "json"')
    assert json.loads(command("check", model, expect=1).out)[0]["code"] == "unused-input"
    command("check", model, "--no-strict")
    settle('max_opset = 13\nforbid-op = ["Relu"]')
    told = command("check", model, expect=1).out
    assert "max-opset" in told and "forbidden-op" in told
    command("check", model, "--max-opset", 18, "--forbid-op", "Loop")


def test_optimize_and_check_agree(command, save, settle):
    model = save(SPARE)
    settle("verify = false")
    command("optimize", model, "--dry-run", "--fail-on-change", expect=1)
    command("check", model, "--optimized", expect=1)
    settle("verify = false\npasses = []")
    command("optimize", model, "--dry-run", "--fail-on-change")
    command("check", model, "--optimized")


def test_a_flag_wins_over_a_setting_of_another_name(command, save, settle):
    settle('require-verified = true\nskip = ["simplify"]')
    assert "simplify:" in command("optimize", save(SPARE), "--no-verify", "--passes=simplify").out


def test_found_from_a_subfolder_as_windows_saves_it(command, save, settle, tmp_path, monkeypatch):
    settle("strict = true", "utf-8-sig", "\r\n")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "pyproject.toml").write_text("[project]\nname = 'inner'\n")
    monkeypatch.chdir(tmp_path / "inner")
    command("check", f"../{save(SPARE)}", expect=1)
    (tmp_path / "inner" / ".git").mkdir()
    command("check", f"../{save(SPARE)}", "--no-runtime")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("strcit = true", "strcit"),
        ('strict = "yes"', "true or false"),
        ("max-opset = true", "whole number"),
        ("max-opset = 0", "at least 1"),
        ('format = "xml"', "text, json, github"),
        ('forbid-op = "If"', "list of strings"),
        ("skip = [1]", "list of strings"),
        ("format-version = 2\nnovelty = 1", "upgrade"),
        ("strict = ", "invalid TOML"),
    ],
)
def test_bad_settings(command, save, settle, text, cause):
    settle(text)
    for name in ("check", "optimize"):
        told = command(name, save(SPARE), expect=2).err
        assert "pyproject.toml" in told and cause in told
    command("show", save(SPARE))


def test_floors_may_be_a_list_and_name_a_function_beside_the_settings(command, tmp_path):
    text = '[tool.graphopt]\nkeep = ["a=cosine:0.9", "b=own.py:near:0.5"]\nkeep-output = "a"'
    (tmp_path / "pyproject.toml").write_text(text)
    found = settings.defaults("optimize", ["--trust-settings"])
    assert found == {
        "keep": ["a=cosine:0.9", f"b={tmp_path}/own.py:near:0.5"],
        "keep_output": ["a"],
    }
