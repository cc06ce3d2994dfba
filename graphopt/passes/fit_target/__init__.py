"""The stages that make a model one that its runtime loads, or that keep it so."""

from collections.abc import Iterator
from dataclasses import replace

from graphopt.errors import GraphoptError
from graphopt.ir import dims, forms
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of, rules_of
from graphopt.ir.target import Target
from graphopt.options import Options
from graphopt.passes import Remarks, opset
from graphopt.passes.fit_target import arguments, operators, respellings
from graphopt.passes.fit_target.obstacles import last_opset, obstacles
from graphopt.passes.opset import ir_version
from graphopt.targets import TARGETS, target_for, with_flawed_attention

NAME = "target"

_RULES = [replace(each, is_repair=True) for each in rules_of(arguments, respellings, operators)]
RULE_NAMES = names_of(_RULES)


def lower_opset(rewriter: Rewriter, options: Options) -> None:
    """To the newest that the target runs the model in. Raises GraphoptError if that can't be."""
    model, target = rewriter.model, rewriter.target
    if not target.is_chosen:
        return
    if options.opset is None:
        if (wanted := last_opset(model, target)) < model.opset:
            opset.convert(rewriter, replace(options, opset=wanted))
    elif options.opset > target.newest_opset:
        raise GraphoptError(
            f"{target.name} {target.version} loads no opset above {target.newest_opset}, "
            f"so it can't take --opset {options.opset}"
        )


def choose_loaders(rewriter: Rewriter, options: Options) -> None:
    """The target; or else each runtime that loads the model.

    A flag that changes opset or types leaves only the versions of onnxruntime that have the opset.
    """
    model = rewriter.model
    if rewriter.target.is_chosen:
        rewriter.keep_loadable_in([rewriter.target])
        return
    versions = with_flawed_attention(options.opset or model.opset)
    loaders = [v for v in versions if not any(v.obstacles(n, model.opset) for n in model.walk())]
    if options.opset is None and options.dtype is None:
        current = (each for each in TARGETS.values() if model.opset <= each.opset_of_its_day)
        fitted = (_for_one_batch(each) if _has_fixed_rows(model) else each for each in current)
        loaders += [each for each in fitted if not any(obstacles(model, each))]
    rewriter.keep_loadable_in(loaders)


def note_if_loadable(rewriter: Rewriter, options: Options) -> None:
    if (rewriter.target.is_chosen or options.dtype) and not rewriter.must_load:
        rewriter.must_load = not _at_nodes(rewriter)


def require_loadable(rewriter: Rewriter, _options: Options) -> None:
    """The rewriter checks each rule, but not the edits that a flag asks for."""
    if rewriter.must_load and (found := _at_nodes(rewriter)):
        raise GraphoptError(f"the result would not run in its target: {'; '.join(found)}")


def _at_nodes(rewriter: Rewriter) -> list[str]:
    found = obstacles(rewriter.model, rewriter.target)
    return [each.message for each in found if each.is_of_node]


def _has_fixed_rows(model: Model) -> bool:
    shapes = (value.shape for value in model.graph.inputs)
    return all(shape is not None and dims.static(shape[1:]) is not None for shape in shapes)


def _for_one_batch(target: Target) -> Target:
    """A runtime that needs fixed sizes takes an open batch for 1, and works the others out."""
    kept = tuple(form for form in target.missing_forms if form is not forms.OPEN_ARGUMENT)
    return replace(target, missing_forms=kept)


def repair(rewriter: Rewriter, _options: Options) -> None:
    """Its rules see only the nodes that one of the loaders would not take."""
    if any(map(rewriter.obstacles, rewriter.model.walk())):
        rewriter.apply(_RULES)


def lower_versions(rewriter: Rewriter, _options: Options) -> None:
    """This comes last, since the passes may remove what needed a newer one."""
    model, target = rewriter.model, rewriter.target
    if not target.is_chosen:
        return
    for domain, version in model.opsets.items():
        if version > target.newest_of_domain.get(domain, version):
            ir_version.drop_if_unused(rewriter, domain)
    if model.header.ir_version > target.newest_ir:
        ir_version.lower(rewriter)


def remarks(model: Model, options: Options) -> Remarks:
    return Remarks(warnings=[*_warnings(model, options)] if options.target else [])


def _warnings(model: Model, options: Options) -> Iterator[str]:
    is_open = any(dims.static(value.shape) is None for value in model.graph.inputs)
    for obstacle in obstacles(model, target_for(options)):
        is_told = obstacle.is_of_opset and options.opset is not None  # by the conversion
        if not is_told:
            yield obstacle.message + "; try --input-shape" * (obstacle.is_of_sizes and is_open)
