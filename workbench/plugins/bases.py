"""`Transform`, `Aggregate`, `Classifier` and `setting`, for the author of a box. They are public, and kept for ever."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pyarrow as pa


@dataclass(frozen=True)
class Marked:
    """What `setting` leaves on a class."""

    default: Any
    help: str = ""
    unit: str = ""
    least: float | None = None
    above: float | None = None
    most: float | None = None
    column: Literal["any", "number"] | None = None
    live: bool = False


def setting(
    default: Any,
    help: str,
    *,
    unit: str = "",
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    column: Literal["any", "number"] | None = None,
    live: bool = False,
) -> Any:
    """Describe an annotated attribute of a box. A default of `...` makes it required.

    With `column`, its value names one or more columns of the input. A `live` one can change without a restart.
    """
    return Marked(default, help, unit, least, above, most, column, live)


class Plugin:
    """What all kinds of box have. Their annotated attributes are their settings, and their docstring is their help."""

    name: ClassVar[str]
    """What a flow calls it. By default `RunningTotal` is running_total."""
    needs_every_row: ClassVar[bool] = False
    """If true, nothing is shed at it or before it."""

    def start(self) -> None:
        """Make its state. Called once for each object, when its settings are in place."""

    def summary(self) -> str:
        """The result so far, in a line. It must change nothing."""
        return ""


class Transform(Plugin):
    """A box that adds columns to rows, keeps some of them, or both. It may carry state from batch to batch.

    Its output must not depend on where one batch ends and the next begins. It is never given an empty one.
    """

    adds: ClassVar[Mapping[str, type]] = {}
    """The name and type of each new column. A name may hold a setting's value, as in "{column}_change"."""

    def add(self, rows: pa.RecordBatch) -> Mapping[str, Any]:
        """For each key of `adds`, a list or array with a value for each row."""
        return {}

    def keep(self, rows: pa.RecordBatch) -> Any:
        """A list or array that is true for each row to pass on. The rows have the added columns."""
        return pa.repeat(True, len(rows))


class Aggregate(Plugin):
    """A box that makes one row of each window, or of each group in it."""

    gives: ClassVar[Mapping[str, type]] = {}
    """The name and type of each column of that row. A name may hold a setting's value, as in "{column}_range"."""
    totals: ClassVar[Collection[str]] = ()
    """The keys of `gives` that are counts or sums, which are scaled up when rows have been shed."""
    window: int | str | None = "auto"
    slide: int | str | None = None
    """A subclass may give these two other defaults. "auto" is all of an input that ends, or else 1,000 rows."""

    def summarise(self, rows: pa.RecordBatch) -> Mapping[str, Any]:
        """A value for each key of `gives`. There is at least one row, and they are in the order that they came."""
        raise NotImplementedError


class Classifier(Plugin):
    """A model that predicts a class, and learns a row at a time. An ensemble or a reset makes more objects of it.

    A row maps the name of each column that it predicts from to a float, to text, or to None for a missing value.
    """

    def learn(self, row: dict[str, Any], label: str) -> None:
        """Take in a row and its true class, which is always text."""
        raise NotImplementedError

    def predict(self, row: dict[str, Any]) -> str | Mapping[str, float] | None:
        """A label that it has learnt, or a weight for each of some labels, or None if it cannot tell.

        It is called only once a row has been learnt, and must change nothing.
        """
        raise NotImplementedError
