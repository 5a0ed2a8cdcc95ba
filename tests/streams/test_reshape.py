from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, StandardScaler

from tests.harness import baskets, box, problems, run

ROWS = pa.table({"Price": [5.0, None, 20.0], "home town": ["Oslo", "it's", None], "class": [1.0, 0.0, 1.0]})


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("price > 10", [2]),
        ("NOT (Price > 10) -- null passes neither way", [0]),
        ("\"home town\" IN ('it''s', 'Bergen') OR Price BETWEEN 1 AND 6", [0, 1]),
        ("Price IS NULL", [1]),
        ("nullif(Price, 5) IS NULL AND list_sum([1, 2]) = 3", [0, 1]),
        ("1 = 1", [0, 1, 2]),
        ("", [0, 1, 2]),
    ],
)
def test_filter_keeps_the_rows_where_its_condition_is_true(where, kept):
    assert run({"rows": ROWS, "f": box("filter", "rows", where=where)})["f"] == ROWS.take(kept)


def test_filter_looks_inside_baskets():
    where = "list_contains(items, 'a') AND len(list_filter(items, lambda item: item > 'a')) = 1"
    assert run({"b": baskets(["ab", "bc", "abc"]), "f": box("filter", "b", where=where)}).column("f", "items") == [
        ["a", "b"]
    ]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("Prize > 1", 'no column "Prize" in rows; did you mean "Price"?'),
        ('"home town" = Oslo', "single quotes"),
        ("Price >", "not valid SQL"),
        ("Price + 1", "true or false"),
        ("true; SELECT 1", "not valid SQL"),
        ("true) OR (false", "not valid SQL"),
        ("random() < 0.5", "random()"),
        ("Price > avg(Price)", "avg()"),
        ("row_number() OVER () < 2", "of one row"),
        ("(SELECT count(*) FROM read_csv('own.csv')) > 0", "of one row"),
        ("wavg(Price, Price) > 0", "wavg()"),
        ("geomean(Price) > 0", "geomean()"),
        ("pg_postmaster_start_time() IS NULL", "pg_postmaster_start_time()"),
        ('"home town" > 5', "text columns here: home town"),
        ("nonesuch(Price)", "nonesuch"),
    ],
)
def test_a_condition_that_is_wrong_or_looks_beyond_its_row_is_refused(where, message):
    (problem,) = problems({"rows": ROWS, "f": box("filter", "rows", where=where)})
    assert message in problem and "internal" not in problem


def test_a_condition_that_fails_on_a_value_names_it():
    found = run({"rows": ROWS, "f": box("filter", "rows", where='"home town"::INT > 1')})
    assert "Oslo" in found.box("f").notes["rejected"]


def test_verticalize_gives_a_tuple_for_each_value():
    tuples = run({"rows": ROWS[:2], "v": box("verticalize", "rows", all=True)})["v"]
    assert tuples.column_names == ["row", "col", "name", "val", "num", "label"]
    assert [tuple(row.values()) for row in tuples.to_pylist()] == [
        (1, 1, "Price", None, 5, "1"),
        (1, 2, "home town", "Oslo", None, "1"),
        (1, 3, "All", "All", None, "1"),
        (2, 1, "Price", None, None, "0"),
        (2, 2, "home town", "it's", None, "0"),
        (2, 3, "All", "All", None, "0"),
    ]


@pytest.mark.parametrize(
    ("with_all", "expected"),
    [(False, ["1 1 a", "1 2 b", "3 1 c"]), (True, ["1 1 a", "1 2 b", "1 3 All", "2 1 All", "3 1 c", "3 2 All"])],
)
def test_verticalize_gives_a_tuple_for_each_item_of_a_basket(with_all, expected):
    tuples = run({"b": baskets(["ab", "", "c"]), "v": box("verticalize", "b", all=with_all)})["v"].to_pylist()
    assert [f"{row['row']} {row['col']} {row['val']}" for row in tuples] == expected


def test_select_chooses_orders_renames_and_retypes():
    rows = pa.table({"a": ["1,5", "x", None], "b": [7.0, 8.0, 9.0], "c": ["31.01.2024"] * 3, "d": [0] * 3})
    retype = {"a": "number", "b": "text", "c": "date"}
    using = {"columns": ["c", "a", "b"], "rename": {"a": "b", "b": "a"}, "decimal": ",", "date_order": "day first"}
    outcome = run({"rows": rows, "s": box("select", "rows", retype=retype, **using)})
    assert outcome["s"].to_pydict() == {"c": [datetime(2024, 1, 31)] * 2, "b": [1.5, None], "a": ["7", "9"]}
    assert (outcome.column("s.rejected", "row"), outcome.box("s").rejected) == ([2], 1)


