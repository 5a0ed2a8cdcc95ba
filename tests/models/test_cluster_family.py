"""What every clustering box promises."""

import functools

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from tests.cases.cluster import clustering
from tests.cases.flows import in_time
from tests.harness import box, problems, run

TAKE_CLUSTERS = ["stream_kmeans", "window_kmeans", "clustream", "birch", "k_median"]
ALL = [*TAKE_CLUSTERS, "leader", "dbscan"]
PORTS = ("clusters", "outliers", "events")


@functools.cache
def blobs(rows=3000, speed=0, **changes):
    return run({"blobs": box("generate_blobs", rows=rows, speed=speed, **changes)})["blobs"].combine_chunks()


def as_table(points):
    return pa.table({f"x{at + 1}": np.array(column, np.float64) for at, column in enumerate(np.transpose(points))})


def as_points(rows):
    return np.column_stack([rows[name] for name in rows.column_names if name.startswith("x")])


def clustered(name, rows, batch_rows=16_384, **using):
    readers = {f"{port} reader": box("sink", f"it.{port}") for port in PORTS}
    return run({"rows": rows, "it": box(name, "rows", **using)} | readers, batch_rows=batch_rows)


def labels(name, rows, **using):
    return np.array(run({"rows": rows, "it": box(name, "rows", **using)}).column("it", "cluster"))


def phases(*centres_of_each, rows=600, spread=0.3):
    """For so many rows at a time, points take turns around each of some centres."""
    centres = np.concatenate([np.resize(np.array(each, float), (rows, 2)) for each in centres_of_each])
    return as_table(centres + spread * np.random.default_rng(0).uniform(-1, 1, centres.shape))


def events(outcome):
    return [(row["event"], row["cluster"], row["other"], row["window_end"]) for row in outcome["it.events"].to_pylist()]


@pytest.mark.parametrize("name", TAKE_CLUSTERS)
def test_the_shuffled_s_set_is_clustered_with_no_tuning(name, data):
    rows = run({"file": box("read_file", path=str(data / "s-set1.arff"))})["file"]
    shuffles = [rows.take(np.random.default_rng(seed).permutation(len(rows))) for seed in range(10)]
    scores = [
        metrics.adjusted_rand_score(each["CLASS"].to_pylist(), labels(name, each, clusters=15, columns=["x", "y"]))
        for each in shuffles
    ]
    assert np.median(scores) >= 0.95


@pytest.mark.parametrize("name", TAKE_CLUSTERS)
def test_moving_blobs_are_followed_in_every_window_and_keep_their_numbers(name):
    rows = blobs(60_000, speed=0.01, dimensions=4, seed=2)
    outcome = run(
        {
            "rows": rows,
            "it": box(name, "rows", clusters=5, columns=["x1", "x2", "x3", "x4"]),
            "score": box("evaluate", "it", window=2000, slide=6000),
            "reader": box("sink", "it.events"),
        }
    )
    assert min(outcome.column("score", "adjusted_rand")) >= 0.95
    assert metrics.adjusted_rand_score(rows["blob"].to_pylist(), outcome["it"]["cluster"]) >= 0.95
    assert outcome.column("it.events", "event") == ["birth"] * 5


@pytest.mark.parametrize("name", ALL)
def test_clear_blobs_give_the_same_clusters_at_any_offset_and_in_any_units(name):
    points, found = as_points(blobs()), labels(name, blobs())
    assert metrics.adjusted_rand_score(blobs()["blob"].to_pylist(), found) > 0.98
    for moved in (points + 1.7e9, points * (1e6, 1e-6)):
        assert labels(name, as_table(moved)).tolist() == found.tolist()


@pytest.mark.parametrize("name", ALL)
def test_rows_with_a_missing_value_are_counted_and_text_is_left_out(name):
    rows, holes = blobs(), np.arange(3000) % 100 == 0
    values = np.where(holes, np.resize([np.nan, np.inf, 1e200], 3000), rows["x1"])
    outcome = clustered(name, rows.set_column(0, "x1", pa.array(values, from_pandas=True)))
    found = np.array(outcome.column("it", "cluster"))
    assert [cluster is None for cluster in found] == holes.tolist()
    assert metrics.adjusted_rand_score(np.array(rows["blob"])[~holes], found[~holes].astype(int)) > 0.98
    assert outcome.box("it").notes == {
        "text": "Left out, not being numbers: blob.",
        "missing": "30 rows had a missing value, most often in x1, and so no cluster.",
    }
    assert np.isfinite(as_points(outcome["it.clusters"])).all()


