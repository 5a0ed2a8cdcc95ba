"""C4.5, Hoeffding trees and the forest."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river.tree import HoeffdingTreeClassifier
from scipy.stats import entropy, hypergeom
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from tests.harness import box, run
from tests.models.test_classify import accuracy, learn_then_classify
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Misfit
from workbench.models.classify import c45
from workbench.models.classify.hoeffding.nodes import CHILD, COLUMN, LEAF, NONE, RIVAL, SIBLING
from workbench.models.classify.hoeffding.splitting import luck_in_cell


def paths(tree):
    """The class at each leaf, by the tests on the way to it."""
    rows, tests = tree.rows.to_pylist(), {0: ()}
    for node in range(1, len(rows)):
        tests[node] = (*tests[tree.parents[node]], rows[node]["if"])
    return {" & ".join(tests[node]): it["class"] for node, it in enumerate(rows) if it["class"]}


def tree_of(rows, model="decision_tree", **using):
    return paths(run({"rows": rows, "m": box(model, "rows", **using)}).box("m").views()[0])


@pytest.mark.parametrize(
    ("file", "dry", "damp"),
    [("nominal", "= normal", "= high"), ("numeric", "≤ 75", "> 75")],
    ids=["nominal", "numeric"],
)
def test_c45_gives_the_textbook_trees(data, file, dry, damp):
    assert tree_of(box("read_file", path=str(data / "arff" / f"weather.{file}.arff"))) == {
        "outlook = overcast": "yes",
        f"outlook = sunny & humidity {dry}": "yes",
        f"outlook = sunny & humidity {damp}": "no",
        "outlook = rainy & windy = FALSE": "yes",
        "outlook = rainy & windy = TRUE": "no",
    }


@pytest.mark.parametrize("file", ["iris.csv", "processed.cleveland.data"])
def test_c45_is_within_three_points_of_scikit_learns_tree_or_better(data, file):
    rows = run({"rows": box("read_file", path=str(data / file))})["rows"]
    frame = rows.to_pandas()
    x, y, ours, theirs = frame.iloc[:, :-1], frame.iloc[:, -1].astype(str), [], []
    for train, test in RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=0).split(x, y):
        ours.append(accuracy(learn_then_classify(rows.take(train), rows.take(test), "decision_tree")))
        peer = DecisionTreeClassifier(random_state=0).fit(x.iloc[train], y.iloc[train])
        theirs.append(peer.score(x.iloc[test], y.iloc[test]))
    assert np.mean(ours) > np.mean(theirs) - 0.03


def gain_and_ratio(x, labels, is_number, least):
    """Of a column's best split, by trying them all."""
    known = ~np.isnan(x)

    def gain(groups):
        left = sum(it.sum() * entropy(np.bincount(labels[it]), base=2) for it in groups)
        return (known.sum() * entropy(np.bincount(labels[known]), base=2) - left) / len(x)

    values = np.unique(x[known])
    if is_number:
        side = max(least, min(25, 0.1 * known.sum() / (labels.max() + 1)))
        splits = [(x <= cut, x > cut) for cut in values if min((x <= cut).sum(), (x > cut).sum()) >= side]
    else:
        splits = [[x == value for value in values]] * int(sum((x == value).sum() >= least for value in values) > 1)
    if not splits:
        return None
    best = max(splits, key=lambda groups: round(gain(groups), 9))
    net = gain(best) - np.log2(len(splits)) / len(x)
    sizes = [*(it.sum() for it in best), (~known).sum()]
    return None if is_number and net <= 1e-6 else (net, net / entropy(sizes, base=2))


