import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.cluster import KMeans

from tests.harness import box, problems, run


def blobs(rows=3000, **changes):
    return run({"blobs": box("generate_blobs", rows=rows, **{"speed": 0} | changes)})["blobs"]


def clusters(rows, **using):
    return run({"rows": rows, "kmeans": box("stream_kmeans", "rows", **using)}).column("kmeans", "cluster")


@pytest.mark.parametrize("seed", range(5))
def test_clear_blobs_are_found_from_the_first_row_with_no_tuning(seed):
    rows = blobs(seed=seed)
    assert metrics.adjusted_rand_score(rows["blob"].to_pylist(), clusters(rows)) > 0.99


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e6)])
def test_an_offset_or_a_change_of_units_changes_no_cluster(offset, scale):
    rows = blobs()
    moved = pa.table({"x1": rows["x1"].to_numpy() * scale + offset, "x2": rows["x2"].to_numpy() + offset})
    assert clusters(moved) == clusters(rows)


def test_centres_follow_moving_blobs_and_keep_their_numbers():
    rows = blobs(40_000, blobs=3, dimensions=6, speed=0.02)
    assert metrics.adjusted_rand_score(rows["blob"].to_pylist(), clusters(rows, clusters=3, half_life=500)) > 0.99


def test_sorted_input_ends_with_centres_as_good_as_batch_kmeans():
    rows = blobs(6000, blobs=8).sort_by("blob")
    boxes = {
        "rows": rows,
        "kmeans": box("stream_kmeans", "rows", clusters=8, half_life=None),
        "out": box("sink", "kmeans.clusters"),
    }
    last = run(boxes)["kmeans.clusters"][-8:]
    points, centres = (np.column_stack([t["x1"], t["x2"]]) for t in (rows, last))
    cost = (metrics.pairwise_distances_argmin_min(points, centres)[1] ** 2).sum()
    assert cost < 1.02 * KMeans(8, n_init=10, random_state=0).fit(points).inertia_
    assert sum(last["weight"].to_pylist()) == pytest.approx(6000)


def test_a_row_with_a_missing_value_is_counted_and_gets_no_cluster():
    rows = blobs()
    holes = np.arange(3000) % 100 == 0
    outcome = run(
        {
            "rows": rows.set_column(0, "x1", pa.array(rows["x1"].to_numpy(), mask=holes)),
            "k": box("stream_kmeans", "rows"),
        }
    )
    found = np.array(outcome.column("k", "cluster"))
    assert [cluster is None for cluster in found] == holes.tolist()
    assert metrics.adjusted_rand_score(np.array(rows["blob"])[~holes], found[~holes].astype(int)) > 0.99
    assert outcome.box("k").notes["missing"].startswith("30 row")


@pytest.mark.parametrize("values", [[1.0], [1.0, 9.0], [4.0] * 500, [None] * 300, [None] * 450 + [1.0, 2.0] * 200])
@pytest.mark.parametrize(("batch_rows", "number"), [(7, 5), (7, "auto"), (10_000, 5), (10_000, "auto")])
def test_too_few_or_equal_or_missing_points_still_give_every_row_once(values, batch_rows, number):
    boxes = {
        "rows": pa.table({"x": pa.array(values, pa.float64())}),
        "k": box("stream_kmeans", "rows", clusters=number),
        "e": box("evaluate", "k"),
    }
    outcome = run(boxes, batch_rows=batch_rows)
    assert outcome.column("k", "row") == list(range(1, len(values) + 1))
    found, are_too_few_to_part = outcome.column("k", "cluster"), number == "auto" and len(values) < 4
    assert len(set(zip(values, found, strict=True))) == len(set(values))
    assert len(set(found)) == (1 if are_too_few_to_part else len(set(values)))


def test_input_columns_follow_ours_and_are_renamed_on_a_clash():
    rows = pa.table({"row": [1.0], "row_in": [2.0], "cluster": ["a"]})
    assert run({"rows": rows, "k": box("stream_kmeans", "rows")})["k"].column_names == [
        "row",
        "cluster",
        "row_in_in",
        "row_in",
        "cluster_in",
    ]


def test_text_alone_cannot_be_clustered():
    assert problems({"rows": pa.table({"a": ["x"]}), "k": box("stream_kmeans", "rows")}) == [
        "k: rows has no column of numbers"
    ]


def test_purity_and_silhouette_equal_scikit_learns():
    rows = blobs(1500, spread=0.2)
    kmeans = box("stream_kmeans", "rows", clusters=5, scale=False)
    outcome = run({"rows": rows, "k": kmeans, "score": box("evaluate", "k", window=400)})
    assert outcome.column("score", "window_end") == [400, 800, 1200, 1500]
    for score in outcome["score"].to_pylist():
        window = outcome["k"][score["window_start"] - 1 : score["window_end"]]
        table = metrics.cluster.contingency_matrix(window["blob"].to_pylist(), window["cluster"])
        assert score["purity"] == pytest.approx(table.max(axis=0).sum() / 400)
        assert score["silhouette"] == pytest.approx(
            metrics.silhouette_score(np.column_stack([window["x1"], window["x2"]]), window["cluster"])
        )


def test_without_labels_the_chart_shows_silhouette():
    outcome = run(
        {"rows": blobs().drop_columns("blob"), "k": box("stream_kmeans", "rows"), "score": box("evaluate", "k")}
    )
    assert outcome.streams["score"].charted == ("silhouette",)
    assert outcome["score"]["purity"].null_count == 1 and min(outcome.column("score", "silhouette")) > 0.7


def test_all_fifteen_clusters_of_the_nearly_sorted_s_set_are_found(data):
    boxes = {"file": box("read_file", path=str(data / "s-set1.arff")), "k": box("stream_kmeans", "file", clusters=15)}
    outcome = run(boxes | {"out": box("sink", "k.clusters")})
    rows = outcome["file"]
    points, centres = (np.column_stack([t["x"], t["y"]]) for t in (rows, outcome["k.clusters"][-15:]))
    assert (
        metrics.adjusted_rand_score(rows.column(2).to_pylist(), metrics.pairwise_distances_argmin(points, centres))
        > 0.98
    )


def test_a_model_after_a_clusterer_leaves_out_row_and_cluster_unless_asked():
    boxes = {
        "rows": blobs(spread=0.1),
        "first": box("stream_kmeans", "rows", clusters=2),
        "second": box("stream_kmeans", "first"),
    }
    outcome = run(
        boxes | {"nb": box("naive_bayes", "second"), "asked": box("naive_bayes", "first", columns=["cluster"])}
    )
    assert outcome.column("second", "cluster") == clusters(blobs(spread=0.1))
    assert (outcome.box("nb").encoder.columns, outcome.box("asked").encoder.columns) == (["x1", "x2"], ["cluster"])


def test_a_short_sorted_file_is_labelled_by_its_final_centres():
    rows = blobs(150, blobs=3).sort_by("blob")
    assert metrics.adjusted_rand_score(rows["blob"].to_pylist(), clusters(rows, clusters=3)) == 1


def test_a_column_of_names_is_not_taken_for_true_groups():
    rows = blobs(1000).append_column("name", pa.array(np.arange(1000).astype(str)))
    outcome = run(
        {
            "rows": rows,
            "k": box("stream_kmeans", "rows"),
            "guess": box("evaluate", "k"),
            "told": box("evaluate", "k", target="blob"),
        }
    )
    assert (outcome.column("guess", "purity"), outcome.column("told", "purity")) == ([None], [1])
