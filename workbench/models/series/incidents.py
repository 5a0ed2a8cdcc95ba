"""The incidents box."""

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import listing, rough
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.box.box import Batches, Output, Port, Site
from workbench.core.box.params import at_most_one, param
from workbench.core.rows.batch import Batch, Kind
from workbench.models.series import surprise as found_as
from workbench.models.series.method import Readings
from workbench.models.series.series_box import SeriesBox, SeriesParams, amounts_in, sensitivity_param
from workbench.models.series.surprise import IncidentFinder

_RAISED = {"column": pa.string(), "value": pa.float64(), "expected": pa.float64(), "reason": pa.string()}
_BAND = dict.fromkeys(("expected", "low", "high", "score"), pa.float64())


class IncidentsParams(SeriesParams):
    column: str | None = param(None, "The one column to watch.", null="those of columns", role="column")
    columns: list[str] | None = param(None, "Each is watched by itself.", null="all amounts", role="column")
    sensitivity: float = sensitivity_param()


class Incidents(SeriesBox[IncidentsParams]):
    """Raises one row for each episode in which a series is not as it should be.

    It learns each series' level, spread and cycles, with no period given, and allows for gaps, uneven times, meters
    that only rise, and coarse readings. A spike, a fall, a shift or a frozen reading is an incident if it is beyond
    both chance and what the series has lately done. The row comes at once and says why, and `ended` has it again when
    the series has been calm for a while.
    """

    name = "incidents"
    icon = "alert-decagram-outline"
    params_model = IncidentsParams
    outputs = (
        Port("incidents", "row, any keys and time, column, value, expected and reason, as each begins."),
        Port("ended", "Each again when it is over, with last_row, any end_time, and its peak."),
        Port("rows", "Every reading, with expected, low, high and a score that is above 1 in an incident.", rare=True),
    )
    marks_are, ranked_by = "incident", "highest score"

    method: IncidentFinder

    def __init__(self, params: IncidentsParams, site: Site) -> None:
        super().__init__(params, site)
        at_most_one(params, "column", "columns")
        stream, named = site.inputs["rows"], [params.column] if params.column else params.columns
        amounts = [] if stream.kind in (Kind.PREDICTIONS, Kind.SCORES) else amounts_in(stream, params.by)
        self.follow(IncidentFinder(params.sensitivity), list(dict.fromkeys(named or amounts)) or [None])
        self.guesses |= {} if named else {"columns": listing(self.names)}
        end = {"end_time": self.time_type} if self.time_type else {}
        self.streams = {
            "incidents": self.stream_of(_RAISED),
            "ended": self.stream_of(_RAISED | {"last_row": pa.int64(), **end, "peak": pa.float64()}),
            "rows": self.stream_of({"column": pa.string(), "value": pa.float64(), **_BAND}),
        }

    def take(self, batch: Batch, readings: Readings) -> Batches:
        bands, found = self.method.watch(readings)
        self.draw(readings, bands)
        high = np.flatnonzero(bands[:, -1] > 1)
        self.raise_badness(readings.series[high], bands[high, -1])
        output, has_ended = {}, found[:, found_as.HAS_ENDED] > 0
        for port, own in (("incidents", found[~has_ended]), ("ended", found[has_ended])):
            if len(own):
                output[port] = self.placed(batch, at := own[:, found_as.AT].astype(np.int64), self._rows(port, own))
            if len(own) and port == "incidents":
                self.mark(readings.series[at], readings.x[at], readings.values[at], list(map(_reason, own)))
        series, columns = readings.series, (self._columns(readings.series), readings.values, *bands.T)
        rows = self.rows_of("rows", series, readings.rows, readings.instants, *columns)
        return output | {"rows": self.placed(batch, np.arange(len(series)), rows)}

    def finish(self) -> Output:
        found = self.method.unfinished()
        return {"ended": Batch(self._rows("ended", found), np.full(len(found), self.position))} if len(found) else {}

    def held_from(self, output: str) -> int | None:
        return self.position if output == "ended" else None

    def _columns(self, series: Ints) -> pa.Array:
        return pa.array(self.names, pa.string()).take(series % len(self.names))

    def _rows(self, port: str, found: Floats2) -> pa.RecordBatch:
        fields, series = found.T, found[:, found_as.SERIES].astype(np.int64)
        own = [self._columns(series), fields[found_as.VALUE], fields[found_as.EXPECTED], list(map(_reason, found))]
        if port == "ended":
            own.append(fields[found_as.LAST_ROW].astype(np.int64))
            own += [self.as_times(fields[found_as.LAST_INSTANT])] if self.time_type else []
            own.append(fields[found_as.PEAK])
        return self.rows_of(port, series, fields[found_as.ROW], fields[found_as.INSTANT], *own)


def _reason(incident: Floats) -> str:
    value, expected, cause = incident[[found_as.VALUE, found_as.EXPECTED, found_as.CAUSE]].tolist()
    now, usual = rough(value, value - expected), rough(expected, value - expected)
    is_above = incident[found_as.IS_ABOVE]
    if cause == found_as.STUCK:
        return "has been rising at exactly one rate" if incident[found_as.IS_METER] else f"has been stuck at {now}"
    if cause in (found_as.DISTANCE, found_as.JUMP):
        verb = "read" if incident[found_as.IS_METER] else "jumped to" if is_above else "fell to"
        return f"{verb} {now}, where about {usual} was expected"
    if incident[found_as.IS_METER]:
        return f"has been rising {'faster' if is_above else 'more slowly'} than usual"
    return f"has stayed {'above' if is_above else 'below'} its usual level: {now}, where about {usual} was expected"
