import pytest

from graphopt.io import read_model
from graphopt.options import Options
from graphopt.verification.examiner import Examiner
from graphopt.verification.packing import pack
from graphopt.verification.verifier import make_task
from tests.harness import parse


@pytest.fixture
def examine():
    """What the worker does, without the cost of a process."""

    def examine(original, candidate=None, internal=True, **options):
        models = [parse(m) if isinstance(m, str) else m for m in (original, candidate or original)]
        task = make_task(read_model(models[0]), Options(**options), internal)
        return Examiner(task).check(pack(read_model(models[1])))

    return examine
