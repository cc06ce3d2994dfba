"""How much faster the result runs, timed on the sessions that verification has open."""

from graphopt.data.dataset import shapes_of
from graphopt.ir import dims
from graphopt.measure.stopwatch import Median, in_turns, reported_speedup
from graphopt.runtimes import Session, Values
from graphopt.verification.comparing.deployed import DeployedComparison
from graphopt.verification.speed import ENOUGH_RUNS, Speed

_SECONDS_IF_REAL, _SECONDS_IF_MADE_UP = 1.0, 0.1
_FEWEST_RUNS = 2
_PATIENCE = 4  # times those seconds, to get enough runs
_MOST_SECONDS_IF_REAL = 15  # to get the fewest runs


def measure_speed(deployed: DeployedComparison) -> Speed | None:
    """On the user's first inputs, or else on the first made-up ones. None if neither file ran."""
    file = deployed.file
    case = next((c for c in deployed.results if c in file.results and not c.is_odd), None)
    if case is None or deployed.is_part or deployed.policy.starts or not file.is_deployed:
        return None
    assert file.session is not None and deployed.session is not None
    sessions = file.session, deployed.session
    feeds = case.feeds, deployed.translation(case.feeds)
    return speed_of(sessions, feeds, bool(file.task.given), has_made_up_sizes(deployed))


def has_made_up_sizes(deployed: DeployedComparison) -> bool:
    file = deployed.file
    assert file.original is not None
    free = [v for v in file.original.required if v.name not in deployed.policy.pinned_shapes]
    return not file.task.given and any(dims.static(value.shape) is None for value in free)


def speed_of(
    sessions: tuple[Session, Session], feeds: tuple[Values, Values], is_real: bool, made_up: bool
) -> Speed:
    """Each session must have run before."""
    before, after = _time(sessions, feeds, is_real)
    return Speed(
        sessions[0].name,
        *reported_speedup(before, after),
        len(before),
        Median.of(before).value,
        Median.of(after).value,
        {name: list(shape) for name, shape in shapes_of(feeds[0]).items()},
        made_up,
    )


def _time(
    sessions: tuple[Session, Session], feeds: tuple[Values, Values], is_real: bool
) -> list[list[float]]:
    """The last run was on other sizes, so the first pair counts only if each is too dear."""
    first = in_turns(sessions, feeds, 0, least=1, are_warm=True)
    seconds, pair = _SECONDS_IF_REAL if is_real else _SECONDS_IF_MADE_UP, first[0][0] + first[1][0]
    affordable = int(seconds * _PATIENCE / pair)
    if is_real and _FEWEST_RUNS * pair < _MOST_SECONDS_IF_REAL:
        affordable = max(affordable, _FEWEST_RUNS)
    if affordable < _FEWEST_RUNS:
        return first
    return in_turns(sessions, feeds, seconds, min(affordable, ENOUGH_RUNS), are_warm=True)
