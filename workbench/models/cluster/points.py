"""A stream's recent rows as points."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats2
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import as_matrix, choose_numbers
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.cluster.params import ColumnsParams
from workbench.models.identifiers import Identifiers


class Points:
    """Addressed by record. A row with a missing value takes up a record, but is not a point."""

    def __init__(self, stream: Stream, params: ColumnsParams, spare: Sequence[str] = ()) -> None:
        self.columns = choose_numbers(stream, params.columns, [*params.ignore, *spare])
        used = {*params.ignore, *spare, *stream.bookkeeping, *self.columns}
        others = [] if params.columns else [name for name in stream.schema.names if name not in used]
        self.notes = {"text": f"Left out, not being numbers: {listing(others)}."} if others else {}
        self._values, self._complete = Tail(np.float64, len(self.columns)), Tail(np.bool_)
        self._incomplete, self._gaps = 0, np.zeros(len(self.columns), np.int64)
        self._identifiers = Identifiers([] if params.columns else map(stream.schema.field, self.columns))
        self._last_complete = self._last_incomplete = -1

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._complete.nbytes

    def add(self, batch: Batch, slide_began: int) -> None:
        seen, values = self._values.stop, as_matrix(batch.rows, self.columns)
        if seen - slide_began > MAX_WINDOW:
            raise BoxError(f"a slide has over {MAX_WINDOW:,} rows; set a shorter one", "slide")
        is_complete = ~np.isnan(values.sum(axis=1) if np.isnan(values.sum()) else values[:, 0])
        self.notes |= self._identifiers.watch(batch.rows)
        self._values.append(values)
        self._complete.append(is_complete)
        if len(complete := np.flatnonzero(is_complete)):
            self._last_complete = seen + int(complete[-1])
        if len(incomplete := np.flatnonzero(~is_complete)):
            self._last_incomplete = seen + int(incomplete[-1])
            self._incomplete += len(incomplete)
            self._gaps += np.isnan(values[incomplete]).sum(axis=0)
            rows, worst = count(self._incomplete, "row"), self.columns[self._gaps.argmax()]
            self.notes["missing"] = f"{rows} had a missing value, most often in {worst}, and so no cluster."

    def finish(self) -> None:
        self.notes |= self._identifiers.verdict()

    def between(self, first: int, stop: int) -> Floats2:
        """The points among these records. It may be a view, which the next `add` spoils."""
        values = self._values.between(first, stop)
        return values if first > self._last_incomplete else values[self.are_complete(first, stop)]

    def are_complete(self, first: int, stop: int) -> NDArray[np.bool_]:
        return self._complete.between(first, stop)

    def are_incomplete_from(self, first: int) -> bool:
        return first > self._last_complete

    def latest(self, records: int, stop: int | None = None) -> Floats2:
        """A copy of the points among so many records before `stop`, or before the end."""
        stop = self._values.stop if stop is None else stop
        return self.between(max(stop - records, self._values.first), stop).copy()

    def forget(self, before: int) -> None:
        self._values.forget(before)
        self._complete.forget(before)
