"""Checking suspects against the rows that have left the window, which are kept on disk."""

from contextlib import closing
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats2, Ints, kernel
from workbench.core.base.state import Field, stateful
from workbench.core.history.past import Past
from workbench.core.history.scratch import Scratch
from workbench.core.history.store import History
from workbench.core.rows.batch import Batch, Stream, numbered
from workbench.models.anomaly import scales as scaling
from workbench.models.anomaly.scales import Scales

ENOUGH = 10
"""A suspect is cleared once this many rows like it are found."""

_FIRST_SAMPLE, _GROWTH = 4096, 4


@stateful("precedents")
class Precedents:
    """The rows that have left the window, in a temporary folder until this is closed."""

    history: Annotated[History, Field("history")]
    placed: Annotated[int, Field("placed")]
    rows_read: Annotated[int, Field("rows_read")]

    def __init__(self, columns: int, quota: int) -> None:
        self._schema = pa.schema({f"column{at + 1}": pa.float64() for at in range(columns)})
        self._scratch = Scratch()
        try:
            self.history = History(self._scratch.folder, Stream(self._schema), quota, is_durable=False)
        except BaseException:
            self._scratch.remove()
            raise
        self.placed = self.rows_read = 0

    def place(self, rows: Floats2) -> None:
        self.history.place(numbered(pa.record_batch(list(rows.T), schema=self._schema), self.placed))
        self.placed += len(rows)

    def count(
        self, suspects: Floats2, limits: Floats2, scales: Scales, reach: float, most_read: int
    ) -> tuple[Ints, Ints]:
        """How many rows like each were found, and how many that makes in all of the past.

        A row is alike if it is within `reach`, and its gap in each column is within the suspect's `limits`.

        Ever larger samples are read, up to `most_read` rows, for those that have not yet found enough. So a suspect's
        answer does not depend on which others are asked about with it.
        """
        found, estimates = np.zeros((2, len(suspects)), np.int64)
        with closing(self.history.extract(Past())) as past:
            wanted, most = 0, min(most_read, past.rows)
            while wanted < most and len(open_ := np.flatnonzero(found < ENOUGH)):
                wanted = min(most, max(_FIRST_SAMPLE, _GROWTH * wanted))
                for counts in past.read(
                    wanted / past.rows, partial(_alike, suspects[open_], limits[open_], scales, reach)
                ):
                    found[open_] += counts
                estimates[open_] = np.rint(found[open_] * past.rows / max(1, past.taken))
            self.rows_read += past.taken
        return found, estimates

    def close(self) -> None:
        self.history.close()
        self._scratch.remove()


def _alike(suspects: Floats2, limits: Floats2, scales: Scales, reach: float, batch: Batch) -> Ints:
    return _count_within(
        suspects, limits, np.array([column.to_numpy() for column in batch.rows.columns]), scales, reach
    )


@kernel
def _count_within(suspects: Floats2, limits: Floats2, columns: Floats2, scales: Scales, reach: float) -> Ints:
    """A row that lacks one of the suspect's values is taken to have the usual number there, or another category."""
    counts, numbers = np.zeros(len(suspects), np.int64), len(scales.centres)
    gaps = np.empty(columns.shape[1])
    for at, suspect in enumerate(suspects):
        gaps[:] = 0
        for column, own in enumerate(suspect):
            line, limit = columns[column], limits[at, column]
            if np.isnan(own) or (column < numbers and np.isnan(scales.deviations[column])):
                continue
            if column < numbers:
                # With no spread to go by, a tenth of the way back to the constant counts as one deviation.
                centre = scales.centres[column]
                factor = 1 / (scales.deviations[column] or abs(own - centre) / 10 or 1e-140)
                for row in range(len(line)):
                    gap = abs(own - (centre if np.isnan(line[row]) else line[row])) * factor
                    gaps[row] += gap if gap <= limit else np.inf
            else:
                cost = scales.costs[column - numbers, scaling.place_of(own, column - numbers, scales)]
                mismatch = cost if cost <= limit else np.inf
                for row in range(len(line)):
                    gaps[row] += mismatch if line[row] != own else 0.0
        for gap in gaps:
            counts[at] += gap <= reach
    return counts
