"""The anomaly box."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, size
from workbench.core.base.kernels import Floats2, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, gathered, total_bytes
from workbench.core.box.by import ByParams, apart_from_keys, by_param, guess_by
from workbench.core.box.keyed import GoesByKey, Keyed
from workbench.core.box.params import param, seed_param, slide_param, window_param
from workbench.core.box.per_key import PerKey
from workbench.core.box.roles import GoesByTime, KeepsOrder
from workbench.core.box.views import View
from workbench.core.box.watched import series_ports
from workbench.core.history.store import parse_quota, quota_param
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import LARGEST, choose, followed_by, is_number
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import MAX_WINDOW, Extent, Windows
from workbench.models.anomaly import precedents
from workbench.models.anomaly.allowances import Allowances
from workbench.models.anomaly.findings import AnomalyFindings
from workbench.models.anomaly.judge import Judge
from workbench.models.anomaly.neighbours import EARLY_TURNS, LEAST_ROWS, MEASURED, NeighbourSample
from workbench.models.anomaly.precedents import ENOUGH, Precedents
from workbench.models.anomaly.slotted import SlottedAnomaly

_SLOT = 0
_ROWS_A_STEP, _TURNS_A_STEP = 4096, 8
_CLOSE = 0.25
"""In a column that stands out, a precedent may be at most this share of the neighbours' gap away."""


class AnomalyParams(ByParams):
    columns: list[str] | None = param(None, "The columns to judge by.", null="all but dates", role="column")
    ignore: list[str] = param([], "Columns to leave out, such as a label.", role="column")
    by: list[str] | None = by_param(guessed=True)
    threshold: float = param(3.0, "A row with a higher score is a suspect.", least=0, most=1000, live=True)
    window: Extent = window_param(5000, "The recent rows that say what is usual.")
    slide: Extent = slide_param(500, "How often it learns from them again.")
    past: int | None = param(
        None,
        f"Keep older rows on disk, and clear a suspect if {ENOUGH} like it are in a sample of up to this many.",
        unit="rows",
        least=ENOUGH,
        most=10**9,
        null="every suspect is an anomaly",
    )
    quota: str = quota_param(rare=True)
    safeguards: bool = param(
        True, "Allow for meters, coarse readings, and values that are new only because few rows have come.", rare=True
    )
    seed: int = seed_param()


class _AnomalyPerKey(GoesByTime, KeepsOrder, PerKey):
    def __init__(self, params: AnomalyParams, site: Site) -> None:
        super().__init__(params, site)
        self.timed_ports = series_ports(site.inputs["rows"])

    def summary(self) -> str:
        found = int(sum(concern for concern, _ in self._measured()))
        return f"{count(found, 'anomaly', 'anomalies')} in {super().summary()}"


