"""The discretize box."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.params import param
from workbench.core.box.views import Histogram, View
from workbench.core.history.sorting import (
    ExternalSort,
    key_of,
    only_keys,
)
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import number_text
from workbench.streams.reshape.prefix import Scaler, ScalerParams

_COLUMNS_AT_ONCE = 8


class DiscretizeParams(ScalerParams):
    bins: int = param(5, "How many ranges to make, at most.", least=2, most=10_000)
    method: Literal["equal frequency", "equal width"] = param("equal frequency", "How the ranges are chosen.")
    edges: list[float] | None = param(None, "Your own edges between ranges, such as 18, 65.", null="learn them")


@stateful("discretize")
class Discretize(Scaler[DiscretizeParams]):
    """Turns numbers into categories such as "2.5 to 4".

    A range includes its lower edge. The edges are learnt from all of an input that ends, or else from the first rows,
    and then stay, so that a category always means the same. They are rounded as far as that moves none of those rows to
    another range.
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

    def learn(self, batches: Iterable[Batch]) -> Iterator[Batches]:
        given, found = self.params.edges, list[Floats]()
        for first in range(0, len(self.columns), _COLUMNS_AT_ONCE):
            names = self.columns[first : first + _COLUMNS_AT_ONCE]
            found += [np.array(given, float) for _ in names] if given else (yield from self._learnt(batches, names))
        self._edges, self._labels = found, list(map(_labels, found))
        self._counts = [np.zeros(len(labels), np.int64) for labels in self._labels]
        if flat := listing([name for name, edges in zip(self.columns, found, strict=True) if not len(edges)]):
            self.notes["flat"] = (
                f"One range only, as the rows do not differ: {flat}."
                if self.prefix.is_whole
                else f"One range only, as the first rows do not differ: {flat}. Raise warm_up."
            )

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
        return f"cut {count(len(self.columns), 'column')} into ranges" if self._labels else self.waiting

    def _learnt(self, batches: Iterable[Batch], names: list[str]) -> Generator[Batches, None, list[Floats]]:
        bins, found = self.params.bins, list[Floats]()
        counts, lows, highs = np.zeros(len(names), np.int64), np.full(len(names), np.inf), np.full(len(names), -np.inf)
        with ExitStack() as stack:
            sorts = [stack.enter_context(ExternalSort(share=2 / _COLUMNS_AT_ONCE)) for _ in names]
            for batch in batches:
                for at, name in enumerate(names):
                    values = _floats(batch.rows, name)
                    sorts[at].add(only_keys(values := values[np.isfinite(values)]))
                    counts[at] += len(values)
                    lows[at], highs[at] = values.min(initial=lows[at]), values.max(initial=highs[at])
                yield {}
            for sort, total, low, high in zip(sorts, counts.tolist(), lows, highs, strict=True):
                pieces = map(key_of, sort.merged())
                if low >= high:
                    found.append(np.empty(0))
                elif self.params.method == "equal width":
                    found.append((yield from _equal_widths(pieces, bins, low, high)))
                else:
                    found.append((yield from _equal_frequencies(pieces, bins, total)))
        return found


def _equal_widths(pieces: Iterable[Floats], bins: int, low: float, high: float) -> Generator[Batches, None, Floats]:
    """`pieces` are all the values, in order. Only those next to an edge decide how it may be rounded."""
    shares, near = np.arange(1, bins) / bins, np.empty(0)
    edges = low * (1 - shares) + high * shares
    for values in pieces:
        near = np.append(near, values[_either_side(values, edges)])
        yield {}
    return np.unique([_rounded(edge, near, (high / bins - low / bins) / 100) for edge in edges])


def _equal_frequencies(pieces: Iterable[Floats], bins: int, total: int) -> Generator[Batches, None, Floats]:
    """An edge lies between two different values, as near as it can to its share of the `total`."""
    wanted, before, last = total * np.arange(1, bins) / bins, 0, np.empty(0)
    ranks, sides = np.empty(0, np.int64), np.empty((0, 2))
    for piece in pieces:
        values = np.append(last, piece)
        rises, start = np.flatnonzero(values[1:] > values[:-1]) + 1, before - len(last)
        rises = rises[_either_side(start + rises, wanted)]
        ranks = np.append(ranks, start + rises)
        sides = np.vstack([sides, np.column_stack((values[rises - 1], values[rises]))])
        before, last = before + len(piece), piece[-1:]
        yield {}
    cuts = sides[np.unique([np.abs(ranks - each).argmin() for each in wanted])]
    return np.array([_rounded(max(cut[0] / 2 + cut[1] / 2, np.nextafter(cut[0], np.inf)), cut, np.inf) for cut in cuts])


def _either_side(ordered: Floats | Ints, wanted: Floats) -> Ints:
    """The places in `ordered` that are just below and just above any of the wanted values."""
    above = np.searchsorted(ordered, wanted)
    places = np.union1d(above - 1, above)
    return places[(places >= 0) & (places < len(ordered))]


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
