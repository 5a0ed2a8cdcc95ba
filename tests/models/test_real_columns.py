"""Classifiers on columns as they come: mostly zero, long-tailed, many-valued, wild or free text."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score

from tests.harness import box, run
from tests.models.test_classify import accuracy, learn_then_classify, predict
from workbench.models.classify.hoeffding import pool

FOUR = ["naive_bayes", "bagging", "hoeffding_tree", "adaptive_forest"]


def bin_of(x):
    fraction, exponent = math.frexp(x)
    return exponent, math.trunc(16 * fraction), 16 * fraction % 1 > 0


def by_counting(window, row):
    """Each class's probability with every column in bins, and nothing incremental."""
    odds = dict(Counter(other["class"] for other in window))
    for column in row.keys() - {"class"} if None not in row.values() else {"zeros"}:
        known = [other for other in window if other[column] is not None]
        alike = [other["class"] for other in known if bin_of(other[column]) == bin_of(row[column])]
        for label in odds if alike else ():
            own = sum(other["class"] == label for other in known)
            odds[label] *= (alike.count(label) + len(alike) / len(known)) / (own + 1)
    return {label: each / sum(odds.values()) for label, each in odds.items()}


@pytest.mark.parametrize(("window", "slide"), [(None, 1), (60, 1), (60, 25)])
def test_bayes_in_bins_equals_counting_each_window_afresh(window, slide):
    draw = np.random.default_rng(0)
    label = draw.integers(0, 3, 400)
    zeros = np.where(draw.random(400) < 0.75, 0.0, draw.lognormal(label, 2) * draw.choice([-1, 1], 400))
    counts = pa.array(draw.poisson(1 + label).astype(float), mask=draw.random(400) < 0.1)
    rows = pa.table({"zeros": zeros, "counts": counts, "class": label.astype(str)})
    found, listed = predict(rows, window=window, slide=slide, screen=False).to_pylist(), rows.to_pylist()
    for at in range(50, 400):
        stop = at - at % slide
        expected = by_counting(listed[max(0, stop - window) if window else 0 : stop], listed[at])
        assert found[at]["confidence"] == pytest.approx(max(expected.values())), at


@pytest.mark.parametrize("model", ["naive_bayes", "hoeffding_tree"])
def test_hundreds_of_binned_columns_and_many_classes_leave_no_likelihood_out_of_range(model):
    """A class's shares multiply to far less than a float can hold. The tree is kept to one leaf."""
    draw = np.random.default_rng(0)
    label = np.arange(400) % 11
    counts = np.where(draw.random((400, 600)) < 0.02, label[:, None], draw.integers(0, 11, (400, 600)))
    rows = pa.table({f"x{at}": 1.0 * it for at, it in enumerate(counts.T)} | {"class": label.astype(str)})
    using = {"grace": 1000} if model == "hoeffding_tree" else {}
    found = predict(rows, model, screen=False, rank_certain=False, **using).to_pylist()
    for at in range(380, 400):
        is_alike, is_own = counts[:at] == counts[at], label[:at] == np.arange(11)[:, None]
        usual, sizes = is_alike.mean(axis=0), is_own.sum(axis=1)
        logs = np.log(sizes) + np.log((1.0 * is_own @ is_alike + usual) / (sizes[:, None] + 1)).sum(axis=1)
        assert logs.max() < np.log(1e-308) and found[at]["prediction"] == str(logs.argmax())
        assert found[at]["confidence"] == pytest.approx(1 / np.exp(logs - logs.max()).sum())


def test_bayes_bins_only_the_columns_that_bins_suit_and_says_which():
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 4000)
    columns = {
        "bell": draw.normal(label),
        "humps": 50 + draw.normal(np.where(label, draw.choice([-20, 20], 4000), draw.choice([-25, 0, 25], 4000))),
        "tail": draw.lognormal(2 * label, 2),
        "flag": (draw.random(4000) < 0.1 + 0.1 * label) * 1.0,
    }
    outcome = run({"rows": pa.table(columns | {"class": label.astype(str)}), "it": box("naive_bayes", "rows")})
    assert outcome.box("it").notes["bins"] == "Counted in bins, not being Gaussian: humps, tail, flag."


