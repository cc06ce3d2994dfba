"""Holds the original's results, and gives the verdict on each candidate."""

import numpy as np

from graphopt.ir.facts import GRADIENT
from graphopt.ir.proto import GraphProto, ValueInfoProto
from graphopt.verification.comparison import Comparison
from graphopt.verification.interface import Translation, require_same_interface
from graphopt.verification.messages import needed
from graphopt.verification.original import Announce, Original
from graphopt.verification.packing import Packed
from graphopt.verification.programs import INFERENCE, NEXT, START, STEP, Program, programs_of
from graphopt.verification.result import Verification
from graphopt.verification.runners import OrtRunner, Values
from graphopt.verification.seeds import seed_random_nodes
from graphopt.verification.task import CANDIDATE, CannotVerify, Mismatch, Task
from graphopt.verification.trials import run_trials


class Examiner:
    def __init__(self, task: Task, announce: Announce = lambda _: None) -> None:
        """Runs the original. Raises GraphoptError if it rejects the user's inputs."""
        self.task, self.announce = task, announce
        self.programs = programs_of(task.original)
        self.originals: dict[str, Original | CannotVerify] = {}
        self.is_step = task.options.as_step and STEP in self.programs
        for name, program in self.programs.items():
            if not (self.is_step and name == INFERENCE):
                try:
                    self.originals[name] = self._run_original(name, program)
                except CannotVerify as obstacle:
                    self.originals[name] = obstacle

    def check(self, candidate: Packed) -> Verification:
        self.announce(CANDIDATE)
        try:
            return self._check(programs_of(candidate))
        except Mismatch as mismatch:
            return Verification("failed", str(mismatch))
        except CannotVerify as obstacle:
            return Verification("unverified", str(obstacle))

    def _run_original(self, name: str, program: Program) -> Original:
        graph = program.proto.graph
        if any(f"{node.domain}.{node.op_type}" == GRADIENT for node in graph.node):
            raise CannotVerify("neither onnxruntime nor onnx.reference can run a Gradient node")
        seed_random_nodes(program.proto, program.proto)
        if self.task.options.outputs and name in (INFERENCE, STEP):
            state = [output for output in program.outputs if output.endswith(NEXT)]
            _keep_outputs(graph, [*self.task.options.outputs, *state])
        self.announce("")
        original = Original(program, self.task, self.announce)
        if name == (STEP if self.is_step else INFERENCE):
            for given in self.task.given:
                original.run_given(given.label, given.feeds, given.expected)
        run_trials(original, self._initial_state())
        return original

    def _initial_state(self) -> Values:
        return {
            output.removesuffix(NEXT): start.cases[0].values[output]
            for name, start in self.originals.items()
            if name.startswith(START) and isinstance(start, Original)
            for output in start.program.outputs
        }

    def _check(self, theirs: dict[str, Program]) -> Verification:
        options, main = self.task.options, self.programs[INFERENCE]
        translation = Translation(main.proto, theirs[INFERENCE].proto, options)
        if self.is_step:
            theirs = theirs if len(theirs) > 1 else {STEP: theirs[INFERENCE]}
        elif theirs.keys() != self.programs.keys():
            raise Mismatch("the training_info has other graphs")
        else:
            require_same_interface(main, theirs[INFERENCE], translation, options)
        comparisons, obstacles = [], []
        for name, original in self.originals.items():
            if name not in theirs:
                continue
            if isinstance(original, CannotVerify):
                obstacles.append(original)
                continue
            try:
                comparisons.append(self._compare(name, original, theirs[name], translation))
            except CannotVerify as obstacle:
                obstacles.append(obstacle)  # another graph may yet show a mismatch
            except Mismatch as mismatch:
                raise Mismatch(mismatch if name == INFERENCE else f"{name}: {mismatch}") from None
        if obstacles:
            raise obstacles[0]
        return _summary(comparisons)

    def _compare(
        self, name: str, original: Original, program: Program, translation: Translation
    ) -> Comparison:
        seed_random_nodes(program.proto, original.program.proto)
        next_state = [output for output in original.program.outputs if output.endswith(NEXT)]
        pinned = self.task.options.outputs if name == INFERENCE else ()
        for output in (*pinned, *next_state):
            if translation.name(output) not in program.outputs:
                raise Mismatch(f"the outputs lack {output!r}")
        # A step is written to run in onnxruntime, even if the original needs onnx.reference.
        lowered = self.task.options.as_step and _is_standard(program)
        kind = OrtRunner if lowered else type(original.runner)
        comparison = Comparison(original, program, kind, translation)
        if not comparison.outputs:
            raise CannotVerify("the models have no output to compare")
        comparison.run()
        return comparison


def _keep_outputs(graph: GraphProto, names: list[str]) -> None:
    """What the user cuts off need not be able to run."""
    declared = {value.name: value for value in graph.output}
    outputs = [declared.get(name) or ValueInfoProto(name=name) for name in dict.fromkeys(names)]
    nodes, _ = needed(graph, names, ())
    graph.ClearField("node")
    graph.ClearField("output")
    graph.node.extend(nodes)
    graph.output.extend(outputs)


def _is_standard(program: Program) -> bool:
    return not any(node.domain for node in program.proto.graph.node)


def _summary(comparisons: list[Comparison]) -> Verification:
    cases = [case for each in comparisons for case in each.cases]
    runtimes = [
        name for each in comparisons for name in (each.kind.name, each.original.runner.name)
    ]
    notes = [note for each in comparisons for note in each.notes]
    widest = max(comparisons, key=lambda each: len(each.original.watched))
    if widest.original.branches.untracked:
        notes.append(f"not known: which way {widest.original.branches.untracked} inner Ifs went")
    if widest.original.unwatched and widest.interior:
        notes.append(f"{widest.original.unwatched} interior values were left out, to save memory")
    return Verification(
        "verified",
        runtime=" and ".join(dict.fromkeys(runtimes)),
        inputs=tuple(case.kind for case in cases),
        shapes=tuple({n: list(np.shape(a)) for n, a in _arrays(c.feeds).items()} for c in cases),
        outputs=len({name for each in comparisons for name in each.outputs}),
        interior_values=len({name for each in comparisons for name in each.interior}),
        largest_error=max(each.largest_error for each in comparisons),
        output_error=max(each.output_error for each in comparisons),
        output_difference=max(each.output_difference for each in comparisons),
        rejudged=sum(len(each.rejudged) for each in comparisons),
        sensitive=tuple({name: None for each in comparisons for name in each.sensitive}),
        untaken_branches=tuple(widest.original.branches.untaken),
        notes=tuple(dict.fromkeys(notes)),
    )


def _arrays(values: Values) -> Values:
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
