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
class Cargo:
    """A queued batch, which is None while it is on disk. The last of its `readers` frees it.

    `arrival` numbers the read from a source that led to it. One that a merge holds has None.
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
        self._in_memory: dict[Cargo, None] = {}

    @property
    def is_crowded(self) -> bool:
        return self._load > _CROWDED * self.budget

    @property
    def is_over_budget(self) -> bool:
        return self._load > self.budget

    @property
    def _load(self) -> int:
        return self.nbytes + _BATCH_OVERHEAD * len(self._in_memory)

    def put(self, batch: Batch, readers: int = 1, arrival: int | None = None) -> Cargo:
        cargo = Cargo(batch, len(batch), batch.nbytes, readers, arrival)
        self._in_memory[cargo] = None
        self.nbytes += cargo.nbytes
        return cargo

    def read(self, cargo: Cargo) -> Batch:
        return self._disk.read(cargo.place) if cargo.batch is None else cargo.batch

    def free(self, cargo: Cargo) -> None:
        cargo.readers -= 1
        if cargo.readers:
            return
        if cargo.batch is None:
            self._disk.free(cargo.place)
            self.on_disk -= cargo.nbytes
        else:
            del self._in_memory[cargo]
            self.nbytes -= cargo.nbytes

    def spill(self, in_hand: int | None) -> None:
        """Get within the budget. The newest batches go, being needed last, but not those of the arrival `in_hand`."""
        self.why_full = ""
        while self.is_over_budget:
            newest = (each for each in reversed(self._in_memory) if each.arrival is None or each.arrival != in_hand)
            if (cargo := next(newest, None)) is None or cargo.batch is None:
                break
            try:
                cargo.place, cargo.batch = self._disk.write(cargo.batch), None
            except OSError as error:
                self.why_full = explain(error)
                break
            del self._in_memory[cargo]
            self.nbytes, self.on_disk = self.nbytes - cargo.nbytes, self.on_disk + cargo.nbytes
        self.peak_on_disk = max(self.peak_on_disk, self.on_disk)

    def close(self) -> None:
        self._disk.close()
