"""Finding columns that are the sum or the product of others."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2

MOST_COLUMNS = 150
_FEWEST_ROWS, _MOST_ROWS = 12, 2000
_ROUNDING = 0.005
"""How far a total may be out, as a share of the spread of its steadiest part."""
_AGREEING = 0.98


class Total(NamedTuple):
    """A total of one part is a copy of it."""

    column: str
    parts: tuple[str, ...]
    is_product: bool


def totals_among(columns: Mapping[str, Floats]) -> list[Total]:
    """Missing values are NaN. A product is a sum of logarithms."""
    columns = dict(list(columns.items())[:MOST_COLUMNS])
    sums = [Total(column, parts, False) for column, parts in _sums(columns)]
    found = {it.column for it in sums}
    logs = {name: np.log(np.where(it != 0, np.abs(it), np.nan)) for name, it in columns.items() if name not in found}
    return sums + [Total(column, parts, True) for column, parts in _sums(logs) if len(parts) > 1]


def _sums(columns: Mapping[str, Floats]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each column is regressed on the independent ones before it. Weights of 0, 1 and -1 suggest a sum to test."""
    names = [name for name, values in columns.items() if len(values) and np.isnan(values).mean() < 0.3]
    if len(names) < 2:
        return
    table = np.column_stack([columns[name][:: 1 + len(columns[name]) // _MOST_ROWS] for name in names])
    if len(table := table[~np.isnan(table).any(axis=1)]) < _FEWEST_ROWS:
        return
    spreads = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 0)
    scaled = (table - table.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
    products, free = scaled.T @ scaled, list[int]()
    for column in np.flatnonzero(spreads).tolist():
        weights = np.zeros(len(names))
        weights[free] = products[free, column] * spreads[column] / spreads[free]
        weights[column] = -1
        signs = np.rint(weights)
        below, above = np.flatnonzero(signs < 0), np.flatnonzero(signs > 0)
        total, parts = (below, above) if len(below) == 1 else (above, below)
        if len(total) == 1 and len(parts) and _adds_up(table[:, total[0]], table[:, parts]):
            yield names[total[0]], tuple(names[part] for part in parts)
        elif products[column, column] > 1e-9 * len(table):
            pivot = products[column] / products[column, column]  # a step of Gauss-Jordan leaves the later ones' weights
            products -= np.outer(products[:, column], pivot)
            products[column] = pivot
            free.append(column)


def _adds_up(total: Floats, parts: Floats2) -> bool:
    """Rows of zeros add up whatever the columns mean, so they do not count."""
    errors = np.abs(total - parts.sum(axis=1))[(total != 0) | parts.any(axis=1)]
    return len(errors) >= _FEWEST_ROWS and bool((errors <= _ROUNDING * parts.std(axis=0).min()).mean() >= _AGREEING)
