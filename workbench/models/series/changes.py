"""The changes box."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import rough
from workbench.core.base.kernels import Floats
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.marks import Changes
from workbench.core.box.watched import column_param
from workbench.core.rows.batch import Batch
from workbench.models.series.breaks import AFTER, AT, BEFORE, BEGAN, BEGAN_TIME, BEGAN_VALUE, IS_SLOPE, BreakFinder
from workbench.models.series.method import Readings
from workbench.models.series.series_box import SeriesBox, SeriesParams, sensitivity_param, usual_column


class ChangesParams(SeriesParams):
    column: str | None = column_param("The column to watch.")
    sensitivity: float = sensitivity_param()


class FindChanges(SeriesBox[ChangesParams]):
    """Finds lasting breaks in a series' level or slope, and says where each began.

    It takes out the series' cycles, and allows for values that follow each other closely, so a series that only
    wanders, repeats or bends has no break. A brief spike is no break either. `before` and `after` are the old and the
    new level without the cycles; after a break in slope, they are where the old and the new line are by then.
    """

    name = "changes"
    icon = "chart-timeline-variant"
    params_model = ChangesParams
    outputs = (Port("changes", "row, any keys and time, direction, before, after, of, began and any began_time."),)
    marks_are, ranked_by = "change", "largest, %"

    method: BreakFinder

    def __init__(self, params: ChangesParams, site: Site) -> None:
        super().__init__(params, site)
        self.follow(BreakFinder(params.sensitivity), [params.column or usual_column(site.inputs["rows"], params.by)])
        self.guesses |= {} if params.column else {"column": self.names[0]}
        own = {"direction": pa.string(), "before": pa.float64(), "after": pa.float64(), "of": pa.string()}
        own |= {"began": pa.int64()} | ({"began_time": self.time_type} if self.time_type else {})
        stream = self.stream_of(own, about=Changes(site.name))
        self.streams["changes"] = replace(stream, bookkeeping=("row", "began"))

    def take(self, batch: Batch, readings: Readings) -> Batches:
        found = self.method.watch(readings)
        self.draw(readings, np.full((len(readings.values), 3), np.nan))
        if not len(found):
            return {}
        at, before, after = found[:, AT].astype(np.int64), found[:, BEFORE], found[:, AFTER]
        own = [np.where(after > before, "up", "down"), before, after, np.where(found[:, IS_SLOPE], "slope", "level")]
        own.append(found[:, BEGAN].astype(np.int64))
        own += [self.as_times(self.instants_at(found[:, BEGAN_TIME]))] if self.time_type else []
        series, x = readings.series[at], found[:, BEGAN_TIME if self.time_type else BEGAN]
        self.mark(series, x, found[:, BEGAN_VALUE], list(map(_words, found)))
        self.raise_badness(series, 100 * np.abs(after - before) / (np.maximum(abs(before), abs(after)) + 1e-300))
        rows = self.rows_of("changes", series, readings.rows[at], readings.instants[at], *own)
        return {"changes": self.placed(batch, at, rows)}


def _words(found: Floats) -> str:
    before, after, gap = found[BEFORE], found[AFTER], found[AFTER] - found[BEFORE]
    if found[IS_SLOPE]:
        return f"turned {'up' if gap > 0 else 'down'} at row {found[BEGAN]:,.0f}"
    return f"went from {rough(before, gap)} to {rough(after, gap)} at row {found[BEGAN]:,.0f}"
