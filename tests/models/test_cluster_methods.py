"""Each clustering method against brute force or scikit-learn."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn import cluster, datasets, metrics, neighbors

from tests.core.engine.test_edits import Live
from tests.harness import box, run, running, timed
from tests.models.test_cluster_family import as_points, as_table, blobs, clustered, labels, phases
from workbench.core.base.errors import RunError
from workbench.core.base.state import Misfit
from workbench.core.base.state_tree import restore, snapshot
from workbench.core.box.box import Ending
from workbench.core.rows.batch import numbered
from workbench.models.cluster.methods import kmeans
from workbench.models.cluster.methods.cf_tree import CFTree
from workbench.models.cluster.methods.dbscan import Dbscan
from workbench.models.cluster.methods.features import Features
from workbench.models.cluster.methods.microclusters import Microclusters
from workbench.models.cluster.methods.snapshots import PER_ORDER, Moment, Snapshots

seeds = st.integers(0, 2**32)


def total(features):
    return np.concatenate(features.grouped(np.zeros(len(features.weights), np.int64), 1), axis=None)


def moments(points):
    return np.concatenate(([len(points)], points.mean(axis=0), len(points) * points.var(axis=0)))


@given(seeds, st.integers(1, 40), st.integers(1, 40))
def test_features_add_and_subtract_far_from_zero(seed, earlier, later):
    points = 1e6 + np.random.default_rng(seed).normal(size=(earlier + later, 3))
    whole, part = (Features.of(each).grouped(np.zeros(len(each), np.int64), 1) for each in (points, points[:earlier]))
    assert total(whole) == pytest.approx(moments(points), rel=0, abs=1e-6)
    assert total(whole.without(part)) == pytest.approx(moments(points[earlier:]), rel=0, abs=1e-5)


def check_equals_scikit_learn(points, found, radius, min_points, among=slice(None)):
    """A border point may be in the cluster of any core point within its reach."""
    theirs = cluster.DBSCAN(eps=radius, min_samples=min_points, algorithm="kd_tree").fit(points)
    is_core = np.isin(np.arange(len(points)), theirs.core_sample_indices_)
    near = neighbors.KDTree(points).query_radius(points[among], radius)
    pairs = set(zip(found[is_core[among]], theirs.labels_[among][is_core[among]], strict=True))
    names = dict(pairs) | {-1: -1}
    assert len(pairs) + 1 == len(names) == len(set(names.values()))
    for ours, others in zip(found, near, strict=True):
        allowed = set(theirs.labels_[others[is_core[others]]]) or {-1}
        assert names[ours] in allowed if ours in names else allowed - set(names.values())


@given(seeds, st.integers(1, 300), st.integers(1, 4), st.integers(1, 8), st.sampled_from([1.0, 1.5, 2.0, 3.0]))
def test_dbscan_equals_scikit_learns_among_ties_and_repeats(seed, rows, width, min_points, radius):
    points = np.random.default_rng(seed).integers(0, 1 + 3 * rows ** (1 / width), (rows, width)).astype(float)
    found = Dbscan(min_points, radius, scaled=False).learn(points)
    check_equals_scikit_learn(points, found.members, radius, min_points)
    assert found.assign(points)[0].tolist() == found.holders(points).tolist() == found.members.tolist()


def check_each_window(rows, radius, min_points, window, slide):
    outcome = clustered("dbscan", rows, radius=radius, min_points=min_points, window=window, slide=slide)
    points, found, table = as_points(rows), np.array(outcome.column("it", "cluster")), outcome["it.clusters"]
    done = 0
    for start, end, _ in outcome.windows("it.clusters"):
        check_equals_scikit_learn(points[start - 1 : end], found[done:end], radius, min_points, slice(done - end, None))
        theirs = cluster.DBSCAN(eps=radius, min_samples=min_points).fit_predict(points[start - 1 : end])
        weights = table.filter(pa.compute.field("window_end") == end)["weight"].to_numpy()
        assert (len(weights), weights.sum()) == (theirs.max() + 1, (theirs >= 0).sum())
        done = end
    assert done == len(rows) and outcome.column("it.outliers", "row") == (1 + np.flatnonzero(found < 0)).tolist()


def test_dbscan_equals_scikit_learns_on_each_sliding_window():
    check_each_window(blobs(2300, speed=0.1, spread=0.05), 0.03, 6, window=900, slide=400)


def test_dbscan_equals_scikit_learns_on_each_window_of_the_chameleon_shapes(data):
    rows = run({"file": box("read_file", path=str(data / "cluto-t4-8k.arff"))})["file"]
    check_each_window(as_table(np.column_stack(rows.columns[:2])), 10, 12, window=5000, slide=2000)


@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(600)])
def test_a_chain_of_dense_groups_is_one_dbscan_cluster(order):
    points = as_points(phases(*[[(link, 0)] for link in range(60)], rows=10, spread=0.05))[order]
    assert set(labels("dbscan", as_table(points), radius=1.2, min_points=5)) == {0}


def test_a_chain_that_grows_over_many_slides_keeps_its_number():
    rows = phases(*[[(link, 0)] for link in range(60)], rows=10, spread=0.05)
    assert set(labels("dbscan", rows, radius=1.2, min_points=5, window=200, slide=100)) == {0}


def test_dbscan_derives_a_radius_that_finds_shapes_despite_a_wild_value_and_shows_it():
    points, truth = datasets.make_moons(2000, noise=0.06, random_state=0)
    points[5, 0] = 1e9
    outcome = clustered("dbscan", as_table(points), window=2000, slide=2000)
    found = outcome.column("it", "cluster")
    assert metrics.adjusted_rand_score(truth, found) > 0.99 and found[5] == -1
    shown = float(outcome.box("it").summary().split("radius ")[1].split()[0])
    assert labels("dbscan", as_table(points), radius=shown, scale=True, slide=2000).tolist() == found


@pytest.mark.parametrize("most", [1000, 12])
def test_leader_equals_the_lectures_algorithm(most):
    points = np.random.default_rng(0).integers(0, 12, (700, 2)).astype(float)
    outcome = clustered("leader", as_table(points), radius=2, max_clusters=most, slide=100)
    found = outcome.column("it", "cluster")
    leaders, founders = {}, []  # the one that has waited longest for a row is first
    for row, point in enumerate(points, 1):
        distances = {number: np.hypot(*(leader - point)) for number, leader in leaders.items()}
        allowed = {number for number, each in distances.items() if each == min(distances.values()) and each < 2}
        if not allowed:
            allowed, leaders[len(founders)] = {len(founders)}, point
            founders.append(row)
        assert found[row - 1] in allowed
        leaders[found[row - 1]] = leaders.pop(found[row - 1])
        leaders = dict(list(leaders.items())[-most:])
    assert outcome.column("it.outliers", "row") == founders
    last = outcome["it.clusters"][-len(leaders) :]
    assert as_points(last).tolist() == [leaders[number].tolist() for number in sorted(leaders)]
    kinds = outcome.column("it.events", "event")
    assert kinds.count("birth") - kinds.count("death") == len(leaders)
    assert ("full" in outcome.box("it").notes) == ("death" in kinds) == (most == 12)


def test_with_a_radius_leader_holds_no_row_back():
    rows = pa.table({"x": [None, 1.0, 5.0, 1.5] * 100})
    flow = Live({"rows": rows, "it": box("leader", "rows", radius=2)}, batch_rows=4)
    while not flow.batches["it"]:
        flow.steps(1)
    assert flow.column("it", "cluster") == [None, 0, 1, 0]
    flow.engine.close(Ending.STOPPED)


def check_node(tree, node, branching):
    """Returns its depth."""
    nodes, depths = tree.nodes, set()
    assert (2 if node != tree.root else 1) <= nodes.sizes[node] <= branching
    for entry in range(node * nodes.stride, node * nodes.stride + nodes.sizes[node]):
        if (below := nodes.below[entry]) < 0:
            depths.add(0)
        else:
            children = nodes.entries.take(below * nodes.stride + np.arange(nodes.sizes[below]))
            assert np.allclose(total(nodes.entries.take([entry])), total(children))
            depths.add(check_node(tree, below, branching))
    (depth,) = depths
    return depth + 1


@given(seeds, st.integers(3, 12), st.integers(10, 60), st.sampled_from([0.0, 0.3]), st.booleans())
def test_a_cf_tree_stays_balanced_and_bounded_and_loses_no_point(seed, branching, most, radius, is_sorted):
    points = np.random.default_rng(seed).normal(size=(300, 2))
    points = np.sort(points, axis=0) ** 3 if is_sorted else points
    earlier, tree = (CFTree(2, branching, most, radius) for _ in range(2))
    earlier.insert(Features.of(points[: seed % 300]), np.ones(2))
    restore(tree, snapshot(earlier))
    tree.insert(Features.of(points[seed % 300 :]), np.ones(2))
    leaves, depth = tree.microclusters(), check_node(tree, tree.root, branching)
    assert len(leaves.weights) <= min(most, branching**depth) and tree.nodes.tally[1] <= len(tree.nodes.sizes)
    assert np.allclose(total(leaves), moments(points))
    assert (leaves.squares.sum(axis=1) / leaves.weights <= tree.radius**2 + 1e-12).all()
    assert (tree.rebuilds > 0) == (tree.radius > radius)


def test_a_restored_cf_tree_whose_nodes_form_a_cycle_is_refused():
    tree = CFTree(1, 3, 100, 0.0)
    tree.insert(Features.of(np.arange(40.0)[:, None]), np.ones(1))
    below, stride = tree.nodes.below, tree.nodes.stride
    top = tree.root * stride
    lower = below[top] * stride
    below[top], below[lower] = below[lower], below[top]
    with pytest.raises(Misfit, match="below"):
        restore(CFTree(1, 3, 100, 0.0), snapshot(tree))


def test_within_one_leaf_birch_has_scikit_learns_microclusters():
    points = as_points(blobs(1000, spread=0.06))
    theirs = cluster.Birch(threshold=0.07, branching_factor=200, n_clusters=None).fit(points).subcluster_centers_
    outcome = clustered("birch", as_table(points), radius=0.07, branching=200, half_life=None)
    assert len(theirs) > 15 and outcome.box("it").views()[0].microclusters == pytest.approx(theirs)
    assert f"{len(theirs)} microclusters within radius 0.07, after 0 rebuilds" in outcome.box("it").summary()


def test_birch_recovers_its_detail_when_wide_points_give_way_to_narrow_groups():
    wide, narrow = phases([(0, 0)], rows=1000, spread=100), phases([(0, 0), (3, 0)], rows=19_000)
    found = labels("birch", pa.concat_tables([wide, narrow]), clusters=2, half_life=100, slide=200, scale=False)[-200:]
    assert {found[0], found[1]} == {0, 1} and (found[2:] == found[:-2]).all()


def clustream_by_the_paper(groups, rows, patience):
    """Each microcluster is the list of its rows, whose last column is the time."""
    for row in rows:
        means = np.array([np.mean(group, axis=0)[:-1] for group in groups])
        between = np.linalg.norm(means[:, None] - means, axis=2)
        np.fill_diagonal(between, np.inf)
        distances = np.linalg.norm(means - row[:-1], axis=1)
        group = groups[nearest := distances.argmin()]
        boundary = 2 * np.sqrt(np.var(group, axis=0)[:-1].sum()) if len(group) > 1 else between[nearest].min()
        if distances[nearest] <= boundary:
            group.append(row)
            continue
        stamps = [(np.mean(group, axis=0) + 2 * np.std(group, axis=0))[-1] for group in groups]
        if min(stamps) <= row[-1] - patience:
            del groups[np.argmin(stamps)]
        else:
            one, other = sorted(np.unravel_index(between.argmin(), between.shape))
            groups[one] += groups.pop(other)
        groups.append([row])
    return groups


@pytest.mark.parametrize("patience", [np.inf, 30.0])
def test_microclusters_equal_those_of_the_papers_algorithm(patience):
    rows = np.column_stack((np.random.default_rng(0).standard_t(3, (400, 2)), np.arange(400.0)))
    micro = Microclusters(12, 2)
    for part in (rows[:12], rows[12:100], rows[100:]):
        micro.insert(Features.of(part), np.ones(2), patience)
    expected = clustream_by_the_paper([[row] for row in rows[:12]], rows[12:], patience)
    found = sorted(np.column_stack(micro.features).tolist(), key=lambda line: line[1])
    assert np.allclose(found, sorted((moments(np.array(group)) for group in expected), key=lambda line: line[1]))
    assert (micro.features.weights.sum() < 400) == (patience == 30)


def test_snapshots_grow_with_the_logarithm_of_time_and_one_is_near_any_horizon():
    snapshots = Snapshots(2, 1, 10**9)
    for now in range(1, 3001):
        snapshots.take(Features.of(np.array([[now], [-now]], float)), Moment(now, 0, 0))
        if now % 97 == 0 or now == 2048:
            ages, horizons = np.sort([now - then.records for then in snapshots.moments] + [now]), np.arange(now + 1)
            assert (ages[np.searchsorted(ages, horizons)] <= horizons * (1 + 1 / 7)).all()
            assert snapshots.disk_bytes <= 48 * PER_ORDER * np.log2(now)
    assert all(snapshots.read(then).means.ravel().tolist() == [then[0], -then[0]] for then in snapshots.moments)
    snapshots.close()


@pytest.mark.parametrize("horizon", [1, 250, 3000])
def test_a_horizon_has_exactly_its_rows_however_microclusters_have_merged(horizon):
    rows = blobs(6000, speed=0.3)
    outcome = clustered("clustream", rows, clusters=1, horizon=horizon, slide=100, microclusters=10)
    for report in outcome["it.clusters"].to_pylist():
        covered = as_points(rows[report["window_start"] - 1 : report["window_end"]])
        assert [report[name] for name in ("weight", "x1", "x2")] == pytest.approx(moments(covered)[:3])
        assert min(horizon, report["window_end"]) <= len(covered) <= 200 + horizon * (1 + 1 / 7)


def test_a_horizon_may_be_a_duration():
    rows = timed(2 * np.arange(2000), x1=np.arange(2000.0))
    last = clustered("clustream", rows, clusters=1, horizon="10 min", slide=100)["it.clusters"].to_pylist()[-1]
    assert (last["window_start"], last["weight"], last["x1"]) == (1701, 300, pytest.approx(1849.5))


def centres_shown(it):
    return next(view.rows for view in it.views() if view.title == "Centres")


def test_horizon_and_clusters_change_at_once_while_it_runs_and_the_past_is_still_there():
    then, now = [(0, 0), (10, 0)], [(0, 10), (10, 10)]
    rows = phases(then, now, now, rows=3000)
    flow = Live(
        {"rows": rows, "it": box("clustream", "rows", clusters=2, horizon=1000)} | {"s": box("sink", "it.clusters")},
        batch_rows=500,
    )
    flow.until_reports("it.clusters", 6)
    before = centres_shown(flow.box("it"))
    assert sorted(as_points(before).round().tolist()) == [list(each) for each in now]

    assert "it" in flow.edit(it=box("clustream", "rows", clusters=4, horizon=None))
    after = centres_shown(flow.box("it"))
    assert after["weight"].to_pylist() == [1500] * 4 and as_points(after)[:2] == pytest.approx(
        as_points(before), abs=0.05
    )
    assert sorted(as_points(after)[2:].round().tolist()) == [list(each) for each in then]
    flow.until_reports("it.clusters", 7)
    assert flow["it.clusters"][-4:]["window_start"].to_pylist() == [1] * 4
    flow.engine.close(Ending.STOPPED)


def copied(tree):
    """A snapshot that shares no array with its box."""
    if isinstance(tree, dict):
        return {key: copied(value) for key, value in tree.items()}
    return list(map(copied, tree)) if isinstance(tree, list) else tree.copy() if isinstance(tree, np.ndarray) else tree


def test_a_resume_keeps_the_microclusters_that_a_live_edit_of_clusters_left_as_they_were():
    rows, edited = blobs(3000), box("clustream", "rows", clusters=60, slide=100)
    flow = Live({"rows": rows, "it": box("clustream", "rows", clusters=2, slide=100)}, batch_rows=300)
    while flow.box("it").windows.seen < 600:
        flow.steps(1)
    assert "it" in flow.edit(it=edited)
    later = numbered(rows[-250:].combine_chunks().to_batches()[0], 3000)
    with running({"rows": rows, "it": edited}) as resumed:
        boxes = flow.box("it"), resumed.box("it")
        restore(boxes[1], copied(snapshot(boxes[0])))
        one, other = (each.process({"rows": later})["rows"].rows for each in boxes)
        assert len(one) == 250 and one == other and boxes[0].summary() == boxes[1].summary()
    flow.engine.close(Ending.STOPPED)


def test_a_full_disk_is_reported_in_plain_words(monkeypatch):
    if not (full := Path("/dev/full")).exists():
        pytest.skip("this system has no device that is always full")
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: full.open("r+b", buffering=0))
    with pytest.raises(RunError, match=r"cannot write a snapshot in .*: No space left on device; free some space"):
        clustered("clustream", blobs(), clusters=5, fit="stream")


@pytest.mark.parametrize("seed", range(3))
def test_a_median_is_as_good_as_a_general_optimizers(seed):
    draw = np.random.default_rng(seed)
    points, weights = draw.standard_cauchy((40, 3)), draw.lognormal(0, seed, 40)

    def cost(centre):
        return weights @ np.linalg.norm(points - centre, axis=1)

    (found,) = kmeans.CentreSearch(seed, by_medians=True).follow(Features.of(points, weights), np.ones(3), 1)
    assert cost(found) <= 1.005 * optimize.minimize(cost, points.mean(axis=0), method="Powell").fun


def test_outliers_drag_a_mean_but_not_a_median():
    points = as_points(phases([(0, 0), (10, 0)], rows=4000))
    points[::50, 1] = 40
    median, mean = (
        as_points(clustered(name, as_table(points), clusters=2, scale=False)["it.clusters"][-2:])
        for name in ("k_median", "stream_kmeans")
    )
    assert np.abs(np.sort(median, axis=0) - [(0, 0), (10, 0)]).max() < 0.2 < np.abs(mean[:, 1]).max()


def test_a_hierarchy_over_streams_that_each_lack_a_group_is_nearly_as_good_as_one_pass_over_all():
    rows = blobs(9500)
    streams = {
        f"s{at}": rows.take(np.arange(at, len(rows), 3)).filter(pa.compute.field("blob") != f"blob{at}")
        for at in (1, 2, 3)
    }
    leaves = {f"leaf {name}": box("k_median_leaf", name, slide=300 * at) for at, name in enumerate(streams, 1)}
    root = {"all": box("union", list(leaves)), "it": box("k_median", "all", slide=40, half_life=None)}
    outcome = run(streams | leaves | root | {"reader": box("sink", "it.clusters")})
    points, table = as_points(pa.concat_tables(streams.values())), outcome["it.clusters"][-5:]
    assert table.column_names == ["cluster", "weight", "x1", "x2", "window_start", "window_end"]
    assert sum(table["weight"].to_pylist()) == len(points)
    ours, best = (
        metrics.pairwise_distances_argmin_min(points, centres)[1].sum()
        for centres in (as_points(table), cluster.KMeans(5, n_init=3, random_state=0).fit(points).cluster_centers_)
    )
    assert ours < 1.1 * best
    for name, stream in streams.items():
        windows = outcome.windows(f"leaf {name}")
        assert len(outcome[f"leaf {name}"]) == 100 * len(windows) and sum(each[2] for each in windows) == len(stream)
        assert [start for start, _, _ in windows[1:]] == [end + 1 for _, end, _ in windows[:-1]]


def test_with_a_slide_of_time_a_leaf_reduces_a_burst_to_as_few_medians_as_a_lull():
    sizes = [50, 2000, 50]
    rows = timed(np.repeat([0, 60, 120], sizes), x=np.random.default_rng(0).random(sum(sizes)))
    medians = run({"rows": rows, "it": box("k_median_leaf", "rows", clusters=2, slide="1 min")})["it"]
    assert np.reshape(medians["stands_for"], (3, 4)).sum(axis=1).tolist() == sizes


def test_a_weight_that_is_not_positive_is_refused():
    with pytest.raises(RunError, match="stands_for must be above 0, but is -2 in row 2"):
        clustered("k_median", pa.table({"stands_for": [1.0, -2.0], "x": [0.0, 1.0]}))
