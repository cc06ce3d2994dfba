import pytest

from tests.apps.programs import scaler


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder, with m.onnx, which doubles its input."""
    monkeypatch.chdir(tmp_path)
    scaler(tmp_path / "m.onnx")
    return tmp_path
