"""What a clusterer gives with nothing set."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import datasets, metrics
from sklearn.cluster import DBSCAN

from tests.core.engine.test_edits import Live
from tests.harness import box, problems, run
from tests.models.test_cluster_family import ALL, PORTS, TAKE_CLUSTERS, as_points, as_table, blobs, clustered, labels
from workbench.core.box.box import Ending
from workbench.models.cluster.methods import counting

agreement = metrics.adjusted_rand_score
EACH_WAY = [("birch", "whole"), ("k_median", "whole"), *((name, "stream") for name in TAKE_CLUSTERS)]


def three_blobs(rows=3000):
    return datasets.make_blobs(rows, centers=[(0, 0), (10, 0), (0, 10)], random_state=0)


def public(data, file):
    rows = run({"file": box("read_file", path=str(data / file))})["file"]
    rows = rows.take(np.random.default_rng(1).permutation(len(rows)))
    return rows.select(["x", "y"]), rows.columns[-1].to_pylist()


@pytest.mark.parametrize("file", ["D31.arff", "R15.arff", "s-set1.arff"])
def test_the_groups_of_public_sets_are_found_without_their_number(file, data):
    rows, truth = public(data, file)
    for name, fit in EACH_WAY:
        assert agreement(truth, labels(name, rows, fit=fit)) >= 0.9, (name, fit)


@pytest.mark.parametrize("file", ["D31.arff", "R15.arff", "s-set1.arff"])
def test_leader_finds_them_too_in_any_order(file, data):
    rows, truth = public(data, file)
    found, order = labels("leader", rows), np.argsort(truth, kind="stable")
    assert agreement(truth, found) >= 0.9 and (labels("leader", rows.take(order)) == found[order]).all()


@pytest.mark.parametrize(("file", "groups", "least"), [("D31.arff", 31, 0.65), ("R15.arff", 15, 0.9)])
def test_dbscan_parts_groups_that_touch(file, groups, least, data):
    rows, truth = public(data, file)
    found = labels("dbscan", rows)
    assert abs(found.max() + 1 - groups) <= 2 and agreement(truth, found) >= least


@pytest.mark.parametrize(("groups", "width"), [(1, 2), (2, 4), (3, 30), (20, 5), (40, 10)])
def test_the_number_of_blobs_is_found_and_shown(groups, width):
    points, truth = datasets.make_blobs(2000, width, centers=groups, random_state=groups)
    for name, fit in EACH_WAY:
        outcome = run({"rows": as_table(points), "it": box(name, "rows", fit=fit)})
        assert outcome.box("it").summary().startswith(f"found {groups} cluster"), (name, fit)
        assert agreement(truth, outcome.column("it", "cluster")) > 0.95


def test_even_or_slanted_points_are_one_cluster_and_rounding_makes_none():
    draw = np.random.default_rng(0)
    for points in (draw.random((3000, 2)), draw.normal(size=(3000, 2)) @ [[1, 1], [0, 0.3]]):
        assert set(labels("stream_kmeans", as_table(points))) == {0}
    points, truth = three_blobs()
    assert agreement(truth, labels("stream_kmeans", as_table(points.round()))) > 0.99
    assert "use dbscan" in clustered("birch", as_table(draw.random((500, 2)))).box("it").notes["clusters"]


@pytest.mark.parametrize("name", TAKE_CLUSTERS)
def test_a_steady_stream_is_seldom_counted_and_a_small_new_group_at_once(name, monkeypatch):
    counts, groups_in = [], counting.groups_in
    monkeypatch.setattr(counting, "groups_in", lambda *given: counts.append(1) or groups_in(*given))
    points, _ = three_blobs(22_000)
    points[20_000::25] = np.random.default_rng(0).normal(10, 1, (80, 2))
    outcome = clustered(name, as_table(points), slide=500)
    ends = outcome.column("it.clusters", "window_end")
    assert (ends.count(20_000), ends.count(21_000)) == (3, 4) and len(counts) < len(set(ends)) / 3
    assert outcome["it"] == clustered(name, as_table(points), 777, slide=500)["it"]


@pytest.mark.parametrize(
    ("name", "using"),
    [("leader", {}), *((name, {"fit": fit, "clusters": it}) for name, fit in EACH_WAY for it in (3, "auto"))],
)
def test_a_stray_point_is_an_outlier_and_holds_no_cluster(name, using):
    points, truth = three_blobs()
    points[[0, 1500]] = (9999, 9999), (3, -1e9)
    outcome = clustered(name, as_table(points), **using)
    assert agreement(truth, outcome.column("it", "cluster")) > 0.99
    assert {1, 1501} <= set(outcome.column("it.outliers", "row"))


@pytest.mark.parametrize(("name", "using"), [*((name, {}) for name in ALL), ("clustream", {"clusters": 3})])
def test_a_column_that_counts_up_is_left_out_unless_it_is_named(name, using):
    points, _ = three_blobs(1200)
    rows = as_table(points).append_column("n", pa.array(np.arange(1200.0)))
    outcome = clustered(name, rows, **using)
    assert outcome.column("it", "cluster") == labels(name, as_table(points), **using).tolist()
    assert "identify rows: n." in outcome.box("it").notes["identifiers"]
    assert outcome.box("it").views()[0].columns == ("x1", "x2") and set(outcome.column("it.clusters", "n")) == {None}
    assert clustered(name, rows, columns=["x1", "n"], **using).box("it").views()[0].columns == ("x1", "n")


@pytest.mark.parametrize(
    ("name", "using"), [*((name, {}) for name in ALL), ("clustream", {"clusters": 3}), ("dbscan", {"radius": 0.8})]
)
def test_a_sorted_file_is_labelled_and_shown_whole(name, using):
    points, truth = three_blobs(6000)
    for order in (np.argsort(truth, kind="stable"), np.argsort(points[:, 0])):
        outcome = clustered(name, as_table(points[order]), **using)
        found = np.array(outcome.column("it", "cluster"))
        assert agreement(truth[order], found) > 0.98
        assert outcome.column("it.clusters", "weight") == np.bincount(found[found >= 0]).tolist()
        assert outcome.windows("it.clusters") == [(1, 6000, 6000)]
        assert set(outcome.box("it").views()[0].groups) >= {0, 1, 2}


@pytest.mark.parametrize("name", ["stream_kmeans", "dbscan", "leader"])
def test_the_view_follows_a_file_as_it_is_read_and_changes_no_output(name):
    points, truth = three_blobs(6000)
    rows = as_table(points[np.argsort(truth, kind="stable")]).append_column("n", pa.array(np.arange(6000)))
    flow, drawn = Live({"rows": rows, "it": box(name, "rows")}, batch_rows=1000), []
    while flow.engine.step() is not None:
        if not flow.batches["it"] and (views := flow.box("it").views()):
            assert views[0].columns == ("x1", "x2")
            drawn.append((len(views[0].points), len(views[0].centres)))
    flow.engine.close(Ending.DONE)
    assert drawn[0][0] == 1000 and {(2000, 2), (2000, 3)} <= set(drawn)
    assert flow.column("it", "cluster") == labels(name, rows).tolist()


def test_whole_leaders_are_a_given_radius_apart_and_cover_every_row():
    points, _ = three_blobs(500)
    outcome = clustered("leader", as_table(points), radius=1.5, fit="whole")
    leaders = as_points(outcome["it.clusters"])
    assert metrics.pairwise_distances(leaders)[np.triu_indices(len(leaders), 1)].min() >= 1.5
    assert np.linalg.norm(points - leaders[outcome.column("it", "cluster")], axis=1).max() < 1.5


def test_dbscan_with_a_radius_takes_all_of_a_narrow_file():
    points = np.random.default_rng(0).random((12_000, 2))
    found = labels("dbscan", as_table(points), radius=0.012)
    assert ((found < 0) == (DBSCAN(0.012, min_samples=10).fit_predict(points) < 0)).all()


def test_a_file_larger_than_its_sample_gives_the_same_for_any_batch_size(monkeypatch):
    monkeypatch.setattr("workbench.models.cluster.clusterer.Clusterer.sampled_rows", 400)
    monkeypatch.setattr("workbench.core.history.held_rows.BUDGET", 30_000)
    small, large = (clustered("birch", blobs().sort_by("blob"), rows) for rows in (170, 10_000))
    assert all(small[port] == large[port] for port in ("it", *(f"it.{port}" for port in PORTS)))
    assert agreement(small.column("it", "blob"), small.column("it", "cluster")) > 0.98


def test_groups_that_move_are_followed_unless_one_model_is_asked_for():
    rows = blobs(20_000, speed=0.02, dimensions=3)
    outcome = clustered("window_kmeans", rows)
    assert outcome["it"] == clustered("window_kmeans", rows, fit="stream")["it"] and "fit" in outcome.box("it").notes
    assert len(clustered("window_kmeans", rows, fit="whole").windows("it.clusters")) == 1


@pytest.mark.parametrize("most", [100_000, 700])
def test_the_clusters_of_a_file_are_scored_as_a_whole(most, monkeypatch):
    monkeypatch.setattr("workbench.models.cluster.scores.SCORED_ROWS", most)
    points, truth = three_blobs(3000)
    order = np.argsort(truth, kind="stable")
    labels = np.where(np.arange(3000) < 2500, truth[order], 0).astype(str)
    rows = as_table(points[order]).append_column("group", pa.array(labels))
    flow = {"rows": rows, "it": box("leader", "rows", radius=5.0), "score": box("evaluate", "it")}
    outcome = run(flow, batch_rows=130)
    (score,) = outcome["score"].to_pylist()
    expected = agreement(labels, outcome.column("it", "cluster"))
    assert score["adjusted_rand"] == pytest.approx(expected, abs=1e-9 if most > 3000 else 0.05)
    assert (score["window_start"], score["window_end"]) == (1, 3000) and outcome["score"] == run(flow)["score"]
    assert "over 3,000 rows" in outcome.box("score").summary()


def test_an_identifier_is_left_out_of_the_scores_too():
    rows = as_table(three_blobs(1200)[0])
    plain, numbered = (
        run({"rows": each, "it": box("birch", "rows"), "score": box("evaluate", "it")}).column("score", "silhouette")
        for each in (rows, rows.append_column("id", pa.array(np.arange(1200))))
    )
    assert numbered == pytest.approx(plain)


def test_an_endless_input_has_no_whole():
    (problem,) = problems({"rows": box("generate_blobs", rows=None), "it": box("birch", "rows", fit="whole")})
    assert "does not end" in problem


def test_a_horizon_that_is_set_during_the_run_is_followed_from_the_first_row():
    rows, edited = blobs(4000), box("clustream", "rows", horizon=2000)
    flow = Live({"rows": rows, "it": box("clustream", "rows")}, batch_rows=300)
    while "has read 900 rows" not in flow.box("it").summary():
        flow.steps(1)
    assert flow.box("it").is_whole and "it" in flow.edit(it=edited)
    while flow.engine.step() is not None:
        pass
    flow.engine.close(Ending.DONE)
    assert flow.column("it", "cluster") == labels("clustream", rows, horizon=2000).tolist()
