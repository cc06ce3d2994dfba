"""The one error that graphopt raises on purpose."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_MOST_LISTED = 12


class GraphoptError(Exception):
    """Bad input or usage. The message names the cause; the command prints it and exits 2."""


def unknown_name(kind: str, name: str, known: Iterable[str], plural: str = "") -> GraphoptError:
    """Lists all names if they are few, and else the nearest."""
    from difflib import get_close_matches

    names, plural = list(known), plural or f"{kind}s"
    if len(names) > _MOST_LISTED:
        hint = f"the nearest are {', '.join(get_close_matches(str(name), names, 3, 0))}"
    else:
        hint = f"the {plural} are {', '.join(names)}" if names else "the model has none"
    return GraphoptError(f"there is no {kind} {name!r}; {hint}")


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file that an error is about, and turn a failure of the system into one."""
    try:
        yield
    except (GraphoptError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        prefix = f"{subject}: "
        raise GraphoptError(prefix + cause.removeprefix(prefix)) from error


@contextmanager
def guarded(subject: object, diagnose: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """As `about`, for unforeseen exceptions too. `diagnose` may know that the input is at fault."""
    with about(subject):
        try:
            yield
        except (GraphoptError, OSError):
            raise
        except MemoryError as error:
            raise GraphoptError("out of memory") from error
        except Exception as error:
            raise GraphoptError(diagnose() or unforeseen(error)) from error


def unforeseen(error: Exception) -> str:
    """All that a bug report needs, in one line."""
    from traceback import extract_tb

    place = extract_tb(error.__traceback__)[-1]
    where = f"{place.name}, {Path(place.filename).name}:{place.lineno}"
    what = f"{type(error).__name__} in {where}: {str(error)[:200]}"
    return f"the input is damaged, or this is a bug; please report it ({what})"