@pytest.mark.parametrize("name", ALL)
def test_too_few_or_equal_or_missing_or_extreme_points_give_every_row_once(name):
    gap = [None] * 1100
    for values in (
        [1.0],
        [1.0, 9.0],
        [4.0] * 1200,
        gap,
        gap + [1.0, 2.0] * 600 + gap * 5,
        [1e140, -1e140, 1e-300] * 400,
    ):
        rows = pa.table({"x": pa.array(values, pa.float64())})
        small, large = (clustered(name, rows, batch_rows) for batch_rows in (333, 10_000))
        assert small.column("it", "row") == list(range(1, len(values) + 1))
        pairs = set(zip(values, small.column("it", "cluster"), strict=True))
        assert len(pairs) == len(set(values)), "equal points share a cluster"
        assert all(small[f"it.{port}"] == large[f"it.{port}"] for port in PORTS)
        assert isinstance(small.box("it").summary(), str) and len(small.box("it").views()) in (0, 4)


@pytest.mark.parametrize("name", ALL)
def test_a_column_that_was_constant_counts_once_it_varies(name):
    rows = as_table(
        np.concatenate(
            (as_points(phases([(0, 0)], rows=1000)) * (1, 0), as_points(phases([(0, 0), (0, 50)], rows=3000)))
        )
    )
    found = labels(name, rows, **{"clusters": 2} if name in TAKE_CLUSTERS else {})[-500:]
    assert not set(found[::2]) & set(found[1::2]) - {-1}


@pytest.mark.parametrize("name", ALL)
def test_planted_outliers_are_reported_and_few_others_are(name):
    points, planted = as_points(blobs(4000, blobs=4, spread=0.02)), [2500, 3333]
    points[planted] = (0.5, 1.6), (-0.7, 0.4)
    outcome = clustered(name, as_table(points), **{"clusters": 4} if name in TAKE_CLUSTERS else {})
    outliers = outcome["it.outliers"]
    assert outliers.column_names == ["row", "cluster", "distance", "x1", "x2"]
    furthest = outliers.sort_by([("distance", "descending")])[:40].filter(pa.compute.field("row") > 1000)
    assert sorted(furthest["row"].to_pylist()[:2]) == [row + 1 for row in planted] and len(outliers) < 20
    assert outliers.drop_columns("distance") == outcome["it"].take(outliers["row"].to_numpy() - 1)
    assert f"{len(outliers)} outliers" in outcome.box("it").summary()


@pytest.mark.parametrize("name", TAKE_CLUSTERS)
def test_columns_with_heavy_tails_do_not_hide_the_attacks_of_nsl_kdd(name, data):
    rows = run({"file": box("read_file", path=str(data / "nsl_kdd_train20.txt"))})["file"][:8000]
    assert metrics.adjusted_rand_score(rows["column42"].to_pylist(), labels(name, rows)) > 0.4


@pytest.mark.parametrize("name", TAKE_CLUSTERS)
def test_the_table_of_clusters_has_the_true_centres_and_sizes(name):
    rows = blobs(4000)
    forever = {"clustream": "horizon", "window_kmeans": "window"}.get(name, "half_life")
    outcome = clustered(name, rows, **{forever: None})
    table, found = outcome["it.clusters"][-5:], np.array(outcome.column("it", "cluster"))
    assert (
        table["cluster"].to_pylist() == [0, 1, 2, 3, 4] and table["weight"].to_pylist() == np.bincount(found).tolist()
    )
    means = [as_points(rows)[found == cluster].mean(axis=0) for cluster in range(5)]
    assert as_points(table) == pytest.approx(np.array(means), abs=0.015 if name == "k_median" else 1e-9)


