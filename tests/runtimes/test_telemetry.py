"""Runtimes report their use as they are imported. No test here lets one load with that on."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphopt.measure.worker import Worker
from tests.harness import parse
from tests.runtimes.errands import SWITCH, openvino_errand, switch_at_import

LIBRARY_USER = """
import os
from tests.runtimes.errands import switch_at_import
before = dict(os.environ)
from graphopt import *
print((*switch_at_import(), os.environ == before))
"""


@pytest.fixture(params=[None, "0"], ids=["unset", "set by the user"])
def chosen(request, monkeypatch):
    monkeypatch.delenv(SWITCH)
    if request.param:
        monkeypatch.setenv(SWITCH, request.param)
    return request.param


def test_it_is_off_in_a_callers_process_whose_environment_stays_as_it_was(chosen):
    command, root = [sys.executable, "-c", LIBRARY_USER], Path(__file__).parents[2]
    printed = subprocess.check_output(command, cwd=root, text=True)
    assert ast.literal_eval(printed) == (chosen or "1", chosen, True)


def test_it_is_off_in_a_child(chosen):
    with Worker() as child:
        assert child.call(switch_at_import)[0] == (chosen or "1")
    assert os.environ.get(SWITCH) == chosen


def test_openvino_runs_without_the_part_that_reports():
    model = parse("g () => (float y) { y = Constant<value = float {1}>() }").SerializeToString()
    with Worker() as plain, Worker() as ours:
        assert plain.call(openvino_errand, None) == ["openvino.tools.ovc.convert"]
        assert ours.call(openvino_errand, model) == [["y"]]