@given(st.integers(0, 10**6), st.integers(6, 90), st.integers(2, 40), st.integers(1, 4))
def test_c45_chooses_the_split_that_brute_force_does(seed, rows, values, least):
    load_kernels(c45.__name__)
    draw = np.random.default_rng(seed)
    labels = draw.integers(0, 3, rows).astype(np.int32)
    table = (labels * draw.integers(0, values, (4, 1)) + draw.integers(0, values, (4, rows))) * 1.0
    table[3] %= 4
    table[draw.random(table.shape) < 0.1] = np.nan
    orders, classes = np.argsort(table, kind="stable").astype(np.int32), np.bincount(labels) * 1.0
    column, _ = c45.choose(table, 3, orders, labels, np.ones(rows), classes, float(least))
    found = {at: it for at, x in enumerate(table) if (it := gain_and_ratio(x, labels, at < 3, least))}
    mean = np.mean([gain for gain, _ in found.values()] or 0)
    ratios = {at: ratio for at, (gain, ratio) in found.items() if gain >= mean - 1e-3}
    assert ratios.get(column, 0) == pytest.approx(max(ratios.values(), default=0), abs=1e-5)


def test_pruning_removes_what_only_fits_noise():
    draw = np.random.default_rng(0)
    columns = {f"c{at}": draw.integers(0, 3, 2000).astype(str) for at in range(6)}
    rows = pa.table(columns | {"y": ((columns["c0"] == "0") ^ (draw.random(2000) < 0.1)).astype(str)})
    assert tree_of(rows) == {"c0 = 0": "True", "c0 = 1": "False", "c0 = 2": "False"}
    assert len(tree_of(rows, confidence=None)) > 20


def test_a_row_without_the_value_goes_down_every_branch_in_part():
    train = pa.table({"x": ["a"] * 30 + ["b"] * 10, "y": ["p"] * 30 + ["q"] * 10})
    found = learn_then_classify(train, pa.table({"x": ["b", None, "new"]}), "decision_tree")
    assert (found["prediction"].to_pylist(), found["confidence"].to_pylist()) == (["q", "p", "p"], [1, 0.75, 0.75])


def test_the_tree_is_of_the_window_at_the_last_slide():
    x = np.arange(1000) % 2
    rows = pa.table({"x": x * 1.0, "y": np.where(np.arange(1000) < 500, x, 1 - x).astype(str)})
    found = run({"rows": rows, "m": box("decision_tree", "rows", window=100, slide=100)})["m"]
    assert [accuracy(found[at : at + 100]) for at in (400, 500, 600)] == [1, 0, 1]


def test_a_hoeffding_tree_is_as_good_as_rivers_on_the_same_rows():
    outcome = run({"rows": box("generate_agrawal", rows=8000, drift=None), "m": box("hoeffding_tree", "rows")})
    nominal = [column.name for column in outcome["rows"].schema if column.type == pa.string()]
    peer, right = HoeffdingTreeClassifier(nominal_attributes=nominal), 0
    for row in outcome["rows"].to_pylist():
        label = row.pop("class")
        right += peer.predict_one(row) == label
        peer.learn_one(row, label)
    assert accuracy(outcome["m"]) > right / 8000 - 0.01


def test_a_hoeffding_tree_does_not_split_on_noise_before_a_tie_and_stops_at_max_leaves():
    draw = np.random.default_rng(0)
    noise = pa.table({"a": draw.random(3000), "b": draw.random(3000), "y": draw.integers(0, 2, 3000).astype(str)})
    assert len(tree_of(noise, "hoeffding_tree")) == 1
    tree = box("hoeffding_tree", "rows", max_leaves=6)
    it = run({"rows": box("generate_sea", rows=50_000), "m": tree}).box("m")
    assert len(paths(it.views()[0])) == 6 and "max_leaves" in it.notes["full"]


def test_the_adaptive_tree_and_the_forest_recover_from_a_reversal_long_before_the_plain_tree():
    x = np.random.default_rng(0).random((4, 33_000))
    label = (x[0] > 0.5) ^ (x[3] < 0.05) ^ (np.arange(33_000) >= 30_000)
    rows = pa.table({"a": x[0], "b": x[1], "c": x[2], "y": label.astype(str)})
    models = {"plain": box("hoeffding_tree", "rows"), "adaptive": box("hoeffding_tree", "rows", adaptive=True)}
    outcome = run({"rows": rows, "forest": box("adaptive_forest", "rows")} | models)
    plain, adaptive, forest = (accuracy(outcome[name][31_000:]) for name in (*models, "forest"))
    assert plain < 0.7 and min(adaptive, forest) > 0.88
    assert min(outcome.box("forest").views()[0].table()["times replaced"].to_pylist()) >= 1


