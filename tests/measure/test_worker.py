import math
import os
import signal
import sys
import time

import pytest

from graphopt.errors import GraphoptError
from graphopt.measure.worker import Child, Died
from graphopt.measure.worker_main import BrokeDown
from graphopt.runtimes import Refused
from tests.runtimes import errands


@pytest.fixture
def child():
    with Child() as started:
        yield started
    assert started.process.poll() is not None


def test_calls_share_what_the_child_holds(child):
    large = bytes(1 << 20)  # more than a pipe takes
    child.hold(list, "a")
    assert child.call(math.inf, errands.append, "b")[0] == ["a", "b"]
    items, process = child.call(math.inf, errands.append, large)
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
def test_an_error_reaches_the_caller(child, raised, kind, words, out_of_resources):
    with pytest.raises(kind, match=words) as caught:
        child.call(math.inf, errands.fail, raised)
    assert getattr(caught.value, "out_of_resources", None) == out_of_resources


def test_an_error_in_making_the_held_object_answers_the_next_call(child):
    child.hold(errands.fail, GraphoptError("bad input"))
    with pytest.raises(GraphoptError, match="bad input"):
        child.call(math.inf, len)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("name", "crashed"), [("SIGSEGV", True), ("SIGKILL", False)])
def test_a_death_tells_what_ran_and_whether_it_crashed(child, name, crashed):
    with pytest.raises(Died) as caught:
        child.call(math.inf, errands.end_by, getattr(signal, name))
    assert (caught.value.during, caught.value.crashed) == ("the last words", crashed)


def test_a_call_to_a_child_that_has_ended_does_not_wait(child):
    with pytest.raises(GraphoptError):
        child.call(math.inf, errands.fail, GraphoptError("its last answer"))
    for _ in range(2):
        with pytest.raises(Died):
            child.call(time.monotonic() + 5, os.getpid)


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


def test_a_silent_child_does_not_hold_up_the_caller(child):
    with pytest.raises(TimeoutError):
        child.call(time.monotonic() + 0.05, errands.hang)
