"""A result that is written, but not yet in its place."""

from typing import NamedTuple

from graphopt.io import StagedModel
from graphopt.ir.log import Log
from graphopt.passes import Remarks
from graphopt.verification import Verification


class Draft(NamedTuple):
    staged: StagedModel
    log: Log
    remarks: Remarks
    verification: Verification
