"""Opens a replacement wherever the application asks for its original."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from . import notes, origins
from .digests import identify_file

_WAYS_TO_RUN = (
    "run",
    "run_async",
    "run_with_iobinding",
    "run_with_ort_values",
    "run_with_ortvaluevector",
)


def swap_sessions(module: Any, plan: dict[str, Any]) -> None:
    origins.watch_options(module)
    swapper, lock = _Swapper(plan), threading.RLock()
    # Unlike `__init__`, this is also called when a session gets other providers.
    create = module.InferenceSession._create_inference_session

    @functools.wraps(create)
    def create_swapped(session: Any, *arguments: Any, **keywords: Any) -> None:
        # Options with a folder for weights are changed for a while, and threads may share them.
        has_folder = origins.weights_folder(session._sess_options_initial)
        with lock if has_folder else contextlib.nullcontext():
            swapper.open(session, lambda: create(session, *arguments, **keywords))

    module.InferenceSession._create_inference_session = create_swapped
    if plan["judging"]:
        for name in _WAYS_TO_RUN:
            if hasattr(module.Session, name):
                setattr(module.Session, name, swapper.noting_use(getattr(module.Session, name)))


class _Swapper:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.notes: str = plan["notes"]
        self.replacements: dict[str, str | None] = plan["replacements"]
        self.sources: list[str] = plan["sources"]
        self.judging: bool = plan["judging"]

    def open(self, session: Any, create: Callable[[], None]) -> None:
        label = origins.label_of(session)
        try:
            digest = self._digest(session)
        except (origins.Unsupported, OSError) as cause:
            create()
            self._warn(f"{label} runs as it is: {cause}")
            return
        replacement = self.replacements[digest]
        if replacement is None:
            create()
            return
        try:
            _create_from(replacement, session, create)
        except Exception as error:
            create()  # If the fault is the application's, it gets its usual exception from this.
            cause_text = f"onnxruntime refused {replacement!r}: {str(error)!r}"
            notes.leave(self.notes, "refused", cause_text)
            self._warn(f"{label} runs as it is: {cause_text}")
        else:
            notes.leave(self.notes, "opened", digest)
            session._graphopt_unused = digest

    def _digest(self, session: Any) -> str:
        """Of a model that the plan knows."""
        digest, path = origins.identify(session).digest, origins.path_of(session)
        if digest not in self.replacements:
            if path in self.sources:
                raise origins.Unsupported("it has changed since it was recorded")
            raise origins.Unsupported("it was not recorded, or has changed since")
        saved = getattr(session._sess_options_initial, "optimized_model_filepath", "")
        if saved and self.replacements[digest]:
            raise origins.Unsupported(f"onnxruntime would save its replacement as {saved!r}")
        return digest

    def noting_use(self, run: Any) -> Any:
        @functools.wraps(run)
        def run_noted(session: Any, *arguments: Any, **keywords: Any) -> Any:
            digest = vars(session).pop("_graphopt_unused", None)
            if digest:
                notes.leave(self.notes, "ran", digest)
            return run(session, *arguments, **keywords)

        return run_noted

    def _warn(self, text: str) -> None:
        if notes.leave(self.notes, "warning", text) and not self.judging:
            with contextlib.suppress(OSError):
                os.write(2, f"graphopt: warning: {text}\n".encode(errors="backslashreplace"))


def _create_from(path: str, session: Any, create: Callable[[], None]) -> None:
    """The session keeps the original's path, since libraries find their other files by it."""
    options = session._sess_options_initial
    folder = origins.weights_folder(options)
    # Or onnxruntime would look for the replacement's weights in the original's folder.
    is_redirected = folder and identify_file(path).weights
    original, session._model_path = session._model_path, path
    try:
        if is_redirected:
            options.add_session_config_entry(origins.WEIGHTS_FOLDER, os.path.dirname(path))
        create()
    finally:
        session._model_path = original
        if is_redirected:
            options.add_session_config_entry(origins.WEIGHTS_FOLDER, folder)
