"""`graphopt optimize`."""

from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphopt.cli import flags, pins, settings
from graphopt.cli.pass_diff import print_pass_diff
from graphopt.cli.summary import print_summary
from graphopt.cli.terminal import BAD_INPUT, FINDING, ProgressBar, print_error, print_warning
from graphopt.errors import GraphoptError
from graphopt.options import TIME_LIMIT, VERIFY_TIMEOUT, Options
from graphopt.pipeline.batch import Outcome, run_in_processes, run_task
from graphopt.pipeline.destinations import Destinations, Task
from graphopt.pipeline.report import discard_report, write_reports
from graphopt.pipeline.slips import as_meant
from graphopt.pipeline.stages import selected_passes
from graphopt.pipeline.verifying import accepts

Texts = list[str] | None
Paths = list[Path] | None


def register(app: typer.Typer) -> None:
    app.command()(optimize)


def optimize(
    models: Annotated[list[Path], Argument(help="ONNX files or Paddle programs.")],
    output: flags.Output = None,
    out_dir: Annotated[str | None, flags.written("Write here, under the same names.")] = None,
    in_place: Annotated[bool, Option("--in-place", help="Replace each model.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Write no model.")] = False,
    fail_on_change: Annotated[
        bool, Option("--fail-on-change", help="Exit 1 if a model changed, as formatters do.")
    ] = False,
    report: Annotated[str | None, flags.written("Write a JSON report here.")] = None,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, help="Models to work on at once.")] = 1,
    target: Annotated[str | None, Option(help="Let the result depend on this runtime.")] = None,
    tune: Annotated[bool, Option("--tune", help="Time the alternatives on this machine.")] = False,
    passes: Annotated[Texts, Option(metavar="A,B", help="Run only these passes.")] = None,
    skip: Annotated[Texts, Option(metavar="A,B", help="Leave out passes or rules.")] = None,
    diff: Annotated[bool, Option("--diff", help="Show each pass's changes.")] = False,
    diff_full: Annotated[bool, Option("--diff-full", help="Show repeated changes too.")] = False,
    dump_passes: Annotated[str | None, flags.written("Save the model after each pass.")] = None,
    verify: flags.Verify = True,
    require_verified: flags.RequireVerified = False,
    verify_timeout: flags.VerifyTimeout = VERIFY_TIMEOUT,
    inputs: flags.Inputs = None,
    expect: Annotated[Paths, Option(metavar="NPZ", help="The outputs for --inputs.")] = None,
    input_shape: Annotated[Texts, Option(metavar="X:1,3", help="Pin an input's shape.")] = None,
    input_value: Annotated[Texts, Option(metavar="X=1", help="Make an input constant.")] = None,
    outputs: Annotated[Texts, Option(metavar="NAME", help="Keep only this output.")] = None,
    trust_dim_names: Annotated[bool, Option(help="Take sizes of one name as equal.")] = False,
    opset: Annotated[int | None, Option(help="Convert to this opset.")] = None,
    dtype: Annotated[str | None, Option(metavar="int8", help="int8, int4, fp16 or fp32.")] = None,
    keep: Annotated[str | None, Option(metavar="top1:0.98", help="The floor of quality.")] = None,
    keep_output: Annotated[
        str | None, Option(metavar="NAME", help="The output to measure.")
    ] = None,
    time_limit: Annotated[float, Option(min=0, help="Seconds to search.")] = TIME_LIMIT,
    trust_settings: Annotated[
        bool, Option("--trust-settings", help="In a hook, run a measure that the settings name.")
    ] = False,
    input_layout: Annotated[Texts, Option(metavar="X:OLD:NEW", help="As x:NHWC:NCHW.")] = None,
    output_layout: Annotated[Texts, Option(metavar="Y:OLD:NEW", help="As y:NHWC:NCHW.")] = None,
    as_step: Annotated[bool, Option("--as-step", help="Write one training step.")] = False,
    distributed: Annotated[Texts, Option(metavar="NAME", help="Mark a lookup table.")] = None,
) -> None:
    """Optimize models, verify the results, and write <stem>.opt.onnx."""
    if report is not None:
        discard_report(Path(report))
    options = Options(
        passes=None if passes is None else pins.parse_names(passes),
        skip=pins.parse_names(skip or ()),
        input_shapes=pins.parse_shapes(input_shape or ()),
        input_values=pins.parse_values(input_value or ()),
        outputs=outputs or (),
        trust_dim_names=trust_dim_names,
        target=target,
        tune=tune,
        opset=opset,
        dtype=dtype,
        keep=keep,
        keep_output=keep_output,
        time_limit=time_limit,
        input_layouts=pins.parse_layouts(input_layout or (), "--input-layout"),
        output_layouts=pins.parse_layouts(output_layout or (), "--output-layout"),
        as_step=as_step,
        distributed=distributed or (),
        verify=verify,
        require_verified=require_verified,
        verify_timeout=verify_timeout,
        inputs=inputs or (),
        expect=expect or (),
        diff=diff or diff_full,
        dump_passes=dump_passes,
    )
    if not selected_passes(as_meant(options)):
        print_warning("--passes and --skip leave no pass to run")
    where = Destinations(
        output=output, folder=out_dir, in_place=in_place, dry_run=dry_run, report=report
    )
    tasks = where.plan(models, options, settings.files())
    for warning in where.warnings:
        print_warning(warning)
    code, reports = 0, []
    with closing(_outcomes(tasks, options, jobs)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, GraphoptError):
                print_error(str(outcome))
                code = BAD_INPUT
                continue
            reports.append(outcome.to_json())
            if options.diff:
                print_pass_diff(outcome.edits, diff_full)
            print_summary(outcome)
            if not accepts(options, outcome.verification) or (fail_on_change and outcome.edits):
                code = code or FINDING
    if report is not None and reports:
        write_reports(Path(report), reports, as_list=len(tasks) > 1)
    raise typer.Exit(code)


def _outcomes(tasks: Sequence[Task], options: Options, jobs: int) -> Generator[Outcome, None, None]:
    bar, together = ProgressBar(len(tasks)), jobs > 1 and len(tasks) > 1
    with closing(run_in_processes(tasks, options, jobs)) as pooled:
        for task in tasks:
            with bar.working_on(task.source.name):
                outcome = next(pooled) if together else run_task(task, options, bar)
            yield outcome
