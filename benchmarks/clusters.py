"""The clusterers: their rates beside their peers', their quality with no tuning, and the disk-aware paper's Figure 12.

    WORKBENCH_DATA=FOLDER python benchmarks/clusters.py [--repeats N] [--picture FILE] [PART ...]

The parts are rates, quality, unaided and figure.
`rates` needs River; run.py has the other peers. Without WORKBENCH_DATA, only generated data is used.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from driving import box, catalog_with, drive, engine_of, rows_of
from matplotlib.figure import Figure
from sklearn import cluster, metrics
from threadpoolctl import threadpool_limits

from workbench.core.box.box import Ending
from workbench.core.box.views import COLOURS
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State

TAKE_CLUSTERS = ("stream_kmeans", "window_kmeans", "clustream", "birch", "k_median")
KS = (0, 10, 30, 500)
ROWS, WIDTH, CLUSTERS = 500_000, 10, 5


def public(name):
    return rows_of({"file": box("read_file", path=str(Path(os.environ["WORKBENCH_DATA"], name)))})


def rate(rows, work):
    """Per second of this process's CPU time."""
    began = time.process_time()
    work()
    return rows / (time.process_time() - began)


def streaming(name, clusters):
    return {"fit": "stream"} | ({"clusters": clusters} if name in TAKE_CLUSTERS else {})


def ours(name, rows):
    """The whole engine, following the stream. It labels every row too."""
    engine = engine_of({"rows": box("given"), "it": box(name, "rows", **streaming(name, CLUSTERS))}, catalog_with(rows))
    return rate(len(rows), lambda: drive(engine))


def river_clustream(points, reach):
    from river.cluster import CluStream

    model = CluStream(CLUSTERS, 100, reach, time_window=5000, time_gap=1000, seed=0)
    rows = [dict(enumerate(point)) for point in points.tolist()]
    return rate(len(rows), lambda: list(map(model.learn_one, rows)))


def scikit_learn(make, points, rows):
    model = make()
    return rate(len(points), lambda: [model.partial_fit(points[at : at + rows]) for at in range(0, len(points), rows)])


def rates(repeats):
    rows = rows_of({"blobs": box("generate_blobs", rows=ROWS, dimensions=WIDTH, blobs=CLUSTERS)})
    points = np.column_stack(rows.columns[:WIDTH])
    mini_batch = partial(cluster.MiniBatchKMeans, CLUSTERS, random_state=0)
    rivals = [
        ("clustream", "River, with its default boundary", lambda: river_clustream(points[:3000], 2)),
        # River's radius is that of one column, and ours that of all of them.
        ("clustream", "River, with our boundary", lambda: river_clustream(points[:30_000], 2 * WIDTH**0.5)),
        (
            "stream_kmeans",
            "MiniBatchKMeans, batches of 200 (our slide)",
            lambda: scikit_learn(mini_batch, points[:100_000], 200),
        ),
    ]
    print("| Box | Peer | Rows/s: ours | The peer's | Ratio: median (range) |\n|---|---|---|---|---|")
    for name, peer, theirs in rivals:
        ours(name, rows[:5000])  # loads the kernels
        pairs = [(ours(name, rows), theirs()) for _ in range(repeats)]
        ratios = sorted(own / other for own, other in pairs)
        own, other = map(statistics.median, zip(*pairs, strict=True))
        ratio = f"{statistics.median(ratios):,.1f}× ({ratios[0]:,.1f} to {ratios[-1]:,.1f})"
        print(f"| `{name}` | {peer} | {own:,.0f} | {other:,.0f} | {ratio} |", flush=True)
    for name in ("window_kmeans", "k_median", "leader", "dbscan"):
        some = rows[: 30_000 if name == "dbscan" else ROWS]
        ours(name, rows[:5000])
        print(f"| `{name}` | | {statistics.median(ours(name, some) for _ in range(repeats)):,.0f} | | |", flush=True)


