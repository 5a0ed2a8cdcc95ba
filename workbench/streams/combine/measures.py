"""The measures that `aggregate` takes of each group, and how they follow from the statistics of its panes."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.kernels import Floats, Floats2
from workbench.streams.combine import panes

_MOMENTS = ("count", "sum", "mean", "deviation", "min", "max")
OFFERED = (*_MOMENTS, "median", "p25", "p75", "p95", "p99")


class GroupMeasures:
    """`shares` are those of the quantiles among them. `names` are all but the count."""

    def __init__(self, measures: Sequence[str]) -> None:
        self._counts, self.names = "count" in measures, [name for name in dict.fromkeys(measures) if name != "count"]
        self._ranked = [name for name in self.names if name not in _MOMENTS]
        self.shares: Floats = np.array(list(map(_share, self._ranked)))

    def fields(self, columns: Sequence[str]) -> list[pa.Field]:
        own = [pa.field(f"{column}_{name}", pa.float64()) for column in columns for name in self.names]
        return [pa.field("count", pa.int64()), *own] if self._counts else own

    def of(self, lines: Floats2, ranked: Floats2) -> list[pa.Array]:
        """`lines` has each group's statistics, and `ranked` each share of one column after another."""
        counts = [pa.array(np.rint(lines[:, -1]).astype(np.int64))] if self._counts else []
        return counts + [pa.array(values, from_pandas=True) for values in self._values(lines, ranked)]

    def _values(self, lines: Floats2, ranked: Floats2) -> Iterator[Floats]:
        for column in range(lines.shape[1] // panes.STATISTICS):
            for name in self.names:
                if name in self._ranked:
                    yield ranked[:, column * len(self._ranked) + self._ranked.index(name)]
                else:
                    yield _measure(name, lines[:, column * panes.STATISTICS :].T)


def _share(name: str) -> float:
    if name == "median":
        return 0.5
    if not re.fullmatch(r"p(100|[0-9]{1,2}(\.[0-9]+)?)", name):
        raise BoxError(f'unknown measure "{name}"{suggest(name, OFFERED)}', "measures")
    return float(name[1:]) / 100


def _measure(name: str, statistics: Floats2) -> Floats:
    """NaN where there are too few values."""
    values = np.where(statistics[panes.COUNT] > (name == "deviation"), statistics[panes.COUNT], np.nan)
    if name == "deviation":
        return np.sqrt(statistics[panes.SQUARES] / (values - 1))
    if name == "mean":
        return statistics[panes.SUM] / values
    plain = statistics[{"sum": panes.SUM, "min": panes.LEAST, "max": panes.MOST}[name]]
    return np.where(np.isnan(values), np.nan, plain)
