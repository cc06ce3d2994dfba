"""Tells what quantization did: the quality, and what each layer got and why."""

from collections.abc import Iterator

from graphopt.passes import Remarks
from graphopt.precision.ladder import Rung
from graphopt.precision.layer import Offer, Study
from graphopt.precision.search import Search

_NOT_MEASURED = {"measure": None, "floor": None, "quality": None, "input_sets": 0}


def remarks_on(search: Search) -> Remarks:
    floor, ladder, dtype = search.floor, search.ladder, search.request.dtype
    remarks = Remarks()
    if floor is None and dtype == "fp16":
        return remarks  # verification has measured it
    parts = search.layers, search.studies, ladder.layers, search.offers
    layers = [
        {"name": layer.name, "operator": layer.operator, "form": offer.label}
        | {"why": _why(study, rungs, offer), "bytes": offer.bytes}
        for layer, study, rungs, offer in zip(*parts, strict=True)
    ]
    measured = floor.to_json(search.quality) if floor else _NOT_MEASURED
    searched = (
        {"sets_kept_aside": len(floor.reference.unseen), "trials": floor.trials} if floor else {}
    )
    remarks.details["quantization"] = {"dtype": dtype, **measured, **searched, "layers": layers}
    if all(offer.form is None for offer in search.offers):
        cause = "within the floor" if ladder.top and not search.timed_out else "in this model"
        remarks.notes.append(f"no layer could be narrowed {cause}, so the result is in float")
    else:
        remarks.warnings += _doubts(search)
    if search.timed_out:
        remarks.warnings.append("--time-limit ended the search; this is the best model so far")
    if search.was_slower:
        remarks.notes.append("integer arithmetic was slower here, so only the weights are narrowed")
    return remarks


def _doubts(search: Search) -> Iterator[str]:
    floor = search.floor
    if floor is None:
        yield "quality was not measured on real data; --inputs gives it some"
    elif floor.is_unsure:
        count = len(floor.reference.all)
        yield f"too few inputs ({count}) to tell for sure that the floor holds on others"


def _why(study: Study, rungs: list[Rung], offer: Offer) -> str:
    if len(study.offers) == 1:
        return "no narrower form suits it"
    if offer is not rungs[0].offer:
        return f"widened from {rungs[0].offer.label}, to keep the floor"
    if offer.form is None:
        return "narrowing would slow it down"
    return "smaller, and no form is faster" if offer.keeps_kernel else "the cheapest form"