@stateful("anomaly", version=2, upgrade=lambda fields, _: fields | {"allowances": None})
class Anomaly(GoesByKey, GoesByTime, KeepsOrder, Box[AnomalyParams]):
    """Scores how unusual each row is, and says which columns stand out.

    It needs no labels, and takes numbers and categories at any scale. A row's score grows with its distance from the
    most similar rows of the window: about half of all rows score below 0, and nine in ten below 1. The first 32 rows
    get no score. With `past`, a suspect is also looked for among older rows, so that what is rare but has often
    happened, such as a monthly job, is no anomaly.
    """

    name = "anomaly"
    family = "Watch"
    icon = "alert-decagram-outline"
    params_model = AnomalyParams
    inputs = (Port("rows", "A table of numbers, categories or both.", (Kind.ROWS, Kind.CLUSTERS)),)
    outputs = (
        Port("rows", "row, score, anomaly, stands_out, with past precedents, and the input's columns.", (Kind.ROWS,)),
        Port("anomalies", "Only the anomalies, with the same columns.", (Kind.ROWS,)),
    )

    _windows: Annotated[Windows, Field("windows")]
    _rows: Annotated[Tail, Field("rows")]
    _method: Annotated[NeighbourSample, Field("method")]
    _allowances: Annotated[Allowances | None, Field("allowances")]
    _findings: Annotated[AnomalyFindings, Field("findings")]
    _past: Annotated[Precedents | None, Field("past")]
    _cleared: Annotated[int, Field("cleared")]

    def __init__(self, params: AnomalyParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.judge = judge = Judge(stream, params)
        self.timed_ports = series_ports(stream)
        if isinstance(params.window, int) and params.window < LEAST_ROWS:
            raise BoxError(f"window must be at least {LEAST_ROWS} rows, to show what is usual", "window")
        own = {"row": pa.int64(), "score": pa.float64(), "anomaly": pa.bool_(), "stands_out": pa.string()}
        own |= {"precedents": pa.int64()} if params.past else {}
        self._schema = followed_by(list(pa.schema(own)), list(stream.schema))
        renamed = dict(zip(stream.schema.names, self._schema.names[len(own) :], strict=True))
        self.streams["rows"] = self.streams["anomalies"] = Stream(
            self._schema,
            bookkeeping=(*own, *map(renamed.__getitem__, stream.bookkeeping)),
            time=renamed.get(stream.time or ""),
            hidden_time=stream.hidden_time,
            draws=stream.draws,
        )
        self._quota, self._windows = parse_quota(params.quota), Windows(params.window, params.slide, stream)
        self._rows, self._findings = Tail(np.float64, len(judge.names)), AnomalyFindings(judge.names, self._schema)
        self._method, self._allowances, self._past, self._cleared = judge.method, judge.allowances, None, 0
        kept = params.window if isinstance(params.window, int) else 5000
        self.bytes_a_key = 50_000 + 16 * len(judge.names) * (MEASURED + kept)

    @classmethod
    def keys_for(cls, params: AnomalyParams, site: Site) -> Sequence[str]:
        if params.by is not None:
            return params.by
        stream = site.inputs["rows"]
        stream = replace(stream, bookkeeping=(*stream.bookkeeping, *params.ignore))
        chosen = choose(apart_from_keys(stream, None), params.columns, params.ignore)
        numbers = [name for name in chosen if is_number(stream.schema.field(name).type)]
        return guess_by(stream, site.first_rows("rows"), params.columns or numbers) if numbers else ()

    @classmethod
    def keyed_base(cls, params: AnomalyParams, site: Site) -> type[Keyed]:
        counts_rows = isinstance(params.window, int) and isinstance(params.slide, int)
        return SlottedAnomaly if counts_rows and not params.past else _AnomalyPerKey

    def concern(self) -> float:
        return self._findings.anomalies

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"room": 1}

    @after_restore
    def _check(self) -> None:
        windows = self._windows
        needed_from = self._past.placed if self._past else windows.oldest
        insist(needed_from <= windows.oldest and self._rows.covers(needed_from, windows.seen), "rows")
        insist(~(np.abs(self._rows.kept()) > LARGEST), "rows")

    def open(self) -> None:
        self.judge.load()
        if self.params.past:
            load_kernels(precedents.__name__)
            self._past = Precedents(len(self.judge.names), self._quota)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        if self._past is not None:
            self._past.history.quota = fresh._quota

    def close(self, ending: Ending) -> None:
        if self._past is not None:
            self._past.close()

    def process(self, arrived: Batches) -> Output:
        batch = arrived["rows"]
        parts = (batch.part(first, first + _ROWS_A_STEP) for first in range(0, len(batch), _ROWS_A_STEP))
        pieces = (output for part in parts for each in self._windows.parts(part) for output in self._take(each))
        return pieces if self._past else gathered(pieces, _TURNS_A_STEP)

    def state_bytes(self) -> int:
        return total_bytes(self._rows, self._windows, self._findings, self.judge)

    def views(self) -> list[View]:
        return self._findings.views(self.params.threshold)

    def summary(self) -> str:
        if not self._method.have_learnt(np.array([_SLOT]))[0]:
            return f"no scores until a window has {LEAST_ROWS} rows"
        if (past := self._past) is None:
            return self._findings.summary()
        return (
            f"{self._findings.summary()}; {count(self._cleared, 'more was', 'more were')} cleared by the past; "
            f"has {size(past.history.nbytes)} on disk, and has read back {count(past.rows_read, 'row')}"
        )

    def _take(self, batch: Batch) -> Iterator[Batches]:
        """Score each row by what was learnt at the last turn before it."""
        windows, seen = self._windows, self._windows.seen
        rows = self.judge.encoded(batch)
        self._rows.append(rows)
        due = windows.add(batch)
        windows.check_size()
        if self._rows.stop - self._rows.first > 2 * MAX_WINDOW + len(batch):
            raise BoxError(f"a slide has over {MAX_WINDOW:,} rows; set a shorter one", "slide")
        self.notes |= windows.notes
        stops, fullest = np.unique(due.stop, return_index=True)  # a gap in time ends several windows at one row
        turns, done = list(zip(stops.tolist(), due.first[fullest].tolist(), strict=True)), 0
        if early := [stop for stop in EARLY_TURNS if seen < stop <= windows.seen]:
            firsts, _ = windows.schedule(len(batch))
            turns += [(stop, int(firsts[stop - 1 - seen])) for stop in early]
        for stop, first in [*sorted(turns), (windows.seen, None)]:
            if stop - seen > done:
                yield self._judge(batch.part(done, stop - seen), rows[done : stop - seen])
                done = stop - seen
            if first is not None:
                self._learn(first, stop)
        self._rows.forget(self._past.placed if self._past else windows.oldest)

    def _learn(self, first: int, stop: int) -> None:
        if (past := self._past) is not None and first > past.placed:
            past.place(self._rows.between(past.placed, first))
            if past.history.dropped:
                self.notes["dropped"] = f"The oldest {count(past.history.dropped, 'row')} did not fit in quota."
        if stop - first >= LEAST_ROWS:
            self.notes.pop("counters", None)
            self.notes |= self.judge.learn(_SLOT, self._rows.between(first, stop), stop)

    def _judge(self, batch: Batch, rows: Floats2) -> Batches:
        method, past, slots = self._method, self._past, np.full(len(rows), _SLOT)
        scores, rows = self.judge.score(slots, rows)
        is_suspect = scores > self.params.threshold
        is_anomaly, alike = is_suspect.copy(), np.zeros(len(rows), np.int64)
        parts = method.blame(slots[is_suspect], suspects := rows[is_suspect])
        stands_out, is_named = self.judge.standing_out(parts, is_suspect)
        if past is not None and len(suspects):
            limits, reach = (
                np.where(is_named, _CLOSE * parts, np.inf),
                method.distance_for(_SLOT, self.params.threshold),
            )
            found, alike[is_suspect] = past.count(suspects, limits, method.scales(_SLOT), reach, self.params.past or 0)
            is_anomaly[is_suspect] = found < ENOUGH
            self._cleared += int((found >= ENOUGH).sum())
        own = [batch.row_numbers, pa.array(scores, from_pandas=True), is_anomaly, stands_out]
        own += [pa.array(alike, mask=~is_suspect)] if past else []
        judged = batch.derived(pa.record_batch([*own, *batch.rows.columns], schema=self._schema))
        anomalies = judged.keep(is_anomaly)
        blamed = is_named[is_anomaly[is_suspect]].sum(axis=0)
        self._findings.add(batch.position, scores, anomalies.rows, blamed, is_suspect & ~is_anomaly)
        return {"rows": judged, "anomalies": anomalies}
