"""A value on which SQL fails costs only its own row."""

import pyarrow as pa
import pytest

from tests.harness import box, run
from workbench.core.base.errors import RunError

TEXTS = ["1", "2", "n/a", "4", None, "6", "n/a", "x", "9"]
ROWS = pa.table({"n": [float(n) for n in range(1, 10)], "v": TEXTS})
SOUND = ROWS.take([0, 1, 3, 4, 5, 8])
CAST = "CAST(v AS INTEGER)"


@pytest.mark.parametrize(
    "it",
    [
        box("compute", "rows", formula=CAST),
        box("filter", "rows", where=f"{CAST} > 1"),
        box("sql", "rows", query=f"SELECT n, {CAST} AS w FROM rows"),
        box("sql", "rows", query=f"SELECT * FROM rows WHERE {CAST} > 1"),
        box("sql", "rows", query=f"SELECT n, sum({CAST}) OVER (ROWS 1 PRECEDING) AS w FROM rows"),
        box("sql", "rows", query=f"SELECT n > 4 AS high, sum({CAST}) AS w FROM rows GROUP BY 1 ORDER BY 1"),
    ],
)
def test_bad_rows_are_rejected_counted_and_listed_whatever_the_batches(it):
    expected = run({"rows": SOUND, "it": it})["it"]
    for batch_rows in (1, 4, 100):
        found = run({"rows": ROWS, "it": it}, batch_rows=batch_rows)
        listed = found["it.rejected"].to_pydict()
        assert found["it"] == expected and found.box("it").rejected == 3
        assert listed["row"] == ([None] * 3 if "GROUP" in str(it) else [3, 7, 8])
        assert [text.split(",")[-1] for text in listed["text"]] == ["n/a", "n/a", "x"]
        assert "'x'" in listed["reason"][2] and "'n/a'" in found.box("it").notes["rejected"]


@pytest.mark.parametrize(
    ("it", "summary"),
    [
        (box("alert", "rows", where=f"{CAST} > 1", cooldown=0), "fired 4 times"),
        (box("split", "rows", where=f"{CAST} > 1"), "4 to rows, 5 to rest"),
        (box("count_ones", "rows", where=f"{CAST} > 1"), "4"),
        (box("match", "rows", pattern="A", define=f"A AS {CAST} > 1", measures="A.n AS n"), "found 4 matches"),
        (box("match", "rows", pattern="A", define="A AS n > 0", measures="CAST(A.v AS INTEGER) AS w"), "found 9"),
    ],
)
def test_other_boxes_count_a_bad_row_and_go_on(it, summary):
    for batch_rows in (1, 100):
        found = run({"rows": ROWS, "it": it}, batch_rows=batch_rows).box("it")
        assert found.rejected == 3 and summary in found.summary() and "'n/a'" in found.notes["rejected"]


def test_a_windows_result_that_cannot_be_worked_out_is_left_out():
    query = "SELECT n, CAST(sum(n - 2) OVER (ROWS 1 PRECEDING) AS UINTEGER) AS w FROM rows"
    found = run({"rows": ROWS, "it": box("sql", "rows", query=query)})
    assert found.column("it", "n") == list(range(3, 10)) and "out of range" in found.box("it").notes["left out"]


def test_no_row_is_blamed_for_a_fault_of_the_whole():
    with pytest.raises(RunError, match="out of range"):
        run({"rows": ROWS, "it": box("sql", "rows", query="SELECT CAST(sum(n - 6) AS UINTEGER) FROM rows")})


@pytest.mark.parametrize("value", ["timezone(v, TIMESTAMP '2026-01-01')", "CAST(1e30 * (v <> 'UTC')::INT AS HUGEINT)"])
def test_other_faults_of_a_value_cost_one_row_too(value):
    flow = {"rows": pa.table({"v": ["UTC", "Mars"]}), "it": box("sql", "rows", query=f"SELECT {value} FROM rows")}
    assert run(flow).column("it.rejected", "row") == [2]


def test_no_row_is_rejected_for_a_value_that_the_query_passes_over():
    found = run({"rows": ROWS, "it": box("sql", "rows", query=f"SELECT {CAST} FROM rows WHERE n < 7")})
    assert found.column("it.rejected", "row") == [3]