@pytest.mark.parametrize(
    ("name", "using"),
    [
        ("window_kmeans", {"clusters": 2, "window": "4 min", "slide": 50}),
        ("clustream", {"clusters": 2, "slide": "1 min", "horizon": "2 min", "microclusters": 10}),
        ("dbscan", {"radius": 0.7, "min_points": 3, "window": "1 min", "slide": "2 min"}),
        ("leader", {"slide": "1 min"}),
        ("k_median", {"clusters": 2, "slide": "1 min"}),
    ],
)
def test_windows_of_time_give_the_same_for_any_batch_size(name, using, tmp_path):
    boxes = clustering(name, in_time, **using)(900, tmp_path)
    small, large = (run(boxes, batch_rows=rows) for rows in (31, 5000))
    for stream in ("it", *(f"it.{port}" for port in PORTS)):
        assert small[stream] == large[stream] and small.windows(stream) == large.windows(stream)
        assert len(small[stream]) or stream == "it.outliers"


def test_a_column_that_numbers_the_rows_and_rows_sorted_by_group_are_pointed_out():
    rows = blobs().append_column("id", pa.array(np.arange(3000.0)))
    assert (
        run({"r": rows[:99], "it": box("birch", "r", screen=False)})
        .box("it")
        .notes["identifiers"]
        .endswith("ignore: id.")
    )
    for table, is_noted in ((blobs(), False), (blobs().sort_by("blob"), True)):
        assert ("outliers" in run({"r": table, "it": box("stream_kmeans", "r", slide=500)}).box("it").notes) == is_noted


@pytest.mark.parametrize("name", ALL)
def test_the_events_account_for_every_cluster_of_every_report(name):
    restless = {"dbscan": {"window": 150, "min_points": 4}, "leader": {"radius": 0.2, "max_clusters": 4}}
    restless |= {"window_kmeans": {"window": 100}, "clustream": {"horizon": 100}}
    given = {"clusters": 5} if name in TAKE_CLUSTERS else {}
    outcome = clustered(name, blobs(speed=2, blobs=7), slide=100, **restless.get(name, {"half_life": 50}), **given)
    history, table, alive = events(outcome), outcome["it.clusters"].to_pylist(), set()
    for _, end, _ in outcome.windows("it.clusters"):
        before = alive.copy()
        for event, cluster, other, _ in (each for each in history if each[3] == end):
            assert (cluster in alive) == (event in ("death", "merge")) and (event != "split" or other in before)
            alive ^= {cluster}
        assert alive == {row["cluster"] for row in table if row["window_end"] == end and row["weight"]}
    assert len(history) > 20


def test_dbscan_reports_births_merges_splits_and_deaths_and_never_reuses_a_number():
    apart, bridge = [(0, 0), (0, 0), (4, 0)], [(0, 0), (0, 0), (1, 0), (2, 0), (3, 0), (4, 0)]
    rows = phases(apart, [(9, 9), *apart], [(9, 9), *bridge], [(9, 9), *apart], apart)
    outcome = clustered("dbscan", rows, radius=0.8, window=600)
    assert events(outcome) == [
        ("birth", 0, None, 600),
        ("birth", 1, None, 600),
        ("birth", 2, None, 1200),
        ("merge", 1, 0, 1800),
        ("split", 3, 0, 2400),
        ("death", 2, None, 3000),
    ]
    assert set(np.array(outcome.column("it", "cluster"))[np.hypot(*as_points(rows).T) < 0.5]) == {0}
    assert outcome.box("it").views()[-1].rows.to_pylist()[0] == {
        "row": 3000,
        "event": "death",
        "cluster": 2,
        "other": None,
    }


@pytest.mark.parametrize(
    ("name", "using"),
    [("window_kmeans", {"window": 600}), ("clustream", {"horizon": 600})]
    + [(name, {"half_life": 20}) for name in ("stream_kmeans", "birch", "k_median")],
)
def test_a_group_that_replaces_another_takes_its_number_and_the_rest_keep_theirs(name, using):
    rows = phases([(0, 0), (10, 0), (0, 10)], *[[(0, 0), (10, 0), (20, 20)]] * 2)
    outcome = clustered(name, rows, clusters=3, slide=600, **using)
    found = outcome.column("it", "cluster")
    assert found[:3] == found[-3:]
    assert events(outcome)[3:] == [("death", found[2], None, 1200), ("birth", found[2], None, 1200)]


