"""The `workbench` command."""

import gc

# By default, collections take a sixth of start-up, and a full one over numba's objects stalls the engine for 0.2 s.
gc.set_threshold(50_000)
