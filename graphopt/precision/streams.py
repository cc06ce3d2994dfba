"""Input sets that follow one another, where an output of one call is an input of the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.runtimes import Values

_SAME = 1e-2  # relative; the user's states come from the original, which rounds otherwise

# For each input that a set takes over from the call before: the output that it was, or None if
# it is that call's input again, as an encoder's keys are in each step of a decoder.
Carried = dict[str, str | None]


def carried_over(
    links: Mapping[str, str], feeds: Values, last_feeds: Values, last: Values, earlier: Carried
) -> Carried:
    """What `feeds` has of the last call. `links` leads from outputs to inputs."""
    found = Carried()
    for output, name in links.items():
        if _is_same(last.get(output), feeds.get(name)):
            found[name] = output
        elif name in earlier and _is_same(last_feeds.get(name), feeds.get(name)):
            found[name] = None
    return found


def continued(feeds: Values, carried: Carried, last_feeds: Values, last: Values) -> Values:
    """With a model's own state in the place of the given one."""
    return feeds | {name: last[was] if was else last_feeds[name] for name, was in carried.items()}


def require_fit(output: str, name: str, state: Any, given: Any) -> None:
    """A cache grows along one axis, so only one size may differ."""
    new, old = np.asarray(state), np.asarray(given)
    differing = sum(a != b for a, b in zip(new.shape, old.shape, strict=False))
    if new.ndim != old.ndim or new.dtype != old.dtype or (differing > 1 and new.size):
        raise GraphoptError(
            f"--state: the output {output!r} is {new.dtype}{list(new.shape)}, "
            f"which doesn't fit the input {name!r}, {old.dtype}{list(old.shape)}"
        )


def _is_same(state: Any, given: Any) -> bool:
    if not isinstance(state, np.ndarray) or not state.size or state.shape != np.shape(given):
        return False
    if state.dtype.kind != "f":
        return bool(np.array_equal(state, given))
    return bool(np.linalg.norm(given - state) <= _SAME * np.linalg.norm(state))
