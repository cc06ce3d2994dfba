"""The second half of a trip with `--dtype int8` or `int4`: from the verified float file onward."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from graphopt.errors import GraphoptError
from graphopt.io.packing import openable
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.rules import names_of
from graphopt.job.demand import Demand
from graphopt.job.draft import Draft, Stager
from graphopt.job.verifying import subject_of
from graphopt.metadata import dtypes as marks
from graphopt.options import QUANTIZED_BITS, Options
from graphopt.passes.save_work import TIMED_RULES
from graphopt.pipeline.running import Progress, transform
from graphopt.pipeline.stages import narrowing_stages
from graphopt.precision import reporting
from graphopt.precision.guards import drop_nan_guard
from graphopt.precision.layers.convolutions import RULES_FOR_FLOAT_ONLY
from graphopt.precision.opsets import opset_for
from graphopt.precision.quantizer import Quantizer, Request
from graphopt.precision.store import Store
from graphopt.runtimes import RUNTIMES, OrtSession
from graphopt.sources import Source, read_model
from graphopt.targets import target_for
from graphopt.verification import Verification
from graphopt.verification.verifier import Verifier

_VERIFIED_SETS = 2  # verification keeps every interior value of each


class Quantizing:
    def __init__(self, source: Source, options: Options, progress: Progress) -> None:
        """Raises GraphoptError on bad options or inputs, before any long work."""
        self.options, self.progress = options, progress
        original = read_model(source, options.outputs)
        self.bits, self.target = QUANTIZED_BITS[options.dtype or ""], target_for(options)
        if original.training or options.as_step:
            raise GraphoptError("a training model can't be quantized, as its weights change")
        self.demand = Demand(original, options, progress)
        float_only = RULES_FOR_FLOAT_ONLY if options.inputs else ()
        self.float_options = replace(
            options,
            dtype=None,
            keep=None,
            skip=(*options.skip, *names_of(TIMED_RULES), *float_only),
            opset=options.opset or opset_for(original, self.bits, self.target),
            inputs=options.inputs[: max(_VERIFIED_SETS, len(options.expect))],
        )

    def narrowed(
        self, draft: Draft, verifier: Verifier | None, stage: Stager, files: ExitStack
    ) -> Draft:
        """The written file stays open in `files`."""
        if marks.is_quantized(draft.staged.model):
            draft.remarks.notes.append(
                "graphopt has quantized this model before, so it stays as it is"
            )
            return draft
        quantizer = self._quantizer(draft)
        quantizer.choose()
        floor = quantizer.floor
        while True:
            with ExitStack() as attempt:
                is_narrowed = any(offer.form is not None for offer in quantizer.offers)
                result = self._written(draft, quantizer, stage, attempt) if is_narrowed else draft
                quality = floor.measure(openable(result.staged.path)) if floor else math.nan
                if floor is None or quality >= floor.keep.floor:
                    files.enter_context(attempt.pop_all())
                    break
            if not quantizer.widen():
                reason = f"even in float, the quality is {quality:g}, below the floor"
                return draft._replace(verification=Verification("failed", reason))
        reporting.tell(result.remarks, quantizer, self.options.dtype or "", quality)
        if is_narrowed and verifier is not None and draft.verification.status == "verified":
            self.progress("verify")
            verdict = verifier.check_quantized(subject_of(result.staged.path), draft.verification)
            return result._replace(verification=verdict)
        return result

    def _quantizer(self, draft: Draft) -> Quantizer:
        def open_copy() -> Rewriter:
            model = read_model(draft.staged.path)
            rewriter = Rewriter(model, None, self.options.trust_dim_names, self.target)
            rewriter.keep_loadable_in([self.target])
            rewriter.refresh()
            return rewriter

        # Beside the float file, since a runtime reads a candidate's weights from one folder.
        store = Store(Path(mkdtemp(dir=draft.staged.path.parent)))
        demand = self.demand
        request = Request(self.bits, open_copy, store, demand.deadline, self.progress)
        if not demand.inputs:
            return Quantizer(request, None)
        verdict = draft.verification
        ran_there = verdict.status == "verified" and self.target.name in verdict.runtime
        examples = demand.examples(store, RUNTIMES[self.target.name] if ran_there else OrtSession)
        return Quantizer(request, examples, lambda: demand.floor(examples, draft.staged.model))

    def _written(
        self, draft: Draft, quantizer: Quantizer, stage: Stager, files: ExitStack
    ) -> Draft:
        def narrow(rewriter: Rewriter, _options: Options) -> None:
            quantizer.apply(rewriter)
            rewriter.apply([drop_nan_guard])
            marks.mark_quantized(rewriter, self.options.dtype or "")

        model, log = read_model(draft.staged.path), replace(draft.log, edits=[*draft.log.edits])
        model.weight_files = draft.staged.model.weight_files
        options = replace(self.float_options, tune=False)
        said = transform(model, options, log, self.progress, stages=narrowing_stages(narrow))
        warnings = list(dict.fromkeys((*draft.remarks.warnings, *said.warnings)))
        draft = draft._replace(remarks=replace(draft.remarks, warnings=warnings))
        self.progress("write")
        return draft._replace(staged=files.enter_context(stage(model)), log=log)
