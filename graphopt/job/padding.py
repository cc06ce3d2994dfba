"""Checks the mask that `--ignore-padding` names, and looks at the padding in the user's inputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphopt.data.dataset import Dataset
from graphopt.data.made_up.hints import hints_for
from graphopt.errors import GraphoptError, unknown_name
from graphopt.ir import facts
from graphopt.ir.facts import Trait
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import skip_padding
from graphopt.passes.skip_padding.encoders import find_encoders
from graphopt.pipeline.stages import selected_passes
from graphopt.sources import read_model
from graphopt.targets import target_for

_FELT = 0.15  # of the tokens
_SETS_LOOKED_AT = 32


def require_mask(options: Options, model: Model) -> None:
    if (name := options.ignore_padding) is None:
        return
    inputs = {value.name: value for value in model.graph.inputs}
    if name not in inputs:
        raise GraphoptError(f"--ignore-padding: {unknown_name('input', name, inputs)}")
    if cause := _unlike_a_mask(inputs[name]):
        raise GraphoptError(f"--ignore-padding: the input {name!r} is no mask, as {cause}")


def _unlike_a_mask(given: Value) -> str | None:
    declared = given.declared.type.tensor_type if given.declared else None
    rank = len(declared.shape.dim) if declared and declared.HasField("shape") else given.rank
    if rank not in (None, 2):
        return f"it has {rank} {'axis' if rank == 1 else 'axes'}, not [batch, tokens]"
    if hints_for(given).rows is not None:
        return "it holds the ids of a table's rows"
    return None if _may_reach_scores(given) else "it masks no attention"


def _may_reach_scores(given: Value) -> bool:
    """Before any layer. There is no telling what a function or a subgraph does with it."""
    reached, seen = [given], {given}
    for value in reached:
        for user in (user for user in value.uses if not user.is_sink):
            is_unknown = (
                user.graph is not given.graph or user.subgraphs or not facts.traits(user.op)
            )
            if is_unknown or user.op in ("Softmax", "Attention"):
                return True
            if user.op != "Shape" and not facts.has(user, Trait.LAYER):
                reached += [each for each in user.outputs if each not in seen]
                seen.update(user.outputs)
    return False


def shares_of_padding(model: Model, sets: Dataset) -> dict[str, float]:
    """For each input that may be a mask: how much of it is 0, in the user's first sets."""
    if not sets or not model.nodes_of("Softmax", "Attention"):
        return {}
    names = [each.name for each in model.graph.inputs if not _unlike_a_mask(each)]
    zeros, totals = Counter[str](), Counter[str]()
    for given in sets.part(slice(_SETS_LOOKED_AT if names else 0)):
        for name in given.feeds.keys() & names:
            if isinstance(feed := given.feeds[name], np.ndarray):
                zeros[name] += feed.size - int(np.count_nonzero(feed))
                totals[name] += feed.size
    return {name: zeros[name] / totals[name] for name in names if totals[name]}


def for_quantizing(options: Options, shares: Mapping[str, float]) -> Options:
    """Beside products in integers, moving the tokens about costs a single text 2% of its time."""
    if not shares or any(shares.values()) or options.ignore_padding is not None:
        return options
    return replace(options, skip=(*options.skip, skip_padding.NAME))


def notes_on_padding(result: Path, options: Options, shares: Mapping[str, float]) -> list[str]:
    target = target_for(options)
    if not skip_padding.is_available(target, options):
        return []
    if skip_padding.PASS not in selected_passes(options):
        return []
    if options.ignore_padding is not None:
        if read_model(result).nodes_of("NonZero"):
            return []
        return ["the padding is still computed: graphopt found no encoder that can do without it"]
    for name in (name for name, share in shares.items() if share >= _FELT):
        rewriter = Rewriter(read_model(result), None, options.trust_dim_names, target)
        rewriter.refresh()
        encoders = find_encoders(rewriter, options.rename.get(name, name))
        if any(each.reach.uses_ignored for each in encoders):
            return [
                f"{shares[name]:.0%} of the tokens in the inputs are padding; if you never read "
                f"the outputs there, --ignore-padding {name} skips the work on them"
            ]
    return []