@pytest.mark.parametrize(
    ("formula", "values"),
    [
        ("price * 2", [10, None, 40]),
        ("1.5", [1.5] * 3),
        ("class::INT + 1", [2, 1, 2]),
        ("CASE WHEN price > 9 THEN 'dear' END", [None, None, "dear"]),
        ("string_split('a b', ' ')", [["a", "b"]] * 3),
        ("TIMESTAMP '2024-01-02 00:00:01' - TIMESTAMP '2024-01-01'", [86_401] * 3),
        ("0 / (price - price)", [None] * 3),
    ],
)
def test_compute_adds_a_first_column(formula, values):
    table = run({"rows": ROWS, "c": box("compute", "rows", formula=formula)})["c"]
    assert (table.column(0).to_pylist(), table.drop(["computed"])) == (values, ROWS)


@pytest.mark.parametrize(
    ("it", "message"),
    [
        (box("select", "rows", rename={"Price": "class"}), 'two columns would be called "class"'),
        (box("select", "rows", retype={"Price": "txt"}), 'did you mean "text"'),
        (box("compute", "rows", formula="random()"), "the rows alone"),
        (box("sample", "rows", fraction=0.5, every=2), "not both"),
        (box("discretize", "rows", edges=[2, 1]), "rise"),
        (box("standardize", "rows", columns=["home town"]), "needs numbers"),
        (box("baskets", "rows", item="class"), "set key"),
        (box("union", {"rows": ["rows", "other"]}), 'column "Price" is number in rows but text in other'),
        (box("union", {"rows": ["rows", "rows"]}, order="time"), "no time column"),
    ],
)
def test_a_reshaping_that_cannot_work_is_refused(it, message):
    (problem,) = problems({"rows": ROWS, "other": pa.table({"Price": ["x"]}), "it": it})
    assert message in problem


COUNTED = pa.table({"n": np.arange(20_000)})


def test_samples_are_even_and_independent_of_an_earlier_split():
    outcome = run(
        {
            "rows": COUNTED,
            "split": box("split", "rows", fraction=0.5),
            "half": box("sample", "split", fraction=0.5),
            "fixed": box("sample", "rows", rows=2000),
            "nth": box("sample", "rows", every=7),
        },
        batch_rows=999,
    )
    chosen, rest, half, fixed = (outcome.column(name, "n") for name in ("split", "split.rest", "half", "fixed"))
    assert sorted(chosen + rest) == list(range(20_000)) and len(chosen) == pytest.approx(10_000, abs=300)
    assert len(half) == pytest.approx(5000, abs=250)
    assert len(set(fixed)) == 2000 and fixed == sorted(fixed) and kstest(fixed, "uniform", (0, 20_000)).pvalue > 0.01
    assert outcome.column("nth", "n") == list(range(0, 20_000, 7))


@pytest.mark.parametrize(("using", "chosen"), [({"first": 2}, [0, 1]), ({"where": "price < 9"}, [0])])
def test_split_sends_every_row_one_way(using, chosen):
    outcome = run({"rows": ROWS, "s": box("split", "rows", **using)})
    assert (outcome["s"], outcome["s.rest"]) == (ROWS.take(chosen), ROWS.slice(len(chosen)))


@pytest.mark.parametrize(("order", "expected"), [(None, "xaybzc"), ("row", "axbycz"), ("in_turn", "abcxyz")])
def test_union_matches_columns_by_name_and_merges_by_time_if_it_can(order, expected):
    first = pa.table({"v": [*"abc"], "time": pa.array([2, 4, 6], pa.timestamp("us")), "n": [1, 2, 3]})
    second = pa.table({"time": pa.array([1, 3, 5], pa.timestamp("us")), "v": [*"xyz"]})
    joined = run({"a": first, "b": second, "u": box("union", {"rows": ["a", "b"]}, order=order)}, batch_rows=2)["u"]
    assert "".join(joined["v"].to_pylist()) == expected and joined["n"].null_count == 3


