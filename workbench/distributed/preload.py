"""Dask runs this in each worker of a local cluster."""

import signal
from contextlib import suppress

from workbench.core.base.imports import hidden

for number in (signal.SIGINT, signal.SIGTERM):  # the coordinator gets these too, and ends the run in good order
    with suppress(ValueError):
        signal.signal(number, signal.SIG_IGN)

with hidden("pandas"):  # pyarrow looks for it once, which would cost 50 MB and half a second
    import pyarrow

    pyarrow.array([])