def test_electricity_is_predicted_about_as_well_as_by_moa(data):
    prices = box("read_file", path=str(data / "electricity.arff"))
    outcome = run({"rows": prices, "tree": box("hoeffding_tree", "rows"), "forest": box("adaptive_forest", "rows")})
    assert accuracy(outcome["tree"]) >= 0.785 and accuracy(outcome["forest"]) >= 0.885


def test_a_leaf_keeps_the_class_that_it_inherited_but_has_not_seen_since():
    x = np.random.default_rng(0).normal(np.repeat([0, 6], [3000, 7000]))
    train = pa.table({"x": x, "y": ["a"] * 3000 + ["b"] * 7000})
    found = learn_then_classify(train, pa.table({"x": [-1.0, 0, 1, 6]}), "hoeffding_tree")
    assert found["prediction"].to_pylist() == ["a", "a", "a", "b"]


@pytest.mark.parametrize(
    ("node", "link", "value"),
    [(0, CHILD, 0), (0, CHILD, NONE), (0, COLUMN, 3), (0, RIVAL, 1), (-1, SIBLING, 1), (-1, LEAF, 0), (-1, COLUMN, 0)],
)
def test_stored_links_that_are_no_tree_are_refused(node, link, value):
    it = run({"rows": box("generate_sea", rows=20_000), "m": box("hoeffding_tree", "rows")}).box("m")
    (model := it.learner.saved()).unpacked(it.encoder)
    model.links[node, link] = value
    with pytest.raises(Misfit, match="links"):
        model.unpacked(it.encoder)


def test_a_forests_leaves_take_room_only_for_the_classes_that_they_have_met():
    def bytes_with(classes):
        draw = np.random.default_rng(0)
        label = np.append(np.arange(2, classes), draw.integers(0, 2, 3000))  # all but two come once, at the start
        points = draw.normal(size=(len(label), 8)) + (label[:, None] == 1)
        rows = pa.table({f"x{at}": it for at, it in enumerate(points.T)} | {"class": label.astype(str)})
        forest = run({"rows": rows, "m": box("adaptive_forest", "rows", members=2)}).box("m").learner
        return forest.nbytes / sum(len(tree.pool.trees.leaves.marks) for tree in forest.trees.gathered())

    a_tally = 8 * 8 * 10
    assert bytes_with(30) < bytes_with(2) + 28 * a_tally / 3


def test_a_tree_splits_on_a_telling_column_though_its_categories_and_the_classes_are_many():
    draw = np.random.default_rng(0)
    shop = draw.integers(0, 150, 6000)
    side = draw.integers(0, 2, len(shop))
    supplier = draw.integers(0, 150, (150, 2))[shop, side]  # neither column tells it alone
    rows = pa.table({"shop": shop.astype(str), "side": side.astype(str), "y": supplier.astype(str)})
    outcome = run({"rows": rows, "m": box("hoeffding_tree", "rows")})
    assert outcome.box("m").views()[0].rows["if"][1].as_py().startswith("shop")
    assert accuracy(outcome["m"][3000:]) > 0.95


def test_a_tree_does_not_split_on_many_categories_that_tell_nothing_of_many_classes():
    draw = np.random.default_rng(0)
    till, label = draw.integers(0, [[200], [60]], (2, 8000)).astype(str)
    assert len(tree_of(pa.table({"till": till, "x": draw.random(8000), "y": label}), "hoeffding_tree")) == 1


@pytest.mark.parametrize(("rows", "most"), [(200, 3), (200, 30), (1000, 100), (1000, 900)])
def test_the_gain_by_chance_in_a_cell_is_close_to_that_of_the_hypergeometric_distribution(rows, most):
    for of_category, of_class in np.random.default_rng(0).integers(1, most + 1, (20, 2)).tolist():
        x = np.arange(1, min(of_category, of_class) + 1)
        exact = hypergeom.pmf(x, rows, of_category, of_class) @ (x * np.log(x * rows / (of_category * of_class)))
        assert luck_in_cell(of_category, of_class, rows) == pytest.approx(exact, rel=0.06)
