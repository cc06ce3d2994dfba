"""Installed as users install it, graphopt works outside its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"


def call(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_optimizes_a_model(tmp_path, way):
    source, site, pip = tmp_path / "source", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "graphopt", source / "graphopt", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        call(*pip, "wheel", *OFFLINE, "-w", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org"
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            call(*git, *step)
        package = f"git+{source.as_uri()}"
    call(*pip, "install", *OFFLINE, "--target", site, package)

    def files(root):
        return {
            path.relative_to(root) for path in root.glob("graphopt/**/*.*") if path.suffix != ".pyc"
        }

    assert files(site) == files(source)
    model = shutil.copy(ROOT / "sample_models" / "convnet.onnx", tmp_path)
    environment = os.environ | {"PYTHONPATH": str(site)}
    call(
        site / "bin" / "graphopt",
        "optimize",
        model,
        "--require-verified",
        env=environment,
        cwd=tmp_path,
    )
    assert (tmp_path / "convnet.opt.onnx").exists()
