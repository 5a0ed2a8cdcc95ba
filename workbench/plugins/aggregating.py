"""An Aggregate as a box. It keeps the rows of the window, and each report costs a pass over them."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Port, Site, total_bytes
from workbench.core.box.params import Params
from workbench.core.box.roles import AnswersOnce, HearsHeartbeats
from workbench.core.box.views import Curves, Line, Series, Table, View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_matrix, followed_by, is_number, require
from workbench.core.rows.tail import RowTail
from workbench.core.rows.windows import Spans, Windows, extents_for
from workbench.plugins.adapter import Adapter
from workbench.streams.combine.aggregate import MAX_BYTES

_WINDOWS_AT_ONCE = 2000


@stateful("plug-in aggregate")
class Aggregating(AnswersOnce, HearsHeartbeats, Adapter):
    outputs = (Port("groups", "The columns of by, its own, window_start and window_end.", (Kind.ROWS,)),)

    _windows: Annotated[Windows, Field("windows")]
    _rows: Annotated[RowTail, Field("rows")]
    _history: Annotated[Series, Field("history")]
    _latest: Annotated[pa.RecordBatch | None, Field("latest", schema=lambda self: self._schema)]
    _reports: Annotated[int, Field("reports")]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._by = list(dict.fromkeys(self.params.by))
        require(stream, self._by, "by")
        keys = [stream.schema.field(name) for name in self._by]
        for key in (key for key in keys if pa.types.is_list(key.type)):
            raise BoxError(f'column "{key.name}" holds lists, which it cannot group by', "by")
        window, slide, guesses = extents = extents_for(stream, self.params.window, self.params.slide)
        self.guesses |= guesses
        self.is_whole = extents.is_whole
        self._windows = windows = Windows(window, slide, stream, ends_full=self.params.last_window == "full")
        self.wants_heartbeats = windows.wants_heartbeats
        bounds = tuple(column.name for column in windows.columns)
        for column in (column for column in self.made if column.name in bounds):
            raise self.declared.place.fault(f'it cannot give a column "{column.name}", since its window does')
        own = [*self.made, *windows.columns]
        self._schema = pa.schema([*list(followed_by(own, keys))[len(own) :], *own])
        self.streams["groups"] = Stream(self._schema, bookkeeping=bounds, time=windows.time)
        self._rows = RowTail(stream.schema)
        self._drawn = [column.name for column in self.made if is_number(column.type) and not self._by]
        self._history = Series(width=len(self._drawn))
        self._latest = None
        self._reports = 0

    @after_restore
    def _check_rows(self) -> None:
        insist(self._rows.first <= self._windows.oldest and self._rows.stop == self._windows.seen, "rows")

    def process(self, arrived: Batches) -> Iterator[Batches]:
        batch = arrived["rows"].part(0)
        for part in self._windows.parts(batch) if len(batch) else ():
            self._rows.append(part.rows)
            yield from self._reports_of(self._windows.add(part))
            self._rows.forget(self._windows.oldest)
            self._windows.check_size()
            if self._rows.nbytes > MAX_BYTES:
                raise BoxError(f"it would have to keep over {size(MAX_BYTES)}; set a smaller window", "window")
        self.notes |= self._windows.notes

    def hear_heartbeat(self, stamp: int) -> Iterator[Batches]:
        return self._reports_of(self._windows.hear(stamp))

    def finish(self) -> Iterator[Batches]:
        yield from self._reports_of(self._windows.flush())
        yield from super().finish()

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return super().state_bytes() + total_bytes(self._windows, self._rows, self._history.points)

    def views(self) -> list[View]:
        if self._latest is None:
            return []
        lines = [Line(name, self._history.points[:, [0, at + 1]], at) for at, name in enumerate(self._drawn)]
        curves = Curves("Over time", "row", {line.label: line for line in lines}, "", 1.0, from_zero=False)
        table = Table("Last window", self._latest, is_result=True)
        return [curves, table] if lines else [table]

    def summary(self) -> str:
        waiting = f"no report yet, after {count(self._windows.seen, 'row')}"
        return super().summary() or (count(self._reports, "report") if self._reports else waiting)

    def _reports_of(self, due: Spans) -> Iterator[Batches]:
        while len(due):
            some = due[:_WINDOWS_AT_ONCE]
            origin = int(some.first.min())
            rows = self._rows.take(np.arange(origin, some.stop.max()))
            windows = (np.column_stack((some.first, some.stop)) - origin).tolist()
            reply = yield from self.call("summarise", "summarise", rows, windows=windows, by=self._by)
            sizes = np.array(reply.facts["sizes"])
            done, due = due[: len(sizes)], due[len(sizes) :]
            yield {"groups": self._report(done, reply.rows, sizes)}

    def _report(self, spans: Spans, results: pa.RecordBatch, sizes: Ints) -> Batch:
        columns = results.columns
        for at, name in enumerate(self.declared.columns, len(self._by)):
            if spans.scale is not None and name in self.declared.totals:
                scaled = pc.multiply(columns[at].cast(pa.float64(), safe=False), np.repeat(spans.scale, sizes))
                columns[at] = pc.round(scaled).cast(pa.int64()) if columns[at].type == pa.int64() else scaled
        report = spans.report(self._schema, columns, sizes)
        self._reports, self._latest = self._reports + len(spans), report.rows.slice(len(report) - sizes[-1])
        if self._drawn:
            self._history.extend(report.position, as_matrix(report.rows, self._drawn))
        return report
