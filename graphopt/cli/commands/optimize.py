"""`graphopt optimize`."""

from collections.abc import Generator, Sequence
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphopt.cli import flags, pins, settings
from graphopt.cli.pass_diff import print_pass_diff
from graphopt.cli.summary import print_overview, print_summary
from graphopt.cli.terminal import BAD_INPUT, FINDING, ProgressBar, print_error, print_warning
from graphopt.errors import GraphoptError
from graphopt.job.destinations import Destinations, Task
from graphopt.job.option_checks import as_meant
from graphopt.job.parallel import Outcome, run_in_processes, run_task
from graphopt.job.report import discard_report, write_reports
from graphopt.options import Options
from graphopt.pipeline.stages import selected_passes

Texts = list[str] | None
Paths = list[Path] | None

_FILES, _PASSES, _SCRIPTS = "Files", "Passes", "Scripts and hooks"
_files, _passes, _scripts = map(flags.in_panel, (_FILES, _PASSES, _SCRIPTS))
_speed, _surgery = flags.in_panel("Speed and quality"), flags.in_panel("Inputs and outputs")
_verifying, _training = flags.in_panel("Verification"), flags.in_panel("Training")
_KEEP = (
    "A floor of quality: cosine, correlation, r2, top1, ctc, characters, overlap, labels, rows, "
    "the ceiling kl, or FILE.py:FUNCTION. With --judge: words or score."
)


class Choice(StrEnum):
    YES = "yes"
    NO = "no"


