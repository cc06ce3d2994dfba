"""The pipeline: all that happens to a graph between reading and writing, from top to bottom."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from graphopt.errors import GraphoptError
from graphopt.ir.graph import Model
from graphopt.ir.rewriter import Rewriter
from graphopt.options import Options
from graphopt.passes import (
    Pass,
    Remarks,
    classical_ml,
    fit_target,
    fuse,
    genai,
    lookup_tables,
    lower_cond,
    momentum_inputs,
    opset,
    runtime_fusions,
    save_work,
    simplify,
    skip_padding,
    surgery,
    variable_format,
)
from graphopt.passes.fit_target.ties import settle_ties
from graphopt.passes.simplify.dimension_names import name_sizes_apart
from graphopt.pipeline.plugins import with_installed
from graphopt.precision.half.widening import widen


@dataclass(frozen=True)
class Once:
    """Does what its own options ask for, if anything. It can't be skipped or rolled back."""

    name: str
    run: Callable[[Rewriter, Options], None]
    remarks: Callable[[Model, Options], Remarks] = lambda _model, _options: Remarks()
    needs_shapes: bool = True


@dataclass(frozen=True)
class Rounds:
    """Runs the selected passes in turn, until a whole round changes nothing."""

    with_late_passes: bool = False


PASSES = (
    simplify.PASS,
    variable_format.PASS,
    momentum_inputs.PASS,
    lookup_tables.PASS,
    lower_cond.PASS,
    fuse.PASS,
    classical_ml.PASS,
    save_work.PASS,
    runtime_fusions.PASS,
    skip_padding.PASS,
)

_SURGERY = (
    # A node that the pins cut off must not prove anything.
    Once("specialize", surgery.apply_pins, surgery.remarks_on_pins, needs_shapes=False),
    Once("surgery", surgery.cut_and_free, needs_shapes=False),
    Once("surgery", surgery.take_raw_data),
)
_RENAME = Once("surgery", surgery.rename, needs_shapes=False)
REHEARSAL = (*_SURGERY, _RENAME)  # finds what is wrong with these options, before any long work
_PROTECT = Once("lookup-tables", lookup_tables.protect_marked)
_LOOK = Once("tune", lambda rewriter, _options: rewriter.referee.look_at(rewriter.model))
_CHOOSE_LOADERS = Once(fit_target.NAME, fit_target.choose_loaders)
_REPAIR = Once(fit_target.NAME, fit_target.repair)
_NOTE_IF_LOADABLE = Once(fit_target.NAME, fit_target.note_if_loadable)
_MAKE_LOADABLE = (
    _REPAIR,
    Once(fit_target.NAME, name_sizes_apart),
    Once("opset", opset.lower_ir_version),
    Once(fit_target.NAME, fit_target.lower_versions, fit_target.remarks),
    Once(fit_target.NAME, fit_target.require_loadable),
)

_OPTIMIZE: tuple[Once | Rounds, ...] = (
    *_SURGERY,
    Once("lookup-tables", lookup_tables.mark_distributed),
    _PROTECT,
    Once("specialize", variable_format.change_layouts),
    Once("opset", opset.convert, opset.remarks),
    Once(fit_target.NAME, fit_target.lower_opset),
    _CHOOSE_LOADERS,
    _NOTE_IF_LOADABLE,
    Once(runtime_fusions.NAME, runtime_fusions.keep_patterns),
    Rounds(),
    Once(fit_target.NAME, settle_ties),
    Once("opset", opset.convert_further),
    Once(runtime_fusions.NAME, runtime_fusions.raise_opset),
    Once("lower-cond", lower_cond.lower_rowwise),
    Once("as-step", momentum_inputs.as_step),
    _REPAIR,
    Rounds(),
    _LOOK,
    Rounds(with_late_passes=True),
    _NOTE_IF_LOADABLE,
    Once("dtype", widen),
    _REPAIR,
    Rounds(with_late_passes=True),
)
_FINISH = (*_MAKE_LOADABLE, _RENAME, Once("surgery", surgery.ready_weights, needs_shapes=False))
PIPELINE = (*_OPTIMIZE, *_FINISH)

Stage = Once | Rounds

# For a verified result in float16 that is to be quantized.
WIDENING: tuple[Stage, ...] = (_PROTECT, _CHOOSE_LOADERS, Once("dtype", widen), _REPAIR, Rounds())


def genai_stages(convert: Once) -> tuple[Stage, ...]:
    """The conversion comes last, when the passes have made one node of each attention."""
    return (*_OPTIMIZE, convert, Rounds(), *_FINISH)


def narrowing_stages(dtype: str | None, narrow: Callable[[Rewriter], None]) -> tuple[Stage, ...]:
    """What follows once the float result is verified, and a search has chosen the layers' forms."""
    return (
        _PROTECT,
        _CHOOSE_LOADERS,
        _NOTE_IF_LOADABLE,
        Once("dtype", lambda rewriter, _options: narrow(rewriter)),
        _REPAIR,
        _LOOK,
        Rounds(with_late_passes=dtype == "fp16"),  # they know nothing of integers' times
        *_MAKE_LOADABLE,
    )


@cache
def all_passes() -> tuple[Pass, ...]:
    return with_installed(PASSES)


def selected_passes(options: Options) -> list[Pass]:
    known = {each.name: each for each in all_passes()}
    rules = [name for each in known.values() for name in each.rules]
    rules += [*fit_target.RULE_NAMES, *genai.RULE_NAMES]
    for name in (*(options.passes or ()), *(name for name in options.skip if name not in rules)):
        if name not in known:
            near = difflib.get_close_matches(name, rules) if name in options.skip else ()
            also = f", and --skip also takes rules such as {', '.join(near)}" if near else ""
            listed = ", ".join(known)
            raise GraphoptError(f"there is no pass {name!r}; the passes are {listed}{also}")
    wanted: Iterable[str] = known if options.passes is None else options.passes
    return [each for name, each in known.items() if name in wanted and name not in options.skip]
