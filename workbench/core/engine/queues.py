"""Where queued batches are kept: in memory within the budget, and on disk beyond it or when k parks them."""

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
    fetch_seconds: float | None = None
    """While it is parked, what has been set aside for reading it back."""


class Queues:
    """`nbytes` are in memory and `on_disk` are not. `why_full` says why nothing more can spill just now.

    Of the bytes on disk, those that k has `parked` hold sources back as if they were in memory.
    """

    def __init__(self, budget: int = DEFAULT_MEMORY, disk: Disk | None = None) -> None:
        self.budget = budget
        self.nbytes = self.peak = self.on_disk = self.peak_on_disk = self.parked = 0
        self.why_full = ""
        self._disk = disk or Disk()
        self._in_memory: dict[QueuedBatch, None] = {}
        self._may_park: dict[QueuedBatch, None] = {}
        self._parked_batches = 0

    @property
    def is_crowded(self) -> bool:
        return self._load + self._parked_load > _CROWDED * self.budget

    @property
    def is_over_budget(self) -> bool:
        return self._load > self.budget

    @property
    def _load(self) -> int:
        return self.nbytes + _BATCH_OVERHEAD * len(self._in_memory)

    @property
    def _parked_load(self) -> int:
        return self.parked + _BATCH_OVERHEAD * self._parked_batches

    def put(self, batch: Batch, readers: int = 1, arrival: int | None = None, *, may_park: bool = False) -> QueuedBatch:
        queued = QueuedBatch(batch, len(batch), batch.nbytes, readers, arrival)
        self._in_memory[queued] = None
        self.nbytes += queued.nbytes
        if may_park and queued.nbytes > _BATCH_OVERHEAD:
            self._may_park[queued] = None
        return queued

    def read(self, queued: QueuedBatch) -> Batch:
        self._may_park.pop(queued, None)
        return self._disk.read(queued.place) if queued.batch is None else queued.batch

    def free(self, queued: QueuedBatch | None) -> None:
        if queued is None:
            return
        queued.readers -= 1
        if queued.readers:
            return
        if queued.batch is None:
            self._leave_disk(queued)
        else:
            self._leave_memory(queued)

    def next_to_park(self, in_hand: int) -> QueuedBatch | None:
        """The newest batch that no box has begun on, if it is of a later arrival than the one `in_hand`."""
        if self._parked_load > self.budget:
            return None
        return next((each for each in reversed(self._may_park) if (each.arrival or 0) > in_hand), None)

    def backlog(self, in_hand: int) -> int:
        """The bytes that are parked, or could be."""
        return self.parked + sum(each.nbytes for each in self._may_park if (each.arrival or 0) > in_hand)

    def park(self, queued: QueuedBatch, fetch_seconds: float) -> None:
        """Raises OSError if there is no room."""
        self._write(queued)
        queued.fetch_seconds = fetch_seconds
        self.parked, self._parked_batches = self.parked + queued.nbytes, self._parked_batches + 1

    def fetch(self, queued: QueuedBatch) -> None:
        queued.batch = self._disk.read(queued.place)
        self._leave_disk(queued)
        self._in_memory[queued] = None
        self.nbytes += queued.nbytes

    def note_peak(self) -> None:
        self.peak = max(self.peak, self.nbytes)

    def spill(self, in_hand: int | None) -> None:
        """Get within the budget. The newest batches go, being needed last, but not those of the arrival `in_hand`."""
        self.why_full = ""
        while self.is_over_budget:
            newest = (each for each in reversed(self._in_memory) if each.arrival is None or each.arrival != in_hand)
            if (queued := next(newest, None)) is None:
                break
            try:
                self._write(queued)
            except OSError as error:
                self.why_full = explain(error)
                break

    def close(self) -> None:
        self._disk.close()

    def _write(self, queued: QueuedBatch) -> None:
        assert queued.batch is not None
        queued.place, queued.batch = self._disk.write(queued.batch), None
        self._leave_memory(queued)
        self.on_disk += queued.nbytes
        self.peak_on_disk = max(self.peak_on_disk, self.on_disk)

    def _leave_memory(self, queued: QueuedBatch) -> None:
        del self._in_memory[queued]
        self._may_park.pop(queued, None)
        self.nbytes -= queued.nbytes

    def _leave_disk(self, queued: QueuedBatch) -> None:
        self._disk.free(queued.place)
        self.on_disk -= queued.nbytes
        if queued.fetch_seconds is not None:
            queued.fetch_seconds = None
            self.parked, self._parked_batches = self.parked - queued.nbytes, self._parked_batches - 1
