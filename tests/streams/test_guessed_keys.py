"""With nothing set, join, lookup and baskets find their keys, or refuse."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, endless, plan_of, problems, run
from workbench.conformance.crashes import Story
from workbench.core.base.errors import RunError
from workbench.streams.combine import whole_join
from workbench.streams.reshape import basket_columns


def joining(left, right, names=("a", "b"), **using):
    it = box("join", dict(zip(("left", "right"), names, strict=True)), **using)
    return {names[0]: pa.table(left), names[1]: pa.table(right), "it": it}


def ones(names):
    """A table of one row. Columns in quotes are text."""
    return {name.strip("'"): ["x"] if "'" in name else [0.5] if name == "kg" else [1] for name in names.split()}


@pytest.mark.parametrize(
    ("left", "right", "names", "key"),
    [
        ("customer_id amount", "id amount", "a b", "customer_id = id"),
        ("id 'name'", "CustomerID 'name'", "a b", "id = CustomerID"),
        ("id category_id shop_id", "id 'name'", "products categories", "category_id = id"),
        ("order_id customer_id", "id", "orders b", "customer_id = id"),
        ("Customer_ID n", "customerId m", "a b", "Customer_ID = customerId"),
        ("'shop' amount kg", "'shop' amount kg", "a b", "shop"),
        ("shop_id week 'status'", "shop_id week 'status'", "a b", "shop_id, week"),
        ("'city' 'state'", "'city' 'state'", "a b", "city, state"),
    ],
)
def test_a_join_guesses_its_key_and_says_so(left, right, names, key):
    it = run(joining(ones(left), ones(right), names.split())).box("it")
    assert it.guesses["key"] == key and it.summary().startswith(f"made 1 pair by {key}, of")


@pytest.mark.parametrize(
    ("left", "right", "reason"),
    [
        ("id customer_id", "id", "may be customer_id = id or id; set key"),
        ("order_id customer_id", "id", "may be order_id = id or customer_id = id; set key"),
        ("n amount", "m amount", "only measurements in common (amount); set key"),
    ],
)
def test_a_key_that_names_cannot_settle_is_asked_for(left, right, reason):
    boxes = joining(ones(left), ones(right))
    assert reason in problems(boxes)[0]
    assert reason in problems(boxes | {"it": box("lookup", {"rows": "a", "table": "b"})})[0]


@pytest.mark.parametrize(
    ("codes", "reason"), [(["100", "007"], '"007" would not equal'), (["C7"], "text with numbers")]
)
@pytest.mark.parametrize("kind", ["join", "lookup"])
def test_a_guess_compares_text_with_numbers_only_if_they_are_spelt_alike(kind, codes, reason):
    it = {"it": box("lookup", {"rows": "a", "table": "b"})} if kind == "lookup" else {}
    assert len(run(joining({"code": [7]}, {"code": ["7", "C7"]}) | it)["it"]) == 1
    with pytest.raises(RunError, match=reason):
        run(joining({"code": [7, 100]}, {"code": codes}) | it)


def test_a_guess_that_the_rows_belie_fails_the_run():
    with pytest.raises(RunError, match="no row found a partner by the key that was guessed, id; set key"):
        run(joining({"id": [1]}, {"id": [2]}))
    assert not len(run(joining({"id": [1]}, {"id": [2]}, key=["id"]))["it"])
    lines = {"order_id": [1, 1], "line": [1, 2]}
    with pytest.raises(RunError, match="order_id repeats on both sides, and both have line too; set key"):
        run(joining(lines, lines))
    assert len(run(joining(lines, lines, key_guess="shared"))["it"]) == 2


@pytest.mark.parametrize("how", ["in memory", "on disk", "window", "endless"])
def test_a_join_counts_the_rows_without_a_partner(how, tmp_path, small_budget, monkeypatch):
    monkeypatch.setattr(whole_join, "_BUDGETS_IN_MEMORY", 0 if how == "on disk" else 100)
    keys = np.random.default_rng(1).integers(0, 200, (2, 300))
    left, right = ({"k": pa.array(it, mask=it == 7), name: range(300)} for it, name in zip(keys, "lr", strict=True))
    boxes = joining(left, right, **({"window": 50} if how == "window" else {}))
    boxes["a"] = endless(boxes["a"]) if how == "endless" else boxes["a"]
    story = Story(lambda: plan_of(boxes), tmp_path)
    story.run(batch_rows=20, saves_at=200, crashes_at=280)
    outcome = story.run(batch_rows=33)
    alone = [300 - len(outcome["it"][name].unique()) for name in "lr"]
    assert outcome.box("it").summary().endswith(f"; {alone[0]} on the left and {alone[1]} on the right have no partner")


@pytest.mark.parametrize(
    ("key", "item", "others"),
    [
        ("Transaction", "Item", []),
        ("InvoiceNo", "Description", ["StockCode", "CustomerID"]),
        ("order_id", "product_name", ["product_id", "user_id"]),
        ("Member_number", "itemDescription", []),
        ("receipt", "what", []),
        ("id", "product", []),
    ],
)
def test_baskets_guesses_its_key_and_item(key, item, others, tmp_path, monkeypatch):
    monkeypatch.setattr(basket_columns, "_TRIAL_ROWS", 3)
    rows = pa.table({**{name: list("vwxyz") for name in others}, key: [1, 2, 1, 3, 2], item: list("abcab")})
    outcome = run({"rows": rows, "it": box("baskets", "rows")}, batch_rows=2)
    assert outcome.column("it", "items") == [["a", "c"], ["b"], ["a"]]
    assert outcome.box("it").summary() == f"made 3 baskets of 5 rows by {key}, with items from {item}"


@pytest.mark.parametrize("saves_at", [20, 70])
@pytest.mark.parametrize(("step", "first"), [(1, ["product=p0", "shop=s"]), (2, ["p0", "p1"])])
def test_each_row_is_a_basket_if_no_key_has_two_items(step, first, saves_at, tmp_path, monkeypatch):
    monkeypatch.setattr(basket_columns, "_TRIAL_ROWS", 50)
    rows = {"order_id": np.arange(100) // step, "product": [f"p{n % 3}" for n in range(100)], "shop": ["s"] * 100}
    story = Story(lambda: plan_of({"rows": pa.table(rows), "it": box("baskets", "rows")}), tmp_path)
    story.run(batch_rows=10, saves_at=saves_at, crashes_at=90)
    made = story.run()["it"]["items"].to_pylist()
    assert len(made) == 100 // step and made[0] == first


@pytest.mark.parametrize(("path", "rule"), [("BreadBasket_DMS.csv", "Toast → Coffee"), ("online_retail", "TEACUP")])
def test_a_till_file_gives_readable_rules(path, rule, data):
    boxes = {"rows": box("read_file", path=str(data / path)), "baskets": box("baskets", "rows")}
    outcome = run(boxes | {"sets": box("itemsets", "baskets"), "rules": box("rules", "sets")})
    assert any(rule in it for it in outcome.column("rules", "rule"))
