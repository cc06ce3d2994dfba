"""Tells what the search did: the quality of each output, and what each layer got and why."""

from collections.abc import Iterator
from typing import Any

from graphopt.passes import Remarks
from graphopt.precision.floors import Floor
from graphopt.precision.goal import Goal
from graphopt.precision.ladder import Rung
from graphopt.precision.layer import Offer, Study, all_keep_kernels, narrows_any
from graphopt.precision.left_in_float import left_in_float
from graphopt.precision.search import Search, Setback

_NOT_MEASURED = {"measure": None, "floor": None, "quality": None, "input_sets": 0}
_BECAUSE = {
    Setback.TIME: "as the time ran out",
    Setback.FAULT: "as the candidate with integer arithmetic did not run",
    Setback.SLOWER: "as integer arithmetic was slower here",
}
_NO_GAIN = "no narrow model within the floors is any faster"


def remarks_on(search: Search) -> Remarks:
    goal, dtype, remarks = search.goal, search.request.dtype, Remarks()
    remarks.warnings += _risks(search)
    if goal is None and dtype == "fp16":
        return remarks  # verification has measured it
    chosen = search.offers if search.is_judged else search.ladder.offers(search.height)
    parts = search.layers, search.studies, search.ladder.layers, chosen, search.offers
    layers = [
        {"name": layer.name, "operator": layer.operator, "form": offer.label}
        | {"why": _why(search, study, rungs, own, offer), "bytes": offer.bytes}
        for layer, study, rungs, own, offer in zip(*parts, strict=True)
    ]
    measured = _measured(goal, narrows_any(search.offers)) if goal else _NOT_MEASURED
    remarks.details["quantization"] = {"dtype": dtype, **measured, "layers": layers}
    if dtype != "fp16":
        reasons = {
            weight: str(told["why"]) if offer.form is None else None
            for layer, offer, told in zip(search.layers, search.offers, layers, strict=True)
            for weight in layer.weights
        }
        remarks.details["quantization"]["in_float"] = left_in_float(search.model, reasons)
    if narrows_any(search.offers):
        remarks.warnings += _doubts(search)
    elif Setback.NO_GAIN in search.setbacks:
        remarks.notes.append(f"{_NO_GAIN}, so the result is in float; --keep allows a smaller one")
    elif Setback.SLOWER in search.setbacks and not search.ladder.top:
        remarks.notes.append("integer arithmetic was slower here, so the result is in float")
    elif not failure_of(search):
        cause = "within the floor" if search.ladder.top else "in this model"
        remarks.notes.append(f"no layer could be narrowed {cause}, so the result is in float")
    if Setback.SLOWER in search.setbacks and narrows_any(search.offers):
        remarks.notes.append("integer arithmetic was slower here, so only the weights are narrowed")
    return remarks


def failure_of(search: Search) -> str | None:
    """Why a result in float is not what the floors alone have left."""
    if narrows_any(search.offers):
        return None
    if Setback.FAULT in search.setbacks:
        return f"no narrow form of the model ran ({search.setbacks[Setback.FAULT]})"
    if Setback.TIME in search.setbacks:
        return "the time ran out before a narrow model kept the floor; --time-limit gives more"
    return None


def _measured(goal: Goal, is_narrowed: bool) -> dict[str, Any]:
    """The first floor stands at the top too."""

    def told(floor: Floor) -> dict[str, Any]:
        keep = floor.keep
        quality = goal.qualities[floor].measured if is_narrowed else floor.best
        return {
            "output": keep.output,
            "kind": floor.kind,
            "measure": keep.measure.name,
            "floor": keep.told(keep.floor),
            "floor_is_default": floor.kind is not None,
            "is_ceiling": keep.measure.is_ceiling,
            "quality": keep.told(quality),
        }

    floors = [told(floor) for floor in goal.floors if floor.value == floor.keep.output]
    reference = goal.reference
    return (floors[0] if floors else _NOT_MEASURED) | {
        "floors": floors,
        "input_sets": len(reference.all),
        "sets_kept_aside": len(reference.split.unseen),
        "fed_back": sum(map(bool, reference.carried)),
        "trials": goal.trials,
    }


def _risks(search: Search) -> Iterator[str]:
    pairs = zip(search.layers, search.studies, strict=True)
    if risks := [(layer.name, study.risk) for layer, study in pairs if study.risk]:
        (name, risk), others = risks[0], len(risks) - 1
        yield (
            f"the layer {name!r}{f' (and {others} more)' * bool(others)} stays in float32: {risk}; "
            "give --inputs that reach it"
        )


def _doubts(search: Search) -> Iterator[str]:
    goal = None if search.is_judged else search.goal
    if goal is None and not search.is_judged:
        yield "quality was not measured on real data; --inputs gives it some"
    elif goal is not None and (count := len(goal.reference.all)) < goal.sets_needed:
        yield (
            f"too few inputs ({count}) to tell for sure that the floor holds on others; "
            f"{goal.sets_needed} would do"
        )
    if Setback.TIME in search.setbacks:
        yield "the time ran out, so this is the best model so far; --time-limit gives more"
    if Setback.FAULT in search.setbacks:
        yield (
            "a candidate with integer arithmetic did not run, so only the weights are narrowed; "
            f"please report it ({search.setbacks[Setback.FAULT]})"
        )


def _why(search: Search, study: Study, rungs: list[Rung], chosen: Offer, offer: Offer) -> str:
    if study.risk:
        return f"no --inputs reached it, and {study.risk}"
    if len(study.offers) == 1:
        return "no narrower form suits it"
    if Setback.NO_GAIN in search.setbacks:
        return _NO_GAIN
    if Setback.TIME in search.setbacks and offer is not rungs[0].offer:
        return f"wider than {rungs[0].offer.label}, {_BECAUSE[Setback.TIME]}"
    if offer is not chosen and offer.keeps_kernel and not chosen.keeps_kernel:
        return "integers would gain no time between its neighbours in float"
    if offer is not rungs[0].offer:
        return f"widened from {rungs[0].offer.label}, to keep the floor"
    for setback in (Setback.FAULT, Setback.SLOWER):
        if setback in search.setbacks and not all_keep_kernels(study.offers):
            return f"computed in float, {_BECAUSE[setback]}"
    if offer.form is None:
        return "narrowing would slow it down"
    return "smaller, and no form is faster" if offer.keeps_kernel else "the cheapest form"
