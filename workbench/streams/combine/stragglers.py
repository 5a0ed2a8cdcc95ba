"""The wait for late rows that comes before the windows of time of a live stream."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.lateness import usual_lateness
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import time_column
from workbench.streams.combine.holding import Holding

_MOST_ROWS = 250_000


@stateful("stragglers")
class Stragglers:
    """Puts rows in order. They keep their numbers, but take the positions in turn, since those must not fall.

    Without a `lateness`, it starts from the usual one, and learns a longer one.
    """

    holding: Annotated[Holding, Field("holding")]
    _positions: Annotated[Tail, Field("positions")]

    def __init__(self, stream: Stream, slide: int, lateness: int | None) -> None:
        least = usual_lateness(stream, slide) if lateness is None else lateness
        most, most_rows = (max(10 * least, slide), _MOST_ROWS) if lateness is None else (0, 0)
        self.holding = Holding(stream, time_column(stream), least, most=most, most_rows=most_rows)
        self._positions = Tail(np.int64)

    @after_restore
    def _check(self) -> None:
        insist(len(self._held) == len(self.holding) and (np.diff(self._held, prepend=0) >= 0).all(), "positions")

    @property
    def _held(self) -> Ints:
        return self._positions.kept()

    @property
    def held_from(self) -> int | None:
        return int(self._held[0]) if len(self._held) else None

    @property
    def nbytes(self) -> int:
        return self.holding.nbytes + self._positions.nbytes

    def add(self, batch: Batch) -> None:
        self._positions.append(batch.position)
        self.holding.add(replace(batch, source_row=batch.row_numbers))

    def release(self, *, is_all: bool = False) -> Batch | None:
        if (batch := self.holding.release(is_all=is_all)) is None:
            return None
        batch = replace(batch, position=self._held[: len(batch)].copy())
        self._positions.forget(self._positions.first + len(batch))
        return batch
