"""Categories as numbers, for methods that need only tell them apart and so can do without a vocabulary."""

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats, Offsets, Text, kernel
from workbench.core.rows.columns import as_text, buffers_of


def hashed(values: pa.Array) -> Floats:
    """A whole number below 2^52 for each value, the same in every run, and NaN for a missing one."""
    texts = as_text(values)
    if not len(texts):
        return np.empty(0)
    keys = _fnv(*buffers_of(texts))
    if texts.null_count:
        keys[np.asarray(texts.is_null())] = np.nan
    return keys


@kernel
def _fnv(offsets: Offsets, data: Text) -> Floats:
    keys = np.empty(len(offsets) - 1)
    for row in range(len(keys)):
        word = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            word = (word ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        keys[row] = (word ^ word >> np.uint64(52)) & np.uint64(2**52 - 1)
    return keys