@pytest.mark.parametrize(("method", "strategy"), [("equal width", "uniform"), ("equal frequency", "quantile")])
def test_discretize_agrees_with_scikit_learn(method, strategy):
    values = np.random.default_rng(0).lognormal(size=1000)
    labels = run({"rows": pa.table({"x": values}), "d": box("discretize", "rows", method=method)}).column("d", "x")
    bins = KBinsDiscretizer(5, encode="ordinal", strategy=strategy).fit_transform(values[:, None])[:, 0]
    assert len(set(zip(labels, bins, strict=True))) == len(set(labels)) == len(set(bins))


def test_a_range_includes_its_lower_edge():
    ages = pa.table({"age": [17.5, 18, 65, None]})
    labels = run({"rows": ages, "d": box("discretize", "rows", edges=[18, 65])}).column("d", "age")
    assert labels == ["< 18", "18 to 65", "≥ 65", None]


@pytest.mark.parametrize(("method", "scaler"), [("z-score", StandardScaler), ("min-max", MinMaxScaler)])
@pytest.mark.parametrize("update", [True, False])
def test_standardize_agrees_with_scikit_learn_on_the_rows_so_far(method, scaler, update):
    values = np.random.default_rng(0).normal([1.7e9, 3], [5, 0], (60, 2))
    values[30, 0] = np.nan
    rows = pa.table({"x": pa.array(values[:, 0], from_pandas=True), "flat": values[:, 1]})
    scaled = run(
        {"rows": rows, "s": box("standardize", "rows", method=method, warm_up=20, update=update)}, batch_rows=7
    )
    fits = [scaler().fit(values[: max(20, row + 1) if update else 20]) for row in range(60)]
    expected = np.vstack([fit.transform(values[[row]]) for row, fit in enumerate(fits)])
    np.testing.assert_allclose(np.column_stack([c.to_numpy() for c in scaled["s"].columns]), expected, atol=1e-5)


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 3), st.none() | st.sampled_from("abc")), max_size=30),
    st.none() | st.integers(1, 4),
    st.integers(1, 9),
)
def test_a_line_per_item_becomes_the_baskets_that_brute_force_gives(lines, within, batch_rows):
    made, latest, lines = [], {}, lines and [*lines, (0, "a")]  # or it might reject every row
    for row, (key, item) in enumerate(line for line in lines if line[0] is not None):
        if key not in latest or row - latest[key]["last"] > (within or 99):
            made.append(latest.__setitem__(key, {"key": key, "items": {}}) or latest[key])
        latest[key]["last"] = row
        latest[key]["items"].update({item: None} if item else {})
    made.sort(key=lambda basket: basket["last"] if within else 0)
    rows = pa.Table.from_pylist([{"k": k, "i": i} for k, i in lines], pa.schema({"k": pa.int64(), "i": pa.string()}))
    outcome = run({"rows": rows, "b": box("baskets", "rows", key="k", item="i", within=within)}, batch_rows=batch_rows)
    assert outcome["b"].to_pylist() == [{"items": list(basket["items"]), "k": basket["key"]} for basket in made]
    assert len(outcome["b.rejected"]) == rows["k"].null_count


def test_a_quantity_of_zero_is_not_bought():
    rows = pa.table({"tea": [1, 2, 0], "milk": [0, 1, 1]})
    assert run({"rows": rows, "b": box("baskets", "rows")}).column("b", "items") == [["tea"], ["tea", "milk"], ["milk"]]


def test_flags_give_their_names_and_categories_their_values():
    rows = pa.table({"tea": [1, 0], "jam": ["yes", "no"], "egg": [None, "t"], "size": ["S", "y"], "grade": [1, 2]})
    assert run({"rows": rows, "b": box("baskets", "rows")}).column("b", "items") == [
        ["tea", "jam", "size=S", "grade=1"],
        ["egg", "size=y", "grade=2"],
    ]


@pytest.mark.parametrize(("content", "mined"), [("tea,jam\ntea,\njam,", "file"), ("tea,jam\n1,1\n1,0\n0,1", "b")])
def test_baskets_and_a_table_of_ones_and_zeros_give_the_same_itemsets(tmp_path, content, mined):
    (tmp_path / "x.csv").write_text(content)
    boxes = {"file": box("read_file", path="x.csv"), "swim": box("swim", mined)}
    found = run(boxes | ({"b": box("baskets", "file")} if mined == "b" else {}), folder=tmp_path)["swim"].to_pylist()
    assert {tuple(row["items"]): row["count"] for row in found} == {("tea",): 2, ("jam",): 2, ("jam", "tea"): 1}