@pytest.mark.parametrize("model", FOUR)
def test_a_rare_class_with_constant_columns_does_not_take_the_common_ones_rows(model):
    draw = np.random.default_rng(0)
    label = draw.choice(3, 3000, p=[0.6, 0.39, 0.01])
    columns = {f"seldom {at}": (draw.random(3000) < 0.03) * (label < 2) * 1.0 for at in range(12)}
    columns["bytes"] = np.where(label == 1, 0.0, draw.lognormal(6, 2, 3000).round())
    assert accuracy(predict(pa.table(columns | {"class": label.astype(str)}), model)[500:]) > 0.98


def shops(rows, seed=0, share=0.5):
    draw, label_of = np.random.default_rng(seed), np.random.default_rng(9).random(1000) < share
    shop = draw.integers(0, 1000, rows)
    return pa.table({"shop": shop.astype(str), "x": draw.normal(size=rows), "class": label_of[shop].astype(str)})


@pytest.mark.parametrize("model", ["naive_bayes", "hoeffding_tree", "adaptive_forest"])
def test_no_category_is_ignored_for_coming_late(model):
    assert accuracy(predict(shops(20_000), model)) > 0.95


def test_late_categories_can_lean_to_a_rare_class_and_the_tree_shows_it():
    rows, draw = shops(30_000, share=0.1), np.random.default_rng(1)
    is_risky = np.asarray(rows["class"]) == "True"
    rows = rows.set_column(2, "class", [np.where(draw.random(len(rows)) < 0.01 + 0.3 * is_risky, "fraud", "fine")])
    outcome = run({"rows": rows, "it": box("hoeffding_tree", "rows", positive="fraud", false_alarms=0.15)})
    is_flagged = np.asarray(outcome["it"]["prediction"]) == "fraud"
    assert is_flagged[-5000:][is_risky[-5000:]].mean() > 0.85
    assert "(others, leaning to fraud)" in repr(outcome.box("it").views())


@pytest.mark.parametrize(
    ("model", "at"), [*((model, 60) for model in (*FOUR, "knn")), ("hoeffding_tree", 1), ("adaptive_forest", 1)]
)
def test_one_wild_value_spoils_no_scale(model, at):
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 1500)
    pressure = draw.normal(1013 + 3 * label)
    pressure[at] = -1e9
    rows = pa.table({"pressure": pressure, "z": draw.normal(size=1500), "class": label.astype(str)})
    assert accuracy(predict(rows, model)[100:]) > 0.91


def messages(rows, seed=0):
    """Each has six common words, and two of its own class's twenty."""
    draw = np.random.default_rng(seed)
    label = draw.integers(0, 3, rows)
    own = 20 * label[:, None] + draw.integers(0, 20, (rows, 2))
    texts = [
        " ".join([*(f"Wörd{word}," for word in mine), *(f"any{word}" for word in common)])
        for mine, common in zip(own, draw.integers(0, 50, (rows, 6)), strict=True)
    ]
    return pa.table({"text": pa.array(texts, mask=np.arange(rows) % 97 == 5), "class": label.astype(str)})


@pytest.mark.parametrize("model", [*FOUR, "decision_tree", "knn"])
def test_free_text_is_taken_as_words(model):
    outcome = run({"rows": messages(1500), "it": box(model, "rows")})
    assert accuracy(outcome["it"][1000:]) > 0.95
    assert outcome.box("it").notes["words"] == "Taken as words, being free text: text."


def test_words_give_nothing_of_a_rows_own_label_away():
    labels = np.random.default_rng(1).permutation(messages(2000)["class"])
    assert accuracy(predict(messages(2000).set_column(1, "class", [labels]))) < 0.38


def test_words_predict_an_amount():
    rows = messages(1500)
    rows = rows.set_column(1, "price", [100.0 * (np.asarray(rows["class"]) == "1")])
    found = predict(rows, "linear_regression")[1000:]
    assert np.abs(np.asarray(found["prediction"]) - found["actual"]).mean() < 10


def test_a_few_long_names_stay_categories():
    names = np.array(["not at all", "at all not", "all not at"])
    label = np.random.default_rng(0).integers(0, 3, 300)
    assert accuracy(predict(pa.table({"answer": names[label], "class": label.astype(str)}))[20:]) == 1


def mixed(rows, seed=0):
    amounts = np.random.default_rng(seed).lognormal(0, 4, rows)
    return messages(rows, seed).add_column(0, "shop", shops(rows, seed)["shop"]).add_column(0, "amount", [amounts])


@pytest.mark.parametrize("model", FOUR)
def test_none_of_it_depends_on_batches_or_ports(model):
    rows = mixed(1200)
    both = {"rows": rows, "it": box(model, {"learn": "rows", "classify": "rows"})}
    assert run(both, batch_rows=37)["it"] == predict(rows, model)


