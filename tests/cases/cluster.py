from tests.cases.flows import (
    in_time,
    on_table,
)
from tests.harness import box

CASES = {
    "stream_kmeans": on_table(
        ("it", box("stream_kmeans", "rows", clusters=3, slide=47)), ("c", box("sink", "it.clusters"))
    ),
    "evaluate clusters": on_table(
        ("m", box("stream_kmeans", "rows", clusters=3)), ("it", box("evaluate", "m", window=80))
    ),
    "stream_kmeans in time": in_time(
        ("it", box("stream_kmeans", "rows", clusters=3, slide="10 s")),
        ("c", box("sink", "it.clusters")),
        ("r", box("sink", "it")),
    ),
}
