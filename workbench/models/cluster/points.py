"""A stream's recent rows as points."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import LARGEST, as_matrix, choose_numbers, is_number
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.cluster.methods.strays import strays_among
from workbench.models.cluster.params import ColumnsParams
from workbench.models.identifiers import Identifiers, identifies, left_out_note

STANDS_FOR = "stands_for"
"""The column that gives a median's weight."""

_LEAST_COMPANY = 200
"""The records among which strays are told."""


def has_weights(stream: Stream) -> bool:
    return STANDS_FOR in stream.schema.names and is_number(stream.schema.field(STANDS_FOR).type)


def identifiers_among(columns: Sequence[str], points: Floats2) -> Ints:
    """The places of the columns that identify these points, unless that is all of them."""
    whole = np.flatnonzero((points == np.rint(points)).all(axis=0)).tolist()
    found = [at for at in whole if identifies(columns[at], pa.array(points[:, at]))]
    return np.array(found if len(found) < len(columns) else [], np.int64)


@stateful("cluster points", version=2, upgrade=lambda fields, _: fields | {"left_out": None})
class Points:
    """Addressed by record. A row with a missing value takes up a record, but is not a point."""

    _values: Annotated[Tail, Field("values")]
    _weights: Annotated[Tail | None, Field("weights")]
    """How many rows each record of the present slide stands for, if they are medians."""
    _incomplete: Annotated[int, Field("incomplete")]
    _gaps: Annotated[Ints, Field("gaps", shape=("columns",))]
    _identifiers: Annotated[Identifiers, Field("identifiers")]
    left_out: Annotated[Ints | None, Field("left_out", shape=(None,), below="columns")]
    """The columns that identify rows, once that is judged. They are 0 in every point."""
    _last_complete: Annotated[int, UNSAVED]
    _last_incomplete: Annotated[int, UNSAVED]
    _complete: Annotated[Tail, UNSAVED]
    notes: Annotated[dict[str, str], UNSAVED]
    """The box copies these into its own notes, which are saved."""

    def __init__(self, stream: Stream, params: ColumnsParams, *, takes_weights: bool = False) -> None:
        self._weights = Tail(np.float64) if takes_weights and has_weights(stream) else None
        spare = [STANDS_FOR] if self._weights else []
        self.columns = choose_numbers(stream, params.columns, [*params.ignore, *spare])
        self.columns_read = [*self.columns, *spare]
        used = {*params.ignore, *spare, *stream.bookkeeping, *self.columns}
        others = [] if params.columns else [name for name in stream.schema.names if name not in used]
        self.notes = {"text": f"Left out, not being numbers: {listing(others)}."} if others else {}
        self._values, self._complete = Tail(np.float64, len(self.columns)), Tail(np.bool_)
        self._incomplete, self._gaps = 0, np.zeros(len(self.columns), np.int64)
        self.screens, self.left_out = params.screen, None
        self.judges = params.screen and not params.columns
        self._identifiers = Identifiers(
            [] if params.columns or self.screens else map(stream.schema.field, self.columns)
        )
        self._last_complete = self._last_incomplete = -1

    @after_restore
    def _check(self) -> None:
        values = self._values.kept()
        insist(~(np.abs(values) > LARGEST), "values")
        if self._weights:
            insist((self._weights.kept() > 0) & (self._weights.kept() <= LARGEST), "weights")
        self._complete = Tail(np.bool_, first=self._values.first)
        self._note_complete(values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._complete.nbytes + (self._weights.nbytes if self._weights else 0)

    def covers(self, first: int, slide_began: int, stop: int) -> bool:
        """Whether it has the records from `first` to `stop`, and their weights from `slide_began`."""
        return self._values.covers(first, stop) and (not self._weights or self._weights.covers(slide_began, stop))

    def add(self, batch: Batch, slide_began: int) -> None:
        seen, values = self._values.stop, as_matrix(batch.rows, self.columns)
        if seen - slide_began > MAX_WINDOW:
            raise BoxError(f"a slide has over {MAX_WINDOW:,} rows; set a shorter one", "slide")
        self.notes |= self._identifiers.watch(batch.rows)
        self._values.append(values)
        if self._weights:
            self._weights.forget(slide_began)
            self._weights.append(_weights_in(batch))
        if len(incomplete := self._note_complete(values)):
            self._incomplete += len(incomplete)
            self._gaps += np.isnan(values[incomplete]).sum(axis=0)
            rows, worst = count(self._incomplete, "row"), self.columns[self._gaps.argmax()]
            self.notes["missing"] = f"{rows} had a missing value, most often in {worst}, and so no cluster."

    def finish(self) -> None:
        self.notes |= self._identifiers.verdict()

    def between(self, first: int, stop: int) -> Floats2:
        """The points among these records. It may be a view, which the next `add` spoils."""
        values = self._values.between(first, stop)
        return self.screened(values if first > self._last_incomplete else values[self.are_complete(first, stop)])

    @property
    def used(self) -> list[int]:
        left_out = [] if self.left_out is None else self.left_out.tolist()
        return [at for at in range(len(self.columns)) if at not in left_out]

    @property
    def is_judged(self) -> bool:
        return self.left_out is not None or not self.judges

    def judge(self, points: Floats2) -> None:
        """Leave out the columns that identify these points, which are the first."""
        if self.is_judged or not len(points):
            return
        self.left_out = identifiers_among(self.columns, points)
        if names := [self.columns[at] for at in self.left_out]:
            self.notes["identifiers"] = left_out_note(names)

    def screened(self, points: Floats2) -> Floats2:
        if self.left_out is not None and len(self.left_out):
            points = points.copy()
            points[:, self.left_out] = 0
        return points

    def usual(self, points: Floats2) -> Floats2:
        """Those of a whole input's points that may shape its clusters."""
        return points[~strays_among(points)] if self.screens else points

    def without_strays(self, first: int, stop: int) -> tuple[Floats2, NDArray[np.bool_] | slice]:
        """The points among these records that may shape the clusters, and which of all their points those are."""
        points = self.between(first, stop)
        if self.screens and len(points):
            company = points if stop - first >= _LEAST_COMPANY else self.latest(_LEAST_COMPANY, stop)
            if (is_stray := strays_among(company)[-len(points) :]).any():
                return points[~is_stray], ~is_stray
        return points, slice(None)

    def weights(self, first: int, stop: int) -> Floats:
        """How many rows each of the points among these records stands for."""
        is_complete = self.are_complete(first, stop)
        return self._weights.between(first, stop)[is_complete] if self._weights else np.ones(is_complete.sum())

    def are_complete(self, first: int, stop: int) -> NDArray[np.bool_]:
        return self._complete.between(first, stop)

    def are_incomplete_from(self, first: int) -> bool:
        return first > self._last_complete

    def latest(self, records: int, stop: int | None = None) -> Floats2:
        """A copy of the points among so many records before `stop`, or before the end."""
        stop = self._values.stop if stop is None else stop
        return self.between(max(stop - records, self._values.first), stop).copy()

    def forget(self, before: int) -> None:
        self._values.forget(before)
        self._complete.forget(before)

    def _note_complete(self, values: Floats2) -> Ints:
        """Note which of the next records are complete, and return the places of the others among them."""
        seen, is_complete = (
            self._complete.stop,
            ~np.isnan(values.sum(axis=1) if np.isnan(values.sum()) else values[:, 0]),
        )
        self._complete.append(is_complete)
        if len(complete := np.flatnonzero(is_complete)):
            self._last_complete = seen + int(complete[-1])
        if len(incomplete := np.flatnonzero(~is_complete)):
            self._last_incomplete = seen + int(incomplete[-1])
        return incomplete


def _weights_in(batch: Batch) -> Floats:
    weights = np.nan_to_num(as_matrix(batch.rows, [STANDS_FOR])[:, 0], nan=1.0)
    if weights.min() <= 0:
        row = int(np.argmax(weights <= 0))
        raise BoxError(f"{STANDS_FOR} must be above 0, but is {weights[row]:g} in row {batch.position[row]:,}")
    return weights
