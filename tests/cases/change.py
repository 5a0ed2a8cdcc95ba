from tests.cases.flows import MINUTES, in_time, on_table
from tests.harness import box

CASES = {
    "incidents": in_time(("it", box("incidents", "rows", sensitivity=4))),
    "changes": on_table(("it", box("changes", "rows", column="y", sensitivity=10))),
    "forecast": in_time(("it", box("forecast", "rows", column="x", horizon=3))),
    "forecast that carries": in_time(("it", box("forecast", "rows", column="x", carry="all"))),
    "anomaly": in_time(("it", box("anomaly", "rows", threshold=1, window="2 min", slide=100))),
    "histogram": on_table(("it", box("histogram", "rows", column="x", slide=40, between=[0, 1]))),
    "histogram in time": in_time(("it", box("histogram", "rows", column="x", method="equal_frequency", **MINUTES))),
    "profile": in_time(("it", box("profile", "rows", target="class", sample=100))),
    "profile in slides": on_table(("it", box("profile", "rows", sample=100, slide=110))),
    "count_ones": in_time(("it", box("count_ones", "rows", where="x > 0", window=90, slide="40 s", error=0.2))),
    "cusum": in_time(("it", box("cusum", "rows", column="x", threshold=1))),
    "cusum of errors": in_time(("m", box("naive_bayes", "rows", window=100)), ("it", box("cusum", "m", threshold=2))),
    "adwin": in_time(("it", box("adwin", "rows", column="x", delta=0.5))),
    "two_windows": on_table(("it", box("two_windows", "rows", column="x", window=20, threshold=0.4))),
    "two_windows of categories": on_table(
        ("it", box("two_windows", "rows", column="colour", window=20, threshold=0.3))
    ),
}
