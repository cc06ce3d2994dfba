"""Plans where each result of a run goes, before any work."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from graphopt.errors import GraphoptError, about
from graphopt.io.places import place, places_behind
from graphopt.job.file_uses import FileUses
from graphopt.options import Options, StrPath, one_by_one
from graphopt.paddle import is_paddle
from graphopt.pipeline.stages import PIPELINE, Once, all_passes
from graphopt.sources import Source

_OTHER_FORMATS = re.compile(
    r"\.(engine|plan|trt|tflite|pt|pth|h5|keras|xml|mlmodel|gguf|safetensors|np[yz]|gz|zip|txt)"
)


class Task(NamedTuple):
    source: Source
    target: Path | None  # None if nothing is to be written
    spared: frozenset[Path] = frozenset()  # places that its weights file must not take
    is_in_memory: bool = False  # the caller takes the result as one message
    weights_name: str | None = None  # for its weights file, where a client looks for one name
    folder: Path | None = None  # that the model came in, with its tokenizer and settings


@dataclass(frozen=True, kw_only=True)
class Destinations:
    """The paths are as they were typed, since a slash at the end says something."""

    output: str | None = None
    folder: str | None = None
    in_place: bool = False
    dry_run: bool = False
    report: str | None = None
    warnings: list[str] = field(default_factory=list)  # what `plan` found doubtful

    def plan(
        self, sources: Sequence[Path], options: Options, settings: Sequence[Path] = ()
    ) -> list[Task]:
        """Raises GraphoptError if a write would replace what the run reads or another model has."""
        sources = list({place(source): source for source in sources}.values())
        self._require_sense(len(sources), options)
        uses = file_uses_of(sources, options)
        for path in settings:
            uses.read(path, "the settings")
        targets = [self._target(source) for source in sources]
        if not self.dry_run:
            for source, target in zip(sources, targets, strict=True):
                uses.write_model(target, source, may_replace_source=True)
        if self.report is not None:
            uses.write_report(Path(self.report))
        uses.require_no_clash()
        spared = uses.data_files()
        written = [None] * len(sources) if self.dry_run else targets
        return [Task(*pair, spared) for pair in zip(sources, written, strict=True)]

    def _require_sense(self, models: int, options: Options) -> None:
        if sum((self.output is not None, self.folder is not None, self.in_place)) > 1:
            raise GraphoptError("give only one of -o, --out-dir and --in-place")
        if self.output is not None and not names_folder(self.output):
            if models > 1:
                raise GraphoptError("-o takes one model; use --out-dir for several")
            if Path(self.output).is_dir():
                raise GraphoptError(f"{Path(self.output)} is a folder; use --out-dir")
            self.warnings.extend(doubts_about_output(Path(self.output)))
        if self.report is not None and names_folder(self.report):
            raise GraphoptError(f"--report takes a file, and {self.report} is a folder")
        if options.dump_passes is not None and models > 1:
            raise GraphoptError("--dump-passes takes one model")

    def _target(self, source: Path) -> Path:
        if self.output is not None and not names_folder(self.output):
            return Path(self.output)
        folder = self.output or self.folder
        target = _usual_target(source, None if folder is None else Path(folder), self.in_place)
        if folder is not None and place(target) in places_behind(source) and not self.dry_run:
            # An empty --out-dir is what a shell makes of a variable that is not set.
            if not self.folder:
                raise GraphoptError(f"the result would replace {source}; say --in-place for that")
            self.warnings.append(f"{source} is in --out-dir, so its result replaces it")
        return target


def file_uses_of(sources: Sequence[Path], options: Options) -> FileUses:
    """With all that the options have a run read and write."""
    uses = FileUses(sources)
    for flag, given in (("--inputs", options.inputs), ("--expect", options.expect)):
        for path in one_by_one(given):
            if isinstance(path, str | os.PathLike):
                uses.read(Path(path), flag)
    for library in options.custom_ops:
        uses.read(Path(library), "--custom-ops")
    if options.dump_passes is not None:
        stages = [each.name for each in PIPELINE if isinstance(each, Once)]
        names = "|".join(map(re.escape, [*stages, *(each.name for each in all_passes())]))
        dumps = rf"\d\d+-({names})\.onnx((\.\d+)?\.data)?"
        uses.write_folder(Path(options.dump_passes), dumps, "--dump-passes")
    return uses


def names_folder(typed: StrPath) -> bool:
    return bool(os.fspath(typed)) and os.path.basename(typed) in ("", ".", "..")


def doubts_about_output(output: Path) -> list[str]:
    """Raises GraphoptError for a name under which the model would not load."""
    suffix = output.suffix.lower()
    if suffix == ".ort":
        raise GraphoptError(
            f"{output}: graphopt writes ONNX, which onnxruntime won't load under the name .ort"
        )
    if _OTHER_FORMATS.fullmatch(suffix) or suffix == ".pdmodel":
        return [f"{output} gets a binary ONNX model, whatever its name says"]
    return []


def _usual_target(source: Path, folder: Path | None, in_place: bool) -> Path:
    with about(source):
        paddle = is_paddle(source)
    if not paddle:
        if folder is not None:
            return folder / source.name
        return source if in_place else source.with_name(f"{source.stem}.opt.onnx")
    if in_place:
        raise GraphoptError(f"{source}: a Paddle program becomes ONNX, so it can't be in place")
    named = source.absolute().parent if source.name == "__model__" else source
    if named.is_dir():
        named = named.resolve()
    stem = named.name if named.is_dir() else named.stem
    return folder / f"{stem}.onnx" if folder else named.parent / f"{stem}.opt.onnx"
