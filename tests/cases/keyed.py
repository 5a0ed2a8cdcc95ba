"""The cases of the boxes that have a model for each key, with keys."""

import numpy as np
import pyarrow as pa

from tests.cases import change, classify, cluster, patterns, streams
from tests.cases.flows import in_time, on_baskets, on_table
from tests.harness import box
from workbench.catalog import CATALOG


def goes_by_key(run):
    return run in CATALOG and "key_memory" in CATALOG[run].params_model.model_fields


def with_units(rows, units=3):
    """One key is missing, and the last is rare."""
    unit = np.minimum(*np.random.default_rng(7).integers(0, units, (2, 100_000)))[np.arange(len(rows)) % 100_000]
    return rows.append_column("unit", pa.array(unit, mask=unit == 1).cast(pa.string()))


def keyed(case, units=3, **using):
    def by_unit(it):
        if isinstance(it, pa.Table):
            return with_units(it, units)
        return it | {"using": it["using"] | {"by": ["unit"]} | using} if goes_by_key(it["run"]) else it

    return lambda rows, folder: {name: by_unit(it) for name, it in case(rows, folder).items()}


PLAIN = streams.CASES | classify.CASES | patterns.CASES | cluster.CASES | change.CASES
PLAIN |= {
    "clusters of the whole": cluster.clustering("stream_kmeans", clusters=2),
    "itemsets of the whole": on_baskets(("it", box("itemsets", "rows", support=0.1))),
    "anomaly in rows": on_table(("it", box("anomaly", "rows", threshold=1, window=50, slide=20))),
    "histogram of the whole": on_table(("it", box("histogram", "rows", column="x", between=[0, 1]))),
    "equal shares of the whole": on_table(("it", box("histogram", "rows", column="x", method="equal_frequency"))),
    "count_ones of the whole": on_table(("it", box("count_ones", "rows", where="x > 0"))),
    "standardize the whole": on_table(("it", box("standardize", "rows"))),
    "evaluate amounts": on_table(("m", box("linear_regression", "rows", target="y")), ("it", box("evaluate", "m"))),
    "linear_regression of numbers": on_table(
        ("it", box("linear_regression", "rows", target="y", ignore=["colour", "class"], window=40, slide=3))
    ),
    "a delay in time": in_time(
        ("it", box("naive_bayes", "rows", delay="9 s", slide="1 min")), ("m", box("sink", "it.model"))
    ),
}

_OF_EACH_KIND = ("labels by key", "swim in time", "rules")
_OF_EACH_KIND += ("carrying", "carrying to late labels", "naive_bayes", "linear_regression of numbers")
_OF_EACH_KIND += ("cusum of errors", "adwin", "two_windows of categories", "anomaly", "histogram in time", "count_ones")
_OF_EACH_KIND += ("standardize", "standardize the whole", "anomaly in rows", "count_ones of the whole")
_OF_EACH_KIND += ("histogram of the whole", "equal shares of the whole")
CASES = {f"{name}, by key": keyed(PLAIN[name]) for name in _OF_EACH_KIND}
# With two keys, the rarer has filled its bounded histories by the time that memory is measured.
CASES |= {f"{name}, by key": keyed(PLAIN[name], units=2) for name in ("reset by a port", "dbscan")}
# Three keys chart as many points between them as one does at a third of the slide.
CASES["evaluate in time, by key"] = keyed(
    in_time(
        ("m", box("naive_bayes", "rows", window="1 min")), ("it", box("evaluate", "m", window="6 min", slide="3 min"))
    )
)
CASES["knn, with keys evicted"] = keyed(on_table(("it", box("knn", "rows", window=9))), units=4, key_memory="3.5MB")
CASES["cusum, with keys evicted"] = keyed(PLAIN["cusum"], units=5, key_memory="14kB", independent=True)
