"""graphopt optimizes ONNX and PaddlePaddle models, and verifies the result.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphopt.errors import GraphoptError
    from graphopt.pipeline import Report, Result, optimize

__version__ = "0.1.0"
__all__ = ["GraphoptError", "Report", "Result", "optimize"]

# Imported on first use, so that `import graphopt` stays quick.
_HOMES = {
    "GraphoptError": "errors",
    "Report": "pipeline",
    "Result": "pipeline",
    "optimize": "pipeline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'graphopt' has no attribute {name!r}")
        return getattr(import_module(f"graphopt.{_HOMES[name]}"), name)
