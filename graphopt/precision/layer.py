"""What the search needs to know of a kind of layer. `layers.products` is the example to follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphopt.analysis.time import Estimate
from graphopt.ir.graph import Model, Value
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.target import Target
from graphopt.ir.tensor import Array
from graphopt.measure.probes import Place, Probe
from graphopt.precision.store import Store


@dataclass(frozen=True)
class Calibration:
    """What a layer has to work with."""

    bits: int  # the narrowest that a weight may get
    opset: int
    target: Target
    workloads: Sequence[Estimate]  # each at the sizes of one typical input set
    store: Store
    progress: Callable[[str], None] = lambda _: None
    kept_wide: frozenset[str] = frozenset()  # first outputs of nodes that went wrong in float16

    def seen(self, probe: Probe) -> list[Any]:
        """A digest for each time that calibration computed the value; none without inputs."""
        return self.store.recall(probe)


class NoiseSite(NamedTuple):
    """Results of a layer whose errors do harm in one way."""

    sizes: Mapping[Place, Array]  # the root mean square of each, shaped to broadcast against it


@dataclass(frozen=True, eq=False)
class Offer:
    """One form that a layer could take."""

    label: str  # for the report
    form: Any  # for the layer's kind to apply; None leaves the layer as it is
    nanoseconds: tuple[float, ...]  # for each workload
    bytes: int
    errors: tuple[float, ...] = ()  # at each site: the mean square, over that of the results
    keeps_kernel: bool = False  # the runtime computes in float as before


def narrows_any(offers: Sequence[Offer]) -> bool:
    return any(offer.form is not None for offer in offers)


def all_keep_kernels(offers: Sequence[Offer]) -> bool:
    return all(offer.keeps_kernel for offer in offers)


class Study(NamedTuple):
    offers: list[Offer]  # the first leaves the layer as it is
    sites: list[NoiseSite]
    risk: str = ""  # for the user: why forms are left out that real inputs might allow


class Layer(ABC):
    """One or more nodes that take a form together."""

    name: str
    operator: str
    weights: Sequence[Value] = ()  # that its forms replace

    @abstractmethod
    def probes(self) -> list[Probe]: ...

    @abstractmethod
    def study(self, calibration: Calibration) -> Study:
        """Without calibration, it offers only forms that are safe on any data."""


class Kind(NamedTuple):
    """Each candidate is a new copy of the model, in which `find` must give the same order.

    So a form holds numbers, but no node or value. `apply` gets each layer with its form or None.
    """

    find: Callable[[Model], Sequence[Layer]]
    apply: Callable[[Rewriter, Sequence[tuple[Any, Any]], Calibration], None]
    # For forms that pay only together: what each layer takes, given the offer chosen for it alone.
    settle: Callable[[Sequence[tuple[Any, Study, Offer]], Calibration], list[Offer]] | None = None
