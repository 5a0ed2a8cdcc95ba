"""What the boxes that report changes share."""

import math
from collections.abc import Hashable
from typing import ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Floats, load_kernels
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.marks import MOST_MARKS, Changes
from workbench.core.box.params import Params
from workbench.core.box.trace import Trace
from workbench.core.box.views import Curves, Line, Table, View
from workbench.core.box.watched import Watched
from workbench.core.rows import hashes
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.columns import followed_by
from workbench.core.rows.timeline import time_column
from workbench.models.change.detector import Detector

_FLAGS_A_POINT = 50
_ALIKE, _ENOUGH = 0.5, 10
"""With this correlation between neighbours, and this many changes, the analyst is told why there are so many."""


class WatcherParams(Params):
    """Each box declares `column` again, to have it first in its form."""

    column: str | None


P = TypeVar("P", bound=WatcherParams)


class Watcher(Box[P]):
    family = "Watch"
    inputs = (Port("rows", "Any stream, such as a model's predictions."),)
    outputs = (Port("changes", "row, direction, before, after and any time, for each change."),)
    cure: ClassVar[str | None] = "two_windows can watch categories"

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.watched = watched = Watched(stream, params.column, self.cure)
        self.guesses |= {"column": watched.name} if params.column is None else {}
        self.detector, self._time = self.make_detector(), time_column(stream)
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
        self._traces: dict[str, Trace] = {}
        self._values = self._lacking = self._changes = 0
        self._latest, self._newest_first = "", no_rows(self._schema)
        self._neighbours = _Neighbours()

    def make_detector(self) -> Detector:
        raise NotImplementedError

    @property
    def fewest_rows(self) -> int:
        """With fewer, that it has found no change says little."""
        return 100

    def describe(self, batch: Batch, values: Floats) -> list[pa.Array]:
        """Any further columns about the changes just found. It is asked about every batch."""
        return []

    def drawn(self, batch: Batch, values: Floats) -> dict[str, Floats]:
        """The series for its curves, by name."""
        return {self.watched.name.removeprefix("the " * self.watched.is_errors): values}

    def open(self) -> None:
        self.detector.load()
        load_kernels(*[hashes.__name__] * self.watched.of_categories)

    def process(self, arrived: Batches) -> Batches:
        batch, detector = arrived["rows"].part(0), self.detector
        values = self.watched.values(batch.rows)
        at = detector.watch(values)
        further = self.describe(batch, values)
        self._changes += len(at)
        self._tally(batch, values)
        if not len(at):
            return {}
        columns = [batch.position[at], np.where(detector.rises, "up", "down"), detector.before, detector.after]
        columns += [*further, *([batch.rows.column(self._time).take(at)] if self._time else [])]
        rows = pa.record_batch([pa.array(column) for column in columns], schema=self._schema)
        self._remember(rows)
        return {"changes": batch.derived(rows, at)}

    def state_bytes(self) -> int:
        return total_bytes(self.detector, *self._traces.values())

    def views(self) -> list[View]:
        are_shares, lines = self.watched.of_categories, dict[Hashable, Line]()
        for name, trace in self._traces.items():
            label = name + f" (mean of each {trace.stretch:,})" * (trace.stretch > 1 and not are_shares)
            lines[name] = Line(label, trace.means(), len(lines))
        unit, scale = ("%", 100.0) if are_shares else ("", 1.0)
        marks = tuple(zip(*(self._newest_first[name].to_pylist()[::-1] for name in ("row", "direction")), strict=True))
        curves = Curves("Over time", "row", lines, unit, scale, from_zero=are_shares, changes=marks)
        return [curves, Table("Latest", self._newest_first, is_result=True)]

    def summary(self) -> str:
        changes = count(self._changes, "change") if self._changes else "no change"
        early = f", which is too few to tell: it needs {self.fewest_rows:,}" * (self._values < self.fewest_rows)
        return f"{changes} in {self.watched.name} over {count(self._values, 'row')}{self._latest or early}"

    def _remember(self, rows: pa.RecordBatch) -> None:
        self._newest_first = pa.concat_batches([rows[-MOST_MARKS:][::-1], self._newest_first])[:MOST_MARKS]
        untimed = [name for name in rows.schema.names if name != self.streams["changes"].time]
        (last,) = rows[-1:].select(untimed).to_pylist()
        what = f"the share of {last['category'] or 'rare values'} " if "category" in last else ""
        decimals = 2 - math.floor(math.log10(abs(last["after"] - last["before"]) or 1))
        before, after = (cell(round(last[level], decimals) + 0.0) for level in ("before", "after"))
        self._latest = f"; the last at row {last['row']:,}, {what}from {before} to {after}"

    def _tally(self, batch: Batch, values: Floats) -> None:
        known = values[~np.isnan(values)]
        self._values, self._lacking = self._values + len(known), self._lacking + len(values) - len(known)
        if self._lacking:
            lack = "a prediction or an actual value" if self.watched.is_errors else "a value"
            self.notes["missing"] = f"Passed over {count(self._lacking, 'row')} without {lack}."
        for name, series in self.drawn(batch, values).items():
            if name not in self._traces:
                self._traces[name] = Trace(
                    _FLAGS_A_POINT if self.watched.is_errors or self.watched.of_categories else 1
                )
            self._traces[name].extend(batch.position, series)
        if self.watched.of_categories:
            return
        self._neighbours.add(known)
        self.notes.pop("alike", None)
        if self._changes >= _ENOUGH and (correlation := self._neighbours.correlation) > _ALIKE:
            self.notes["alike"] = (
                f"Each value is much like the one before (correlation {correlation:.2f}). If the cause is a cycle or a "
                "trend, its every turn is a change: aggregate over whole cycles first."
            )


class _Neighbours:
    """The correlation of each value with the next, from von Neumann's ratio of their squared steps to the variance."""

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
    def correlation(self) -> float:
        squares = self._squares - self._total * (self._total / max(1, self._count))
        return 1 - self._steps / (2 * squares) if squares > 0 else 0.0
