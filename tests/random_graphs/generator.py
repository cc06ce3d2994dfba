"""Random valid models: motifs in a row, some of them in branches, loops and functions."""

from contextlib import suppress

import numpy as np
from onnx import helper

from tests.random_graphs import attention, computing, edges, moving, work
from tests.random_graphs.draft import BOOL, FEEDS, Draft, Rejected

_FLAT = [*moving.MOTIFS, *computing.MOTIFS, *attention.MOTIFS, *edges.MOTIFS]
_OPSETS = [11, 12, 13, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 23, 23, 24, 25, 26, 28]


def random_model(rng):
    """A model, its feeds, the options to optimize it with, and whether its weights lie apart."""
    g = Draft(rng)
    options = {"target": "onnxruntime"} if g.chance(20) else {}
    motifs = [*_FLAT, branch, branch, branch, loop, scan, function]
    if options:
        _grow(g, 1, [*work.MOTIFS, attention.attention])
    _grow(g, g.between(0, 2) if options else g.between(1, 4), [*motifs, *work.MOTIFS])
    model, feeds = g.finish()
    if g.chance(15 if options else 45):
        options["opset"] = g.choice([g.opset, *_OPSETS])
    return model, feeds, options, g.chance(25)


def _grow(g, count, motifs):
    for _ in range(count):
        with suppress(Rejected):
            g.choice(motifs)(g)


def _subgraph(nodes, inputs, outputs):
    declared = ([each.declaration() for each in group] for group in (inputs, outputs))
    return helper.make_graph(nodes, "inner", *declared)


def _condition(g, x):
    way = g.between(0, 3)
    if way == 0:
        return g.constant(g.chance(50), BOOL)
    if way == 1:
        size = moving.size_of(g, x, g.between(0, x.rank - 1))
        return g.op(g.choice(["Equal", "Greater"]), size, [g.choice([1, 0, 2])])
    return g.tensor(0, BOOL)


def _step(g, x):
    """A value of the shape of `x`, often."""
    way = g.between(0, 4)
    if way == 0:
        return computing.affine(g, x, 2)
    if way == 1:
        return g.op("Concat", x, x, axis=0)
    return moving.view(g, x) if way == 2 else g.op(g.choice(["Tanh", "Neg", "Identity"]), x)


def branch(g):
    x = g.tensor()
    condition, sides = _condition(g, x), {}
    for side in ("then_branch", "else_branch"):
        with g.scope() as nodes:
            _grow(g, g.choice([0, 0, 1, 2]), [*_FLAT, *[branch] * 4])
            result = _step(g, g.tensor() if g.chance(40) else x)
            sides[side] = _subgraph(nodes, [], [result])
    g.op("If", condition, **sides)


def loop(g):
    x = g.tensor()
    with g.scope() as nodes:
        index, going = (g.stand_in([np.array(first)] * len(FEEDS)) for first in (0, True))
        carried = g.stand_in(x.arrays)
        _grow(g, g.between(0, 1), [*_FLAT, branch])
        outputs = [g.op("Identity", going), _step(g, carried), g.op("Size", carried)]
        body = _subgraph(nodes, [index, going, carried], outputs)
    for value in body.input[:2]:
        value.type.tensor_type.shape.SetInParent()
    trips = g.op("Gather", g.op("Shape", x), 0) if x.shape[0] < 4 and g.chance(30) else None
    g.op("Loop", trips or g.between(0, 3), g.constant(True, BOOL), x, body=body, outputs=2)


def scan(g):
    x = g.input([3, g.choice([2, "N"])])
    with g.scope() as nodes:
        row = g.stand_in([array[0] for array in x.arrays])
        body = _subgraph(nodes, [row], [_step(g, row)])
    g.op("Scan", x, body=body, num_scan_inputs=1)


def function(g):
    x, name = g.tensor(), next(g.names)
    slope = helper.make_node("LeakyRelu", ["a"], ["b"])
    slope.attribute.add(name="alpha", ref_attr_name="slope", type="FLOAT")
    nodes = [slope, helper.make_node("Transpose", ["b"], ["c"])]
    imports = [helper.make_opsetid("", g.opset)]
    g.functions.append(helper.make_function("local", name, ["a"], ["c"], nodes, imports, ["slope"]))
    for _ in range(g.between(1, 2)):
        x = g.op(name, x, domain="local", slope=g.choice([None, 0.5]))