@pytest.mark.parametrize("model", FOUR)
def test_a_saved_model_keeps_words_limits_and_pools(model, tmp_path):
    train, test = mixed(1500), mixed(200, 1)
    boxes = {"train": train, "test": test, "it": box(model, {"learn": "train", "classify": "test"}, save="m.model")}
    expected = run(boxes, folder=tmp_path)["it"]
    found = run({"test": test, "it": box("saved_model", "test", path="m.model")}, folder=tmp_path)["it"]
    assert found["prediction"] == expected["prediction"] and accuracy(found) > 0.9
    assert found["confidence"].to_pylist() == pytest.approx(expected["confidence"].to_pylist())


def test_a_forest_takes_up_each_new_class_of_a_sorted_stream_at_once():
    label = np.repeat(np.arange(15), 40)
    points = np.random.default_rng(0).normal(10 * np.array([label % 4, label // 4]))
    rows = pa.table({"x": points[0], "y": points[1], "class": label.astype(str)})
    assert accuracy(predict(rows, "adaptive_forest")) > 0.94


def test_a_tree_stops_growing_within_its_memory_at_the_same_row_in_any_batches(monkeypatch):
    monkeypatch.setattr(pool, "_GROWTH_BYTES", 30_000)
    points = np.random.default_rng(0).random((2, 4000))
    label = (points * 6).astype(int).sum(axis=0) % np.where(np.arange(4000) < 3000, 2, 5)
    boxes = {
        "rows": pa.table({"x": points[0], "y": points[1], "class": label.astype(str)}),
        "it": box("hoeffding_tree", "rows", grace=10, tie=0.5),
    }
    whole = run(boxes)
    assert "has 24 leaves" in whole.box("it").summary() and "its share of" in whole.box("it").notes["full"]
    assert run(boxes, batch_rows=50)["it"] == whole["it"]


@pytest.mark.parametrize("model", [*FOUR, "boosted_trees"])
def test_a_training_file_that_is_sorted_by_class_teaches_every_class(model):
    assert accuracy(learn_then_classify(messages(1500).sort_by("class"), messages(300, 1), model)) > 0.9


def test_a_counter_is_left_out_of_a_training_file_that_is_sorted_and_then_shuffled():
    train, test = (messages(rows, rows).sort_by("class") for rows in (1500, 300))
    train, test = (it.add_column(0, "line", [np.arange(len(it)) * 1.0]) for it in (train, test))
    assert accuracy(learn_then_classify(train, test, "decision_tree")) > 0.9


def test_a_budget_of_false_alarms_holds_after_a_training_file_that_is_sorted():
    train, test = messages(3000).sort_by("class"), messages(900, 1)
    found = learn_then_classify(train, test, "naive_bayes", positive="2", false_alarms=0.05)
    alarms, is_positive = (np.asarray(found[name]) == "2" for name in ("prediction", "actual"))
    assert alarms[~is_positive].mean() <= 0.05 and alarms[is_positive].mean() > 0.9


def test_words_of_a_sorted_stream_that_is_not_shuffled_teach_every_class():
    train, test = messages(1500).sort_by("class"), messages(300, 1)
    assert accuracy(learn_then_classify(train, test, "naive_bayes", shuffle_training=False)) > 0.9


def test_text_without_spaces_is_taken_a_character_at_a_time():
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 600)
    codes = 0x4E00 + np.column_stack([draw.integers(0, 60, (600, 8)), 100 + 10 * label + draw.integers(0, 10, 600)])
    rows = pa.table({"text": ["".join(map(chr, each)) for each in codes], "class": label.astype(str)})
    assert accuracy(predict(rows)[400:]) > 0.9


@pytest.mark.parametrize(("model", "least"), list(zip(FOUR, (0.93, 0.926, 0.939, 0.977), strict=True)))
def test_intrusions_are_told_at_least_as_well_as_by_moa(model, least, data):
    rows = box("read_file", path=str(data / "nsl_kdd_train20.txt"))
    assert accuracy(run({"rows": rows, "it": box(model, "rows", target="column42", ignore=["column43"])})["it"]) > least


@pytest.mark.parametrize("model", FOUR)
def test_spam_is_told_by_its_words(model, data):
    found = run({"rows": box("read_file", path=str(data / "sms.tsv")), "it": box(model, "rows", target="column1")})[
        "it"
    ]
    assert f1_score(*(np.asarray(found[name]) == "spam" for name in ("actual", "prediction"))) > 0.9
