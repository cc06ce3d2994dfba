"""`--opset N`: converts the graphs and the local functions of a model."""

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.passes import Remarks
from graphopt.passes.opset.conversion import Refusals, convert_graphs
from graphopt.passes.opset.functions import body_nodes, convert_functions
from graphopt.passes.opset.schemas import NEWEST, OLDEST, ir_version_for
from graphopt.targets import target_for


def convert(rewriter: Rewriter, options: Options) -> None:
    model, source, asked = rewriter.model, rewriter.model.opset, options.opset
    if asked is None or asked == source:
        return
    if not OLDEST <= asked <= NEWEST:
        raise GraphoptError(f"can't convert to opset {asked}; choose from {OLDEST} to {NEWEST}")
    # Whatever loads the opset that was asked for also loads an older one.
    target = min(_obstacles(model, asked, rewriter.target).values(), default=asked)
    if target == source:
        return
    refusals = convert_functions(rewriter, target)
    rewriter.refresh()
    refusals |= convert_graphs(rewriter, target)
    if refusals:
        raise GraphoptError(f"can't convert from opset {source} to {target}: {_listed(refusals)}")
    if model.header.ir_version < ir_version_for(target):
        with rewriter.edit_header("set_ir_version", "ir_version"):
            model.header.ir_version = ir_version_for(target)
    rewriter.refresh()


def remarks(model: Model, options: Options) -> Remarks:
    asked, runtime, warnings = options.opset or 0, target_for(options), []
    if model.opset < asked:
        ops = ", ".join(_obstacles(model, asked, runtime)) or "an operator of the original"
        warnings.append(
            f"converted to opset {model.opset}, not {asked}: "
            f"{runtime.name} can't run {ops} in opset {asked}"
        )
    elif asked > runtime.newest_opset:
        warnings.append(
            f"{runtime.name} {runtime.version} loads no opset above {runtime.newest_opset}"
        )
    return Remarks(warnings=warnings)


def _obstacles(model: Model, target: int, runtime: Target) -> dict[str, int]:
    ops = [node.op for node in model.walk()]
    ops += [node.op_type for node in body_nodes(model) if not node.domain]
    return runtime.last_opsets(ops, model.opset, target)


def _listed(refusals: Refusals) -> str:
    labels: dict[tuple[str, str], list[str]] = {}
    for node, reason in refusals.items():
        labels.setdefault((node.op, reason), []).append(node.label)
    return "; ".join(
        f"{op} at {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''} ({reason})"
        for (op, reason), names in labels.items()
    )
