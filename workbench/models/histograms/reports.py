"""One report of a histogram, and its drawing."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, record
from workbench.core.box import views
from workbench.models.histograms.exact import Reports

_NEGLIGIBLE = 1e-12


@record("histogram report")
class Estimated(NamedTuple):
    edges: Annotated[Floats, Field("edges", shape=(None,))]
    counts: Annotated[Ints, Field("counts", shape=(None,))]
    estimates: Annotated[Floats, Field("estimates", shape=("estimates",))]

    @staticmethod
    def of(reports: Reports, line: int) -> "Estimated":
        edges, counts, length, estimates = (it[line] for it in reports)
        return Estimated(edges[: length + 1].copy(), counts[:length].copy(), estimates.copy())


def together(each: Sequence[Estimated]) -> Reports:
    lengths = np.array([len(it.counts) for it in each])
    edges, counts = np.zeros((len(each), lengths.max() + 1)), np.zeros((len(each), lengths.max()), np.int64)
    for line, it in enumerate(each):
        edges[line, : len(it.edges)], counts[line, : len(it.counts)] = it.edges, it.counts
    return Reports(edges, counts, lengths, np.array([it.estimates for it in each]))


def drawing(name: str, report: Estimated) -> views.Histogram:
    """A bucket of one repeated value has no width to draw, so it joins the one before, or at the start the next."""
    edges, counts, _ = report
    if edges[-1] - edges[0] <= _NEGLIGIBLE * abs(edges[0]) + 1e-290:
        return views.Histogram("Histogram", {name: (pa.array([cell(float(edges[0]))]), counts.sum(keepdims=True))})
    starts = np.append(0, np.flatnonzero(np.diff(edges) > _NEGLIGIBLE * (edges[-1] - edges[0]))[1:])
    edges = np.append(edges[starts], edges[-1])
    ranges = pa.array([f"{cell(low)} to {cell(high)}" for low, high in pairwise(edges.tolist())])
    return views.Histogram("Histogram", {name: (ranges, np.add.reduceat(counts, starts))}, edges)
