"""`--opset N`: converts the graphs and the local functions of a model."""

from graphopt.errors import GraphoptError
from graphopt.ir import dtypes
from graphopt.ir.graph import Model, Node
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.passes import Remarks
from graphopt.passes.opset import ir_version
from graphopt.passes.opset.conversion import Refusals, convert_graphs
from graphopt.passes.opset.functions import convert_functions
from graphopt.passes.opset.schemas import NEWEST, OLDEST
from graphopt.passes.simplify.functions import body_nodes
from graphopt.targets import target_for


def convert(rewriter: Rewriter, options: Options) -> None:
    model, source, asked = rewriter.model, rewriter.model.opset, options.opset
    if asked is None:
        return
    if asked != source and not OLDEST <= asked <= NEWEST:
        raise GraphoptError(f"can't convert to opset {asked}; choose from {OLDEST} to {NEWEST}")
    # Whatever loads the opset that was asked for also loads an older one.
    target = min(_obstacles(model, asked, rewriter.target).values(), default=asked)
    refusals = convert_functions(rewriter, target)
    rewriter.refresh()
    if target != source:
        refusals |= convert_graphs(rewriter, target)
        refusals = refusals or _without_kernel(model, source, target, rewriter.target)
    if refusals:
        raise GraphoptError(f"can't convert from opset {source} to {target}: {_listed(refusals)}")
    ir_version.set_to(rewriter, max(model.header.ir_version, ir_version.for_opset(target)))
    rewriter.refresh()


def convert_further(rewriter: Rewriter, options: Options) -> None:
    """The passes may have removed the operator at which the conversion stopped."""
    if options.opset is not None and rewriter.model.opset < options.opset:
        convert(rewriter, options)


def lower_ir_version(rewriter: Rewriter, options: Options) -> None:
    """This comes last, since the passes may remove what needed a newer one."""
    if options.opset is not None:
        ir_version.lower(rewriter)


def remarks(model: Model, options: Options) -> Remarks:
    if options.opset is None:
        return Remarks()
    asked, runtime, found = options.opset, target_for(options), ir_version.remarks(model)
    if model.opset < asked:
        ops = ", ".join(_obstacles(model, asked, runtime)) or "an operator of the original"
        found.warnings.append(
            f"converted to opset {model.opset}, not {asked}: "
            f"{runtime.name} has no kernel for {ops} in opset {asked}"
        )
    elif asked > runtime.newest_opset:
        found.warnings.append(
            f"{runtime.name} {runtime.version} loads no opset above {runtime.newest_opset}"
        )
    return found


def _obstacles(model: Model, target: int, runtime: Target) -> dict[str, int]:
    ops = [node.op for node in model.walk()]
    called = _called(model)
    lost = runtime.last_opsets(ops + called, model.opset, target)
    for op, dtype in {pair: None for node in model.walk() for pair in _typed(node, called)}:
        lost |= runtime.last_opsets([op], model.opset, target, dtype)
    return lost


def _called(model: Model) -> list[str]:
    return [*dict.fromkeys(node.op_type for node in body_nodes(model) if not node.domain)]


def _typed(node: Node, called: list[str]) -> list[tuple[str, int]]:
    """Each operator with a type that it works on. A function has those that its caller gives it."""
    if node.op != node.op_type:
        return [(op, value.dtype) for value in node.inputs for op in called]
    return [(node.op, value.dtype) for value in node.inputs[:1]]


def _without_kernel(model: Model, source: int, target: int, runtime: Target) -> Refusals:
    """The nodes whose kernel begins between the two opsets."""
    called = _called(model)
    return {
        node: f"{op} has no kernel for {dtypes.name(dtype)} below opset {first}"
        for node in model.walk()
        for op, dtype in _typed(node, called)
        if target < (first := runtime.first_opset(op, dtype)) <= source
    }


def _listed(refusals: Refusals) -> str:
    labels: dict[tuple[str, str], list[str]] = {}
    for node, reason in refusals.items():
        labels.setdefault((node.op, reason), []).append(node.label)
    return "; ".join(
        f"{op} at {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''} ({reason})"
        for (op, reason), names in labels.items()
    )
