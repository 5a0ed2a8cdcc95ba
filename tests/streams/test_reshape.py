import pyarrow as pa
import pytest

from tests.harness import baskets, box, problems, run
from workbench.core.errors import RunError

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
        ("Price >", "not a SQL condition"),
        ("Price + 1", "true or false"),
        ("true; SELECT 1", "not a SQL condition"),
        ("true) OR (false", "not a SQL condition"),
        ("random() < 0.5", "random()"),
        ("Price > avg(Price)", "avg()"),
        ("row_number() OVER () < 2", "the row that it tests"),
        ("(SELECT count(*) FROM read_csv('own.csv')) > 0", "the row that it tests"),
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
    with pytest.raises(RunError, match=r"f: where: .*Oslo"):
        run({"rows": ROWS, "f": box("filter", "rows", where='"home town"::INT > 1')})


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
