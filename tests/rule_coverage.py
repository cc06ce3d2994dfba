"""A run of the whole suite fails if some rule fired in no test."""

import ast
from pathlib import Path

import pytest

from graphopt.ir.rewriter import Rewriter

PASSES = Path(__file__).parents[1] / "graphopt" / "passes"
FIRED = set()


def defined_rules(method="edit"):
    """Functions marked with @rule, and the names under which passes make other edits."""
    for path in PASSES.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef):
                if any(ast.unparse(each).startswith("rule(") for each in node.decorator_list):
                    yield node.name
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == method:
                yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def skippable_rules():
    """Those that ask whether they may fire."""
    return defined_rules("allows")


def pytest_configure():
    begin = Rewriter._begin

    def noting(rewriter, rule, anchor):
        FIRED.add(rule)
        return begin(rewriter, rule, anchor)

    Rewriter._begin = noting


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    FIRED.update(getattr(node, "workeroutput", {}).get("fired", ()))


def pytest_sessionfinish(session):
    config, option = session.config, session.config.option
    if hasattr(config, "workeroutput"):
        config.workeroutput["fired"] = sorted(FIRED)
        return
    partial = option.keyword or option.markexpr or option.lf or option.ignore or option.collectonly
    whole = config.args_source == config.ArgsSource.TESTPATHS and not partial
    if whole and not session.exitstatus and (idle := sorted(set(defined_rules()) - FIRED)):
        print(f"\nThese rules fired in no test: {', '.join(idle)}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
