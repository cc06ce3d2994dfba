"""Runs the checks on one model."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphopt.errors import GraphoptError, guarded
from graphopt.ir.proto import ModelProto
from graphopt.job.custom_ops import using_custom_ops
from graphopt.job.option_checks import as_meant
from graphopt.options import QUANTIZED_BITS, Options, StrPath, from_keywords
from graphopt.passes import lookup_tables, momentum_inputs
from graphopt.pipeline.running import plain_conversion
from graphopt.pipeline.stages import selected_passes
from graphopt.review.checks import budgets, privacy, runtime, structure, weights
from graphopt.review.checks.forbidden import Forbidden
from graphopt.review.findings import CODES, ERROR, Fault, Finding
from graphopt.review.loading import InvalidGraphError, Subject, load
from graphopt.sources import Source, diagnose, name_of, stored_size
from graphopt.targets import target_named


@dataclass(kw_only=True)
class Checker:
    max_size: int | str | None = None
    max_opset: int | None = None
    forbid_ops: Sequence[str] = ()
    ignore: Sequence[str] = ()
    runtime: bool = True
    target: str | None = None
    optimized: bool = False
    custom_ops: Sequence[StrPath] = ()
    optimize_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._limit = None if self.max_size is None else budgets.parse_size(self.max_size)
        chosen = {} if self.target is None else {"target": self.target}
        self._options = as_meant(from_keywords(Options, self.optimize_options | chosen))
        if self._options.dtype in QUANTIZED_BITS:  # a search is no job for a check
            self._options = replace(self._options, dtype=None, keep=None)
        self._target = None if self.target is None else target_named(self.target)
        self._forbidden = Forbidden(self.forbid_ops)
        if self.optimized:
            selected_passes(self._options)
        for code in self.ignore:
            if code not in CODES:
                raise GraphoptError(f"there is no code {code!r}; the codes are {', '.join(CODES)}")

    def run(self, source: Source) -> list[Finding]:
        name = name_of(source)
        with using_custom_ops(self.custom_ops), guarded(name, lambda: diagnose(source)):
            try:
                faults = list(self._faults(source, load(source)))
            except InvalidGraphError as error:
                faults = [Fault("invalid-graph", "", str(error).removeprefix(f"{name}: "))]
        file = None if isinstance(source, ModelProto) else str(source)
        findings = [Finding.of(file, fault) for fault in faults if fault.code not in self.ignore]
        return sorted(findings, key=lambda finding: finding.severity != ERROR)

    def doubts(self) -> Iterator[str]:
        """After the last model: about options that could never have led to a finding."""
        yield from self._forbidden.doubts()
        asked = {
            "max-size": self.max_size is not None,
            "max-opset": self.max_opset is not None,
            "forbidden-op": bool(self.forbid_ops),
            "not-optimized": self.optimized,
        }
        for code in filter(asked.get, self.ignore):
            yield f"the check {code} is asked for, but its findings are ignored"
        if self.optimize_options and not self.optimized:
            yield "optimize_options has no effect without optimized=True"

    def _faults(self, source: Source, subject: Subject) -> Iterator[Fault]:
        model = subject.model
        yield from weights.external_data(subject)
        yield from weights.non_finite(subject)
        yield from weights.unused(subject)
        yield from weights.duplicates(subject)
        yield from structure.unused_inputs(subject)
        yield from privacy.local_paths(subject)
        subject.infer_shapes()
        yield from structure.stale_shapes(subject)
        if self._limit is not None:
            yield from budgets.size(stored_size(source, model), self._limit)
        if self.max_opset is not None:
            yield from budgets.opset(model, self.max_opset)
        yield from self._forbidden.faults(subject)
        if not subject.absent:
            yield from self._faults_of_whole(source, subject)

    def _faults_of_whole(self, source: Source, subject: Subject) -> Iterator[Fault]:
        model = subject.model
        for table in lookup_tables.faults(model):
            yield Fault("distributed-table", table.name, table.message)
        for slot in momentum_inputs.faults(model):
            yield Fault("optimizer-format", slot.name, slot.message)
        if model.from_paddle:
            plain_conversion(model)
        found = list(structure.validity(subject))
        yield from found
        if "invalid-graph" in {fault.code for fault in found}.difference(self.ignore):
            return
        foreseen = [] if self._target is None else list(runtime.unsupported(model, self._target))
        yield from foreseen
        # What the runtime would say of the first of those adds nothing.
        if self.runtime and not any(
            CODES[f.code][0] == ERROR and f.code not in self.ignore for f in foreseen
        ):
            yield from runtime.loads(source, model, self._target)
        if self.optimized:
            yield from budgets.optimized(model, self._options)


def check(model: Source, **options: Any) -> list[Finding]:
    """The findings in a path or a ModelProto, errors first. A clean model has none.

    The options are max_size, max_opset, forbid_ops, ignore, runtime, target, optimized and
    custom_ops, as the flags of the command, and optimize_options: what `optimized` passes to
    `optimize`. Raises GraphoptError if the file can't be read as a model at all.
    """
    checker = from_keywords(Checker, options)
    findings = checker.run(model)
    for doubt in checker.doubts():
        warnings.warn(doubt, stacklevel=2)
    return findings
