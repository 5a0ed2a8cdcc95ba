"""Gathering a stream's batches, so that a large table is not read again for each."""

import math
from typing import Annotated

from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, Stream, concatenate

NONE_GATHERED: dict[str, object] = {"gathered batches/1": {"batches": []}}

_PACED_ROWS = 1024
"""A source that moves on by no more than this is being paced, so there is time to spare and someone is watching."""


@stateful("gathered batches")
class GatheredBatches:
    """Each run of a query reads its tables. So batches wait until they are as much work, and the time stays linear.

    What waits is no larger than the tables. The rows of a live stream never wait.
    """

    _batches: Annotated[list[Batch], Field("batches", schema=lambda self: self._stream.schema)]
    fan_out: Annotated[float, UNSAVED]
    """How many rows the query last gave for each that it took."""
    nbytes: Annotated[int, UNSAVED]
    _rows: Annotated[int, UNSAVED]
    _position: Annotated[int, UNSAVED]

    def __init__(self, stream: Stream) -> None:
        self._stream, self._batches, self.fan_out = stream, [], math.inf
        self.nbytes = self._rows = self._position = 0

    @after_restore
    def _check(self) -> None:
        insist([not it.is_empty and it.fits(self._stream) for it in self._batches], "batches")
        self.nbytes, self._rows = sum(it.nbytes for it in self._batches), sum(map(len, self._batches))

    @property
    def held_from(self) -> int | None:
        return self._batches[0].first_position if self._batches else None

    def add(self, batch: Batch, table_rows: int, table_bytes: int) -> Batch | None:
        """The rows to run the query on now, if any."""
        if batch.is_empty:
            return None
        if not table_rows or self._stream.live:
            return batch
        self._batches.append(batch)
        self._rows, self.nbytes = self._rows + len(batch), self.nbytes + batch.nbytes
        before, self._position = self._position, batch.last_position
        work = max(self._rows * (1 + self.fan_out), self._position - self._batches[0].first_position)
        waits = work < table_rows and self.nbytes < table_bytes and self._position - before > _PACED_ROWS
        return None if waits else self.take()

    def take(self) -> Batch | None:
        batches, self._batches, self.nbytes, self._rows = self._batches, [], 0, 0
        return concatenate(batches) if batches else None
