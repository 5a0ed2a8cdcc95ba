"""The curves of one model's scores, for the precision chart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.box.views import Series
from workbench.core.rows.batch import Batch, Scored, Stream
from workbench.core.rows.columns import text_scalar
from workbench.core.run.snapshot import Scores


def scored_in(stream: Stream) -> Scored:
    return stream.about if isinstance(stream.about, Scored) else Scored((stream.of,))


class ScoreHistory:
    """The history of one of the models in a stream of scores."""

    def __init__(self, stream: Stream, model: str, now: float) -> None:
        self._model = model
        self._measures = tuple(column.name for column in stream.schema if pa.types.is_floating(column.type))
        self._stream = stream
        self._by_seconds, self._by_row = Series(width=len(self._measures)), Series(width=len(self._measures))
        self._seconds_by_row = Series()
        self._scored_at = now

    def suits(self, stream: Stream | None) -> bool:
        if stream is None or stream.schema != self._stream.schema:
            return False
        return self._model in scored_in(stream).models

    def add(self, batch: Batch, now: float, *, is_shared: bool) -> None:
        """Scores that come in one batch are spread over the time since the batch before."""
        if is_shared:
            batch = batch.keep(np.asarray(pc.equal(batch.rows.column("model"), text_scalar(self._model))))
            if not len(batch):
                return
        values = np.column_stack([batch.rows.column(name).to_numpy(zero_copy_only=False) for name in self._measures])
        self._by_seconds.extend(seconds := np.linspace(self._scored_at, now, len(batch) + 1)[1:], values)
        if len(self._by_row.points) and batch.position[0] < self._by_row.points[-1, 0]:  # its source has restarted
            self._by_row, self._seconds_by_row = Series(width=len(self._measures)), Series()
        self._by_row.extend(batch.position, values)
        self._seconds_by_row.extend(batch.position, seconds)
        self._scored_at = now

    def scores(self, changes: list[tuple[int, str]]) -> Scores:
        """`changes` has the row and the detector of each."""
        rows, seconds = self._seconds_by_row.points.T
        reached = [(row, detector) for row, detector in changes if len(rows) and row <= rows[-1]]
        when = np.interp([row for row, _ in reached], rows, seconds).tolist() if reached else []
        timed = tuple((row, second, detector) for (row, detector), second in zip(reached, when, strict=True))
        charted, amounts = self._stream.charted, scored_in(self._stream).amounts
        return Scores(self._measures, charted, self._by_seconds.points, self._by_row.points, amounts, timed)
