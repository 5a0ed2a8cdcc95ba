"""The one series that a box watches: a column, or a model's errors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats
from workbench.core.box.params import param
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import as_matrix, as_text, is_blank, is_number, require, type_name
from workbench.core.rows.hashes import hashed
from workbench.core.rows.timeline import time_column, time_type


def column_param(help: str) -> str | None:
    return param(None, help, null="a model's errors, or else the last column of numbers", role="column")


def series_ports(stream: Stream) -> dict[str, str | None]:
    """The `timed_ports` of a box that reads its rows as a series. A model's results keep the model's order."""
    is_series = time_type(stream) is not None and stream.kind not in (Kind.PREDICTIONS, Kind.SCORES)
    return {"rows": time_column(stream)} if is_series and not stream.is_open_ended else {}


class Watched:
    """True and false count as 1 and 0. A column of anything else but numbers is refused with the words `cure`.

    With no `cure`, it is read as categories. A classifier's error is 1 or 0, and a regression's is its size. A row
    without a prediction or an actual value has none.
    """

    def __init__(self, stream: Stream, column: str | None, cure: str | None) -> None:
        self.is_errors = column is None and stream.kind is Kind.PREDICTIONS
        self.of_categories, self.columns = False, ["prediction", "actual"]
        if self.is_errors:
            if stream.scored_as:
                raise BoxError(f"the rows of {stream.name} come before their labels; wire it to {stream.scored_as}")
            require(stream, ("prediction", "actual"), "column")
            self._is_regression = all(is_number(stream.schema.field(each).type) for each in ("prediction", "actual"))
            self.name = f"the {'absolute error' if self._is_regression else 'error rate'} of {stream.of or stream.name}"
            return
        self.name = _usual(stream, cure) if column is None else column
        self.columns = [self.name]
        require(stream, self.columns, "column")
        field = stream.schema.field(self.name)
        self.of_categories = not _is_amount(field.type) and not (cure and is_blank(field))
        if self.of_categories and cure:
            raise BoxError(f'column "{self.name}" is {type_name(field.type)}, not numbers; {cure}', "column")

    def values(self, rows: pa.RecordBatch) -> Floats:
        """NaN where there is none. Categories are hashed."""
        if self.is_errors and self._is_regression:
            return np.abs(np.subtract(*as_matrix(rows, ("prediction", "actual")).T))
        if self.is_errors:
            return _flags(pc.not_equal(as_text(rows.column("prediction")), as_text(rows.column("actual"))))
        if self.of_categories:
            return hashed(rows.column(self.name))
        is_flags = pa.types.is_boolean(rows.column(self.name).type)
        return _flags(rows.column(self.name)) if is_flags else as_matrix(rows, [self.name])[:, 0]


def _is_amount(column_type: pa.DataType) -> bool:
    return is_number(column_type) or pa.types.is_boolean(column_type)


def _flags(flags: pa.Array) -> Floats:
    return flags.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def _usual(stream: Stream, cure: str | None) -> str:
    """The column to watch by default: for scores, the first that is charted. It is never a row number or the like."""
    if stream.charted:
        return stream.charted[0]
    passed_over = {*stream.bookkeeping, "row", "window_start", "window_end"}
    columns = [column for column in stream.schema if column.name not in passed_over]
    numbers = [column.name for column in columns if _is_amount(column.type)]
    texts = [column.name for column in columns if column.type == pa.string() and not cure]
    if not numbers and not texts:
        raise BoxError(f"{stream.name} has no column of numbers" + (f"; {cure}" if cure else ""), "column")
    return (numbers or texts)[-1]
