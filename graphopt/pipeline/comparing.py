"""`verify`: whether two models compute the same."""

from collections.abc import Sequence

from graphopt.io import Source, read_model
from graphopt.ir.graph import Model
from graphopt.options import VERIFY_TIMEOUT, Feeds, Options, StrPath
from graphopt.pipeline.transform import plain_conversion
from graphopt.verification import Verification, Verifier


def verify(
    a: Source,
    b: Source,
    *,
    internal: bool = False,
    inputs: Sequence[Feeds | StrPath] = (),
    timeout: float = VERIFY_TIMEOUT,
) -> Verification:
    """Run two models, paths or ModelProtos, on inputs that `a` accepts, and compare the outputs.

    With `internal`, interior values of the same name are compared too. A mismatch is a result
    with the status "failed"; GraphoptError is raised on bad input alone.
    """
    options = Options(inputs=inputs, verify_timeout=timeout)
    with Verifier(read_runnable(a), options, internal) as verifier:
        return verifier.check(read_runnable(b))


def read_runnable(source: Source) -> Model:
    """A Paddle program comes as its plain conversion."""
    model = read_model(source)
    if model.from_paddle:
        imported = set(model.names)
        plain_conversion(model)
        _set_apart(model, imported)
    return model


def _set_apart(model: Model, imported: set[str]) -> None:
    """Another run of the passes makes up the same names, for values that mean something else."""
    interface = {*model.graph.inputs, *model.graph.outputs}
    for value in (value for graph in model.graphs() for value in graph.values()):
        if value.name not in imported and value not in interface:
            value.name = model.fresh_name(f"plain.{value.name}")
