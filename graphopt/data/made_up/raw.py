"""Made-up inputs for a result that takes raw data."""

from collections.abc import Mapping

import numpy as np

from graphopt.data.raw_inputs import RawInput
from graphopt.ir import dtypes
from graphopt.runtimes import Values

_MIDDLES = {dtypes.UINT8: 128, dtypes.INT8: 0}
_SPREAD = 64  # of bytes, for each unit of a made-up float


def from_raw_data(feeds: Values, raw_inputs: Mapping[str, RawInput]) -> Values:
    """With numbers that raw data leads to. Bytes fill their range, whatever the mean may be."""
    feeds = dict(feeds)
    for name in feeds.keys() & raw_inputs.keys():
        raw, array = raw_inputs[name], feeds[name]
        if not array.any():
            data = np.zeros_like(raw.raw(array))
        elif raw.dtype in _MIDDLES and array.dtype.kind == "f":
            data = RawInput(raw.dtype, (_MIDDLES[raw.dtype],), (_SPREAD,), 0).raw(array)
        else:
            data = raw.raw(array)
        feeds[name] = raw.normalized(np.asarray(data), array.dtype)
    return feeds
