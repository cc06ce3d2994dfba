"""The child process that runs the models. It ends when its parent closes the pipe, or dies."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any

from graphopt.errors import GraphoptError
from graphopt.verification.examiner import Examiner
from graphopt.verification.result import Verification
from graphopt.verification.task import Task


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not get among the replies
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    def reply(message: str | Verification | GraphoptError) -> None:
        pickle.dump(message, replies)
        replies.flush()

    try:
        task: Task = requests.get()
        _limit_memory(task.memory)
        examiner = Examiner(task, reply)
        while True:
            reply(examiner.check(requests.get()))
    except GraphoptError as error:
        reply(error)
    except MemoryError:
        reply(Verification("unverified", "the models need too much memory"))
    except Exception as error:  # a fault of ours says nothing about the model, so it is no verdict
        reply(Verification("unverified", f"the comparison broke down: {error!r}"))
    os._exit(0)


def _listen(requests: SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _limit_memory(allowed: int) -> None:
    """A vast allocation then fails at once, and is reported like any other refusal."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > allowed:
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, hard))


if __name__ == "__main__":
    main()
