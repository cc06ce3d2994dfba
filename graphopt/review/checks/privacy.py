"""Finds paths of the author's machine, which exporters leave in doc strings and metadata."""

import re
from collections.abc import Iterator
from typing import Any

from graphopt.review.findings import Fault, and_others
from graphopt.review.loading import Subject

# Node names such as /encoder/layer.0/Add look like paths too, so a known root or a file is needed.
_ROOTS = "home|Users|root|tmp|mnt|media|Volumes|private|var|opt|usr|srv|scratch|workspace|content"
_FILES = "py|ipynb|pt|pth|ckpt|safetensors|h5|pb|onnx|json|yaml|yml|txt|csv"
_PART = r"""[^\s"'<>|,;()]"""
_PATH = re.compile(
    rf"(?:(?<![\w./\\~-])(?<!:(?=//))|(?<=file://))"
    rf"(?:/(?:{_ROOTS})/{_PART}"
    rf"|/\w{_PART}{{0,200}}/{_PART}{{1,100}}\.(?:{_FILES})\b"
    rf"|[A-Za-z]:(?:\\{{1,2}}|/)\w[\w $.-]{{0,100}}[\\/]"
    rf"|\\\\[\w.-]{{2,100}}\\\w"
    rf"|~/\w){_PART}{{0,200}}"
)


def local_paths(subject: Subject) -> Iterator[Fault]:
    """One finding for each kind of place: a stack trace may be on every node."""
    found: dict[str, list[tuple[str, str, str]]] = {}
    for kind, name, message in _annotated(subject):
        texts = [("the doc string", message.doc_string)]
        texts += [(f"the metadata {entry.key!r}", entry.value) for entry in message.metadata_props]
        for field, text in texts:
            if text and (match := _PATH.search(str(text))):
                found.setdefault(kind, []).append((name, field, match.group()))
    for kind, places in found.items():
        name, field, path = places[0]
        owner = f"the {kind} {name!r}" if name else f"the {kind}"
        message = f"{field} of {owner} holds the path {path}{and_others(len(places), 'place')}"
        yield Fault("local-path", name, message)


def _annotated(subject: Subject) -> Iterator[tuple[str, str, Any]]:
    """Each message that has a doc string and metadata, with its kind and name."""
    yield "model", "", subject.model.header
    yield from (("function", each.name, each) for each in subject.model.header.functions)
    for graph in subject.graphs():
        if graph.notes is not None:
            yield "graph", graph.name, graph.notes
        yield from (("node", node.label, node.notes) for node in graph.nodes if node.notes)
        yield from (("value", v.name, v.declared) for v in graph.values() if v.declared)
        yield from (("value", name, info) for name, info in graph.declared_outputs.items())
    yield from (("weight", v.name, t.source) for v, t in subject.weights() if t.source)
