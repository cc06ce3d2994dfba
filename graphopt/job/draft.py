"""A result that is written, but not yet in its place."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from graphopt.io import StagedModel
from graphopt.ir.graph import Model
from graphopt.ir.log import Log
from graphopt.passes import Remarks
from graphopt.verification import Verification

Stager = Callable[[Model], AbstractContextManager[StagedModel]]


class Draft(NamedTuple):
    staged: StagedModel
    log: Log
    remarks: Remarks
    verification: Verification
