"""`--external-data yes`."""

from graphopt.ir import dtypes
from graphopt.ir.rewriter import Rewriter
from graphopt.ir.tensor import LARGE, Tensor
from graphopt.options import Options


def ready_weights(rewriter: Rewriter, options: Options) -> None:
    """Only raw bytes can go to a weights file, so lists of numbers become such."""
    for value in rewriter.model.values() if options.external_data else ():
        tensor = value.tensor
        if tensor is None or not _is_large_list(tensor):
            continue
        with rewriter.edit("store_as_bytes", value):
            value.hold(Tensor.of(tensor.numpy()))
            if value.producer is not None:
                value.producer.attrs = {"value": value.tensor}


def _is_large_list(tensor: Tensor) -> bool:
    is_list = tensor.span is None and tensor.source and not tensor.source.HasField("raw_data")
    return bool(is_list) and tensor.dtype in dtypes.NATIVE and tensor.nbytes >= LARGE
