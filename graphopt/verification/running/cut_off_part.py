"""The part of the original that `--start-at` cuts off."""

import math

from graphopt.io.packing import Packed
from graphopt.runtimes import OrtSession, Values
from graphopt.verification.policy import Policy
from graphopt.verification.running.original import analyzed, pinned_feeds
from graphopt.verification.running.programs import INFERENCE, programs_of
from graphopt.verification.running.runner import Runner


class CutOffPart:
    def __init__(self, original: Packed, policy: Policy) -> None:
        program = programs_of(original)[INFERENCE].cut(list(policy.starts))
        self.pins = pinned_feeds(analyzed(program.model), policy)
        self.runner = Runner(OrtSession, program)

    def run(self, feeds: Values) -> Values:
        return self.runner.run(feeds | self.pins, math.inf)
