"""The standardize box."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats2, Floats3, Ints, kernel, load_kernels
from workbench.core.base.state import Field, sizes, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.by import ByParams, apart_from_keys, slots_for
from workbench.core.box.keyed import NO_POSITIONS, GoesByKey
from workbench.core.box.params import param
from workbench.core.box.views import MOST_KEYS, ByKey, Table, View
from workbench.core.rows.batch import Batch, numbered
from workbench.core.rows.columns import as_matrix
from workbench.core.rows.slots import Slots, rearranged
from workbench.streams.reshape.prefix import Scaler, ScalerParams

_COUNT, _MEAN, _SQUARES, _LOW, _HIGH = range(5)
_NONE_SEEN = (0.0, 0.0, 0.0, np.inf, -np.inf)


class StandardizeParams(ScalerParams, ByParams):
    method: Literal["z-score", "min-max"] = param("z-score", "To mean 0 and deviation 1, or to the range 0 to 1.")
    update: bool = param(True, "Go on learning after the first rows. If not, equal values always stay equal.")


@stateful("standardize", version=2, upgrade=lambda fields, _: {"slots": None, "moments": fields["moments"][None]})
class Standardize(GoesByKey, Scaler[StandardizeParams]):
    """Puts columns of numbers on one scale.

    All the rows of an input that ends are scaled together. With `warm_up`, or on a live or endless stream, only the
    first rows are. Each later row is then scaled by the rows up to and including itself, so nothing is learnt from the
    future. A column that has not varied gives 0.
    """

    name = "standardize"
    icon = "ruler"
    params_model = StandardizeParams

    bytes_a_key = 50_000

    _slots: Annotated[Slots | None, Field("slots")]
    _moments: Annotated[Floats3, Field("moments", shape=("slots", ...))]

    def __init__(self, params: StandardizeParams, site: Site) -> None:
        by = params.by if params.by and not self.keys_for(params, site) else []
        stream = apart_from_keys(site.inputs["rows"], by)
        super().__init__(params, replace(site, inputs={"rows": stream}), pa.float64(), params.warm_up)
        self._moments = np.tile(_NONE_SEEN, (1, len(self.columns), 1))
        self._slots = slots_for(self, self._moments.nbytes, self.columns) if by else None
        self.streams["rows"] = replace(self.streams["rows"], keys=tuple(by) or stream.keys)
        self._already_learnt = 0
        """Rows that `learn` has counted and `changed` has yet to see. It is 0 between jobs."""

    @classmethod
    def keys_for(cls, params: StandardizeParams, site: Site) -> Sequence[str]:
        """Keys that each hold their first rows back need a box each. Those of a whole input need only slots."""
        return params.by or () if params.warm_up or site.inputs["rows"].is_open_ended else ()

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"slots": 1 if self._slots is None else self._slots.room}

    def open(self) -> None:
        load_kernels(__name__)
        if self._slots is not None:
            self._slots.load()

    def releases(self, arrived: Batches) -> Ints:
        return NO_POSITIONS if self.prefix.is_over else arrived["rows"].position[self.prefix.lacking - 1 :][:1]

    def learn(self, batches: Iterable[Batch]) -> Iterator[Batches]:
        for batch in batches:
            slots = self._slots_of(batch.rows)
            _scale(as_matrix(batch.rows, self.columns), self._moments, slots, 0, False)
            self._already_learnt += len(batch)
            yield {}

    def changed(self, rows: pa.RecordBatch) -> list[pa.Array]:
        values, slots = as_matrix(rows, self.columns), self._slots_of(rows)
        learn_from = self._already_learnt if self.params.update else len(rows)
        _scale(values, self._moments, slots, learn_from, self.params.method == "min-max")
        self._already_learnt = max(0, self._already_learnt - len(rows))
        return [pa.array(column, from_pandas=True) for column in np.ascontiguousarray(values.T)]

    def state_bytes(self) -> int:
        return super().state_bytes() + (0 if self._slots is None else self._slots.nbytes + self._moments.nbytes)

    def views(self) -> list[View]:
        if (slots := self._slots) is None:
            return [self._scales(0)]
        first = np.arange(min(len(slots), MOST_KEYS))
        keys = pa.record_batch({", ".join(slots.names): pa.array(slots.labels(first), pa.string())})
        return [ByKey("Scales", keys, tuple(map(self._scales, first.tolist())), len(slots))]

    def summary(self) -> str:
        keys = "" if self._slots is None else f" for {count(len(self._slots), 'key')}"
        return f"scaled {count(len(self.columns), 'column')}{keys}" if self.prefix.is_over else self.waiting

    def _slots_of(self, rows: pa.RecordBatch) -> Ints:
        if self._slots is None:
            return np.zeros(len(rows), np.int64)
        return np.concatenate([slots for _, slots in self._slots.assign(numbered(rows, 0), self._widen)])

    def _widen(self, kept: Ints, room: int) -> None:
        if len(kept) < len(self._moments):
            raise BoxError(f"there is room for only {count(room, 'key')}; raise key_memory", "key_memory")
        self._moments = rearranged(self._moments, kept, room, _NONE_SEEN)

    def _scales(self, slot: int) -> Table:
        moments = self._moments[slot]
        seen, mean, squares, low, high = np.where(moments[:, :1] > 0, moments, np.nan).T
        figures = {"mean": mean, "deviation": np.sqrt(squares / seen), "least": low, "most": high}
        arrays = {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
        return Table("Scales", pa.record_batch({"column": self.columns} | arrays))


@kernel
def _scale(values: Floats2, moments: Floats3, slots: Ints, learn_from: int, by_range: bool) -> None:
    """In place. Rows from `learn_from` on first update the moments, by Welford's method."""
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value, own = values[row, column], moments[slots[row], column]
            if np.isnan(value):
                continue
            if row >= learn_from:
                own[_COUNT] += 1
                step = value - own[_MEAN]
                own[_MEAN] += step / own[_COUNT]
                own[_SQUARES] += step * (value - own[_MEAN])
                own[_LOW], own[_HIGH] = min(own[_LOW], value), max(own[_HIGH], value)
            centre = own[_LOW] if by_range else own[_MEAN]
            spread = own[_HIGH] - own[_LOW] if by_range else np.sqrt(own[_SQUARES] / own[_COUNT])
            values[row, column] = (value - centre) / spread if spread > 0 else 0.0
