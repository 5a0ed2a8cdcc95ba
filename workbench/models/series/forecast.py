"""The forecast box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count, parse_duration, rough
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.carry import Carried, carry_param
from workbench.core.box.params import param
from workbench.core.box.views import ByKey, OverTime, Table, View
from workbench.core.rows.batch import Batch, Forecasts, Kind
from workbench.core.rows.timeline import require_time
from workbench.models.series.forecaster import NAIVE, Forecaster
from workbench.models.series.method import Readings
from workbench.models.series.series_box import SeriesBox, SeriesParams, usual_column

_BAND = dict.fromkeys(("prediction", "low", "high"), pa.float64())
_MOST_RECENT, _HORIZONS_BACK = 4096, 3
_KEYS_A_STEP = 500


class ForecastParams(SeriesParams):
    column: str | None = param(None, "The column to forecast.", null="the last amount", role="column")
    horizon: int | str = param(1, "How far ahead.", unit="steps", least=1, most=10**9, or_duration=True)
    coverage: float = param(0.9, "The share of actual values that the band should hold.", least=0.1, most=0.999)
    carry: list[str] = carry_param()


@stateful("forecast")
class Forecast(SeriesBox[ForecastParams]):
    """Predicts a series some steps or some time ahead, with a band.

    It finds the series' step and cycles by itself, and keeps learning. Each row gets the prediction that was made a
    `horizon` earlier, so `evaluate` can score it, beside the `naive` forecast: the value a whole cycle before. `ahead`
    has the coming steps, when the input ends or, on a feed, once every horizon.
    """

    name = "forecast"
    icon = "chart-bell-curve-cumulative"
    params_model = ForecastParams
    outputs = (
        Port("predictions", "row, any keys and time, prediction, low, high, actual and naive.", (Kind.PREDICTIONS,)),
        Port("ahead", "Any keys and time, step, prediction, low and high, for each coming step."),
    )
    ranked_by = "error over naive"

    method: Forecaster
    _recent: Annotated[Floats2, Field("recent", shape=(None, 3))]
    """The series, x and value of the last readings, to draw in full before the coming steps."""

    def __init__(self, params: ForecastParams, site: Site) -> None:
        super().__init__(params, site)
        stream, horizon = site.inputs["rows"], params.horizon
        if isinstance(horizon, str):
            require_time(stream, "horizon")
        steps, seconds = (0, parse_duration(horizon) or 0.0) if isinstance(horizon, str) else (horizon, 0.0)
        self._recent = np.empty((0, 3))
        self.follow(Forecaster(steps, seconds, params.coverage), [params.column or usual_column(stream, params.by)])
        self.guesses |= {} if params.column else {"column": self.names[0]}
        own = _BAND | {"actual": pa.float64(), "naive": pa.float64()}
        self.streams["predictions"] = self.stream_of(own, kind=Kind.PREDICTIONS, about=Forecasts(), of=site.name)
        self._carried = Carried(params.carry, stream, shown=[*self.slots.names, self.time, *self.names])
        self.streams["predictions"] = self._carried.after(self.streams["predictions"])
        self.columns_passed = {("predictions", "rows"): self._carried.names} if self._carried.names else {}
        self.streams["ahead"] = self.stream_of({"step": pa.int64(), **_BAND}, has_row=False)

    @after_restore
    def _check_recent(self) -> None:
        insist(np.abs(self._recent[:, :2]) < 2**53, "recent")

    def take(self, batch: Batch, readings: Readings) -> Batches:
        looks_ahead = self.site.inputs["rows"].is_open_ended and "ahead" in self.site.wired
        forecasts, at, coming = self.method.predict(readings, looks_ahead=looks_ahead)
        self.draw(readings, forecasts)
        last = np.flatnonzero(~np.isnan(readings.values))[-_MOST_RECENT:]
        latest = np.column_stack((readings.series[last], readings.x[last], readings.values[last]))
        self._recent = np.concatenate((self._recent, latest))[-_MOST_RECENT:].astype(np.float64)
        own = (*forecasts.T[:NAIVE], readings.values, forecasts[:, NAIVE], *self._carried.columns(batch.rows))
        rows = self.rows_of("predictions", readings.series, readings.rows, readings.instants, *own)
        output = {"predictions": self.placed(batch, np.arange(len(batch)), rows)}
        if len(at):
            output["ahead"] = self.placed(batch, at, self._coming(readings.series[at], at, coming))
        return output

    def finish(self) -> Iterator[Batches]:
        for first in range(0, self.series_count, _KEYS_A_STEP):
            keys = np.arange(first, min(first + _KEYS_A_STEP, self.series_count))
            coming = [self.method.ahead(series) for series in keys.tolist()]
            series = keys.repeat(list(map(len, coming)))
            rows = self._coming(series, series, np.concatenate(coming))
            yield {"ahead": Batch(rows, np.full(len(rows), self.position))}

    def held_from(self, output: str) -> int | None:
        return self.position if output == "ahead" else None

    def views(self) -> list[View]:
        """The coming steps are worked out once, for the whole picture, and the other views take theirs from it."""
        (whole,) = super().views()
        views = [whole] if self.params.horizon == 1 else [self._close_ups(whole), whole]
        if not isinstance(whole, OverTime):
            return views
        coming = np.roll(whole.ahead[: self.method.horizon_of(0)], -1, axis=1)
        series = np.zeros(len(coming), np.int64)
        return [*views, Table("Coming steps", self._coming(series, series, coming), is_result=True)]

    def badness(self) -> Floats:
        return self.method.errors_over_naive()

    def rearrange(self, slots: Ints, room: int) -> None:
        self._recent = self._recent[np.isin(self._recent[:, 0], slots)]
        self._recent[:, 0] = np.searchsorted(slots, self._recent[:, 0])
        super().rearrange(slots, room)

    def _close_ups(self, whole: View) -> View:
        """Beside a long past, the steps ahead are too narrow to read."""
        if isinstance(whole, ByKey):
            own = map(self._close_up, self.worst(len(whole.views)).tolist(), whole.views)
            return replace(whole, title="Forecast", views=tuple(own))
        return self._close_up(0, whole)

    def _close_up(self, series: int, whole: View) -> OverTime:
        assert isinstance(whole, OverTime)
        ahead = whole.ahead[: self.method.horizon_of(series)]
        _, x, values = self._recent[self._recent[:, 0] == series][-_HORIZONS_BACK * max(1, len(ahead)) :].T
        points = np.column_stack((x, values, values, np.full((len(x), 3), np.nan)))
        return OverTime("Forecast", self.names[0], bool(self.time_type), points, ahead)

    def ahead_of(self, series: int) -> Floats2:
        coming = np.roll(self.method.ahead(series, to_draw=True), 1, axis=1)
        if not self.time_type and len(coming):  # the key's own rows become rows of the source, at its usual spacing
            seen, last = self.reached(series)
            coming[:, 0] *= last / seen
        return coming

    def summary(self) -> str:
        horizon = self.params.horizon
        summary = f"{horizon if isinstance(horizon, str) else count(horizon, 'step')} ahead of {self.subject()}"
        scored, error, naive, covered = self.method.totals()
        if not scored:
            return f"{summary}, which is too few to predict"
        errors = f"mean error {rough(error, error / 10)}, where the naive forecast has {rough(naive, naive / 10)}"
        return f"{summary}: {errors}" + ("" if np.isnan(covered) else f"; the band held {covered:.0%}")

    def _coming(self, series: Ints, groups: Ints, coming: Floats2) -> pa.RecordBatch:
        """`groups` ascend, and are the same for the steps of one forecast."""
        steps = np.arange(len(groups)) - np.searchsorted(groups, groups) + 1
        instants = self.instants_at(self.method.on_calendar(series, coming[:, NAIVE])) if self.time_type else steps
        return self.rows_of("ahead", series, None, instants, steps, *coming.T[:NAIVE])
