"""The one error that graphopt raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class GraphoptError(Exception):
    """Bad input or usage. The message names the cause; the command prints it and exits 2."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file that an error is about, and turn a failure of the system into one."""
    try:
        yield
    except (GraphoptError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        prefix = f"{subject}: "
        raise GraphoptError(prefix + cause.removeprefix(prefix)) from error
