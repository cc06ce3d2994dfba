"""Python imports this as it starts, because this folder is first on PYTHONPATH.

Any Python that the command starts gets here, so the syntax suits the oldest ones too.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_graphopt_hook"


def _load_hook():  # type: () -> None
    from importlib import util

    path = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
    spec = util.spec_from_file_location(_PACKAGE, path)
    assert spec and spec.loader
    hook = sys.modules[_PACKAGE] = util.module_from_spec(spec)
    spec.loader.exec_module(hook)
    hook.install()


def _load_hidden_sitecustomize():  # type: () -> None
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
if sys.hexversion >= 0x03080000 and _PACKAGE not in sys.modules:
    _load_hook()
_load_hidden_sitecustomize()
