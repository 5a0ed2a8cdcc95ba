"""The rows of an output that are too old to keep in memory, on disk, so that an export can have them all."""

import shutil
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from workbench.core.history.spill import Disk, spill_folder
from workbench.core.rows.batch import numbered

MOST_BYTES = 10_000_000_000


def room_for_spools() -> int:
    """The bytes that all of a run's spools may take. Most of the disk is left to the queues and the flow's files."""
    with suppress(OSError):
        return min(MOST_BYTES, shutil.disk_usage(spill_folder()).free // 4)
    return 0


class Spool:
    """One thread appends while others read. The files have no names, and go with the last reference to the spool."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._disk, self._lock = Disk(MOST_BYTES), threading.Lock()
        self._places: list[Any] = []
        weakref.finalize(self, self._disk.close)

    def __len__(self) -> int:
        return len(self._places)

    def append(self, rows: pa.RecordBatch) -> None:
        """Raises OSError if there is no room."""
        batch = numbered(rows, 0)
        with self._lock:
            self._places.append(self._disk.write(batch))
        self.nbytes += rows.nbytes + batch.position.nbytes

    def first(self, batches: int) -> Iterator[pa.RecordBatch]:
        for place in islice(self._places, batches):
            with self._lock:
                batch = self._disk.read(place)
            yield batch.rows
