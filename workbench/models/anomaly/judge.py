"""How rows are judged, whether there is one stream of them or one for each key."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.core.rows import draws, hashes
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import as_matrix, choose, is_number, text_scalar
from workbench.models.anomaly import allowances, neighbours, scales
from workbench.models.anomaly.allowances import Allowances
from workbench.models.anomaly.neighbours import MEASURED, NeighbourSample, sample_of

_MOST_NAMED, _NOTABLE = 3, 0.5
"""A column stands out if its part of the distance is this much of the greatest."""


class Judge:
    """Its owner stores the `method` and the `allowances`."""

    def __init__(self, stream: Stream, params: Any) -> None:
        chosen, self._params = choose(stream, params.columns, params.ignore), params
        self._numbers = [name for name in chosen if is_number(stream.schema.field(name).type)]
        self.names = self._numbers + [name for name in chosen if name not in self._numbers]
        shape = len(chosen), len(self._numbers), params.seed
        self.method = NeighbourSample(*shape, safeguards=params.safeguards)
        self.allowances = Allowances(*shape) if params.safeguards else None

    @property
    def nbytes(self) -> int:
        return self.method.nbytes + (self.allowances.nbytes if self.allowances else 0)

    def load(self) -> None:
        load_kernels(neighbours.__name__, allowances.__name__, hashes.__name__, draws.__name__)

    def keep(self, kept: Ints, room: int) -> None:
        self.method.keep(kept, room)
        if self.allowances:
            self.allowances.keep(kept, room)

    def encoded(self, batch: Batch) -> Floats2:
        categories = [hashes.hashed(batch.rows.column(name)) for name in self.names[len(self._numbers) :]]
        return np.ascontiguousarray(np.column_stack([as_matrix(batch.rows, self._numbers), *categories]))

    def learn(self, slot: int, window: Floats2, turn: int) -> dict[str, str]:
        """Returns a note, if any columns are meters."""
        params = self._params
        if self.allowances:
            is_meter, fate = self.allowances.learn(slot, window, turn), "Judged only where they go back or leap"
        else:
            sample, fate = sample_of(window, MEASURED, params.seed, turn), "Left out unless named in columns"
            is_meter = scales.counters(sample[:, : len(self._numbers)]) & (params.columns is None)
        self.method.learn(slot, window, turn, is_meter)
        meters = [self._numbers[at] for at in np.flatnonzero(is_meter)]
        return {"counters": f"{fate}, as they only rise or fall: {listing(meters)}."} if meters else {}

    def score(self, slots: Ints, given: Floats2) -> tuple[Floats, Floats2]:
        """The scores, and the rows as they were scored. It must be given every row, in order."""
        rows = self.allowances.applied(slots, given) if self.allowances else given
        scores = self.method.scores(slots, rows)
        if len(unscored := np.flatnonzero(np.isnan(scores))):
            is_allowed = self.method.have_learnt(slots[unscored]) & ~np.isnan(given[unscored]).all(axis=1)
            scores[unscored[is_allowed]] = 0
        return scores, rows

    def standing_out(self, parts: Floats2, is_suspect: NDArray[np.bool_]) -> tuple[pa.Array, NDArray[np.bool_]]:
        """The names for each row, the chief first, and for each suspect which columns those are."""
        is_named = np.zeros(parts.shape, np.bool_)
        if not len(parts):
            return pa.nulls(len(is_suspect), pa.string()), is_named
        places = np.argsort(-parts, axis=1, kind="stable")[:, :_MOST_NAMED]
        ranked = np.take_along_axis(parts, places, axis=1)
        is_notable = ranked >= _NOTABLE * ranked[:, :1]
        np.put_along_axis(is_named, places, is_notable, axis=1)
        ends = np.zeros(len(is_suspect) + 1, np.int32)
        ends[1:][is_suspect] = is_notable.sum(axis=1)
        names = pa.array(self.names, pa.string()).take(places[is_notable])
        lists = pa.ListArray.from_arrays(np.cumsum(ends, dtype=np.int32), names, mask=pa.array(~is_suspect))
        return pc.binary_join(lists, text_scalar(", ")), is_named
