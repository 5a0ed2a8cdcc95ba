"""What travels on an arrow (`Batch`), and what is known of an arrow before anything does (`Stream`)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Ints, Ints2
from workbench.core.base.state import Field, record

END = 2**63 - 1
"""The frontier of a stream that has ended."""

_NO_WINDOWS: Ints2 = np.empty((0, 3), np.int64)
_ALL = slice(None)


class Kind(StrEnum):
    """What a stream's rows mean. A port accepts some kinds and refuses others."""

    ROWS = "rows"
    VERTICAL = "vertical rows"
    BASKETS = "baskets"
    PREDICTIONS = "predictions"
    ITEMSETS = "itemsets"
    RULES = "rules"
    CLUSTERS = "clustered rows"
    SCORES = "scores"


NOT_VERTICAL = tuple(kind for kind in Kind if kind is not Kind.VERTICAL)


@dataclass(frozen=True)
class Stream:
    """An output of a box. `about` holds facts that readers of its kind need, such as a miner's support.

    `bookkeeping` names columns that a box added, which models use only if asked to.
    `charted` names the columns to draw on the precision chart, and `of` the model that they describe.
    Predictions that come before their labels name the stream that they are `scored_as`.
    `time` names the column that says when each row happened. Rows that have lost it may carry a `hidden_time`.
    That is `by_arrival` if it says when live rows came, since they have no dates of their own.
    `keys` names the columns that tell its series apart, if the box that made it went `by` some.
    `shares` names columns to show as percentages, beside those that its kind implies.
    If it `is_one_answer`, such as a ranking, it is shown from its first row and not its last.
    `draws` counts the random choices that the rows have been through, so that the next can be independent of them.
    `sides` has each box that set the rows apart as one side of a holdout, and its output. The compiler passes them on.
    The compiler fills in `name` (as an `on` would spell it), `endless`, and `live` for rows that come when they will.
    """

    schema: pa.Schema
    kind: Kind = Kind.ROWS
    about: object = None
    bookkeeping: tuple[str, ...] = ()
    charted: tuple[str, ...] = ()
    of: str = ""
    scored_as: str = ""
    time: str | None = None
    hidden_time: pa.DataType | None = None
    by_arrival: bool = False
    keys: tuple[str, ...] = ()
    shares: tuple[str, ...] = ()
    is_one_answer: bool = False
    draws: int = 0
    sides: frozenset[tuple[str, str]] = frozenset()
    name: str = ""
    endless: bool = False
    live: bool = False

    @property
    def is_open_ended(self) -> bool:
        """Nobody can count on its end coming soon, so nothing should be put off until then."""
        return self.endless or self.live


@dataclass(frozen=True)
class Forecasts:
    """What a stream of predictions is `about` if they are of a series, and its column `naive` is their baseline."""


@dataclass(frozen=True)
class Scored:
    """What a stream of scores is `about`: those in its column `model`, and the measures that are not shares."""

    models: tuple[str, ...]
    amounts: tuple[str, ...] = ()


