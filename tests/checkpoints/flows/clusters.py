"""The state of clusterers and anomaly detectors."""

import numpy as np
import pyarrow as pa

from tests.cases.cluster import clustering
from tests.cases.flows import in_time, on_table, table, timed, unsorted
from tests.harness import box


def on(make):
    return lambda *steps: lambda rows, _: {"rows": make(rows), **{name: unsorted(it) for name, it in steps}}


def wandering(rows):
    """Groups that come and go. `b` lacks most values at first, and `a` later."""
    draw, at = np.random.default_rng(3), np.arange(rows)
    group = draw.integers(0, 3, rows) + at // 45
    a, b = draw.normal(4 * group, 0.4), draw.normal(300 * (group % 3), 40)
    return pa.table(
        {"a": pa.array(a, mask=(at % 53 == 0) & (at > 200)), "b": pa.array(b, mask=(at % 13 == 0) & (at < 200))}
    )


def numbered(rows):
    return rows.append_column("n", pa.array(np.arange(len(rows))))


def far_from_zero(rows):
    draw = np.random.default_rng(4)
    return pa.table({"a": 4e15 + draw.integers(0, 60, rows), "b": 4e15 + draw.integers(0, 60, rows)})


def with_a_job(rows):
    """One row in 20 is of a job, which is rare in a window of 40 but in time has precedents."""
    at = np.arange(rows + 200)
    load = np.where(at % 20 == 0, 50, 0) + np.random.default_rng(5).normal(size=len(at))
    return pa.table({"load": load, "serial": at})


def steady(rows):
    """Its scales change too little for microclusters to be laid out again."""
    a, b = np.random.default_rng(7).random((2, 2 * rows))
    return pa.table({"a": a, "b": 100 * b})


def with_wild_values(rows):
    """Enough rows for the tails of a column, and enough columns that only those show one wild value."""
    values = np.random.default_rng(6).normal(size=(8, rows + 130)).round(2)
    values[0, 280::30] = 7
    return pa.table({f"x{at}": column for at, column in enumerate(values)} | {"colour": table(rows + 130)["colour"]})


FLOWS = {
    "stream_kmeans before its first report": clustering(
        "stream_kmeans", on(lambda rows: timed(table(400))), clusters=3, slide="10 h"
    ),
    "stream_kmeans as groups wander": clustering("stream_kmeans", on(wandering), clusters=4, slide=30, half_life=20),
    "window_kmeans before it labels": clustering("window_kmeans", in_time, clusters=9, window="1 min", slide="45 s"),
    "birch after rebuilds": clustering(
        "birch", on(wandering), clusters=3, slide=30, microclusters=24, branching=3, half_life=40
    ),
    "birch while it waits": clustering("birch", clusters=2, slide=180),
    "dbscan as groups wander": clustering(
        "dbscan", on(wandering), min_points=4, radius=0.4, scale=True, window=60, slide=45
    ),
    "dbscan far from zero": clustering("dbscan", on(far_from_zero), min_points=3, window=100, slide=90),
    "dbscan without clusters": clustering("dbscan", min_points=50, radius=0.01, window=60, slide=55),
    "leader with a derived radius": clustering("leader", on(lambda rows: wandering(950)), slide=270, max_clusters=6),
    "leader while it waits": clustering("leader", slide=100),
    "clustream in time": clustering(
        "clustream",
        on(lambda rows: timed(wandering(500))),
        clusters=2,
        slide="25 s",
        horizon="90 s",
        microclusters=10,
        stale_after=30,
    ),
    "clustream with thinned snapshots": clustering(
        "clustream", on(wandering), clusters=2, slide=7, horizon=120, microclusters=10
    ),
    "clustream of steady rows": clustering(
        "clustream", on(steady), clusters=2, slide=70, horizon=None, microclusters=40
    ),
    "clustream while it waits": clustering("clustream", clusters=8, slide=50),
    "k_median of medians": on(wandering)(
        ("leaf", box("k_median_leaf", "rows", clusters=2, slide=9)),
        ("it", box("k_median", "leaf", clusters=2, slide=7, half_life=100)),
        ("reader", box("sink", "it.clusters")),
    ),
    "k_median_leaf of medians": on_table(
        ("leaf", box("k_median_leaf", "rows", clusters=2, slide=9)),
        ("it", box("k_median_leaf", "leaf", clusters=2, slide=17)),
    ),
    "birch of a whole input": clustering("birch", on(wandering)),
    "leader of a whole input that has ended": lambda rows, _: {
        "short": wandering(60),
        "it": box("leader", "short"),
        "rows": table(rows),
    },
    "clustream of a whole input that has ended": lambda rows, _: {
        "short": wandering(60),
        "it": box("clustream", "short"),
        "rows": table(rows),
    },
    "stream_kmeans finding the number, beside an identifier": clustering(
        "stream_kmeans", on(lambda rows: numbered(wandering(1900))), slide=130
    ),
    "k_median between counts": clustering("k_median", on(lambda rows: steady(1500)), slide=50, half_life=300),
    "anomaly of too few rows": in_time(("it", box("anomaly", "rows", window="10 s", slide=50))),
    "anomaly with a past": on(with_a_job)(("it", box("anomaly", "rows", threshold=1, window=40, slide=35, past=500))),
    "anomaly with tails": on(with_wild_values)(("it", box("anomaly", "rows", threshold=1.5, slide=400))),
}

IDLE = {}
