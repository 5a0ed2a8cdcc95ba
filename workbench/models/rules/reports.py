"""What the boxes for rules share: taking a stream report by report, and the form of a rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Ints2
from workbench.core.base.state import Field, record
from workbench.core.box.box import Site
from workbench.core.box.keyed import GoesByKey
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME, followed_by, microseconds, text_scalar
from workbench.core.rows.sampling import MARK
from workbench.core.rows.windows import window_columns
from workbench.models.patterns.preview import Preview

_WINDOW_COLUMNS = [column.name for column in window_columns(pa.date32())]


@dataclass(frozen=True)
class Thresholds:
    """What the rules of a stream had to pass. All are equal, so that a change of threshold restarts no reader.

    `support` is None if the miner chooses it. If the stream `is_whole` it has one report, and until then a `preview`.
    """

    support: float | None = field(compare=False)
    confidence: float = field(compare=False)
    lift: float = field(compare=False)
    is_whole: bool = field(compare=False)
    preview: Preview = field(compare=False)
    chi_square: float | None = field(default=None, compare=False)


def thresholds_of(stream: Stream) -> Thresholds:
    if not isinstance(stream.about, Thresholds):
        raise BoxError(f"it needs whole reports of rules, which {stream.name} does not give; wire it to a rules box")
    return stream.about


class FollowsKeys(GoesByKey):
    """The box takes the reports of each key apart, if its miner goes by keys."""

    @classmethod
    def keys_for(cls, params: Any, site: Site) -> Sequence[str]:
        return next(iter(site.inputs.values())).keys


class RuleCounts(NamedTuple):
    """Counts of the baskets really seen, which after shedding are fewer than the column `count` says."""

    both: Floats
    antecedent: Floats
    consequent: Floats


@record("window report")
class WindowReport(NamedTuple):
    """The rows of one window, and its line of `Batch.windows`."""

    rows: Annotated[pa.RecordBatch, Field("rows")]
    window: Annotated[Ints2, Field("window", shape=(1, 3))]

    @property
    def baskets(self) -> int:
        return int(self.window[0, 2])

    def numbers(self, name: str) -> Floats:
        return self.rows.column(name).to_numpy(zero_copy_only=False)

    def seen(self) -> Floats:
        """In how many baskets each row's items were. An estimate may claim more than there are."""
        return np.clip(np.rint(self.numbers("support") * self.baskets), 0, self.baskets)

    def counts(self) -> RuleCounts:
        """For a report of rules."""
        both, confidence = self.seen(), self.numbers("confidence")
        return RuleCounts(both, np.rint(both / confidence), np.rint(confidence / self.numbers("lift") * self.baskets))

    def batch(self, schema: pa.Schema, columns: dict[str, Any]) -> Batch:
        """A result for this window. The columns that are not given describe the window, and come from its own rows."""
        length = len(next(iter(columns.values())))
        start, end, _ = self.window[0].tolist()
        bounds = {"window_start": np.full(length, start), "window_end": np.full(length, end)}
        given, first = columns | bounds, pa.repeat(pa.scalar(0 if len(self.rows) else None, pa.int64()), length)
        arrays = [given[name] if name in given else self.rows.column(name).take(first) for name in schema.names]
        return Batch(pa.record_batch(arrays, schema=schema), bounds["window_end"], self.window)


def reports_in(batch: Batch) -> Iterator[WindowReport]:
    """Windows of time may cover the same rows, and then only their times tell their reports apart."""
    rows, keys = batch.rows, [batch.position, batch.rows.column("window_start").to_numpy()]
    if "window_end_time" in rows.schema.names:
        keys.append(microseconds(rows.column("window_end_time"), BEFORE_ALL_TIME))
    stops = iter([*(1 + np.flatnonzero(np.any(np.diff(keys), axis=0))).tolist(), len(rows)])
    first = 0
    for place, (start, end, _) in enumerate(batch.windows.tolist()):
        stop = next(stops) if first < len(rows) and (keys[0][first], keys[1][first]) == (end, start) else first
        yield WindowReport(rows.slice(first, stop - first), batch.windows[place : place + 1])
        first = stop
    if first < len(rows):
        raise BoxError("its rows no longer come as reports, a window at a time; between it and the miner, use a filter")


def own_columns(stream: Stream) -> list[pa.Field]:
    """The columns that do not describe the window."""
    return [column for column in stream.schema if column.name not in (MARK, *_WINDOW_COLUMNS)]


def framed(stream: Stream, columns: Sequence[pa.Field], kind: Kind = Kind.RULES, about: object = None) -> Stream:
    """These columns, between those that describe a window of `stream`."""
    mark, bounds = ([each for each in stream.schema if each.name in names] for names in ([MARK], _WINDOW_COLUMNS))
    schema = followed_by([*mark, *columns], bounds)
    return replace(stream, schema=schema, kind=kind, about=about, bookkeeping=tuple(each.name for each in mark))


def refuse_clashes(stream: Stream, added: Sequence[pa.Field]) -> None:
    for name in (column.name for column in added if column.name in stream.schema.names):
        raise BoxError(f'it adds a column "{name}", which {stream.name} has already')


def set_keys(sets: pa.ListArray) -> pa.Array:
    """Unlike a set as it is read, these tell one item with a comma in it from two."""
    return pc.binary_join(sets, text_scalar("\0"))
