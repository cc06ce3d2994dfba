"""Holds the original's results, and gives the verdict on each candidate."""

from collections.abc import Callable
from dataclasses import replace

from graphopt.data.dataset import InputSet
from graphopt.io.packing import Packed
from graphopt.ir import dtypes
from graphopt.ir.facts import GRADIENT
from graphopt.ir.proto import ModelProto
from graphopt.measure.seeds import seed_random_nodes
from graphopt.measure.true_half import truly_rounded
from graphopt.measure.worker_main import announce, limit_memory, peak_memory
from graphopt.runtimes import Mode, Openable, OrtSession, Session, Values
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.comparing.freed import compare_freed_sizes
from graphopt.verification.comparing.halves import nodes_at_fault
from graphopt.verification.comparing.interface import Translation, require_same_interface
from graphopt.verification.comparing.interior import Comparison
from graphopt.verification.comparing.quantized import compare_rows, judge_quantized
from graphopt.verification.comparing.summary import summarize, summarize_served
from graphopt.verification.policy import Policy
from graphopt.verification.result import Verification
from graphopt.verification.running.installed import require_new_enough
from graphopt.verification.running.original import OVERRIDDEN, Original
from graphopt.verification.running.original_file import OriginalFile
from graphopt.verification.running.programs import (
    INFERENCE,
    NEXT,
    START,
    STEP,
    Program,
    programs_of,
)
from graphopt.verification.running.trials import run_trials
from graphopt.verification.samples import Samples, samples_of
from graphopt.verification.speed import Speed
from graphopt.verification.task import CANDIDATE, CannotVerify, Mismatch, Task
from graphopt.verification.timing import measure_speed

# The result's values are kept too, and both files and the comparison need room to work in.
_MEMORY_PER_KEPT_BYTE = 4


