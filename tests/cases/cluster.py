from tests.cases.flows import in_time, on_table
from tests.harness import box


def clustering(name, flow=on_table, **using):
    readers = [(f"{port} reader", box("sink", f"it.{port}")) for port in ("rows", "clusters", "outliers", "events")]
    return flow(("it", box(name, "rows", **using)), *readers)


CASES = {
    "stream_kmeans": on_table(
        ("it", box("stream_kmeans", "rows", clusters=3, slide=47)), ("c", box("sink", "it.clusters"))
    ),
    "evaluate clusters": on_table(
        ("m", box("stream_kmeans", "rows", clusters=3, slide=47)), ("it", box("evaluate", "m", window=120, slide=40))
    ),
    "stream_kmeans in time": in_time(
        ("it", box("stream_kmeans", "rows", clusters=3, slide="10 s")),
        ("c", box("sink", "it.clusters")),
        ("r", box("sink", "it")),
    ),
    "window_kmeans": clustering("window_kmeans", clusters=3, window=130, slide=103),
    "clustream": clustering("clustream", clusters=3, slide=103, horizon=60, microclusters=20, stale_after=50),
    "birch": clustering("birch", clusters=3, slide=103, microclusters=40, branching=4),
    "dbscan": clustering("dbscan", min_points=4, window=130, slide=103),
    "leader": clustering("leader", radius=1.0, slide=103, max_clusters=10),
    "k_median": clustering("k_median", clusters=3, slide=103),
    "k_median_leaf": in_time(("it", box("k_median_leaf", "rows", clusters=2, slide="5 min"))),
}
