"""What lies behind a view: the rows that it sums up, and the reasons for a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.batch import Kind
from workbench.core.rows.columns import as_text

DESCRIPTION = "what sets it apart"
"""The column of a table of clusters that describes each."""


class Why(NamedTuple):
    """The reasons for one prediction, in words and figures.

    `effects` has each `column`, its `value` and its `effect`, the weightiest first. Together they move the
    average row's answer to this row's. `path` has the tests that the row passes, if the model is a tree.
    """

    answer: str
    model: str
    effects: pa.RecordBatch
    are_shares: bool
    path: tuple[str, ...] = ()


class Explainer(Protocol):
    """A model that no longer changes. Its methods may be slow, and may be called on any thread."""

    @property
    def model(self) -> str:
        """Which state of the box's model it is, in words that can end a sentence."""

    def why(self, prediction: pa.Table) -> Why:
        """For one row of the box's output. Raises BoxError if that lacks what the model predicts from."""

    def ranking(self) -> pa.Table:
        """Each `column` and its `influence`, the greatest first."""


class Explains:
    """A role, of a box that can say why it predicts as it does."""

    def explainer(self, seen: Sequence[pa.Table]) -> Explainer | None:
        """A copy of its model as it stands. `seen` has the latest rows of its inputs, and then of its first output."""
        return None


class Pick(NamedTuple):
    """The rows that have the `same` values, as text, not the `other` ones, and all the `items`.

    `counted` is how many the view has, if it knows. Then they are the last so many.
    """

    words: str
    same: Mapping[str, str | None] = {}
    other: Mapping[str, str] = {}
    items: Sequence[str] = ()
    counted: int | None = None


@dataclass(frozen=True)
class Behind:
    """The rows that a view sums up: those of a `stream`, or of the nearest one of a kind, that have the view's `key`.

    A box only names them. The run fills in the `rows` that it has kept, and says how many `earlier` ones it has not.
    """

    stream: str | Kind
    key: Mapping[str, Any] = field(default_factory=dict)
    rows: pa.Table | None = field(default=None, compare=False, repr=False)
    earlier: int = 0
    explainer: Explainer | None = field(default=None, compare=False, repr=False)

    def picked(self, pick: Pick) -> pa.Table:
        """Linear in the rows."""
        assert self.rows is not None
        rows = self.rows
        for name, value in self.key.items():
            rows = rows.filter(_equal(rows.column(name), value))
        for name, text in pick.same.items():
            rows = rows.filter(_equal(_texts(rows.column(name)), text))
        for name, text in pick.other.items():
            rows = rows.filter(pc.invert(_equal(_texts(rows.column(name)), text)))
        for item in pick.items:
            lists = rows.column("items")
            rows = rows.take(pc.unique(pc.list_parent_indices(lists).filter(pc.equal(pc.list_flatten(lists), item))))
        return rows if pick.counted is None else rows.slice(max(0, len(rows) - pick.counted))


def _texts(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array(list(map(as_text, values.chunks)), pa.string())


def _equal(values: pa.ChunkedArray, value: Any) -> pa.ChunkedArray:
    return values.is_null() if value is None else pc.equal(values, pa.scalar(value, values.type)).fill_null(False)
