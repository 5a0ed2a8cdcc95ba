"""The latest rows of every output, kept within one budget for the analyst to look at."""

from collections import deque
from dataclasses import dataclass, field

import pyarrow as pa

from workbench.core.box.views import Table

MOST_ROWS = 1_000_000
MOST_BYTES = 250_000_000

_SMALL_ROWS, _SMALL_BYTES = 4096, 1_000_000


@dataclass
class _Kept:
    chunks: deque[tuple[pa.RecordBatch, int]] = field(default_factory=deque)
    """Each chunk with its size in bytes."""
    rows: int = 0
    nbytes: int = 0
    emitted: int = 0
    view: Table | None = None


class RecentRows:
    """Batches are shared with the flow, not copied. Over the budget, the output that has most gives up its oldest."""

    def __init__(self, most_rows: int, most_bytes: int = MOST_BYTES) -> None:
        self._most_rows, self._most_bytes = most_rows, most_bytes
        self._kept: dict[tuple[str, str], _Kept] = {}
        self.nbytes = 0

    def add(self, box: str, port: str, rows: pa.RecordBatch) -> None:
        kept = self._kept.get((box, port)) or self._kept.setdefault((box, port), _Kept())
        nbytes, chunks = rows.nbytes, kept.chunks
        kept.view, kept.emitted = None, kept.emitted + len(rows)
        kept.rows, kept.nbytes, self.nbytes = kept.rows + len(rows), kept.nbytes + nbytes, self.nbytes + nbytes
        while chunks and _should_join(*chunks[-1], len(rows), nbytes):
            earlier, earlier_bytes = chunks.pop()
            rows, nbytes = pa.concat_batches([earlier, rows]), earlier_bytes + nbytes
        chunks.append((rows, nbytes))
        while len(chunks) > 1 and kept.rows - len(chunks[0][0]) >= self._most_rows:
            self._drop_oldest(kept)
        while self.nbytes > self._most_bytes and (spare := [k for k in self._kept.values() if len(k.chunks) > 1]):
            self._drop_oldest(max(spare, key=lambda each: each.nbytes))

    def forget(self, box: str) -> None:
        for key in [key for key in self._kept if key[0] == box]:
            self.nbytes -= self._kept.pop(key).nbytes

    def view(self, box: str, port: str, *, is_shared: bool = True) -> Table | None:
        """The view is the same object until more rows come."""
        kept = self._kept.get((box, port))
        if kept is not None and (kept.view is None or kept.view.is_shared != is_shared):
            rows = pa.Table.from_batches([rows for rows, _ in kept.chunks]).slice(max(0, kept.rows - self._most_rows))
            kept.view = Table(
                port.capitalize(), rows, output=port, earlier=kept.emitted - len(rows), is_shared=is_shared
            )
        return None if kept is None else kept.view

    def _drop_oldest(self, kept: _Kept) -> None:
        rows, nbytes = kept.chunks.popleft()
        kept.view, kept.rows, kept.nbytes = None, kept.rows - len(rows), kept.nbytes - nbytes
        self.nbytes -= nbytes


def _should_join(earlier: pa.RecordBatch, earlier_bytes: int, rows: int, nbytes: int) -> bool:
    """Small chunks of like size are joined, so that a trickle costs few chunks and each row is copied few times."""
    is_small = len(earlier) < _SMALL_ROWS and rows < _SMALL_ROWS and earlier_bytes + nbytes < _SMALL_BYTES
    return is_small and (len(earlier) < 2 * rows or not rows)
