"""The discretize box."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Site
from workbench.core.box.params import param
from workbench.core.box.views import Histogram, View
from workbench.core.rows.columns import number_text
from workbench.streams.reshape.prefix import Scaler, ScalerParams


class DiscretizeParams(ScalerParams):
    bins: int = param(5, "How many ranges to make, at most.", least=2, most=10_000)
    method: Literal["equal frequency", "equal width"] = param("equal frequency", "How the ranges are chosen.")
    edges: list[float] | None = param(None, "Your own edges between ranges, such as 18, 65.", null="learn them")


@stateful("discretize")
class Discretize(Scaler[DiscretizeParams]):
    """Turns numbers into categories such as "2.5 to 4".

    A range includes its lower edge. The edges are learnt from the first rows and then stay, so that a category always
    means the same. They are rounded as far as that moves none of those rows to another range.
    """

    name = "discretize"
    icon = "chart-histogram"
    params_model = DiscretizeParams

    _edges: Annotated[list[Floats], Field("edges", shape=(None, None))]
    _counts: Annotated[list[Ints], Field("counts", shape=(None, None))]

    def __init__(self, params: DiscretizeParams, site: Site) -> None:
        super().__init__(params, site, pa.string(), params.warm_up if params.edges is None else 1)
        if params.edges is not None and (not params.edges or any(a >= b for a, b in pairwise(params.edges))):
            raise BoxError("edges must be one or more numbers that rise", "edges")
        self._edges = []
        self._labels: list[pa.Array] = []
        self._counts = []

    @after_restore
    def _name_ranges(self) -> None:
        insist(len(self._edges) == (len(self.columns) if self.prefix.is_over else 0), "edges")
        insist(list(map(len, self._counts)) == [len(edges) + 1 for edges in self._edges], "counts")
        self._labels = list(map(_labels, self._edges))

    def learn(self, first: pa.RecordBatch) -> None:
        given = self.params.edges
        self._edges = [
            self._learnt(_floats(first, name)) if given is None else np.array(given, float) for name in self.columns
        ]
        self._labels = list(map(_labels, self._edges))
        self._counts = [np.zeros(len(labels), np.int64) for labels in self._labels]
        if flat := [name for name, edges in zip(self.columns, self._edges, strict=True) if not len(edges)]:
            self.notes["flat"] = f"One range only, as the first rows do not differ: {listing(flat)}. Raise warm_up."

    def changed(self, rows: pa.RecordBatch) -> list[pa.Array]:
        arrays = []
        for name, edges, labels, counts in zip(self.columns, self._edges, self._labels, self._counts, strict=True):
            values = _floats(rows, name)
            bins, missing = np.searchsorted(edges, values, "right"), np.isnan(values)
            counts += np.bincount(bins[~missing], minlength=len(counts))
            arrays.append(labels.take(pa.array(bins, mask=missing)))
        return arrays

    def views(self) -> list[View]:
        ranges = zip(self.columns, self._labels, self._counts, strict=False)
        columns = {name: (labels, counts.copy()) for name, labels, counts in ranges}
        return [Histogram("Ranges", columns)] if columns else []

    def summary(self) -> str:
        return (
            f"cut {count(len(self.columns), 'column')} into ranges"
            if self._labels
            else f"waiting for {self.prefix.rows:,} rows"
        )

    def _learnt(self, values: Floats) -> Floats:
        values, bins = np.sort(values[np.isfinite(values)]), self.params.bins
        if not len(values) or values[0] == values[-1]:
            return np.empty(0)
        if self.params.method == "equal width":
            shares = np.arange(1, bins) / bins
            edges = values[0] * (1 - shares) + values[-1] * shares
            return np.unique([_rounded(edge, values, (values[-1] / bins - values[0] / bins) / 100) for edge in edges])
        rises = np.flatnonzero(values[1:] > values[:-1]) + 1
        cuts = np.unique([rises[np.abs(rises - len(values) * step / bins).argmin()] for step in range(1, bins)])
        return np.array(
            [
                _rounded(
                    max(values[cut - 1] / 2 + values[cut] / 2, np.nextafter(values[cut - 1], np.inf)), values, np.inf
                )
                for cut in cuts
            ]
        )


def _floats(rows: pa.RecordBatch, name: str) -> Floats:
    return rows.column(name).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _rounded(edge: float, ordered: Floats, tolerance: float) -> float:
    below = np.searchsorted(ordered, edge)
    candidates = (float(f"{edge:.{digits}g}") for digits in range(1, 18))
    return next(c for c in candidates if np.searchsorted(ordered, c) == below and abs(c - edge) <= tolerance)


def _labels(edges: Floats) -> pa.Array:
    texts = number_text(pa.array(edges)).to_pylist()
    labels = (
        [f"< {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"≥ {texts[-1]}"]
        if texts
        else ["any"]
    )
    return pa.array(labels, pa.string())
