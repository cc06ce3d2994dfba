"""What conversions cost, and which change of cost is a gain."""

from operator import add, sub
from typing import NamedTuple


class Cost(NamedTuple):
    """In order of weight. The first two leave out what only a training step runs."""

    inference_elements: int = 0
    inference_nodes: int = 0
    elements: int = 0  # that Transposes move
    nodes: int = 0
    broken_fusions: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return self if other is FREE else Cost._make(map(add, self, other))

    def minus(self, other: "Cost") -> "Cost":
        return self if other is FREE else Cost._make(map(sub, self, other))

    @property
    def is_gain(self) -> bool:
        """Whether this change makes something better and nothing worse. Inference comes first."""
        counted = (*self[:2], self.broken_fusions) if any(self[:2]) else self[2:]
        return max(counted) <= 0 and min(counted) < 0


FREE = Cost()


def work(elements: int, nodes: int, at_inference: bool) -> Cost:
    return Cost(elements * at_inference, nodes * at_inference, elements, nodes)
