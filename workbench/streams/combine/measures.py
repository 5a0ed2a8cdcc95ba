"""The measures that `aggregate` takes of each group, and how they follow from the statistics of its panes."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.rows.columns import as_matrix, is_number
from workbench.core.rows.hashes import hashed
from workbench.core.rows.keys import Keys
from workbench.streams.combine import panes
from workbench.streams.combine.quantiles import DISTINCT

_MOMENTS = ("count", "sum", "mean", "deviation", "min", "max")
OFFERED = (*_MOMENTS, "distinct", "median", "p25", "p75", "p95", "p99")


class GroupMeasures:
    """`shares` are those of the quantiles among them. `names` are all but the count."""

    def __init__(self, measures: Sequence[str]) -> None:
        self._counts, self.names = "count" in measures, [name for name in dict.fromkeys(measures) if name != "count"]
        self.first = int(self._counts and measures[0] != "count")
        """The place among the results of the measure that was asked for first."""
        self._ranked = [name for name in self.names if name not in _MOMENTS]
        self.shares: Floats = np.array(list(map(_share, self._ranked)))

    def fields(self, columns: Sequence[pa.Field]) -> list[pa.Field]:
        """The results for these columns. Of one that is not numbers, only the different values are counted."""
        self._columns, self._taken = (
            list(columns),
            [self.names if is_number(it.type) else ["distinct"] for it in columns],
        )
        pairs = [(column, name) for column, names in zip(columns, self._taken, strict=True) for name in names]
        own = [pa.field(f"{it.name}_{name}", pa.int64() if name == "distinct" else pa.float64()) for it, name in pairs]
        return [pa.field("count", pa.int64()), *own] if self._counts else own

    def matrix(self, rows: pa.RecordBatch) -> Floats2:
        """The columns side by side. Those that are not numbers are hashed."""
        values = np.empty((len(rows), len(self._columns)))
        for at, column in enumerate(self._columns):
            is_amount = is_number(column.type)
            values[:, at] = as_matrix(rows, [column.name])[:, 0] if is_amount else hashed(rows.column(column.name))
        return values

    def of(self, lines: Floats2, ranked: Floats2) -> list[pa.Array]:
        """`lines` has each group's statistics, and `ranked` each share of one column after another."""
        counts = [pa.array(np.rint(lines[:, -1]).astype(np.int64))] if self._counts else []
        return counts + list(self._values(lines, ranked))

    def _values(self, lines: Floats2, ranked: Floats2) -> Iterator[pa.Array]:
        for column, names in enumerate(self._taken):
            for name in names:
                if name in self._ranked:
                    values = ranked[:, column * len(self._ranked) + self._ranked.index(name)]
                else:
                    values = _measure(name, lines[:, column * panes.STATISTICS :].T)
                yield pa.array(values, pa.int64() if name == "distinct" else pa.float64(), from_pandas=True)


def highest(columns: list[pa.Array], lengths: Ints, keys: int, measure: int, top: int) -> tuple[list[pa.Array], Ints]:
    """The `top` lines, highest first, of each report and value of all keys but the last. Lines come in that order."""
    reports = np.repeat(np.arange(len(lengths)), lengths)
    outer = pa.record_batch([reports, *columns[: keys - 1]], names=list(map(str, range(keys))))
    owners = Keys(nulls_match=True).encode(outer, outer.schema.names)
    order = np.lexsort((-columns[keys + measure].to_numpy(zero_copy_only=False), owners))
    kept = order[np.arange(len(order)) - np.searchsorted(owners, owners) < top]
    return [it.take(kept) for it in columns], np.bincount(reports[kept], minlength=len(lengths))


def _share(name: str) -> float:
    if name in ("median", "distinct"):
        return 0.5 if name == "median" else DISTINCT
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