@record("batch", version=2, upgrade=lambda fields, _: fields | {"source_row": None})
@dataclass(frozen=True, slots=True)
class Batch:
    """Rows, each with the 1-based position in its source of the row that it came from. Never changed once made.

    Positions never decrease along a stream; rows that share one keep their order. `windows` has a line (start, end,
    records) for each windowed result that ends in this batch, even an empty one. A result's rows have its end as
    their position.

    Once load has been shed, each row has a `weight`: how many it stands for. `time` is its stream's `hidden_time`, in
    microseconds. Rows that have been put in order of time have new positions, and their first ones as `source_row`.
    """

    rows: Annotated[pa.RecordBatch, Field("rows", shape=("batch rows",))]
    position: Annotated[Ints, Field("position", shape=("batch rows",))]
    windows: Annotated[Ints2, Field("windows", shape=(None, 3))] = field(default_factory=lambda: _NO_WINDOWS)
    weight: Annotated[Floats | None, Field("weight", shape=("batch rows",), least=0)] = None
    time: Annotated[Ints | None, Field("time", shape=("batch rows",), least=None)] = None
    source_row: Annotated[Ints | None, Field("source_row", shape=("batch rows",))] = None

    @classmethod
    def none_of(cls, stream: Stream) -> "Batch":
        none = np.empty(0, np.int64)
        return cls(no_rows(stream.schema), none, time=None if stream.hidden_time is None else none)

    def __len__(self) -> int:
        return len(self.position)

    @property
    def is_empty(self) -> bool:
        return not len(self.position) and not len(self.windows)

    @property
    def row_numbers(self) -> Ints:
        """What an output shows as `row`."""
        return self.position if self.source_row is None else self.source_row

    @property
    def nbytes(self) -> int:
        arrays = (self.rows, self.position, self.windows, self.weight, self.time, self.source_row)
        return 0 if self.is_empty else sum(each.nbytes for each in arrays if each is not None)

    @property
    def first_position(self) -> int:
        """The lowest position of any row or window. It must have one."""
        return int(min((*self.position[:1], *self.windows[:1, 1])))

    @property
    def last_position(self) -> int:
        """The highest position of any row or window, or 0."""
        return int(max((*self.position[-1:], *self.windows[-1:, 1]), default=0))

    def fits(self, stream: Stream) -> bool:
        """Whether it has the stream's columns, and a hidden time if the stream has one."""
        return self.rows.schema.equals(stream.schema) and (self.time is not None or stream.hidden_time is None)

    def derived(self, rows: pa.RecordBatch, origins: slice | NDArray[Any] = _ALL) -> "Batch":
        """New rows, each in the place of one of these, and with the same windows."""
        weight = None if self.weight is None else self.weight[origins]
        time = None if self.time is None else self.time[origins]
        source_row = None if self.source_row is None else self.source_row[origins]
        return Batch(rows, self.position[origins], self.windows, weight, time, source_row)

    def part(self, first: int, stop: int | None = None) -> "Batch":
        """Some consecutive rows, without any windows."""
        part = self.derived(self.rows[first:stop], slice(first, stop))
        return replace(part, windows=_NO_WINDOWS) if len(self.windows) else part

    def keep(self, mask: NDArray[np.bool_]) -> "Batch":
        """A copy of the rows where `mask` is true, which holds on to none of this batch's buffers."""
        return self.derived(self.rows.filter(pa.array(mask)), mask)

    def split(self, position: int) -> tuple["Batch", "Batch"]:
        """The rows and windows below `position`, and the rest."""
        row = int(np.searchsorted(self.position, position))
        if not len(self.windows):
            return self.part(0, row), self.part(row)
        window = int(np.searchsorted(self.windows[:, 1], position))
        return (
            replace(self.part(0, row), windows=self.windows[:window]),
            replace(self.part(row), windows=self.windows[window:]),
        )

    def numbered_after(self, position: int) -> "Batch":
        return replace(self, position=np.arange(position + 1, position + 1 + len(self)), source_row=None)

    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)


def numbered(rows: pa.RecordBatch, after: int) -> Batch:
    return Batch(rows, np.arange(after + 1, after + 1 + rows.num_rows))


def are_consecutive(batches: Sequence[Batch]) -> bool:
    """Whether each batch has rows, and positions never decrease within or between them."""
    positions = [batch.position for batch in batches]
    return not batches or (all(map(len, positions)) and bool((np.diff(np.concatenate(positions)) >= 0).all()))


def by_position(batches: Sequence[Batch]) -> Batch:
    """One batch from several whose positions may interleave. Rows that share one keep their order."""
    whole = concatenate(batches)
    order = np.argsort(whole.position, kind="stable")
    return whole.derived(whole.rows.take(order), order)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """One batch from one or more consecutive ones."""
    if len(batches) == 1:
        return batches[0]
    times = [batch.time for batch in batches if batch.time is not None]
    is_weighted = any(batch.weight is not None for batch in batches)
    is_sorted = any(batch.source_row is not None for batch in batches)
    return Batch(
        pa.concat_batches([batch.rows for batch in batches]),
        np.concatenate([batch.position for batch in batches]),
        np.concatenate([batch.windows for batch in batches]),
        np.concatenate([batch.weights() for batch in batches]) if is_weighted else None,
        np.concatenate(times) if times and sum(map(len, times)) == sum(map(len, batches)) else None,
        np.concatenate([batch.row_numbers for batch in batches]) if is_sorted else None,
    )
