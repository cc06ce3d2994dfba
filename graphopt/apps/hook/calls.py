"""Tells a session's model of each call, in whichever way the session is run."""

from __future__ import annotations

import functools
import time
from typing import Any

from .arrays import Pointer, numeric_outputs


def watch_calls(module: Any) -> None:
    module.Session.run = _watched_run(module.Session.run)
    for name, watcher in _RUNNERS.items():
        wrap(module.Session, name, watcher)
    for name, watcher in _BINDERS.items():
        wrap(module.IOBinding, name, watcher)


def wrap(owner: Any, name: str, watcher: Any) -> None:
    """The watcher gets the original method, and then its arguments under their own names."""
    original = getattr(owner, name, None)
    if original is not None:

        @functools.wraps(original)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            return watcher(original, *arguments, **keywords)

        setattr(owner, name, watched)


def _watched_run(original: Any) -> Any:
    """The usual way, and the one that quick models take. So it has no layers."""
    clock = time.perf_counter

    @functools.wraps(original)
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        watched = self.__dict__.get("_graphopt")
        sampler = watched and watched[0].sampler
        if not (sampler and sampler.passes_over(input_feed)):
            return _run(original, self, output_names, input_feed, run_options)
        start = clock()
        results = original(self, output_names, input_feed, run_options)
        sampler.count(clock() - start)
        return results

    return run


def _run(
    original: Any, session: Any, output_names: Any, input_feed: Any, *rest: Any, **keywords: Any
) -> Any:
    watched = vars(session).get("_graphopt")
    if watched is None:
        return original(session, output_names, input_feed, *rest, **keywords)
    model, types, all_outputs = watched
    begun = model.begin(input_feed, types)
    start = time.perf_counter()
    results = original(session, output_names, input_feed, *rest, **keywords)
    seconds = time.perf_counter() - start
    model.end(begun, lambda: numeric_outputs(output_names or all_outputs, results), seconds)
    return results


def _run_with_ort_values(
    original: Any,
    session: Any,
    output_names: Any,
    input_dict_ort_values: Any,
    *rest: Any,
    **keywords: Any,
) -> Any:
    return _run(original, session, output_names, input_dict_ort_values, *rest, **keywords)


def _run_async(
    original: Any,
    session: Any,
    output_names: Any,
    input_feed: Any,
    callback: Any,
    *rest: Any,
    **keywords: Any,
) -> Any:
    watched = vars(session).get("_graphopt")
    if watched is None:
        return original(session, output_names, input_feed, callback, *rest, **keywords)
    model, types, all_outputs = watched
    begun = model.begin(input_feed, types)
    start = time.perf_counter()

    def finish(results: Any, user_data: Any, error: str) -> Any:
        if not error:
            seconds = time.perf_counter() - start
            model.end(begun, lambda: numeric_outputs(output_names or all_outputs, results), seconds)
        return callback(results, user_data, error)

    return original(session, output_names, input_feed, finish, *rest, **keywords)


def _run_with_iobinding(
    original: Any, session: Any, iobinding: Any, *rest: Any, **keywords: Any
) -> Any:
    def outputs() -> dict[str, Any]:
        return numeric_outputs(_bound(iobinding, "outputs"), iobinding._iobinding.get_outputs())

    call = functools.partial(original, session, iobinding, *rest, **keywords)
    return _observe(session, lambda: _bound(iobinding, "inputs"), call, outputs)


def _run_with_ortvaluevector(
    original: Any,
    session: Any,
    run_options: Any,
    feed_names: Any,
    feeds: Any,
    fetch_names: Any,
    fetches: Any,
    fetch_devices: Any,
) -> Any:
    return _observe(
        session,
        lambda: {name: feeds[index] for index, name in enumerate(feed_names[: len(feeds)])},
        lambda: original(
            session, run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
        ),
        lambda: numeric_outputs(fetch_names, fetches),
    )


def _observe(session: Any, inputs: Any, call: Any, outputs: Any) -> Any:
    watched = vars(session).get("_graphopt")
    if watched is None:
        return call()
    model, types, _ = watched
    begun = model.begin(inputs(), types)
    start = time.perf_counter()
    result = call()
    model.end(begun, outputs, time.perf_counter() - start)
    return result


def _bound(binding: Any, side: str) -> dict[str, Any]:
    """A binding can't be asked for its inputs, or for the names of its outputs."""
    bound: dict[str, Any] = vars(binding).setdefault(f"_graphopt_{side}", {})
    return bound


def _bind_cpu_input(original: Any, binding: Any, name: str, arr_on_cpu: Any) -> None:
    original(binding, name, arr_on_cpu)
    # onnxruntime reads a contiguous array in place at each call, and copies any other now.
    in_place = getattr(arr_on_cpu, "flags", None) is None or arr_on_cpu.flags.c_contiguous
    _bound(binding, "inputs")[name] = arr_on_cpu if in_place else arr_on_cpu.copy()


def _bind_ortvalue_input(original: Any, binding: Any, name: str, ortvalue: Any) -> None:
    original(binding, name, ortvalue)
    _bound(binding, "inputs")[name] = ortvalue


def _bind_input(original: Any, binding: Any, name: str, *rest: Any, **keywords: Any) -> None:
    original(binding, name, *rest, **keywords)
    _bound(binding, "inputs")[name] = Pointer(*rest, **keywords)


def _bind_output(original: Any, binding: Any, name: str, *rest: Any, **keywords: Any) -> None:
    original(binding, name, *rest, **keywords)
    _bound(binding, "outputs")[name] = None


def _clear(side: str, original: Any, binding: Any) -> None:
    original(binding)
    _bound(binding, side).clear()


_RUNNERS: dict[str, Any] = {
    "run_async": _run_async,
    "run_with_iobinding": _run_with_iobinding,
    "run_with_ort_values": _run_with_ort_values,
    "run_with_ortvaluevector": _run_with_ortvaluevector,
}
_BINDERS: dict[str, Any] = {
    "bind_cpu_input": _bind_cpu_input,
    "bind_ortvalue_input": _bind_ortvalue_input,
    "bind_input": _bind_input,
    "bind_output": _bind_output,
    "bind_ortvalue_output": _bind_output,
    "clear_binding_inputs": functools.partial(_clear, "inputs"),
    "clear_binding_outputs": functools.partial(_clear, "outputs"),
}
