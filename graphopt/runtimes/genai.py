"""onnxruntime-genai, which runs a decoder's folder and keeps its cache."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from graphopt.ir.tensor import Array
from graphopt.runtimes.session import Refused

_SETTINGS = {"intra_op_num_threads": 1, "log_severity_level": 4}


class Genai:
    """For a worker, whose environment it changes. It runs on one thread, and raises Refused."""

    name = "onnxruntime-genai"
    config_name = "genai_config.json"

    def __init__(self, folder: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as library

        library.disable_telemetry_events()
        self._library = library
        with _refusing():
            config = library.Config(str(folder))
            config.overlay(json.dumps({"model": {"decoder": {"session_options": _SETTINGS}}}))
            self._model = library.Model(config)

    @staticmethod
    def is_installed() -> bool:
        return find_spec("onnxruntime_genai") is not None

    def start(self, length: int) -> None:
        """Begins a text of at most so many tokens."""
        with _refusing():
            settings = self._library.GeneratorParams(self._model)
            settings.set_search_options(max_length=length)
            self._generator = self._library.Generator(self._model, settings)

    def append(self, tokens: Sequence[int]) -> Array:
        """Gives the logits of the next token."""
        with _refusing():
            self._generator.append_tokens(list(tokens))
            return np.array(self._generator.get_output("logits")[0, -1])


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it raises classes of every kind
        raise Refused(" ".join(str(error).split())) from error
