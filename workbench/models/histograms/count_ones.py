"""The count_ones box."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Ints, Ints2
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Output, Port, Site, total_bytes
from workbench.core.box.by import ByParams
from workbench.core.box.keyed import GoesByKey, Keyed
from workbench.core.box.params import (
    LastWindow,
    at_most_one,
    last_window_param,
    param,
    slide_param,
    window_param,
)
from workbench.core.box.roles import AnswersOnce, HearsHeartbeats, ReadsColumns
from workbench.core.box.views import Curves, Line, Series, View
from workbench.core.box.watched import Watched, column_param
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows, extents_for, in_words
from workbench.core.sql.expressions import Condition, SqlBox
from workbench.models.histograms.buckets import SLOT
from workbench.models.histograms.exponential import ExponentialHistogram
from workbench.models.histograms.landmarks import LandmarkWindows
from workbench.models.histograms.whole_by_key import WholeCounts

_USUAL_SLIDE = 100
_NONE: Ints = np.empty(0, np.int64)
_COLUMNS = pa.schema({"count": pa.float64(), "share": pa.float64(), "least": pa.int64(), "most": pa.int64()})


class CountOnesParams(ByParams):
    column: str | None = column_param("Count the rows in which this column is true, or not 0.")
    where: str | None = param(
        None, "Or count those that meet a SQL condition, such as: status >= 500", null="use column", role="sql"
    )
    window: Extent | None = window_param(
        AUTO, "The rows to count in. By default that is all of an input that ends, or else 10,000."
    )
    slide: Extent = slide_param(AUTO, "How often to report. By default that is at the end, or else every 100 rows.")
    last_window: LastWindow = last_window_param()
    error: float = param(0.01, "The count is off by at most this share of itself.", least=0.0001, most=1)


@stateful("count ones")
class CountOnes(GoesByKey, ReadsColumns, HearsHeartbeats, AnswersOnce, SqlBox[CountOnesParams]):
    """Counts the rows of a long window that meet a condition, in very little memory.

    For a window it keeps an exponential histogram in place of the rows, so `count` is an estimate, within `error` of
    the truth. The truth is never below `least` or above `most`. The count of a whole input is exact. Wired to a
    classifier's predictions, it counts the mistakes.
    """

    name = "count_ones"
    family = "Watch"
    icon = "counter"
    params_model = CountOnesParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (Port("counts", "count, share, least, most, window_start and window_end."),)

    _windows: Annotated[Windows, Field("windows")]
    _histogram: Annotated[ExponentialHistogram, Field("histogram")]
    _shares: Annotated[Series, Field("shares")]
    _latest: Annotated[str, Field("summary")]

    def __init__(self, params: CountOnesParams, site: Site) -> None:
        super().__init__(params, site)
        at_most_one(params, "column", "where")
        stream = site.inputs["rows"]
        extents = extents_for(stream, params.window, params.slide, usual_window=10_000, usual_slide=_USUAL_SLIDE)
        window, slide, guesses = extents
        self.guesses |= guesses
        self._window, self.is_whole = window, extents.is_whole
        self._test: Condition | Watched
        if where := (params.where or "").strip():
            self._test, self.subject = Condition(where, stream, "where"), f"where {' '.join(where.split())}"
        else:
            self._test = Watched(stream, params.column, "set where to a condition instead")
            self.subject = "wrongly predicted" if self._test.is_errors else f"with {self._test.name} true or not 0"
            self.guesses |= {"column": self._test.name} if params.column is None else {}
        self.columns_read = {"rows": self._test.columns}
        self._windows = windows = (
            LandmarkWindows(window, slide, stream, ends_full=params.last_window == "full")
            if isinstance(window, int)
            else Windows(window, slide, stream)
        )
        if isinstance(window, str) and windows.every:
            self.notes["memory"] = "It has to keep the time of each row. To spare that, make slide a duration too."
        self._histogram = ExponentialHistogram(params.error, window if isinstance(window, int) else 2**62)
        self._schema, self._shares, self._latest = pa.schema([*_COLUMNS, *windows.columns]), Series(), "no report yet"
        self.bytes_a_key = 60_000 + self._histogram.nbytes
        self.streams["counts"] = Stream(self._schema, time=windows.time, shares=("share",))
        self.wants_heartbeats = windows.wants_heartbeats

    @classmethod
    def keyed_base(cls, params: CountOnesParams, site: Site) -> type[Keyed] | None:
        return WholeCounts if extents_for(site.inputs["rows"], params.window, params.slide).is_whole else None

    def open(self) -> None:
        self._histogram.load()

    def process(self, arrived: Batches) -> Output:
        return (self._take(part) for part in self._windows.parts(arrived["rows"]) if len(part))

    def hear_heartbeat(self, stamp: int) -> Output:
        return self._report(due) if len(due := self._windows.hear(stamp)) else {}

    def releases(self, arrived: Batches) -> Ints:
        return self._windows.turning_points(arrived["rows"])

    def concern(self) -> float:
        return float(self._shares.points[-1:, 1].sum())

    def finish(self) -> Output:
        return self._report(self._windows.flush())

    def _report(self, due: Spans) -> Batches:
        return self._emit(due, self._histogram.count(SLOT, _NONE, _NONE, due.first, due.stop))

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return total_bytes(self._histogram, self._windows)

    def views(self) -> list[View]:
        return [Curves("Over time", "row", {"share": Line("% of the window", self._shares.points)}, "")]

    def summary(self) -> str:
        return self._latest

    def is_one(self, batch: Batch, rejecting: Box[Any]) -> NDArray[np.bool_]:
        if isinstance(self._test, Condition):
            return self._test.test(batch, rejecting)[0]
        return np.abs(self._test.values(batch.rows)) > 0

    def _take(self, batch: Batch) -> Batches:
        ones, seen = np.flatnonzero(self.is_one(batch, self)), self._windows.seen
        due = self._windows.add(batch)
        begins, _ = self._windows.schedule(len(batch))
        self.notes |= self._windows.notes
        if not self.is_whole:
            return self._emit(due, self._histogram.count(SLOT, seen + ones, begins[ones], due.first, due.stop))
        stops = np.arange(seen - seen % _USUAL_SLIDE + _USUAL_SLIDE, self._windows.seen + 1, _USUAL_SLIDE)
        counts = self._histogram.count(SLOT, seen + ones, begins[ones], np.zeros_like(stops), stops)[:, 0]
        if len(stops):
            self._shares.extend(batch.position[stops - 1 - seen], counts / stops)
            self._latest = self._in_words(counts[-1], counts[-1], counts[-1] / stops[-1], f"{stops[-1]:,} rows so far")
        return {}

    def _emit(self, spans: Spans, bounds: Ints2) -> Batches:
        if not len(spans):
            return {}
        shares = bounds.mean(axis=1) / (spans.stop - spans.first)
        bounds = bounds if spans.scale is None else np.rint(bounds * spans.scale[:, None]).astype(np.int64)
        self._shares.extend(spans.end, shares)
        least, most = bounds[-1].tolist()
        self._latest = self._in_words(least, most, shares[-1], in_words(self._window))
        return {"counts": spans.report(self._schema, [bounds.mean(axis=1), shares, *bounds.T], 1)}

    def _in_words(self, least: int, most: int, share: float, rows: str) -> str:
        ones = count(int(most), "row") if least == most else f"{least:,} to {most:,} rows"
        kept = "" if self.is_whole else f"; keeps {count(self._histogram.buckets(SLOT), 'bucket')}"
        return f"{ones} ({cell(round(100 * float(share), 2))}%) {self.subject}, of {rows}{kept}"
