"""What sets each cluster apart, in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import rough
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.box.reasons import DESCRIPTION
from workbench.core.rows.columns import as_share

MOST_DESCRIBED = 50

_MOST_POINTS, _MOST_COLUMNS = 1000, 3
_EDGES = (0.05, 0.95)
_LEAST_GAIN, _LEAST_EXCLUDED = 0.03, 0.3
"""A column must rule out these shares: of all the other rows, and of those that the columns before it have not."""


def descriptions(columns: Sequence[str], points: Floats2, groups: Ints) -> dict[int, str]:
    """For each of the largest groups, the ranges that hold nine tenths of its points and fewest of the others'.

    Columns are chosen one at a time, each for ruling out the most of the other points that are left.
    """
    drawn = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    numbers, sizes = np.unique(groups[groups >= 0], return_counts=True)
    found = {}
    for number in numbers[np.argsort(-sizes, kind="stable")[:MOST_DESCRIBED]].tolist():
        own, others = points[groups == number][:_MOST_POINTS], points[drawn[groups[drawn] != number]]
        if len(others):
            found[number] = _description(columns, own, others)
    return found


def description_table(described: Mapping[int, str], numbers: Ints, weights: Floats) -> pa.RecordBatch:
    """The largest cluster first."""
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    words = pa.array(list(map(described.get, numbers[order].tolist())), pa.string())
    schema = pa.schema([("cluster", pa.int64()), as_share(pa.field("share", pa.float64())), (DESCRIPTION, pa.string())])
    return pa.record_batch([numbers[order], weights[order] / weights.sum(), words], schema=schema)


def _description(columns: Sequence[str], own: Floats2, others: Floats2) -> str:
    lows, highs = np.quantile(own, _EDGES, axis=0, method="nearest")
    is_outside, parts = (others < lows) | (others > highs), list[str]()
    while len(parts) < _MOST_COLUMNS:
        at = int((gains := is_outside.sum(axis=0)).argmax())
        if gains[at] <= max(_LEAST_GAIN * len(others), _LEAST_EXCLUDED * len(is_outside)):
            break
        parts.append(_range(columns[at], lows[at], highs[at], others[:, at]))
        is_outside = is_outside[~is_outside[:, at]]
    return ", ".join(parts) or "no one column sets it apart"


def _range(column: str, low: float, high: float, others: Floats) -> str:
    below, above = np.mean(others < low), np.mean(others > high)
    level = "high" if below > 4 * above else "low" if above > 4 * below else "middling"
    gap = (high - low) or float(np.ptp(others)) or abs(high)
    ends = dict.fromkeys(f"{end:,.0f}" if end.is_integer() else rough(end, gap) for end in (low, high))
    return f"{level} {column} ({' to '.join(ends)})"
