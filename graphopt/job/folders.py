"""`optimize` on a folder of models or on a recording. The result is a folder, written whole."""

import json
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from graphopt.apps.recording import is_recording, read_recording
from graphopt.apps.results import MANIFEST, Entry, write_manifest
from graphopt.errors import GraphoptError, about
from graphopt.io.folders import copy_into, draft_of, files_in, move_in
from graphopt.io.places import place, places_behind
from graphopt.job.bundle import Bundle, Member, optimize_bundle
from graphopt.job.destinations import Destinations, Task, file_uses_of
from graphopt.job.members import Part, folder_parts, recorded_parts
from graphopt.job.report import Report
from graphopt.options import Options
from graphopt.paddle.files import has_paddle_program
from graphopt.pipeline.running import Progress
from graphopt.runtimes import Genai
from graphopt.sources import read_model
from graphopt.targets import target_for


def is_bundle(path: Path) -> bool:
    with about(path):
        return path.is_dir() and (is_recording(path) or not has_paddle_program(path))


def optimize_folder(
    source: Path,
    where: Destinations,
    options: Options,
    settings: Sequence[Path],
    progress: Progress,
) -> list[Report]:
    """Raises GraphoptError on bad input, and then nothing is written."""
    target = _target(source, where, options)
    recording = read_recording(source) if is_recording(source) else None
    if recording is not None:
        parts, others = recorded_parts(recording, options), dict[Path, Path]()
    else:
        source = _snapshot(source)
        others = {name: source / name for name in files_in(source, {target.resolve()})}
        parts = folder_parts(source, list(others), options)
    generates = target_for(options).generates
    if generates:
        from graphopt.job.genai import require_one_decoder

        require_one_decoder(source, [part.path for part in parts])
        others.pop(Path(Genai.config_name), None)
    weights = {part.name: read_model(part.path).weight_files for part in parts}
    owned = {path.resolve() for files in weights.values() for path in files}
    others = {n: p for n, p in others.items() if n not in weights and p.resolve() not in owned}
    names = _weights_names(parts, weights, source if recording is None else None)
    written = [*weights, *others, *[Path(MANIFEST)] * bool(recording)]
    written += [Path(Genai.config_name)] * generates
    read = [*(part.path for part in parts), *owned, *others.values()]
    _require_no_clash(
        parts, [] if where.dry_run else written, target, read, where, options, settings
    )

    with nullcontext() if where.dry_run else draft_of(target) as draft:
        folder = source if recording is None else None
        tasks = (
            Task(p.path, draft and draft / p.name, weights_name=names[p.name], folder=folder)
            for p in parts
        )
        members = [Member(task, p.options, p.share) for task, p in zip(tasks, parts, strict=True)]
        assemble = None if recording else partial(_assemble, parts, others)
        reports = optimize_bundle(Bundle(members, assemble), options, progress)
        for part, report in zip(parts, reports, strict=True):
            report.notes += part.notes
            report.share = part.share
        if draft is not None and not any(report.objection for report in reports):
            progress("write")
            for name, path in others.items():
                copy_into(draft, name, path)
            if recording is not None:
                pairs = zip(recording.models, reports, strict=True)
                write_manifest(
                    draft, [Entry(m.digest, m.source, _used(m.name, r)) for m, r in pairs]
                )
            if generates:
                config = json.dumps(reports[0].details["genai_config"], indent=2)
                (draft / Genai.config_name).write_text(config + "\n")
            move_in(draft, target)
            for part, report in zip(parts, reports, strict=True):
                report.output = str(target / part.name)
    return reports


def _target(source: Path, where: Destinations, options: Options) -> Path:
    if where.in_place or (where.output is not None and where.folder is not None):
        raise GraphoptError(f"{source}: the result of a folder is another folder; name it with -o")
    if options.expect or options.dump_passes is not None:
        raise GraphoptError("--expect and --dump-passes take one model, not a folder")
    typed, named = where.output or where.folder, source.resolve()
    target = Path(typed) if typed else named.with_name(f"{named.name}.opt")
    if target.resolve() == named:
        raise GraphoptError(f"the result would replace {source}; name another folder with -o")
    if target.exists() and not target.is_dir():
        raise GraphoptError(f"{target} is a file, and the result of a folder is a folder")
    return target


def _snapshot(folder: Path) -> Path:
    """A hub's cache keeps a model's files in the snapshot that its main branch names."""
    branch = folder / "refs" / "main"
    if not branch.is_file() or not (folder / "snapshots").is_dir():
        return folder
    with about(branch):
        return folder / "snapshots" / Path(branch.read_text("ascii", "replace").strip()).name


def _weights_names(
    parts: Sequence[Part], weights: Mapping[Path, frozenset[Path]], source: Path | None
) -> dict[Path, str | None]:
    """A model's own weights file keeps its name, by which transformers.js fetches it."""
    readers = Counter(path.resolve() for files in weights.values() for path in files)
    names: dict[Path, str | None] = dict.fromkeys(weights)
    for part in parts if source is not None else ():
        own = [path.resolve() for path in weights[part.name]]
        if len(own) == 1 and readers[own[0]] == 1:
            beside = (path for path in part.path.parent.iterdir() if path.resolve() == own[0])
            names[part.name] = next((path.name for path in beside), None)
    return names


def _require_no_clash(
    parts: Sequence[Part],
    written: Sequence[Path],
    target: Path,
    read: Sequence[Path],
    where: Destinations,
    options: Options,
    settings: Sequence[Path],
) -> None:
    uses = file_uses_of([part.path for part in parts], options)
    needed = {each: path for path in (*read, *settings) for each in places_behind(path)}
    for path in needed.values():
        uses.read(path, "a file that the result needs")
    for name in written:
        uses.write_copy(target / name)
        if (weights := place(target / f"{name}.data")) in needed:
            raise GraphoptError(
                f"the result could overwrite {needed[weights]}; give another folder"
            )
    if where.report is not None:
        uses.write_report(Path(where.report))
    uses.require_no_clash()


def _used(name: str, report: Report) -> str | None:
    if report.speed is None or not report.speed.is_slowdown:
        return name
    report.notes.append("`run` leaves the original in its place, since the result is slower")
    return None


def _assemble(
    parts: Sequence[Part], others: Mapping[Path, Path], models: Mapping[Path, Path], folder: Path
) -> None:
    """Lays the folder out with these files in the place of its models."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, path in others.items():
        copy_into(folder, name, path)
    for part in parts:
        file = models[part.path]
        copy_into(folder, part.name, file)
        own = {path.resolve() for path in read_model(file).weight_files}
        for name in (
            name for name in files_in(file.parent) if (file.parent / name).resolve() in own
        ):
            copy_into(folder, part.name.parent / name, file.parent / name)
