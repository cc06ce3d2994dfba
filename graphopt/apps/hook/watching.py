"""Records the models that sessions are made from. A fault here never reaches the application."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from . import notes, origins
from .arrays import as_feeds, input_types
from .calls import watch_calls, wrap
from .digests import Identity
from .sampling import Sampler

COPY = "copy"  # the folder for a model whose own file may not last
MODEL = "model.onnx"
_CHEAP_TO_COPY = 32 * 2**20


class _Model:
    """All sessions of one model in this process."""

    def __init__(self, folder: str, label: str) -> None:
        self.folder, self.label = folder, label
        self.is_sampled = True
        self.forget()

    def forget(self) -> None:
        """A forked child counts and draws for itself."""
        self.lock = threading.RLock()
        self.sampler: Sampler | None = None

    def begin(self, given: Any, types: dict[str, str]) -> Any:
        if not self.is_sampled:
            return None
        try:
            with self.lock:
                if self.sampler is None:
                    self.sampler = Sampler(self.folder)
                return self.sampler.begin(as_feeds(given, types))
        except (origins.Unsupported, OSError) as error:
            self.is_sampled = False
            self._complain(error)
        except Exception as error:  # as for inputs that onnxruntime is about to refuse
            self._complain(error)
        return None

    def end(self, begun: Any, outputs: Callable[[], dict[str, Any]], seconds: float) -> None:
        try:
            with self.lock:
                if self.sampler is not None:
                    self.sampler.count(seconds)
                    if begun is not None:
                        self.sampler.end(begun, outputs)
        except Exception as error:
            self.is_sampled = False
            self._complain(error)

    def flush(self) -> None:
        try:
            with self.lock:
                if self.sampler is not None:
                    self.sampler.flush()
        except OSError as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        text = f"calls of {self.label} were not kept: {error}"
        notes.leave(os.path.dirname(self.folder), "warning", text)


def watch_sessions(module: Any, folder: str) -> None:
    origins.watch_options(module)
    models: dict[str, _Model] = {}

    def create(original: Any, session: Any, *arguments: Any, **keywords: Any) -> None:
        original(session, *arguments, **keywords)
        if "_graphopt" in vars(session):
            return  # it has only been given other providers
        label = origins.label_of(session)
        try:
            digest = _register(session, folder)
        except Exception as error:
            notes.leave(folder, "warning", f"{label} was not recorded: {error}")
            return
        model = models.setdefault(digest, _Model(os.path.join(folder, digest), label))
        outputs = [each.name for each in session._outputs_meta]
        session._graphopt = model, input_types(session), outputs

    def for_each_model(action: Callable[[_Model], None]) -> None:
        for model in list(models.values()):
            action(model)

    wrap(module.InferenceSession, "_create_inference_session", create)
    watch_calls(module)
    atexit.register(for_each_model, _Model.flush)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: for_each_model(_Model.forget))


def _register(session: Any, notes_folder: str) -> str:
    identity, path = origins.identify(session), origins.path_of(session)
    folder = os.path.join(notes_folder, identity.digest)
    os.makedirs(folder, exist_ok=True)
    notes.leave(folder, "source", json.dumps(path))
    notes.leave(folder, "version", getattr(sys.modules["onnxruntime"], "__version__", ""))
    if not os.path.exists(os.path.join(folder, COPY)) and _may_vanish(path, identity):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _copy(session, identity, os.path.join(scratch, COPY))
            try:
                os.rename(os.path.join(scratch, COPY), os.path.join(folder, COPY))
            except OSError:
                if not os.path.exists(os.path.join(folder, COPY)):  # or another process was first
                    raise
    return identity.digest


def _may_vanish(path: str | None, identity: Identity) -> bool:
    """Copies of files that are still there when the application ends are dropped then."""
    if path is None or path.startswith(tempfile.gettempdir() + os.sep):
        return True
    return sum(map(os.path.getsize, [path, *identity.weights.values()])) <= _CHEAP_TO_COPY


def _copy(session: Any, identity: Identity, folder: str) -> None:
    os.mkdir(folder)
    if session._model_path:
        shutil.copyfile(session._model_path, os.path.join(folder, MODEL))
    else:
        with open(os.path.join(folder, MODEL), "wb") as file:
            file.write(session._model_bytes)
    for location, path in identity.weights.items():
        target = os.path.normpath(os.path.join(folder, location))
        if not target.startswith(folder + os.sep):
            raise origins.Unsupported(f"its weights file {location!r} is outside its folder")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(path, target)