def agreements(name, rows, clusters, window):
    """The adjusted Rand index of each window against the last column."""
    using = {"columns": rows.schema.names[:-1]} | streaming(name, clusters)
    found = rows_of({"rows": box("given"), "it": box(name, "rows", **using)}, catalog_with(rows))["cluster"].to_numpy()
    truth = rows.columns[-1].dictionary_encode().indices.to_numpy()
    windows = (slice(at, at + window) for at in range(0, len(rows), window))
    return [metrics.adjusted_rand_score(truth[each], found[each]) for each in windows]


def quality():
    sets = {"Moving blobs": ([rows_of({"blobs": box("generate_blobs", seed=seed)}) for seed in (1, 2, 3)], 5, 1000)}
    if "WORKBENCH_DATA" in os.environ:
        rows = public("s-set1.arff")
        sets["s-set1"] = [rows.take(np.random.default_rng(seed).permutation(5000)) for seed in range(10)], 15, 5000
    print(f"| Box | {' | '.join(f'{title}: median (least)' for title in sets)} |\n|---|{'---|' * len(sets)}")
    for name in (*TAKE_CLUSTERS, "dbscan", "leader"):
        scores = [
            [each for rows in tables for each in agreements(name, rows, *terms)] for tables, *terms in sets.values()
        ]
        print(f"| `{name}` | {' | '.join(f'{np.median(each):.3f} ({min(each):.3f})' for each in scores)} |", flush=True)


def by_silhouette(points):
    """The peer: k-means for each number of clusters, of which the best silhouette wins."""
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    tries = (cluster.KMeans(k, n_init=3, random_state=0).fit_predict(points) for k in range(2, 41))
    return max(tries, key=lambda found: metrics.silhouette_score(points, found, sample_size=2000, random_state=0))


def unaided():
    """With nothing set, and with only `fit`: the clusters found and the adjusted Rand index, shuffled and sorted."""
    ways = [(name, {}) for name in ("stream_kmeans", "k_median", "leader", "dbscan")]
    ways += [(name, {"fit": "stream"}) for name in TAKE_CLUSTERS]
    titles = [f"`{name}`, {using.get('fit', 'whole')}" for name, using in ways]
    print(f"| File | {' | '.join(titles)} | scikit-learn, by silhouette |\n|---|---|{'---|' * len(ways)}")
    for file in ("D31.arff", "R15.arff", "s-set1.arff", "cluto-t4-8k.arff", "iris.csv"):
        shuffled = public(file)
        shuffled = shuffled.take(np.random.default_rng(0).permutation(len(shuffled)))
        for order, rows in (("shuffled", shuffled), ("sorted", shuffled.sort_by(shuffled.schema.names[-1]))):
            truth, points = rows.columns[-1].to_pylist(), rows.select(rows.schema.names[:-1])
            flows = ({"rows": box("given"), "it": box(name, "rows", **using)} for name, using in ways)
            labels = [rows_of(flow, catalog_with(points))["cluster"].to_numpy() for flow in flows]
            labels += [by_silhouette(np.column_stack(points.columns))] if rows is shuffled else []
            cells = [f"{len(set(each) - {-1})}: {metrics.adjusted_rand_score(truth, each):.2f}" for each in labels]
            print(f"| {file}, {order} | {' | '.join(cells)} |", flush=True)


