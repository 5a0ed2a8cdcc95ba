"""Finding the rows whose values make SQL fail, so that they alone are rejected."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Box, Port
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_text, text_scalar
from workbench.core.rows.keys import Keys, first_appearances

REJECTED = Port("rejected", "row, reason and text of each row for which the SQL fails.", (Kind.ROWS,), rare=True)
REJECTIONS = Stream(pa.schema({"row": pa.int64(), "reason": pa.string(), "text": pa.string()}))

_OF_THE_RUN = ("Out of Memory", "INTERRUPT", "INTERNAL", "FATAL", "IO ", "Connection")
_COLUMNS_SHOWN = 10


class BadValue(BoxError):
    """SQL has failed on a value, and may work for others."""


def error_for(failure: Exception) -> type[BoxError]:
    """The kind of error to raise for one of DuckDB's."""
    return BoxError if isinstance(failure, OSError) or str(failure).startswith(_OF_THE_RUN) else BadValue


class Faults(NamedTuple):
    """Which rows are bad, and for each of those the reason and its values."""

    is_bad: NDArray[np.bool_]
    reasons: pa.Array
    texts: pa.Array


def find_faults(attempt: Callable[[pa.RecordBatch], object], rows: pa.RecordBatch, used: Sequence[str]) -> Faults:
    """The rows on which the attempt raises BadValue by themselves, so that batches change nothing.

    Rows that are alike in the columns `used` are tried once. Halving takes at most two attempts for each of those.
    """

    def search(first: int, stop: int) -> None:
        try:
            attempt(distinct[first:stop])
        except BadValue as error:
            if stop - first == 1:
                reasons[first] = str(error)
            else:
                search(first, middle := (first + stop) // 2)
                search(middle, stop)

    attempt(rows[:0])  # if this fails, no row is to blame
    codes: Ints = Keys(nulls_match=True).encode(rows, used)
    distinct = rows.take(first_appearances(codes, 0))
    reasons: list[str | None] = [None] * len(distinct)
    search(0, len(distinct))
    each = pa.array(reasons, pa.string()).take(codes)
    bad = rows.select(used[:_COLUMNS_SHOWN]).filter(is_bad := each.is_valid())
    cells = [as_text(column).fill_null(text_scalar("")) for column in bad.columns]
    return Faults(np.asarray(is_bad), each.drop_null(), pc.binary_join_element_wise(*cells, text_scalar(",")))


def reject(box: Box[Any], batch: Batch, faults: Faults, *, is_numbered: bool = True) -> Batch:
    """Count and note the bad rows of a batch, and return the rows for the port `REJECTED`."""
    numbers = batch.row_numbers[faults.is_bad]
    if len(numbers):
        box.rejected += len(numbers)
        where = f"row {numbers[0]:,}" if is_numbered else f'"{faults.texts[0]}"'
        box.notes.setdefault("rejected", f"The first row rejected was {where}: {faults.reasons[0]}.")
    shown = numbers if is_numbered else pa.nulls(len(numbers), pa.int64())
    rows = pa.record_batch([shown, faults.reasons, faults.texts], schema=REJECTIONS.schema)
    return Batch(rows, batch.position[faults.is_bad])