class Examiner:
    def __init__(self, task: Task) -> None:
        """Runs the original. Raises GraphoptError if it rejects the user's inputs."""
        self.task, self.programs = task, programs_of(task.original)
        self.originals: dict[str, Original | CannotVerify] = {}
        self.last: DeployedComparison | None = None
        self._compared: Comparison | None = None  # the last one of the main program
        self.is_step = task.policy.is_step and STEP in self.programs
        self.main = STEP if self.is_step else INFERENCE  # the program that the result's file runs
        for name, program in self.programs.items():
            if not (self.is_step and name == INFERENCE):
                try:
                    self.originals[name] = self._run_original(name, program)
                except CannotVerify as obstacle:
                    self.originals[name] = obstacle
        ran = (each for each in self.originals.values() if isinstance(each, Original))
        kept = _MEMORY_PER_KEPT_BYTE * sum(each.kept_bytes for each in ran)
        limit_memory(None if task.given else task.memory + kept)
        main = self.originals[self.main]
        self.file = OriginalFile(task, main if isinstance(main, Original) else None)

    def check(self, file: Openable, candidate: Packed, policy: Policy) -> Verification:
        self.task.policy, self._compared = policy, None
        verdict = _verdict(lambda: self._check(file, programs_of(candidate)))
        return self._with_nodes_to_widen(verdict, self._compared)

    def check_further(self, given: InputSet) -> Verification:
        """The last candidate on one more of the user's sets, of which nothing is kept."""
        last, original = self.last, self.originals[self.main]
        assert last is not None and isinstance(original, Original)
        try:
            original = original.on(given)
        except CannotVerify as obstacle:
            return Verification("unverified", str(obstacle))
        deployed = DeployedComparison(self.file.on(original), last.translation)
        comparison = self._compared and self._compared.on(original)

        def check() -> Verification:
            if (session := last.session) is not None:
                deployed.run(lambda: session)
            if comparison is None:
                deployed.judge({})
                return summarize_served(deployed)
            comparison.run()
            deployed.judge(comparison.drifted)
            return summarize([comparison], deployed)

        return self._with_nodes_to_widen(_verdict(check), comparison)

    def _with_nodes_to_widen(
        self, verdict: Verification, comparison: Comparison | None
    ) -> Verification:
        if comparison is None or not self.task.policy.rounds_halves:
            return verdict
        return replace(verdict, to_widen=nodes_at_fault(comparison, verdict.status == "failed"))

    def check_quantized(
        self, file: Openable, candidate: Packed, float_file: Openable, in_float: Verification
    ) -> Verification:
        def check() -> Verification:
            ours, theirs = self.programs[INFERENCE], programs_of(candidate)[INFERENCE]
            translation = Translation(ours.proto, theirs.proto, self.task.policy)
            require_same_interface(ours, theirs, translation, self.task.policy)
            deployed = self.last = DeployedComparison(self.file, translation)
            if way := self._way(deployed):
                deployed.run(lambda: way[0](file, way[1]))
                compare_rows(deployed, theirs.proto.graph, lambda: way[0](float_file, way[1]))
            return judge_quantized(deployed, in_float)

        return _verdict(check)

    def samples(self) -> Samples:
        """Of the last candidate, which was verified."""
        assert self.last is not None
        return samples_of(self.last)

    def speed(self) -> Speed | None:
        """Of the last candidate."""
        return None if self.last is None else measure_speed(self.last)

    def check_served(self, file: Openable, serve: Callable[[], Session]) -> Verification:
        return _verdict(lambda: self._check_served(file, serve))

    def _run_original(self, name: str, program: Program) -> Original:
        graph = program.proto.graph
        if any(f"{node.domain}.{node.op_type}" == GRADIENT for node in graph.node):
            raise CannotVerify("neither onnxruntime nor onnx.reference can run a Gradient node")
        seed_random_nodes(program.proto, program.proto)
        if self.task.policy.kept_outputs and name in (INFERENCE, STEP):
            state = [output for output in program.outputs if output.endswith(NEXT)]
            program = program.cut([*self.task.policy.kept_outputs, *state])
        announce("")
        # The limit is for made-up sizes. The user's own inputs take what they need.
        limit_memory(None if self.task.given else self.task.memory)
        original = Original(program, self.task)
        for given in self.task.given if name == self.main else ():
            original.run_given(given)
        if self.task.given:
            limit_memory(self.task.memory + _MEMORY_PER_KEPT_BYTE * (peak_memory() or 0))
        run_trials(original, self._initial_state())
        return original

    def _initial_state(self) -> Values:
        return {
            output.removesuffix(NEXT): start.cases[0].values[output]
            for name, start in self.originals.items()
            if name.startswith(START) and isinstance(start, Original)
            for output in start.program.outputs
        }

    def _check(self, file: Openable, theirs: dict[str, Program]) -> Verification:
        policy, main = self.task.policy, self.programs[INFERENCE]
        translation = Translation(main.proto, theirs[INFERENCE].proto, policy)
        if self.is_step:
            theirs = theirs if len(theirs) > 1 else {STEP: theirs[INFERENCE]}
        elif theirs.keys() != self.programs.keys():
            raise Mismatch("the training_info has other graphs")
        else:
            require_same_interface(main, theirs[INFERENCE], translation, policy)
        deployed = self.last = DeployedComparison(self.file, translation)
        lowered = self._is_lowered(theirs[self.main])
        if lowered or (self.file.way and self.file.way[0] is OrtSession):
            require_new_enough(theirs[self.main].proto)
        if way := (OrtSession, Mode.DEPLOYED) if lowered else self._way(deployed):
            deployed.run(lambda: way[0](file, way[1]))
        comparisons, obstacles = {}, []
        for name, original in self.originals.items():
            if name not in theirs:
                continue
            if isinstance(original, CannotVerify):
                obstacles.append(original)
                continue
            try:
                comparisons[name] = self._compare(name, original, theirs[name], translation)
            except CannotVerify as obstacle:
                obstacles.append(obstacle)  # another graph may yet show a mismatch
            except Mismatch as mismatch:
                raise Mismatch(mismatch if name == INFERENCE else f"{name}: {mismatch}") from None
        if obstacles:
            raise obstacles[0]
        deployed.judge(comparisons[self.main].drifted)
        compare_freed_sizes(deployed, theirs[self.main].proto.graph)
        return summarize(list(comparisons.values()), deployed)

    def _check_served(self, file: Openable, serve: Callable[[], Session]) -> Verification:
        proto, original = self.programs[INFERENCE].proto, self.originals[INFERENCE]
        deployed = DeployedComparison(self.file, Translation(proto, proto, self.task.policy))

        def open_result() -> Session:
            assert self.file.way is not None
            OrtSession(file, self.file.way[1])
            return serve()

        if self.file.way is not None:
            # A table that callers could override is no input any more.
            deployed.run(open_result, [c for c in self.file.cases if c.kind == OVERRIDDEN])
        if isinstance(original, CannotVerify):
            raise original
        deployed.judge({})
        if not deployed.results:
            raise CannotVerify("the interface has a type that can't be fed or read")
        return summarize_served(deployed)

    def _way(self, deployed: DeployedComparison) -> tuple[type[Session], Mode] | None:
        """How to open the result: as the original opened, or else as the part that was cut."""
        original = self.file.original
        if self.file.way is None and deployed.is_part and original is not None:
            return original.runner.runtime, Mode.DEPLOYED
        return self.file.way

    def _is_lowered(self, program: Program) -> bool:
        """A step or a widened bfloat16 model must run in onnxruntime, though the original can't."""
        standard = not any(node.domain for node in program.proto.graph.node)
        policy, original = self.task.policy, self.file.original
        if original is None or not standard:
            return False
        is_widened = policy.half_precision and not policy.rounds_halves
        types = {value.dtype for value in original.model.graph.values()}
        return policy.is_step or (is_widened and dtypes.BFLOAT16 in types)

    def _compare(
        self, name: str, original: Original, program: Program, translation: Translation
    ) -> Comparison:
        seed_random_nodes(program.proto, original.program.proto)
        next_state = [output for output in original.program.outputs if output.endswith(NEXT)]
        pinned = self.task.policy.kept_outputs if name == INFERENCE else ()
        present = set(program.outputs)
        for output in (*pinned, *next_state):
            if translation.name(output) not in present:
                raise Mismatch(f"the outputs lack {output!r}")
        runtime = OrtSession if self._is_lowered(program) else original.runner.runtime
        if self.task.policy.rounds_halves:
            rounded = truly_rounded(program.model)
            program = Program(ModelProto.FromString(rounded.message), rounded.folder)
        comparison = Comparison(original, program, runtime, translation)
        if name == self.main:
            self._compared = comparison
        if not comparison.outputs:
            raise CannotVerify("the models have no output to compare")
        comparison.run()
        comparison.require_telling_outputs()
        return comparison


def _verdict(check: Callable[[], Verification]) -> Verification:
    announce(CANDIDATE)
    try:
        return check()
    except Mismatch as mismatch:
        return Verification("failed", str(mismatch))
    except CannotVerify as obstacle:
        return Verification("unverified", str(obstacle))
