"""The part of `record` and `run` that lives in the application's own processes.

graphopt is not installed there. So this package needs only Python 3.8 and numpy, imports its own
modules relatively, and loads them once the application has imported onnxruntime.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

PLAN = "GRAPHOPT_HOOK"  # the variable that says, in JSON, what the hook is to do
_START = os.path.join(os.path.dirname(os.path.abspath(__file__)), "start")
_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"


def with_hook(environment: Mapping[str, str], plan: str) -> dict[str, str]:
    """An environment in which every Python loads the hook."""
    paths = environment.get("PYTHONPATH")
    if not paths:
        paths = _START
    elif paths.split(os.pathsep)[0] != _START:
        paths = _START + os.pathsep + paths
    return {**environment, "PYTHONPATH": paths, PLAN: plan}


def install() -> None:
    plan = os.environ.get(PLAN)
    if plan:
        _after_import(_SESSIONS, functools.partial(_patch_onnxruntime, plan))
        _after_import("subprocess", functools.partial(_follow_children, plan))


def _patch_onnxruntime(text: str, module: Any) -> None:
    import json

    plan = json.loads(text)
    if "replacements" in plan:
        from .swapping import swap_sessions

        swap_sessions(module, plan)
    else:
        from .watching import watch_sessions

        watch_sessions(module, plan["notes"])


def _follow_children(plan: str, subprocess: Any) -> None:
    """A child gets the hook even if the application gives it an environment of its own."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_with_hook(*arguments: Any, **keywords: Any) -> None:
        given = keywords.get("env")
        if given is not None:
            own = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
            keywords["env"] = with_hook(own, own.get(PLAN, plan))
        start(*arguments, **keywords)

    subprocess.Popen.__init__ = start_with_hook


def _after_import(name: str, patch: Callable[[Any], None]) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, patch))


class _Finder:
    """Lets the other finders find one module, and patches it as soon as it has run."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name, self.patch = name, patch
        self.loader: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self.loader, spec.loader = spec.loader, self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: Any) -> Any:
        return self.loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.patch(module)
