"""The `workbench` command."""

import atexit
import gc
import os

import numpy as np

from workbench.core.base.imports import hidden

# By default, collections take a sixth of start-up, and a full one over numba's objects stalls the engine for 0.2 s.
gc.set_threshold(50_000)
atexit.register(gc.freeze)  # or Python would take 0.3 s to go through them all as it ends

# Arrow's allocator would take memory in pages of 2 MB, about 40 MB more in all.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")

# Once glibc has freed a block this large, it reuses smaller ones, where it would map each batch's arrays afresh.
np.empty(30 << 20, np.uint8)

with hidden("pandas"):  # pyarrow looks for it once, which would cost 50 MB and half a second
    import pyarrow

    pyarrow.array([])