def hierarchy(rows, folder):
    """Two streams burst for a second, and two are steady. Each leaf reduces 50 ms of rows at a time."""
    boxes, columns = {}, [column.name for column in rows.schema if pa.types.is_floating(column.type)]
    for at, (pace, seconds) in enumerate(((60_000, 1), (40_000, 1), (4000, 3), (2000, 3))):
        times = pa.array(np.arange(pace * seconds) * 10**6 // pace).cast(pa.timestamp("us"))
        some = rows.select(columns).take((6000 * at + np.arange(len(times))) % len(rows)).append_column("time", times)
        pq.write_table(pa.table(some), path := folder / f"{at}.parquet")
        boxes[f"stream {at}"] = box("read_file", path=str(path), time="time", rate=pace)
        boxes[f"leaf {at}"] = box("k_median_leaf", f"stream {at}", clusters=20, slide="50 ms")
    boxes["medians"] = box("union", [f"leaf {at}" for at in range(4)], order="arrival")
    return boxes | {"root": box("k_median", "medians", clusters=20, slide=40)}


class Trial:
    """A run on a clock of its own, which counts the CPU time of its steps and skips its waits."""

    def __init__(self, boxes, k):
        self.now, self._resumed = 0.0, None
        self.engine = engine_of(boxes, k=k, batch_rows=1000, clock=self._clock)
        self.monitor = Monitor(self.engine, 0)
        list(self.engine.open())

    def step(self):
        """False at the end."""
        self._resumed = time.thread_time()
        wait = self.engine.step()
        self.now, self._resumed = self._clock() + min(wait or 0, 0.01), None
        self.monitor.sample()
        return wait is not None

    def result(self):
        """Mean response, peak queues and the last snapshot."""
        self.engine.close(Ending.DONE)
        return self.engine.response.mean, self.engine.peak_queue_bytes, self.monitor.snapshot(State.DONE, [])

    def _clock(self):
        return self.now if self._resumed is None else self.now + time.thread_time() - self._resumed


def measure(boxes, ks):
    """The runs take turns, step by step, so that a spell in which the machine is slow hits them all alike."""
    gc.collect()
    gc.freeze()  # a collection among the peers' modules would stall one run for longer than any box does
    trials = [Trial(boxes, k) for k in ks]
    running = list(trials)
    while running:
        if not (behind := min(running, key=lambda trial: trial.now)).step():
            running.remove(behind)
    return [trial.result() for trial in trials]


def figure_12(repeats, picture):
    sets = {"Generated": rows_of({"blobs": box("generate_blobs", rows=60_000, dimensions=38, blobs=20)})}
    if "WORKBENCH_DATA" in os.environ:
        sets["NSL-KDD"] = public("nsl_kdd_train20.txt")
    figure = Figure(figsize=(6 * len(sets), 2.6), layout="constrained")
    panels = iter(figure.subplots(1, 2 * len(sets)))
    print(f"| Data | Measure | {' | '.join(f'k = {k}' for k in KS)} |\n|---|---|{'---|' * len(KS)}")
    for name, rows in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            boxes = hierarchy(rows, Path(folder))
            measure(boxes, [0])  # loads the kernels
            rounds = sorted((measure(boxes, KS) for _ in range(repeats)), key=lambda runs: runs[0][1])
        response, queues = next(panels), next(panels)
        for colour, k, (*_, snapshot) in zip(COLOURS, KS, rounds[len(rounds) // 2], strict=False):
            response.plot(*snapshot.response["latest"].T, color=colour, linewidth=1)
            queues.plot(*(snapshot.memory["queues"] * (1, 1e-6)).T, color=colour, linewidth=1, label=f"k = {k}")
        response.set(title=f"{name}: response (s)", xlabel="seconds")
        queues.set(title=f"{name}: queues (MB)", xlabel="seconds")
        queues.legend(fontsize=8)
        means, peaks = np.median([[run[:2] for run in runs] for runs in rounds], axis=0).T
        for title, values in (("Peak queues (MB)", peaks / 1e6), ("Mean response (s)", means)):
            print(f"| {name} | {title} | {' | '.join(f'{value:.2f}' for value in values)} |", flush=True)
    figure.savefig(picture, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=["rates", "quality", "unaided", "figure"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--picture", type=Path, default=Path("clusters.png"))
    options = parser.parse_args()
    if "rates" in options.only:
        with threadpool_limits(1):  # idle threads spin, which would count against scikit-learn
            rates(options.repeats)
    if "quality" in options.only:
        quality()
    if "unaided" in options.only and "WORKBENCH_DATA" in os.environ:
        unaided()
    if "figure" in options.only:
        figure_12(options.repeats, options.picture)


if __name__ == "__main__":
    main()
