"""Rearranges regions. Their borders get conversions, which `tidy` merges with those nearby."""

from dataclasses import replace

from graphopt.ir import forms
from graphopt.ir.builder import Builder
from graphopt.ir.graph import Node, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.passes.variable_format.copies import before_conversion
from graphopt.passes.variable_format.layouts import (
    Layout,
    convert,
    convert_constant,
    layout_of,
    order,
    shape_of,
    sizes,
)
from graphopt.passes.variable_format.pricing import Variable, is_restorable
from graphopt.passes.variable_format.search import Move, gainful_regions
from graphopt.passes.variable_format.sites import Arrangement, Operator
from graphopt.passes.variable_format.state import transpose_variable

_RULE = "change_format"

_Constants = dict[tuple[Value, Layout], Value]


def rearrange_regions(rewriter: Rewriter) -> None:
    constants: _Constants = {}
    target = rewriter.target
    if not rewriter.may_make(forms.NO_IMAGE):
        target = replace(target, missing_forms=(forms.NO_IMAGE,))
    for region in gainful_regions(rewriter.model, target):
        anchor = _anchor(region[0])
        if not rewriter.allows(_RULE, anchor):
            continue
        with rewriter.edit(_RULE, anchor) as build:
            # Bindings find their outputs by name, which a rebuilt node only gets back at the end.
            for site, arrangement in region:
                if isinstance(site, Variable):
                    transpose_variable(rewriter, build, site.state, order(arrangement))
            moves = [(site, new) for site, new in region if isinstance(site, Operator)]
            for site, arrangement in sorted(moves, key=lambda move: move[0].node.position):
                if site.node.alive:
                    _rearrange(rewriter, build, site, arrangement, constants)


def _anchor(move: Move) -> Node | Value:
    site = move[0]
    return site.node if isinstance(site, Operator) else site.ports[-1].value


def _rearrange(
    rewriter: Rewriter,
    build: Builder,
    site: Operator,
    arrangement: Arrangement,
    constants: _Constants,
) -> None:
    node = site.node
    build.graph, build.position = node.graph, node.position
    inputs = list(node.inputs)
    for place, port in site.port_at.items():
        # The port's own value has the same shape, but an earlier site may have replaced it.
        value, shape = inputs[place], shape_of(port.value)
        source = layout_of(shape)
        target = port.arranged(source, arrangement)
        if source != target and is_restorable(value):
            at_hand = _stored(build, value, target, constants)
        else:
            at_hand = before_conversion(value, target)
        inputs[place] = at_hand or convert(build, value, source, target, shape)
    rebuilt = site.rebuild(build, inputs, arrangement)
    for port, new in zip(site.ports[len(site.port_at) :], rebuilt.outputs, strict=True):
        old, shape = port.value, shape_of(port.value)
        layout = port.arranged(layout_of(shape), arrangement)
        new.shape = sizes(layout, shape)
        rewriter.replace(old, convert(build, new, layout, layout_of(shape), shape))


def _stored(build: Builder, constant: Value, layout: Layout, constants: _Constants) -> Value | None:
    """None if the file has no room left for a second copy."""
    known = constants.get((constant, layout))
    if known is not None and known in known.graph.initializers and build.graph.sees(known.graph):
        return known
    assert constant.tensor is not None
    growth = 0 if len(constant.uses) == 1 else constant.tensor.nbytes
    if growth > (build.budget.left or 0):
        return None
    build.budget.spend(growth)
    constants[constant, layout] = convert_constant(build, constant, layout)
    return constants[constant, layout]
