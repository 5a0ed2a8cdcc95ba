"""The `workbench` command."""

import gc
import os

from workbench.core.imports import hidden

# By default, collections take a sixth of start-up, and a full one over numba's objects stalls the engine for 0.2 s.
gc.set_threshold(50_000)

# Arrow's allocator would take memory in pages of 2 MB, about 40 MB more in all.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")

with hidden("pandas"):  # pyarrow looks for it once, which would cost 50 MB and half a second
    import pyarrow

    pyarrow.array([])
