"""Where queued batches are kept: in memory within the budget, and on disk beyond it."""

from dataclasses import dataclass
from typing import Any

from workbench.core.base.errors import explain
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch

DEFAULT_MEMORY = 1_000_000_000

_BATCH_OVERHEAD = 4096
"""About what a queued batch costs beyond its buffers. It counts towards the budget, which tiny batches would evade."""

_CROWDED = 0.75
"""Sources that can wait do so from this share of the budget on, which leaves room for the work in hand."""


@dataclass(slots=True, eq=False)
class QueuedBatch:
    """`batch` is None while the rows are on disk. The last of the `readers` frees them.

    `arrival` numbers the read from a source that led to the batch. It is None for a batch that a merge holds.
    """

    batch: Batch | None
    rows: int
    nbytes: int
    readers: int
    arrival: int | None
    place: Any = None


class Queues:
    """`nbytes` are in memory and `on_disk` are not. `why_full` says why nothing more can go to disk just now."""

    def __init__(self, budget: int = DEFAULT_MEMORY, disk: Disk | None = None) -> None:
        self.budget = budget
        self.nbytes = self.peak = self.on_disk = self.peak_on_disk = 0
        self.why_full = ""
        self._disk = disk or Disk()
        self._in_memory: dict[QueuedBatch, None] = {}

    @property
    def is_crowded(self) -> bool:
        return self._load > _CROWDED * self.budget

    @property
    def is_over_budget(self) -> bool:
        return self._load > self.budget

    @property
    def _load(self) -> int:
        return self.nbytes + _BATCH_OVERHEAD * len(self._in_memory)

    def put(self, batch: Batch, readers: int = 1, arrival: int | None = None) -> QueuedBatch:
        queued = QueuedBatch(batch, len(batch), batch.nbytes, readers, arrival)
        self._in_memory[queued] = None
        self.nbytes += queued.nbytes
        return queued

    def read(self, queued: QueuedBatch) -> Batch:
        return self._disk.read(queued.place) if queued.batch is None else queued.batch

    def free(self, queued: QueuedBatch | None) -> None:
        if queued is None:
            return
        queued.readers -= 1
        if queued.readers:
            return
        if queued.batch is None:
            self._disk.free(queued.place)
            self.on_disk -= queued.nbytes
        else:
            del self._in_memory[queued]
            self.nbytes -= queued.nbytes

    def note_peak(self) -> None:
        self.peak = max(self.peak, self.nbytes)

    def spill(self, in_hand: int | None) -> None:
        """Get within the budget. The newest batches go, being needed last, but not those of the arrival `in_hand`."""
        self.why_full = ""
        while self.is_over_budget:
            newest = (each for each in reversed(self._in_memory) if each.arrival is None or each.arrival != in_hand)
            if (queued := next(newest, None)) is None or queued.batch is None:
                break
            try:
                queued.place, queued.batch = self._disk.write(queued.batch), None
            except OSError as error:
                self.why_full = explain(error)
                break
            del self._in_memory[queued]
            self.nbytes, self.on_disk = self.nbytes - queued.nbytes, self.on_disk + queued.nbytes
        self.peak_on_disk = max(self.peak_on_disk, self.on_disk)

    def close(self) -> None:
        self._disk.close()
