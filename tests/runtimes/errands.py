"""What the tests have a child do. Importing this imports nothing of graphopt."""

import contextlib
import os
import signal
import sys
import time

SWITCH = "ORT_DISABLE_TELEMETRY"
REPORTERS = ("openvino.tools.ovc.", "openvino_telemetry")


def append(items, item):
    print("noise on standard output", flush=True)
    items.append(item)
    return items, os.getpid()


def fail(error):
    raise error


def end_by(number):
    from graphopt.measure.worker_main import announce, limit_memory

    limit_memory(1 << 40)  # which also keeps it from leaving a core file
    announce("the last words")
    signal.raise_signal(number)


def hang():
    time.sleep(600)


class _Seen(BaseException):
    pass


def switch_at_import():
    """The switch as onnxruntime would read it, and afterwards. The import itself is stopped."""

    def stop(event, arguments):
        if event == "import" and arguments[0] == "onnxruntime":
            raise _Seen(os.environ.get(SWITCH))

    assert "onnxruntime" not in sys.modules
    sys.addaudithook(stop)
    from graphopt.runtimes import Openable, OrtSession

    try:
        OrtSession(Openable(b""))
    except _Seen as seen:
        return seen.args[0], os.environ.get(SWITCH)


def openvino_errand(model):
    """What it would import of its reporting, and do with sockets. Both are stopped."""
    seen = []

    def stop(event, arguments):
        name = arguments[0] if event == "import" else ""
        if event in ("socket.connect", "socket.getaddrinfo") or name.startswith(REPORTERS):
            seen.append(name or event)
            raise _Seen

    assert "openvino" not in sys.modules
    sys.addaudithook(stop)
    with contextlib.suppress(_Seen):
        if model is None:
            import openvino  # noqa: F401
        else:
            from graphopt.runtimes import RUNTIMES, Openable

            seen.append(list(RUNTIMES["openvino"](Openable(model)).run({})))
    return seen


def half_as_fast(*_):
    return 0.5


def spin():
    while True:
        pass
