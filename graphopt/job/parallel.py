"""Runs the tasks of one command, side by side if asked. One bad file doesn't stop the rest."""

import signal
import sys
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

from graphopt.errors import GraphoptError
from graphopt.job.bundle import Bundle, optimize_bundle
from graphopt.job.destinations import Task
from graphopt.job.report import Report
from graphopt.options import Options
from graphopt.pipeline.running import Progress, quiet

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Outcome = Report | GraphoptError

_MAX_JOBS = 60 if sys.platform == "win32" else sys.maxsize  # Windows waits on no more at once


def run_task(task: Task, options: Options, progress: Progress = quiet) -> Outcome:
    try:
        return optimize_bundle(Bundle.of(task, options), options, progress)[0]
    except GraphoptError as error:
        return error


def run_in_processes(
    tasks: Sequence[Task], options: Options, jobs: int
) -> Generator[Outcome, None, None]:
    """In the order of the tasks. Each has a process of its own, so a crash costs one model."""
    from multiprocessing.connection import wait

    waiting = list(enumerate(tasks))
    running: dict[int, _Child] = {}
    done: dict[int, Outcome] = {}
    try:
        for turn in range(len(tasks)):
            while turn not in done:
                while waiting and len(running) < min(jobs, _MAX_JOBS):
                    index, task = waiting.pop(0)
                    running[index] = _Child(task, options)
                ready = wait([child.pipe for child in running.values()])
                for index in [index for index, child in running.items() if child.pipe in ready]:
                    done[index] = running[index].outcome()
                    del running[index]
            yield done.pop(turn)
    finally:
        for child in running.values():
            child.process.terminate()
            child.process.join()


class _Child:
    def __init__(self, task: Task, options: Options) -> None:
        from multiprocessing import get_context

        context, self.source = get_context("spawn"), task.source
        self.pipe, far_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(task, options, far_end))
        # The child inherits this, so Ctrl-C reaches the parent alone, which then ends the child.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
            far_end.close()

    def outcome(self) -> Outcome:
        try:
            with self.pipe:
                outcome: Outcome = self.pipe.recv()
        except EOFError:
            self.process.join()
            return GraphoptError(f"{self.source}: its process ended ({self.process.exitcode})")
        self.process.join()
        return outcome


def _work(task: Task, options: Options, pipe: "Connection") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows this is not inherited
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that temporary files are removed
    pipe.send(run_task(task, options))