def test_when_two_groups_meet_and_a_third_parts_k_means_reports_a_merge_and_a_split():
    near = [(0, 0), (0, 0), (0, 0), (1.5, 0), (1.5, 0)]
    rows = phases([*near, (20, -1), (20, 0), (20, 1)], [*near, (20, -2), (20, 2), (20, 2)], rows=630)
    outcome = clustered("window_kmeans", rows, clusters=3, window=630, slide=630, scale=False)
    first, second, parted = (outcome.column("it", "cluster")[at] for at in (0, 3, 5))
    assert events(outcome)[3:] == [("merge", second, first, 1260), ("split", second, parted, 1260)]


@pytest.mark.parametrize(
    ("name", "using", "words"),
    [
        ("birch", {"clusters": 30, "microclusters": 40}, "raise microclusters to at least 60"),
        ("clustream", {"horizon": "1 h"}, "horizon needs to know when rows happened"),
        ("birch", {"clusters": "many"}, 'clusters must be a whole number from 1 to 200, or "auto"'),
        ("birch", {"fit": "whole", "half_life": 9}, "half_life is for following a stream"),
        ("dbscan", {"radius": 0}, "radius must be a number above 0"),
        ("leader", {"columns": ["blob"]}, 'column "blob" is text, and this box needs numbers'),
    ],
)
def test_a_wrong_setting_is_named(name, using, words):
    (problem,) = problems({"rows": blobs(), "it": box(name, "rows", **using)})
    assert words in problem


@pytest.mark.parametrize("name", ["window_kmeans", "dbscan"])
def test_scores_equal_scikit_learns_and_noise_counts_only_against_labels(name):
    using = {"radius": 0.04, "window": 500} if name == "dbscan" else {"scale": False}
    rows = blobs(1000, spread=0.08)
    outcome = run({"rows": rows, "it": box(name, "rows", **using), "score": box("evaluate", "it", window=500)})
    for score in outcome["score"].to_pylist():
        window = outcome["it"][score["window_start"] - 1 : score["window_end"]]
        truth, found, points = window["blob"].to_pylist(), np.array(window["cluster"]), as_points(window)
        assert (-1 in found) == (name == "dbscan")
        assert score["adjusted_rand"] == pytest.approx(metrics.adjusted_rand_score(truth, found))
        assert score["purity"] == pytest.approx(
            metrics.cluster.contingency_matrix(truth, found).max(axis=0).sum() / 500
        )
        points, found = points[found >= 0], found[found >= 0]
        means = np.array([points[found == each].mean(axis=0) for each in found])
        assert score["squared_error"] == pytest.approx(metrics.mean_squared_error(points, means) * 2)
        assert score["silhouette"] == pytest.approx(metrics.silhouette_score(points, found))
    assert len(outcome["score"]) == 2 and "adjusted Rand index" in outcome.box("score").summary()


@pytest.mark.parametrize(("groups", "truth"), [("aaaa", "xxxx"), ("abcd", "wxyz"), ("aabb", "xyxy"), ("aaaa", "xxyy")])
def test_the_rand_index_equals_scikit_learns_at_its_edges(groups, truth):
    rows = pa.table({"x": [float(ord(each)) for each in groups], "truth": list(truth)})
    outcome = run({"rows": rows, "it": box("leader", "rows", radius=0.5), "score": box("evaluate", "it")})
    assert outcome.column("score", "adjusted_rand") == [pytest.approx(metrics.adjusted_rand_score([*truth], [*groups]))]
    assert outcome.column("score", "squared_error") == [0]


@pytest.mark.parametrize(
    ("name", "values", "gap", "using"),
    [("window_kmeans", 90, 10, {"window": 10, "slide": 100}), ("k_median", 500, 2000, {"slide": 2500})],
)
def test_a_slide_that_ends_in_missing_values_has_its_other_rows_labelled(name, values, gap, using):
    found = labels(name, pa.table({"x": [1.0, 9.0] * (values // 2) + [None] * gap}), clusters=2, **using).tolist()
    assert set(found[:2]) == {0, 1} and found == found[:2] * (values // 2) + [None] * gap
