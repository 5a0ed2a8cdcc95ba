"""The histogram box."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box import views
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, total_bytes
from workbench.core.box.by import ByParams
from workbench.core.box.keyed import GoesByKey, Keyed
from workbench.core.box.params import LastWindow, last_window_param, param, slide_param, window_param
from workbench.core.box.roles import AnswersOnce, HearsHeartbeats, ReadsColumns
from workbench.core.box.watched import Watched, column_param
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import key_of, only_keys
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows, extents_for, in_words
from workbench.models.histograms import equal_width, exact
from workbench.models.histograms.buckets import SLOT, BucketCounts, MovingHistogram
from workbench.models.histograms.equal_frequency import EqualFrequency
from workbench.models.histograms.equal_width import EqualWidth
from workbench.models.histograms.exact import Reports
from workbench.models.histograms.reports import Estimated, drawing, together
from workbench.models.histograms.whole_by_key import WholeHistograms

_REPORTS_A_STEP = 256
_MOST_QUANTILES = 100


class HistogramParams(ByParams):
    column: str | None = column_param("The column of numbers to count.")
    method: Literal["equal_width", "equal_frequency"] = param(
        "equal_width", "Buckets of one width, or with about the same number of rows, which suits a long tail."
    )
    buckets: int = param(30, "The most buckets there may be.", least=2, most=500)
    window: Extent | None = window_param(None, "The rows to count.")
    slide: Extent = slide_param(AUTO, "How often to report. By default that is at the end, or else every 1,000 rows.")
    last_window: LastWindow = last_window_param()
    quantiles: list[float] = param([0.25, 0.5, 0.75], "Shares of the rows, whose values to estimate.")
    between: list[float] = param([], "A low and a high value: the rows from one to the other are estimated too.")


@stateful("histogram", version=2, upgrade=lambda fields, _: fields | {"held": NONE_HELD, "answer": None})
class HistogramBox(GoesByKey, ReadsColumns, HearsHeartbeats, AnswersOnce, Box[HistogramParams]):
    """Draws the distribution of a column as it changes, and estimates its quantiles.

    With `equal_width`, the buckets have round edges and exact counts, and their range follows the values. With
    `equal_frequency`, buckets are split and merged so that each holds from half to twice its share of the rows. An
    input that ends is by default reported once, with exact buckets and quantiles.
    """

    name = "histogram"
    family = "Watch"
    icon = "chart-histogram"
    params_model = HistogramParams
    inputs = (Port("rows", "Any stream with numbers."),)
    outputs = (
        Port("buckets", "low, high, count, window_start and window_end."),
        Port("estimates", "count, the quantiles as p25 and so on, count_between, window_start and window_end."),
    )

    _windows: Annotated[Windows, Field("windows")]
    _buckets: Annotated[MovingHistogram, Field("buckets")]
    _lacking: Annotated[int, Field("lacking")]
    _held: Annotated[HeldRows, Field("held")]
    _answer: Annotated[Estimated | None, Field("answer")]
    """These two are the values of an input that is reported whole, and then its report."""

    def __init__(self, params: HistogramParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.watched = Watched(stream, params.column, "to count categories, use aggregate")
        self.guesses |= {"column": self.watched.name} if params.column is None else {}
        self.columns_read = {"rows": self.watched.columns}
        if not all(0 <= share <= 1 for share in params.quantiles) or len(params.quantiles) > _MOST_QUANTILES:
            raise BoxError(f"quantiles must be up to {_MOST_QUANTILES} numbers from 0 to 1, such as 0.5", "quantiles")
        if params.between and (len(params.between) != 2 or params.between[0] > params.between[1]):
            raise BoxError("between must be two numbers, the lower first", "between")
        quantiles = {f"p{round(100 * share, 6):g}".replace(".", "_"): share for share in params.quantiles}
        self.estimated = [*quantiles, "count_between"] if params.between else list(quantiles)
        self.shares = np.array(list(quantiles.values()), np.float64)
        window, slide, guesses = extents = extents_for(stream, params.window, params.slide, usual_slide=1000)
        self.guesses |= guesses
        self._windows = windows = Windows(window, slide, stream, ends_full=params.last_window == "full")
        self.is_whole, self._answer = extents.is_whole, None
        self.wants_heartbeats = windows.wants_heartbeats
        self._held = HeldRows(Stream(only_keys(np.empty(0)).rows.schema))
        kind = EqualWidth if params.method == "equal_width" else EqualFrequency
        self._buckets = MovingHistogram(kind(params.buckets, has_window=params.window is not None))
        self._lacking, self.bytes_a_key = 0, 100_000 + 32 * (window if isinstance(window, int) else 0)
        for port, columns in {
            "buckets": {"low": pa.float64(), "high": pa.float64(), "count": pa.int64()},
            "estimates": {"count": pa.int64()} | dict.fromkeys(self.estimated, pa.float64()),
        }.items():
            self.streams[port] = Stream(pa.schema([*pa.schema(columns), *windows.columns]), time=windows.time)

    @classmethod
    def keyed_base(cls, params: HistogramParams, site: Site) -> type[Keyed] | None:
        return WholeHistograms if extents_for(site.inputs["rows"], params.window, params.slide).is_whole else None

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"estimates": len(self.estimated)}

    @after_restore
    def _check(self) -> None:
        insist(self._buckets.stop == self._windows.seen, "buckets")
        insist(self._answer is None or len(self._answer.edges) == len(self._answer.counts) + 1 > 1, "answer")

    def open(self) -> None:
        self._buckets.method.load()
        if self.is_whole:
            load_kernels(exact.__name__, equal_width.__name__)

    def process(self, arrived: Batches) -> Output:
        return (output for part in self._windows.parts(arrived["rows"]) if len(part) for output in self._take(part))

    def hear_heartbeat(self, stamp: int) -> Output:
        due = self._windows.hear(stamp)
        return self.emit(due, together([*map(self._report, due.first.tolist())])) if len(due) else {}

    def releases(self, arrived: Batches) -> Ints:
        return self._windows.turning_points(arrived["rows"])

    def finish(self) -> Iterator[Batches]:
        if self._held.rows:
            held = (only_keys(np.zeros(len(it), np.int64), key_of(it)) for it in self._held.drain())
            self._answer = Estimated.of((yield from exact.exact_reports(held, 1, self.params, self.shares)), 0)
        if len(last := self._windows.flush()):
            yield self.emit(last, together([self._answer or self._report(int(last.first[0]))]))

    def close(self, ending: Ending) -> None:
        self._held.clear()

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return total_bytes(self._buckets, self._windows, self._held)

    def views(self) -> list[views.View]:
        report = self._answer or self._now()
        if not len(report.counts):
            return []
        estimates = {"estimate": pa.array(self.estimated, pa.string()), "value": report.estimates}
        return [drawing(self.watched.name, report), views.Table("Now", pa.record_batch(estimates), True)]

    def summary(self) -> str:
        counts = (self._answer or self._buckets.read()).counts
        values = f"{count(int(counts.sum()), 'value')} of {self.watched.name} in {in_words(self.params.window)}"
        return f"{values}; {count(len(counts), 'bucket')}"

    def _take(self, batch: Batch) -> Iterator[Batches]:
        buckets, windows, seen = self._buckets, self._windows, self._windows.seen
        buckets.offer(values := self.watched.values(batch.rows))
        if self.is_whole:
            self._held.add(only_keys(values[~np.isnan(values)]))
        due = windows.add(batch)
        firsts, _ = windows.schedule(len(batch))
        if self.params.window is not None:
            windows.check_size()
        self._lacking += int(np.isnan(values).sum())
        self.notes |= windows.notes
        if self._lacking:
            self.notes["missing"] = f"Passed over {count(self._lacking, 'row')} without a value."
        for at in range(0, len(due), _REPORTS_A_STEP):
            spans, reports = due[at : at + _REPORTS_A_STEP], []
            for first, stop in zip(spans.first.tolist(), spans.stop.tolist(), strict=True):
                buckets.add(firsts[buckets.stop - seen : stop - seen])
                reports.append(self._report(first))
            yield self.emit(spans, together(reports))
        buckets.add(firsts[buckets.stop - seen :])

    def _report(self, first: int) -> Estimated:
        self._buckets.expire(first)
        return self._now()

    def _now(self) -> Estimated:
        reading = self._buckets.read()
        return Estimated(*reading, self._estimates(reading))

    def _estimates(self, reading: BucketCounts) -> Floats:
        shares, method = self.shares, self._buckets.method
        quantiles = method.quantiles(SLOT, reading, shares) if len(reading.counts) else np.full(len(shares), np.nan)
        if not self.params.between:
            return quantiles
        return np.append(quantiles, method.count_between(SLOT, reading, *self.params.between))

    def emit(self, spans: Spans, reports: Reports) -> Batches:
        edges, counts, lengths, estimates = reports
        totals, is_used = counts.sum(axis=1), np.arange(counts.shape[1]) < lengths[:, None]
        if (scale := spans.scale) is not None:
            counts, totals = np.rint(counts * scale[:, None]).astype(np.int64), np.rint(totals * scale).astype(np.int64)
            estimates[:, len(self.shares) :] *= scale[:, None]
        buckets = [it[is_used] for it in (edges[:, :-1], edges[:, 1:], counts)]
        values = [pa.array(column, from_pandas=True) for column in estimates.T]
        return {
            "buckets": spans.report(self.streams["buckets"].schema, buckets, lengths),
            "estimates": spans.report(self.streams["estimates"].schema, [totals, *values], 1),
        }
