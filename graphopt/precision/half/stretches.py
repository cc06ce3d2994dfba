"""Ranks the parts of a model by the harm that float16 does there, to keep the worst in float32."""

from contextlib import suppress

import numpy as np

from graphopt.io.packing import pack
from graphopt.ir import dtypes, facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Node
from graphopt.ir.tensor import Array
from graphopt.precision.floor import Floor
from graphopt.precision.layer import NoiseSite, Watch
from graphopt.precision.remote import FAILURES
from graphopt.precision.sensitivity import sensitivities


class Stretches:
    """A stretch is a layer and the nodes after it, up to the next layer."""

    def __init__(self, model: Model) -> None:
        """The float model, sorted and with its types proved."""
        self.model = model
        self.stretches: list[list[Node]] = [[]]
        for node in model.graph.nodes:
            if (
                facts.has(node, Trait.LAYER)
                and node.output.name
                and node.output.dtype == dtypes.FLOAT
            ):
                self.stretches.append([])
            self.stretches[-1].append(node)
        self.watches = [Watch(nodes[0].output.name, _mean_square) for nodes in self.stretches[1:]]

    def worst_first(self, floor: Floor, deadline: float) -> list[set[str]]:
        """The first outputs of each stretch's nodes. The watches must have been run."""
        squares = {each.name: np.mean(floor.examples.store.recall(each)) for each in self.watches}
        sites = [
            NoiseSite({}),
            *(NoiseSite({name: np.array(s**0.5)}) for name, s in squares.items()),
        ]
        harms = [0.0] * len(sites)
        with suppress(*FAILURES):
            harms = sensitivities(
                pack(self.model), sites, floor.examples, floor.keep.measure, deadline
            )
        ranked = sorted(zip(harms, self.stretches, strict=True), key=lambda pair: -pair[0])
        return [_names(nodes) for _, nodes in ranked if nodes]


def _names(nodes: list[Node]) -> set[str]:
    inner = (each for node in nodes for graph in node.subgraphs for each in graph.walk())
    return {next((v.name for v in node.outputs if v.name), node.name) for node in (*nodes, *inner)}


def _mean_square(data: Array, _share: float, _rng: np.random.Generator) -> float:
    return float(
        np.square(np.nan_to_num(data, posinf=0, neginf=0), dtype=float).sum() / max(data.size, 1)
    )
