"""In every test, a step of the pipeline that changes the model must add to the rewriter's log."""

import pytest

from graphopt.pipeline.running import _Run


def contents(model):
    """All that is written, but for the order of nodes and for proved shapes."""
    found = {"header": model.header.SerializeToString()}
    for graph in model.graphs():
        found[graph] = [*graph.inputs], [*graph.outputs], _declarations(graph)
        for node in graph.nodes:
            found[node] = node.op, node.name, [*node.inputs], [*node.outputs], dict(node.attrs)
        for value in graph.values():
            found[value] = value.name, value.tensor, value.default
    for info in model.training:
        found[id(info)] = dict(info.update_binding), dict(info.initialization_binding)
    return found


def _declarations(graph):
    declared = [value.declared for value in graph.inputs] + [*graph.declared_outputs.values()]
    return [each.SerializeToString() for each in declared if each is not None]


def pytest_configure():
    step = _Run.step

    def watched(run, name, *arguments, **keywords):
        model, edits = run.rewriter.model, run.rewriter.log.edits
        logged = len(edits)
        before = vars(run).pop("unchanged_contents", None) or contents(model)
        result = step(run, name, *arguments, **keywords)
        if len(edits) == logged:
            after = run.unchanged_contents = contents(model)
            if after != before:
                changed = [key for key in before | after if before.get(key) != after.get(key)]
                pytest.fail(f"{name} changed {changed} and logged no edit")
        return result

    _Run.step = watched
