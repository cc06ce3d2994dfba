import os
import signal
import sys
import time

import pytest

from graphopt.errors import GraphoptError
from graphopt.measure.worker import Died, TimedOut, Worker
from graphopt.measure.worker_main import BrokeDown
from graphopt.runtimes import Refused
from tests.runtimes import errands


@pytest.fixture
def worker():
    with Worker() as started:
        process = started.start()
        yield started
    assert process.popen.poll() is not None


def test_calls_share_what_the_worker_holds(worker):
    large = bytes(1 << 20)  # more than a pipe takes
    first, second = worker.hold(list, "a"), worker.hold(list, "z")
    assert first.call(errands.append, "b")[0] == ["a", "b"]
    assert second.call(list) == ["z"]
    items, process = first.call(errands.append, large)
    assert items == ["a", "b", large]
    assert process != os.getpid()


@pytest.mark.parametrize(
    ("raised", "kind", "words", "out_of_resources"),
    [
        (GraphoptError("bad input"), GraphoptError, "^bad input$", None),
        (Refused("too slow", out_of_resources=True), Refused, "^too slow$", True),
        (MemoryError(), Refused, "too much memory", True),
        (KeyError("a bug"), BrokeDown, "KeyError.*a bug", None),
    ],
)
def test_an_error_reaches_the_caller_and_costs_no_process(
    worker, raised, kind, words, out_of_resources
):
    process = worker.call(os.getpid)
    with pytest.raises(kind, match=words) as caught:
        worker.call(errands.fail, raised)
    assert getattr(caught.value, "out_of_resources", None) == out_of_resources
    assert worker.call(os.getpid) == process


def test_an_error_in_making_the_held_object_answers_each_call(worker):
    held = worker.hold(errands.fail, GraphoptError("bad input"))
    for _ in range(2):
        with pytest.raises(GraphoptError, match="bad input"):
            held.call(len)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("name", "crashed"), [("SIGSEGV", True), ("SIGKILL", False)])
def test_a_death_tells_what_ran_and_whether_it_crashed(worker, name, crashed):
    held = worker.hold(list, "a")
    with pytest.raises(Died) as caught:
        worker.call(errands.end_by, getattr(signal, name))
    assert (caught.value.during, caught.value.crashed) == ("the last words", crashed)
    assert held.call(list) == ["a"]


@pytest.mark.parametrize(
    ("code", "crashed"),
    [
        (0xC0000005, True),  # Windows: an access violation
        (0xC0000094, True),  # a division by zero
        (0xC0000409, True),  # abort
        (0xC0000017, False),  # no memory
        (0xC000013A, False),  # Ctrl-C
        (1, False),  # killed, on Windows
        (0, False),
        (-8, True),
        (-15, False),
    ],
)
def test_which_exit_codes_are_crashes(code, crashed):
    assert Died("", code).crashed == crashed


def test_a_silent_worker_does_not_hold_up_the_caller(worker):
    with pytest.raises(TimedOut):
        worker.call(errands.hang, seconds=0.05)
    assert worker.call(abs, -1) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs limits")
def test_no_call_may_take_more_memory_than_there_is(worker):
    import resource

    assert 0 < worker.call(resource.getrlimit, resource.RLIMIT_DATA)[0] < 1 << 50


def test_a_limit_counts_work_and_not_waiting(worker):
    worker.call(abs, 0)
    assert worker.call(time.sleep, 0.6, seconds=0.3) is None
    with pytest.raises(TimedOut):
        worker.call(errands.spin, seconds=0.3)
