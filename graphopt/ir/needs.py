"""Which nodes must run for some values to be computed."""

from collections.abc import Container, Iterable

from graphopt.ir.graph import Node, Value


def needed_nodes(
    wanted: Iterable[Value], given: Container[Value] = (), whole_subgraphs: bool = False
) -> set[Node]:
    """The search stops at `given` values, unless they are wanted themselves.

    Of a subgraph, only what its outputs rest on counts. With `whole_subgraphs` all that it reads
    does, as is needed to write it out.
    """
    needed: set[Node] = set()
    work = [value.producer for value in wanted]
    for node in work:
        if node is None or node in needed:
            continue
        needed.add(node)
        read = node.reads() if whole_subgraphs else node.inputs
        work += [value.producer for value in read if value not in given]
        work += [graph.sink for graph in node.subgraphs]
    return needed
