"""The box of the detector family: it gives a detector its values, and reports and draws the changes."""

import math
from collections.abc import Hashable
from typing import Annotated, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.marks import MOST_MARKS, Changes
from workbench.core.box.params import Params, sort_param
from workbench.core.box.roles import ITS_TIME, GoesByTime, KeepsOrder, ReadsColumns
from workbench.core.box.trace import Trace
from workbench.core.box.views import Curves, Line, Table, View
from workbench.core.box.watched import Watched, series_ports
from workbench.core.rows import hashes
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.columns import as_text, followed_by
from workbench.core.rows.timeline import time_column
from workbench.models.change.detector import Detector

_FLAGS_A_POINT, _MOST_DRAWN = 50, 6
_ALIKE, _ENOUGH = 0.5, 10
"""With this correlation between neighbours, and this many changes, the analyst is told why there are so many."""


class WatcherParams(Params):
    """Each box declares `column` again, to have it first in its form."""

    column: str | None
    sort_by_time: bool = sort_param()


P = TypeVar("P", bound=WatcherParams)


@stateful("watcher", version=2, upgrade=lambda fields, _: fields | {"places": []})
class Watcher(ReadsColumns, GoesByTime, KeepsOrder, Box[P]):
    """A subclass supplies its `Detector`."""

    family = "Watch"
    inputs = (Port("rows", "Any stream, such as a model's predictions."),)
    outputs = (Port("changes", "row, direction, before, after and any time, for each change."),)
    cure: ClassVar[str | None] = "two_windows can watch categories"

    detector: Annotated[Detector, Field("detector")]
    _values: Annotated[int, Field("values")]
    _lacking: Annotated[int, Field("lacking")]
    _changes: Annotated[int, Field("changes")]
    _newest_first: Annotated[pa.RecordBatch, Field("latest")]
    _places: Annotated[list[int], Field("places")]
    """Where each of those is on the curve, which is not its `row` if the rows have been put in order of time."""
    _traces: Annotated[dict[str, Trace], Field("traces", make=lambda _: Trace())]
    _correlation: Annotated["_Autocorrelation", Field("correlation")]
    _known: Annotated[dict[float, str], Field("known")]
    """The names of the detector's known categories, by their hashes."""
    _drawn: Annotated[dict[float, str], Field("drawn")]
    """Likewise, of the first few categories, whose shares are drawn."""

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.watched = watched = Watched(stream, params.column, self.cure)
        self.guesses |= {"column": watched.name} if params.column is None else {}
        self.detector, self._time = self.make_detector(), time_column(stream)
        self.timed_ports = series_ports(stream)
        self.columns_read = {"rows": [*watched.columns, ITS_TIME]}
        own = {"row": pa.int64(), "direction": pa.string(), "before": pa.float64(), "after": pa.float64()}
        own |= {"category": pa.string()} if watched.of_categories else {}
        self._schema = followed_by(list(pa.schema(own)), [stream.schema.field(self._time)] if self._time else [])
        self.streams["changes"] = Stream(
            self._schema,
            about=Changes(site.name),
            bookkeeping=("row",),
            time=self._schema.names[-1] if self._time else None,
            hidden_time=stream.hidden_time,
        )
        self._traces, self._known, self._drawn, self._places = {}, {}, {}, []
        self._values = self._lacking = self._changes = 0
        self._newest_first, self._correlation = no_rows(self._schema), _Autocorrelation()

    def make_detector(self) -> Detector:
        raise NotImplementedError

    @after_restore
    def _check(self) -> None:
        known = self.detector.known_categories.tolist() if self.watched.of_categories else []
        insist(list(self._known) == known, "known")
        insist(len(self._drawn) <= _MOST_DRAWN, "drawn")
        insist(not any(column.null_count for column in self._newest_first.columns[:4]), "latest")
        self._places = self._places or self._newest_first["row"].to_pylist()
        insist(len(self._places) == len(self._newest_first), "places")

    def open(self) -> None:
        self.detector.load()
        if self.watched.of_categories:
            load_kernels(hashes.__name__)

    def process(self, arrived: Batches) -> Batches:
        batch, detector = arrived["rows"].part(0), self.detector
        values = self.watched.values(batch.rows)
        at = detector.watch(values)
        categories = self._name_categories(batch, values) if self.watched.of_categories else None
        self._changes += len(at)
        self._tally(batch, values)
        if not len(at):
            return {}
        columns = [batch.row_numbers[at], np.where(detector.rises, "up", "down"), detector.before, detector.after]
        if categories is not None:
            columns.append(categories)
        if self._time:
            columns.append(batch.rows.column(self._time).take(at))
        rows = pa.record_batch([pa.array(column) for column in columns], schema=self._schema)
        self._newest_first = pa.concat_batches([rows[-MOST_MARKS:][::-1], self._newest_first])[:MOST_MARKS]
        self._places = [*batch.position[at][::-1][:MOST_MARKS].tolist(), *self._places][:MOST_MARKS]
        return {"changes": batch.derived(rows, at)}

    def state_bytes(self) -> int:
        return total_bytes(self.detector, *self._traces.values())

    def views(self) -> list[View]:
        are_shares, lines = self.watched.of_categories, dict[Hashable, Line]()
        for name, trace in self._traces.items():
            label = name if are_shares or trace.stretch == 1 else f"{name} (mean of each {trace.stretch:,})"
            lines[name] = Line(label, trace.means(), len(lines))
        unit, scale = ("%", 100.0) if are_shares else ("", 1.0)
        marks = tuple(zip(self._places, self._newest_first["direction"].to_pylist(), strict=True))[::-1]
        axis = "row, in order of time" if "sorted" in self.notes else "row"
        curves = Curves("Over time", axis, lines, unit, scale, from_zero=are_shares, changes=marks)
        return [curves, Table("Latest", self._newest_first, is_result=True)]

    def summary(self) -> str:
        changes = count(self._changes, "change") if self._changes else "no change"
        summary = f"{changes} in {self.watched.name} over {count(self._values, 'row')}"
        if len(self._newest_first):
            return f"{summary}; {self._last_change()}"
        if self._values < (fewest := self.detector.fewest_values):
            return f"{summary}, which is too few to tell: it needs {fewest:,}"
        return summary

    def _last_change(self) -> str:
        untimed = [name for name in self._schema.names if name != self.streams["changes"].time]
        (last,) = self._newest_first[:1].select(untimed).to_pylist()
        what = f"the share of {last['category'] or 'rare values'} " if "category" in last else ""
        gap = abs(last["after"] - last["before"])
        decimals = 2 - math.floor(math.log10(gap)) if 0 < gap < math.inf else 2
        before, after = (cell(round(last[level], decimals) + 0.0) for level in ("before", "after"))
        return f"the last at row {last['row']:,}, {what}from {before} to {after}"

    def _name_categories(self, batch: Batch, values: Floats) -> pa.Array:
        """The category of each change just found. It must see every batch, to learn the names."""
        keys, places = np.unique(values, return_index=True)
        changed, known = self.detector.categories, self.detector.known_categories
        names = self._known | self._names(batch, values, places[np.isin(keys, np.append(changed, known))])
        self._known = {key: names[key] for key in known.tolist()}
        return pa.array(map(names.get, changed.tolist()), pa.string())

    def _names(self, batch: Batch, values: Floats, rows: Ints) -> dict[float, str]:
        texts = as_text(batch.rows.column(self.watched.name).take(rows)).to_pylist()
        return dict(zip(values[rows].tolist(), texts, strict=True))

    def _series(self, batch: Batch, values: Floats) -> dict[str, Floats]:
        """What the curves show, by name: the values, or the shares of the first few categories."""
        if not self.watched.of_categories:
            return {self.watched.name.removeprefix("the ") if self.watched.is_errors else self.watched.name: values}
        if room := _MOST_DRAWN - len(self._drawn):
            is_new = ~np.isin(values, list(self._drawn)) & ~np.isnan(values)
            firsts = np.flatnonzero(is_new)[np.sort(np.unique(values[is_new], return_index=True)[1])[:room]]
            self._drawn |= self._names(batch, values, firsts)
        return {name: np.where(np.isnan(values), np.nan, values == key) for key, name in self._drawn.items()}

    def _tally(self, batch: Batch, values: Floats) -> None:
        known = values[~np.isnan(values)]
        self._values, self._lacking = self._values + len(known), self._lacking + len(values) - len(known)
        if self._lacking:
            lack = "a prediction or an actual value" if self.watched.is_errors else "a value"
            self.notes["missing"] = f"Passed over {count(self._lacking, 'row')} without {lack}."
        for name, series in self._series(batch, values).items():
            if name not in self._traces:
                self._traces[name] = Trace(
                    _FLAGS_A_POINT if self.watched.is_errors or self.watched.of_categories else 1
                )
            self._traces[name].extend(batch.position, series)
        if self.watched.of_categories:
            return
        self._correlation.add(known)
        self.notes.pop("alike", None)
        if self._changes >= _ENOUGH and (correlation := self._correlation.value) > _ALIKE:
            self.notes["alike"] = (
                f"Each value is much like the one before (correlation {correlation:.2f}). If the cause is a cycle or a "
                "trend, its every turn is a change: aggregate over whole cycles first."
            )


@stateful("autocorrelation")
class _Autocorrelation:
    """The correlation of each value with the next, from von Neumann's ratio of their squared steps to the variance."""

    _count: Annotated[int, Field("count")]
    _first: Annotated[float, Field("first")]
    _last: Annotated[float, Field("last")]
    _total: Annotated[float, Field("total")]
    """Like `_squares`, of the values less the first."""
    _squares: Annotated[float, Field("squares")]
    _steps: Annotated[float, Field("steps")]

    def __init__(self) -> None:
        self._first = self._last = self._total = self._squares = self._steps = 0.0
        self._count = 0

    def add(self, values: Floats) -> None:
        if not len(values):
            return
        if not self._count:
            self._first = self._last = float(values[0])
        gaps, steps = values - self._first, np.diff(values, prepend=self._last)
        self._count, self._last, self._total = self._count + len(values), values[-1], self._total + gaps.sum()
        self._squares, self._steps = self._squares + (gaps * gaps).sum(), self._steps + (steps * steps).sum()

    @property
    def value(self) -> float:
        squares = self._squares - self._total * (self._total / max(1, self._count))
        return 1 - self._steps / (2 * squares) if squares > 0 else 0.0
