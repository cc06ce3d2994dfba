"""`--custom-ops`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphopt.errors import GraphoptError, about
from graphopt.measure.worker import Worker
from graphopt.options import StrPath
from graphopt.runtimes import RunFailed
from graphopt.runtimes.custom_ops import FOR_CHILDREN
from graphopt.runtimes.onnxruntime import load_library


@contextmanager
def using_custom_ops(libraries: Sequence[StrPath] | StrPath) -> Iterator[None]:
    """Meanwhile, onnxruntime runs models with these. Raises GraphoptError if one doesn't load."""
    listed = [libraries] if isinstance(libraries, str | os.PathLike) else libraries
    token = FOR_CHILDREN.set(tuple(dict.fromkeys(map(_loadable, listed))))
    try:
        yield
    finally:
        FOR_CHILDREN.reset(token)


def _loadable(library: StrPath) -> str:
    """A whole path, since the system would search its own folders for a bare name."""
    with about(library):
        path = os.path.realpath(library, strict=True)
        try:
            with Worker() as worker:
                worker.call(load_library, path)
        except RunFailed as error:
            raise GraphoptError(f"onnxruntime can't load it: {error!r}") from error
    return path
