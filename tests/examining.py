from dataclasses import replace

import pytest

from graphopt.data.given import given_sets
from graphopt.io.packing import pack
from graphopt.job.verifying import policy_for, subject_of
from graphopt.options import Options
from graphopt.verification.examiner import Examiner
from graphopt.verification.verifier import make_task
from tests.harness import parse


@pytest.fixture
def examine():
    """What the child process does, without the cost of one."""

    def examine(original, candidate=None, internal=True, **options):
        given = [parse(m) if isinstance(m, str) else m for m in (original, candidate or original)]
        (a, b), options = map(subject_of, given), Options(**options)
        task = make_task(
            a, policy_for(options, internal, options.dtype == "fp32"), given_sets(a.model, options)
        )
        task.policy = replace(task.policy, timeout=options.verify_timeout or task.policy.timeout)
        policy = task.policy.for_float16() if options.dtype == "fp16" else task.policy
        return Examiner(task).check(b.file, pack(b.model), policy)

    return examine
