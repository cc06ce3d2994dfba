"""Finds out which model a session is made from."""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any

from .digests import Identity, identify_bytes, identify_file

WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_WEIGHT_SETTERS = (
    "add_initializer",
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
)
_options_with_weights: weakref.WeakSet[Any] = weakref.WeakSet()


class Unsupported(Exception):
    """The session has to be left alone. The message says why."""


def watch_options(module: Any) -> None:
    """Options can't be asked whether they hold weights, so this notes the ones that get some."""

    def noting(setter: Any) -> Any:
        @functools.wraps(setter)
        def set_weights(options: Any, *arguments: Any, **keywords: Any) -> Any:
            _options_with_weights.add(options)
            return setter(options, *arguments, **keywords)

        return set_weights

    for name in _WEIGHT_SETTERS:
        if hasattr(module.C.SessionOptions, name):
            setattr(module.C.SessionOptions, name, noting(getattr(module.C.SessionOptions, name)))


def path_of(session: Any) -> str | None:
    return os.path.abspath(session._model_path) if session._model_path else None


def label_of(session: Any) -> str:
    path = path_of(session)
    return repr(path) if path else "a model that was given as bytes"


def identify(session: Any) -> Identity:
    """Raises Unsupported, or OSError if a file can't be read."""
    options, path = session._sess_options_initial, path_of(session)
    if options is not None and options in _options_with_weights:
        raise Unsupported("it gets weights through its session's options")
    if path is None:
        start = session._model_bytes[:8]
    elif os.path.exists(path) and not os.path.isfile(path):
        raise Unsupported("it is not a regular file")
    else:
        with open(path, "rb") as file:
            start = file.read(8)
    if start[4:] == b"ORTM":
        raise Unsupported("it is in the ORT format, not ONNX")
    folder = weights_folder(options)
    if path is None:
        return identify_bytes(session._model_bytes, [folder])
    identity = identify_file(path)
    if identity.weights and folder and not os.path.samefile(folder, os.path.dirname(path)):
        raise Unsupported("its session's options name another folder for its weights")
    return identity


def weights_folder(options: Any) -> str:
    try:
        return str(options.get_session_config_entry(WEIGHTS_FOLDER)) if options else ""
    except RuntimeError:  # it is not set
        return ""
