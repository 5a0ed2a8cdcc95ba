"""Keeping identifiers from a learner. Their values reach it as missing, so no row has to wait for the verdict."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Ints
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, no_rows
from workbench.models.classify.lessons import Lesson
from workbench.models.identifiers import ENOUGH, REPEATS, identifies

JUDGED_AT = (1, 12, 24, 48, 100, 200, ENOUGH)

Flags = NDArray[np.bool_]


@stateful("identifier screen")
class Screen:
    """Judges the columns as the first rows are learnt, and lets one back in as soon as their values come again.

    No column is left out if all would be. For a target of amounts, a counter may carry a trend, so only its name tells.
    """

    _first: Annotated[pa.RecordBatch, Field("first")]
    """The first rows, without the values of columns that can no longer be left out."""
    _rows: Annotated[Ints, Field("rows", shape=(None,))]
    """Their numbers, which are out of order if they were shuffled."""
    _spare: Annotated[Ints, Field("spare", shape=AS_OPENED, least=-1)]
    """For each column that is left out, how many more repeats it may have. The others have -1."""

    def __init__(self, columns: Sequence[pa.Field], *, is_for_amounts: bool) -> None:
        self._first, self._by_counting = no_rows(pa.schema(columns)), not is_for_amounts
        self._names, self._spare = self._first.schema.names, np.full(len(columns), -1, np.int64)
        self._rows = np.empty(0, np.int64)

    @after_restore
    def _check(self) -> None:
        insist(len(self._rows) == len(self._first) <= ENOUGH, "first")

    @property
    def nbytes(self) -> int:
        return self._first.nbytes

    @property
    def left_out(self) -> list[str]:
        return list(compress(self._names, self._spare >= 0))

    def screened(self, lesson: Lesson) -> Lesson:
        learn, ask, after = lesson
        if len(self._first) == ENOUGH and self._spare.max() < 0:
            return lesson
        is_out = self._watch(learn.rows.select(self._names), learn.row_numbers)
        screened = self._blanked(learn, is_out[1:])
        return Lesson(screened, screened if ask is learn else self._blanked(ask, is_out[after]), after)

    def _watch(self, rows: pa.RecordBatch, numbers: Ints) -> Flags:
        """Which columns are left out before these rows, and after each."""
        is_out, seen, done = np.zeros((len(rows) + 1, len(self._names)), np.bool_), len(self._first), 0
        is_out[0] = self._spare >= 0
        for stop in sorted({len(rows), *(at - seen for at in JUDGED_AT if seen < at < seen + len(rows))} - {0}):
            part = rows[done:stop]
            for column in np.flatnonzero(self._spare >= 0).tolist():
                spare = self._spare[column] - np.cumsum(self._repeats(column, part.column(column)))
                is_out[done + 1 : stop + 1, column], self._spare[column] = spare >= 0, max(spare[-1], -1)
            if len(self._first) < ENOUGH:
                self._first = pa.concat_batches([self._first, part])
                self._rows = np.append(self._rows, numbers[done:stop])
                if len(self._first) in JUDGED_AT:
                    self._judge()
            is_out[stop], done = self._spare >= 0, stop
        return is_out

    def _repeats(self, column: int, values: pa.Array) -> Flags:
        """Which of these values have come before, among the first rows."""
        first = self._first.column(column)
        known = pa.concat_arrays([first, values]) if len(first) < ENOUGH else first
        places = pc.index_in(values, known, skip_nulls=True).to_numpy(zero_copy_only=False)
        return np.asarray(places < len(first) + np.arange(len(values)))

    def _judge(self) -> None:
        first = self._first
        self._spare[:] = -1
        for column, (name, values) in enumerate(zip(self._names, first.columns, strict=True)):
            if identifies(name, values, by_counting=self._by_counting, rows=self._rows):
                known = values.drop_null()
                self._spare[column] = int(REPEATS * len(known)) - (len(known) - len(known.unique()))
        if self._spare.min() >= 0:
            self._spare[:] = -1
        if len(first) == ENOUGH:
            self._first = with_missing(first, first.schema, set(self._names) - set(self.left_out)).cast(first.schema)

    def _blanked(self, batch: Batch, is_out: Flags) -> Batch:
        rows = batch.rows
        for column in np.flatnonzero(is_out.any(axis=0)).tolist():
            at = rows.schema.get_field_index(self._names[column])
            values = pc.if_else(pa.array(is_out[:, column]), pa.scalar(None, rows.column(at).type), rows.column(at))
            rows = rows.set_column(at, rows.schema.field(at), values)
        return replace(batch, rows=rows)


def with_missing(rows: pa.RecordBatch, fields: Collection[pa.Field], names: Collection[str]) -> pa.RecordBatch:
    """The columns `fields` of these rows, with no values in those that are named, which the rows need not have."""
    columns = [pa.nulls(len(rows), it.type) if it.name in names else rows.column(it.name) for it in fields]
    return pa.record_batch(columns, names=[it.name for it in fields])
