"""OpenCV's `dnn` module, on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np

from graphopt.runtimes.session import Mode, Openable, Session, Values


def _library() -> Any:
    import cv2

    return cv2


class OpenCvSession(Session):
    name, module = "opencv", "cv2"
    _noise = r"OpenCV\(\S+\) \S+:\d+: error: \(-?\d+:[^)]*\) |in function '[^']*' ?|> |>$"

    @classmethod
    def prepare(cls) -> None:
        _library()

    @classmethod
    def conformed(cls, result: Any, example: Any) -> Any:
        """Version 4 hands over floats alone, and adds or drops axes of size 1."""
        if isinstance(example, np.ndarray) and result.squeeze().shape == example.squeeze().shape:
            return result.reshape(example.shape).astype(example.dtype)
        return result

    def _open(self, model: Openable, mode: Mode) -> None:
        _library().setNumThreads(self.threads or -1)
        self.inputs, self.outputs = model.interface()
        self._model, self._net = model, self._read(model)
        self._shapes: list[tuple[int, ...]] | None = None

    def _read(self, model: Openable) -> Any:
        by_path = isinstance(model.content, Path)
        source = (
            str(model.content)
            if by_path
            else np.frombuffer(model.whole().SerializeToString(), np.uint8)
        )
        net = _library().dnn.readNetFromONNX(source)
        if net.empty():
            net.setInput(np.zeros(1, np.float32))  # version 5 gives its reason only on first use
        return net

    def _run(self, names: list[str], feeds: Values, seconds: float) -> list[Any]:
        shapes = [feed.shape for feed in feeds.values()]
        if self._shapes not in (None, shapes):
            self._net = self._read(self._model)  # a net keeps the sizes of its first run
        self._shapes = shapes
        for name, feed in feeds.items():
            # Version 4 would take the last of three axes for the colours of a picture.
            self._net.setInput(_library().Mat(feed, wrap_channels=False), name)
        return [np.array(result) for result in self._net.forward(names)]
