"""What the anomaly box shows of the rows that it has judged."""

from collections.abc import Hashable
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, stateful
from workbench.core.box.trace import Trace
from workbench.core.box.views import Curves, Histogram, Line, Table, View

_MOST_LISTED = 100
_MOST_BARS = 12


@stateful("anomaly findings")
class AnomalyFindings:
    """`names` are the columns that are judged, and `schema` is that of the anomalies."""

    _scored: Annotated[int, Field("scored")]
    anomalies: Annotated[int, Field("anomalies")]
    _blamed: Annotated[Ints, Field("blamed", shape=AS_OPENED)]
    _trace: Annotated[Trace, Field("scores")]
    _cleared: Annotated[Trace, Field("cleared")]
    _highest: Annotated[pa.RecordBatch | None, Field("highest", schema=lambda self: self._schema)]

    def __init__(self, names: list[str], schema: pa.Schema) -> None:
        self._names, self._schema, self._blamed = names, schema, np.zeros(len(names), np.int64)
        self._trace, self._cleared, self._highest = Trace(), Trace(), None
        self._scored = self.anomalies = 0

    @after_restore
    def _check(self) -> None:
        insist(self.anomalies <= self._scored, "anomalies")
        insist(self._highest is None or not self._highest.column("score").null_count, "highest")

    @property
    def nbytes(self) -> int:
        return 2 * self._trace.nbytes + (0 if self._highest is None else self._highest.nbytes)

    def add(
        self, positions: Ints, scores: Floats, anomalies: pa.RecordBatch, blamed: Ints, is_cleared: NDArray[np.bool_]
    ) -> None:
        self._trace.extend(positions, np.where(is_cleared, 0, scores))
        self._cleared.extend(positions, np.where(is_cleared | np.isnan(scores), scores, 0))
        self.count(scores, anomalies, blamed)

    def count(self, scores: Floats, anomalies: pa.RecordBatch, blamed: Ints) -> None:
        """`blamed` says in how many of the anomalies each column stands out."""
        self._scored, self.anomalies = self._scored + int((~np.isnan(scores)).sum()), self.anomalies + len(anomalies)
        if len(anomalies):
            self._blamed += blamed
            rows = anomalies if self._highest is None else pa.concat_batches([self._highest, anomalies])
            self._highest = rows.take(np.argsort(-rows.column("score").to_numpy(), kind="stable")[:_MOST_LISTED])

    def summary(self) -> str:
        share = f" ({cell(round(100 * self.anomalies / self._scored, 2))}%)" if self.anomalies else ""
        return f"{count(self.anomalies, 'anomaly', 'anomalies')}{share} in {count(self._scored, 'row')}"

    def views(self, threshold: float) -> list[View]:
        peaks, stretch = self._trace.peaks(), self._trace.stretch
        lines: dict[Hashable, Line] = {
            "score": Line(f"score (highest of each {stretch:,})" if stretch > 1 else "score", peaks),
            "threshold": Line("threshold", np.column_stack((peaks[:, 0], np.full(len(peaks), threshold))), 5, True),
        }
        if (cleared := self._cleared.peaks())[:, 1].any():
            lines["cleared"] = Line("cleared by the past", cleared, 6, True)
        return [Curves("Over time", "row", lines, "", 1.0), *self.details()]

    def details(self) -> list[View]:
        if self._highest is None:
            return []
        order = np.argsort(-self._blamed, kind="stable")[: min(_MOST_BARS, np.count_nonzero(self._blamed))]
        bars = {"columns that stand out": (pa.array(self._names, pa.string()).take(order), self._blamed[order])}
        return [Table("Highest", self._highest, is_result=True), Histogram("Why", bars)]
