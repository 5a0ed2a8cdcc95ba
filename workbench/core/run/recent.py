"""The latest rows of every output, kept within one budget for the analyst to look at."""

import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from workbench.core.box.views import Table
from workbench.core.rows.batch import Batch, Stream
from workbench.core.run.shares import with_shares
from workbench.core.run.spool import Spool, room_for_spools

MOST_ROWS = 1_000_000
MOST_BYTES = 250_000_000
EVERY_ROW = sys.maxsize
"""As a number of rows to keep: MOST_ROWS in memory, and the older ones on disk."""
LONG_ANSWER, LEAD_ROWS = 100, 1000
"""An answer of more rows than the first keeps up to the second from its start, for a page."""

_SMALL_ROWS, _SMALL_BYTES = 4096, 1_000_000


@dataclass
class _Kept:
    stream: Stream
    spool: Spool | None
    """It has every row that the chunks have lost."""
    chunks: deque[tuple[pa.RecordBatch, int]] = field(default_factory=deque)
    """Each chunk with its size in bytes."""
    rows: int = 0
    nbytes: int = 0
    emitted: int = 0
    position: int = -1
    latest: int = 0
    """How many rows came as the latest answer: all those with the last `position`, as a rule."""
    lead: list[pa.RecordBatch] = field(default_factory=list)
    """The first LEAD_ROWS of those."""
    view: Table | None = None

    def note_latest(self, batch: Batch) -> None:
        if not len(batch):
            return
        if (position := 0 if self.stream.is_one_answer else int(batch.position[-1])) != self.position:
            self.position, self.latest, self.lead = position, 0, []
        first = int(np.searchsorted(batch.position, position))
        if self.latest < LEAD_ROWS:
            self.lead.append(batch.rows.slice(first, LEAD_ROWS - self.latest))
        self.latest += len(batch) - first


class RecentRows:
    """Batches are shared with the flow, not copied. Over the budget, the output that has most gives up its oldest.

    Over the room on disk, the output that has most there gives all of that up. An endless one never has any.
    """

    def __init__(self, most_rows: int, most_bytes: int = MOST_BYTES) -> None:
        self._most_rows, self._most_bytes = min(most_rows, MOST_ROWS), most_bytes
        self._room = room_for_spools() if most_rows == EVERY_ROW else 0
        self._kept: dict[tuple[str, str], _Kept] = {}
        self.nbytes = 0

    def add(self, box: str, port: str, batch: Batch, stream: Stream) -> None:
        if (kept := self._kept.get((box, port))) is None:
            has_spool = self._room and (stream.live or not stream.endless)
            kept = self._kept[box, port] = _Kept(stream, Spool() if has_spool else None)
        kept.note_latest(batch)
        rows, nbytes, chunks = batch.rows, batch.rows.nbytes, kept.chunks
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
            chunks, spool = [rows for rows, _ in kept.chunks], kept.spool
            rows = pa.Table.from_batches(chunks).slice(max(0, kept.rows - self._most_rows))
            lead = pa.Table.from_batches(kept.lead) if kept.latest > LONG_ANSWER else None
            kept.view = Table(
                port.capitalize(),
                with_shares(rows, [kept.stream]),
                output=port,
                earlier=kept.emitted - len(rows),
                is_shared=is_shared,
                latest=kept.latest,
                lead=None if lead is None else with_shares(lead, [kept.stream]),
                every_row=None if spool is None else partial(_every_row, spool, len(spool), chunks),
            )
        return None if kept is None else kept.view

    def latest(self, box: str, port: str) -> Table | None:
        """The view for those who want only its rows."""
        kept = self._kept.get((box, port))
        return None if kept is None else kept.view or self.view(box, port)

    def _drop_oldest(self, kept: _Kept) -> None:
        rows, nbytes = kept.chunks.popleft()
        kept.view, kept.rows, kept.nbytes = None, kept.rows - len(rows), kept.nbytes - nbytes
        self.nbytes -= nbytes
        if kept.spool is None:
            return
        try:
            kept.spool.append(rows)
        except OSError:
            kept.spool = None
        sizes = {key: each.spool.nbytes for key, each in self._kept.items() if each.spool is not None}
        if sum(sizes.values()) > self._room:
            largest = self._kept[max(sizes, key=sizes.__getitem__)]
            largest.spool = largest.view = None


def _every_row(spool: Spool, spooled: int, chunks: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield from spool.first(spooled)
    yield from chunks


def _should_join(earlier: pa.RecordBatch, earlier_bytes: int, rows: int, nbytes: int) -> bool:
    """Small chunks of like size are joined, so that a trickle costs few chunks and each row is copied few times."""
    is_small = len(earlier) < _SMALL_ROWS and rows < _SMALL_ROWS and earlier_bytes + nbytes < _SMALL_BYTES
    return is_small and (len(earlier) < 2 * rows or not rows)
