"""The state of detectors of change."""

import numpy as np
import pyarrow as pa

from tests.harness import box


def watching(values, run, **using):
    return lambda rows, _: {"rows": pa.table({"x": values(rows)}), "it": box(run, "rows", **using)}


def levels(rows):
    """The last shift begins just before the checkpoint, and a spike comes just after it."""
    at, draw = np.arange(2 * rows), np.random.default_rng(0)
    values = draw.normal(np.select([at < 0.4 * rows, at < 1.19 * rows], [14, 10], 11), 1)
    values[int(1.23 * rows)] = 500
    return pa.array(values, mask=at % 41 == 7)


def waves(rows):
    return 5 + np.cos(np.arange(2 * rows) / 9) + np.random.default_rng(0).normal(0, 0.2, 2 * rows)


def colours(rows):
    """One that is gone for good just after the checkpoint is the subject of the next change."""
    at, draw = np.arange(2 * rows), np.random.default_rng(0)
    rare = np.char.add("shade ", draw.integers(0, 70, len(at)).astype(str))
    return np.where(draw.random(len(at)) < np.where(at < 1.15 * rows, 0.6, 0), "red", rare)


def kinds(rows):
    """Around the checkpoint, one is rare as ever, one is new and keeps coming, and one is away for a while."""
    at = np.arange(2 * rows)
    is_away = (at > 0.75 * rows) & (at < 1.3 * rows)
    whens = [at % 25 == 0, (at > 0.9 * rows) & (at % 10 == 3), (at % np.where(at < rows, 40, 10) == 7) & ~is_away]
    return np.select(whens, ["rare", "new", "away"], "usual")


FLOWS = {
    "anomaly of categories that come and go": watching(kinds, "anomaly"),
    "cusum during a shift": watching(levels, "cusum"),
    "cusum of a cycle": watching(waves, "cusum", threshold=2),
    "adwin during a shift": watching(levels, "adwin", delta=0.1),
    "two_windows during a shift": watching(levels, "two_windows", window=50, threshold=0.4),
    "two_windows with its first window unfilled": watching(levels, "two_windows", window=450),
    "two_windows of many categories": watching(colours, "two_windows", window=100, threshold=0.6),
}

IDLE = {"watcher: places": "They differ from the rows only after a sort, which models/test_series_order.py shows"}
IDLE["watcher: directions"] = "They only label the marks on a curve, as core/test_thinning.py shows after a resume"
IDLE |= dict.fromkeys(
    ("series pictures: counts", "series pictures: points"), "Only the view of a chosen key shows them"
)
