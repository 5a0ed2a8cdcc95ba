"""The standardize box."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats2, kernel, load_kernels
from workbench.core.base.state import AS_OPENED, Field, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.params import param
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import as_matrix
from workbench.streams.reshape.prefix import Scaler, ScalerParams

_COUNT, _MEAN, _SQUARES, _LOW, _HIGH = range(5)


class StandardizeParams(ScalerParams):
    method: Literal["z-score", "min-max"] = param("z-score", "To mean 0 and deviation 1, or to the range 0 to 1.")
    update: bool = param(True, "Go on learning after the first rows. If not, equal values always stay equal.")


@stateful("standardize")
class Standardize(Scaler[StandardizeParams]):
    """Puts columns of numbers on one scale.

    All the rows of an input that ends are scaled together. With `warm_up`, or on a live or endless stream, only the
    first rows are. Each later row is then scaled by the rows up to and including itself, so nothing is learnt from the
    future. A column that has not varied gives 0.
    """

    name = "standardize"
    icon = "ruler"
    params_model = StandardizeParams

    _moments: Annotated[Floats2, Field("moments", shape=AS_OPENED)]

    def __init__(self, params: StandardizeParams, site: Site) -> None:
        super().__init__(params, site, pa.float64(), params.warm_up)
        self._moments = np.tile([0.0, 0.0, 0.0, np.inf, -np.inf], (len(self.columns), 1))
        self._already_learnt = 0
        """Rows that `learn` has counted and `changed` has yet to see. It is 0 between jobs."""

    def open(self) -> None:
        load_kernels(__name__)

    def learn(self, batches: Iterable[Batch]) -> Iterator[Batches]:
        for batch in batches:
            _scale(as_matrix(batch.rows, self.columns), self._moments, 0, False)
            self._already_learnt += len(batch)
            yield {}

    def changed(self, rows: pa.RecordBatch) -> list[pa.Array]:
        values = as_matrix(rows, self.columns)
        _scale(
            values,
            self._moments,
            self._already_learnt if self.params.update else len(rows),
            self.params.method == "min-max",
        )
        self._already_learnt = max(0, self._already_learnt - len(rows))
        return [pa.array(column, from_pandas=True) for column in np.ascontiguousarray(values.T)]

    def views(self) -> list[View]:
        seen, mean, squares, low, high = np.where(self._moments[:, :1] > 0, self._moments, np.nan).T
        figures = {"mean": mean, "deviation": np.sqrt(squares / seen), "least": low, "most": high}
        arrays = {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
        return [Table("Scales", pa.record_batch({"column": self.columns} | arrays))]

    def summary(self) -> str:
        return f"scaled {count(len(self.columns), 'column')}" if self.prefix.is_over else self.waiting


@kernel
def _scale(values: Floats2, moments: Floats2, learn_from: int, by_range: bool) -> None:
    """In place. Rows from `learn_from` on first update the moments, by Welford's method."""
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value, own = values[row, column], moments[column]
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