def optimize(
    models: Annotated[
        list[Path], Argument(help="ONNX files, Paddle programs, or one folder or recording.")
    ],
    output: flags.Output = None,
    target: Annotated[
        str | None, Option(help="onnxruntime[:VERSION], onnxruntime-genai, openvino or opencv.")
    ] = None,
    dtype: Annotated[str | None, Option(metavar="int8", help="int8, int4, fp16 or fp32.")] = None,
    inputs: flags.Inputs = None,
    input_shape: Annotated[
        Texts, Option(metavar="X:N,3", help="Pin sizes; a name frees one.")
    ] = None,
    out_dir: Annotated[
        str | None, flags.written("Write here, under the same names.", panel=_FILES)
    ] = None,
    in_place: Annotated[bool, _files("Replace each model.", None, "--in-place")] = False,
    dry_run: Annotated[bool, _files("Write no model.", None, "--dry-run")] = False,
    external_data: Annotated[
        Choice | None, _files("Put the weights in a file of their own.")
    ] = None,
    jobs: Annotated[int, _files("Models to work on at once.", "N", "--jobs", "-j", min=1)] = 1,
    tune: Annotated[bool, _speed("Time the alternatives on this machine.", None, "--tune")] = False,
    keep: Annotated[Texts, _speed(_KEEP, "[Y=]top1:0.98")] = None,
    keep_output: Annotated[Texts, _speed("The output of a single --keep.", "NAME")] = None,
    state: Annotated[Texts, _speed("Feed an output back as an input.", "OUT=IN")] = None,
    judge: Annotated[str | None, _speed("Let this command's output decide.", "COMMAND")] = None,
    time_limit: Annotated[float | None, _speed("Seconds to search.", "SECONDS", min=0)] = None,
    opset: Annotated[int | None, _speed("Convert to this opset.", "N")] = None,
    trust_dim_names: Annotated[bool, _speed("Take sizes of one name as equal.")] = False,
    ignore_padding: Annotated[
        str | None, _speed("Outputs may hold any finite number where this input is 0.", "MASK")
    ] = None,
    start_at: Annotated[Texts, _surgery("Make this value an input.", "NAME")] = None,
    outputs: Annotated[Texts, _surgery("Keep only this output.", "NAME")] = None,
    rename: Annotated[Texts, _surgery("Rename an input or output.", "OLD=NEW")] = None,
    input_value: Annotated[Texts, _surgery("Make an input constant.", "X=1")] = None,
    constant_weights: Annotated[
        bool, _surgery("Make inputs with defaults constant.", None, "--constant-weights")
    ] = False,
    input_type: Annotated[Texts, _surgery("Take raw data of this type.", "X:uint8")] = None,
    input_mean: Annotated[Texts, _surgery("Subtract this, by channel.", "X:A,B,C")] = None,
    input_std: Annotated[Texts, _surgery("Then divide by this.", "X:A,B,C")] = None,
    input_layout: Annotated[Texts, _surgery("As x:NHWC:NCHW.", "X:OLD:NEW")] = None,
    output_layout: Annotated[Texts, _surgery("As y:NHWC:NCHW.", "Y:OLD:NEW")] = None,
    verify: Annotated[bool, _verifying("Run both models and compare them.")] = True,
    require_verified: Annotated[bool, _verifying("Write only a verified result.")] = False,
    verify_timeout: Annotated[
        float | None, _verifying("Seconds to verify.", "SECONDS", min=0)
    ] = None,
    expect: Annotated[Paths, _verifying("The outputs for --inputs.", "NPZ")] = None,
    custom_ops: Annotated[
        Paths, _verifying("Operators for onnxruntime to load.", "LIBRARY")
    ] = None,
    passes: Annotated[Texts, _passes("Run only these passes.", "A,B")] = None,
    skip: Annotated[Texts, _passes("Leave out passes or rules.", "A,B")] = None,
    diff: Annotated[bool, _passes("Show each pass's changes.", None, "--diff")] = False,
    diff_full: Annotated[bool, _passes("Show repeated changes too.", None, "--diff-full")] = False,
    dump_passes: Annotated[
        str | None, flags.written("Save the model after each pass.", panel=_PASSES)
    ] = None,
    report: Annotated[
        str | None, flags.written("Write a JSON report here.", panel=_SCRIPTS)
    ] = None,
    fail_on_change: Annotated[
        bool, _scripts("Exit 1 if a model changed.", None, "--fail-on-change")
    ] = False,
    trust_settings: Annotated[
        bool, _scripts("Run code that settings name.", None, "--trust-settings")
    ] = False,
    as_step: Annotated[bool, _training("Write one training step.", None, "--as-step")] = False,
    distributed: Annotated[Texts, _training("Mark a lookup table.", "NAME")] = None,
) -> None:
    """Optimize models, verify the results, and write <stem>.opt.onnx."""
    if report is not None:
        discard_report(Path(report))
    if keep_output and len(keep_output) > 1:
        raise GraphoptError("give --keep-output once, or say --keep OUTPUT=MEASURE:FLOOR for each")
    options = Options(
        passes=None if passes is None else pins.parse_names(passes),
        skip=pins.parse_names(skip or ()),
        input_shapes=pins.parse_shapes(input_shape or ()),
        input_values=pins.parse_values(input_value or ()),
        constant_weights=constant_weights,
        outputs=outputs or (),
        trust_dim_names=trust_dim_names,
        ignore_padding=ignore_padding,
        start_at=start_at or (),
        rename=pins.parse_renames(rename or ()),
        input_types=pins.parse_types(input_type or ()),
        input_means=pins.parse_numbers(input_mean or (), "--input-mean"),
        input_stds=pins.parse_numbers(input_std or (), "--input-std"),
        external_data=None if external_data is None else external_data == Choice.YES,
        custom_ops=custom_ops or (),
        target=target,
        tune=tune,
        opset=opset,
        dtype=dtype,
        keep=list(keep) if keep else None,
        keep_output=keep_output[0] if keep_output else None,
        state=pins.parse_state(state or ()),
        judge=judge,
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
    is_folder = any(map(_is_folder, models))
    if not selected_passes(as_meant(options)):
        print_warning("--passes and --skip leave no pass to run")
    where = Destinations(
        output=output, folder=out_dir, in_place=in_place, dry_run=dry_run, report=report
    )
    if is_folder:
        coming, is_list = _of_folder(models, where, options), True
    else:
        tasks = where.plan(models, options, settings.files())
        coming, is_list = _outcomes(tasks, options, jobs), len(tasks) > 1
    for warning in where.warnings:
        print_warning(warning)
    code, reports = 0, []
    with closing(coming) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, GraphoptError):
                print_error(str(outcome))
                code = BAD_INPUT
                continue
            reports.append(outcome)
            if options.diff:
                print_pass_diff(outcome.edits, diff_full)
            print_summary(outcome)
            if outcome.objection or (fail_on_change and outcome.edits):
                code = code or FINDING
    print_overview(reports, is_folder)
    if report is not None and reports:
        write_reports(Path(report), [each.to_json() for each in reports], as_list=is_list)
    raise typer.Exit(code)


def _is_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    from graphopt.job.folders import is_bundle

    return is_bundle(path)


def _of_folder(
    sources: Sequence[Path], where: Destinations, options: Options
) -> Generator[Outcome, None, None]:
    from graphopt.job.folders import optimize_folder

    if len(sources) > 1:
        raise GraphoptError("give a folder of models or a recording alone, without other models")
    with ProgressBar(1).working_on(sources[0].name) as bar:
        reports = optimize_folder(sources[0], where, options, settings.files(), bar)
    yield from reports


def _outcomes(tasks: Sequence[Task], options: Options, jobs: int) -> Generator[Outcome, None, None]:
    bar, together = ProgressBar(len(tasks)), jobs > 1 and len(tasks) > 1
    with closing(run_in_processes(tasks, options, jobs)) as pooled:
        for task in tasks:
            with bar.working_on(Path(str(task.source)).name):
                outcome = next(pooled) if together else run_task(task, options, bar)
            yield outcome
