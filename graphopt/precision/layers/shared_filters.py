"""Convolutions that share a weight take one form, so that the weight is stored once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphopt.ir.graph import Model, Value
from graphopt.measure.probes import Probe
from graphopt.precision.forms import IN_INTEGERS, ConvolutionForm
from graphopt.precision.layer import Calibration, Layer, Offer, Study
from graphopt.precision.layers.convolutions import Convolution, calibrated, find_convolutions
from graphopt.precision.regions.fastest import fastest_region

_ONE_BIT_LESS = 4  # times the squared error of 8-bit weights, with the levels of an integer layer
_FROM_NARROW_TO_WIDE = (
    ConvolutionForm.GATED_BY_CHANNEL,
    ConvolutionForm.INTEGERS,
    ConvolutionForm.STORED,
    None,
)


class SharedFilters(Layer):
    """In integers, a member that would gain no time stays in float, and widens the same levels."""

    as_product = None

    def __init__(self, members: Sequence[Convolution]) -> None:
        self.members, self.name, self.weights = members, members[0].name, members[0].weights
        self.operator = "+".join(each.operator for each in members[:3]) + "+..." * (
            len(members) > 3
        )

    def probes(self) -> list[Probe]:
        return [probe for member in self.members for probe in member.probes()]

    def study(self, calibration: Calibration) -> Study:
        studies = [member.study(calibration) for member in self.members]
        offered = [{offer.form: offer for offer in study.offers} for study in studies]
        if risk := max(study.risk for study in studies):
            return Study([_joined(None, offered, studies)], [], risk)
        known = {form for each in offered for form in each}
        forms = (form for form in reversed(_FROM_NARROW_TO_WIDE) if form in known)
        offers = [_joined(form, offered, studies) for form in forms]
        return Study(offers, [site for study in studies for site in study.sites])


def _joined(
    form: ConvolutionForm | None, offered: Sequence[dict[object, Offer]], studies: Sequence[Study]
) -> Offer:
    """Each member takes this form, or the next wider one that it has."""
    wider = _FROM_NARROW_TO_WIDE[_FROM_NARROW_TO_WIDE.index(form) :]
    parts = [next(own[each] for each in wider if each in own) for own in offered]
    errors = [
        sum(part.errors) * (_ONE_BIT_LESS if part.keeps_kernel and form in IN_INTEGERS else 1)
        for part, study in zip(parts, studies, strict=True)
        if study.sites
    ]
    times = np.sum([part.nanoseconds for part in parts], 0)
    size = sum({part.form is None: part.bytes for part in parts}.values())
    label = "float" if form is None else form.value
    return Offer(label, form, tuple(times.tolist()), size, tuple(errors), form not in IN_INTEGERS)


ConvolutionLayer = Convolution | SharedFilters


def find_layers(model: Model) -> list[ConvolutionLayer]:
    readers: dict[Value, list[Convolution]] = defaultdict(list)
    for layer in find_convolutions(model):
        readers[layer.node.inputs[1]].append(layer)
    return [SharedFilters(each) if len(each) > 1 else each[0] for each in readers.values()]


def settle(
    chosen: Sequence[tuple[ConvolutionLayer, Study, Offer]], calibration: Calibration
) -> list[Offer]:
    """A layer leaves integers too if it gains nothing once its neighbours were widened."""
    integers = [m for layer, _, offer in chosen if offer.form in IN_INTEGERS for m in layer.members]
    allowed = {member.node for member in integers}
    idle = set(allowed)
    for network in {member.network for member in integers}:
        roles = calibrated(network.roles, calibration)
        idle.difference_update(fastest_region(roles, calibration.workloads[-1], allowed))

    def settled(layer: ConvolutionLayer, study: Study, offer: Offer) -> Offer:
        is_idle = all(member.node in idle for member in layer.members)
        return [each for each in study.offers if each.keeps_kernel][-1] if is_idle else offer

    return [settled(*each) for each in chosen]
