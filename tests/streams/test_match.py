import random
import re

import pyarrow as pa
import pytest

from tests.harness import box, plan_of, problems, run, timed
from workbench.core.base.errors import RunError
from workbench.core.sql.recognize import using_of
from workbench.streams.sequences import matcher, search

PRICES = timed(range(10), price=[5.0, 4, 3, 4, 6, 2, 1, 3, 0, 9], name=list("abababcaab"))


def matching(rows, **using):
    return run({"rows": rows, "it": box("match", "rows", **using)})


def found(rows, **using):
    return [tuple(row.values()) for row in matching(rows, **using)["it"].to_pylist()]


def positions(outcome):
    return [position for batch in outcome.batches["it"] for position in batch.position.tolist()]


def letters(text):
    return pa.table({"s": list(text)})


def test_a_clause_finds_dips_that_share_their_peaks():
    clause = """ORDER BY time
        MEASURES Top.price AS top, MIN(price) AS low, LAST(time) - FIRST(time) AS seconds, upper(End.name) AS name
        AFTER MATCH SKIP TO LAST End PATTERN (Top Down+ End+)
        DEFINE Down AS price < PREV(price), End AS Price > PREV(price)"""
    outcome = matching(PRICES, **using_of(clause))
    assert outcome["it"].to_pydict() == {"top": [5, 6, 3], "low": [3, 1, 0], "seconds": [4, 3, 2], "name": list("AAB")}
    assert positions(outcome) == [6, 9, 10], "each comes with the row that ends its rise, or at the end"
    assert outcome.box("it").summary() == "found 3 matches in 10 rows"


def test_all_rows_have_running_and_final_measures_and_then_their_own_columns():
    measures = "MATCH_NUMBER() AS n, CLASSIFIER() AS s, RUNNING COUNT(*) AS so_far, FINAL COUNT(B.*) AS bs"
    using = {"pattern": "A B+", "define": "A AS s = 'a', B AS s = 'b'", "measures": measures, "all_rows": True}
    assert matching(letters("abbcab"), **using)["it"].to_pydict() == {
        "n": [1, 1, 1, 2, 2],
        "s": list("ABBAB"),
        "so_far": [1, 2, 3, 1, 2],
        "bs": [2, 2, 2, 1, 1],
        "s_in": list("abbab"),
    }


def test_permute_takes_its_parts_in_any_order():
    define = "A AS s = 'a', B AS s = 'b', C AS s = 'c'"
    assert found(letters("cabbbcaaa"), pattern="PERMUTE(A, B, C)", define=define) == [(1, 3), (5, 7)]


def test_a_function_of_a_row_that_is_not_there_is_null():
    measures = "LAST(coalesce(B.s, '?')) AS inside, coalesce(B.s, '?') AS outside, PREV(s IS NULL) AS before"
    assert found(letters("a"), pattern="A B?", measures=measures) == [(None, "?", None)]


def test_time_passing_in_other_partitions_decides_a_match():
    rows = timed([0, 1, 2, 9, 10, 11], key=list("ppqqqq"))
    outcome = matching(rows, by="key", pattern="A+", within="10 s")
    assert outcome["it"].to_pydict() == {"key": ["p", "q"], "first_row": [1, 3], "last_row": [2, 6]}
    assert positions(outcome) == [5, 6]


def test_a_file_sorted_by_partition_has_the_matches_of_one_sorted_by_time():
    rows = timed([0, 4, 20, 1, 9, 12], key=list("pppqqq"))
    outcome = matching(rows, by="key", pattern="A B", within="5 s")
    assert outcome.column("it", "first_row") == [1, 5] and "late" not in outcome.box("it").notes


@pytest.mark.parametrize(
    ("rows", "using"),
    [
        (timed([5, 3, None, 6], key=list("pppp")), {"within": "9 s"}),
        (timed([0, 20, 1], key=list("pqp")), {"within": "9 s"}),
        (pa.table({"key": list("pqppp"), "n": [-1.5, -7, -2, None, 0]}), {"order_by": "n"}),
    ],
)
def test_rows_out_of_order_are_counted_in_a_note(rows, using):
    notes = matching(rows, by="key", pattern="A B", sort_by_time=False, **using).box("it").notes
    assert notes["late"].startswith("1 row came out of order")


def test_matches_can_be_counted_in_windows_of_time():
    flow = {
        "rows": PRICES,
        "m": box("match", "rows", pattern="A B"),
        "it": box("aggregate", "m", window="4 s", slide="4 s"),
    }
    assert run(flow).column("it", "count") == [2, 2, 1]


def test_an_element_is_paired_with_its_own_close_at_any_depth(tmp_path):
    depth = 300
    (tmp_path / "in.xml").write_text("<part>\n<kg>2</kg>" * depth + "</part>" * depth)
    it = box(
        "match",
        "xml",
        pattern="PART (KG | OTHER)* END",
        define="PART AS kind = 'open' AND element = 'part', KG AS INSIDE(PART) AND kind = 'text', "
        "OTHER AS INSIDE(PART), END AS CLOSES(PART)",
        measures="PART.depth AS depth, SUM(try_cast(KG.value AS DOUBLE)) AS kg",
        skip="to next row",
    )
    outcome = run({"xml": box("read_xml", path="in.xml"), "it": it}, folder=tmp_path, batch_rows=500)
    assert outcome["it"].to_pylist() == [{"depth": depth - n, "kg": 2 * n + 2} for n in range(depth)]


BRACKETS = {"pattern": "A B* C", "define": "B AS INSIDE(A), C AS CLOSES(A)", "opens": "s = '('", "closes": "s = ')'"}


def test_any_rows_can_open_and_close_and_a_stray_close_is_noted():
    outcome = matching(letters(")(a(b))(()"), **BRACKETS)
    assert outcome["it"].to_pydict() == {"first_row": [2, 9], "last_row": [7, 10]}
    assert outcome.box("it").notes["strays"].startswith("1 row closed something")


def test_a_pattern_that_ruins_backtracking_keeps_a_few_partial_matches():
    rows = letters("a" * 50_000 + "b")
    outcome = matching(rows, pattern="((A | B)+ A*)+ C", define="C AS s = 'b'")
    assert outcome["it"].to_pylist() == [{"first_row": 1, "last_row": 50_001}]
    assert outcome.box("it").state_bytes() < 1_000_000


def test_long_work_is_spread_over_steps_and_gives_the_same(monkeypatch):
    using = {"pattern": "A+", "within": 40, "skip": "to next row", "all_rows": True}
    whole = matching(letters("a" * 100), **using)
    monkeypatch.setattr(matcher, "_VALUES_AT_ONCE", 500)
    pieces = matching(letters("a" * 100), **using)
    assert pieces["it"] == whole["it"] and len(pieces.batches["it"]) > 5 * len(whole.batches["it"])
    assert matching(letters("a" * 3000), pattern="A+", skip="to next row")["it"].to_pydict() == {
        "first_row": list(range(1, 3001)),
        "last_row": [3000] * 3000,
    }


@pytest.mark.parametrize(
    ("rows", "using", "message"),
    [
        (
            pa.table({"x": [2.0**n for n in range(30)]}),
            {"pattern": "(A | B)+ C", "define": "C AS SUM(A.x) < 0"},
            "at row 17, one partition has over 100,000 partial matches",
        ),
        (letters("(" * (search.MAX_NESTING + 1)), BRACKETS | {"within": 2}, "over 10,000 rows are open at once"),
        (pa.table({"x": range(200)}), {"by": "x", "pattern": "A B"}, "over 100 partitions; set within to a time"),
        (letters("ab"), {"pattern": "A B", "skip": "to A"}, "from row 1, the row to skip to is the first"),
        (letters("a"), {"pattern": "A B?", "skip": "to first B"}, "the row to skip to is missing"),
        (letters("a"), {"measures": "SUM(s::DOUBLE) AS total"}, "measures: Could not convert string 'a'"),
    ],
)
def test_a_run_that_cannot_go_on_says_why(rows, using, message, monkeypatch):
    monkeypatch.setattr(matcher, "MAX_PARTITIONS", 100)
    with pytest.raises(RunError, match=message):
        matching(rows, **using)


def test_rows_kept_for_a_match_count_towards_the_limit_on_memory(monkeypatch):
    monkeypatch.setattr(matcher, "MAX_BYTES", 2_000_000)
    rows = pa.table({"s": ["x" * 1000] * 3000})
    assert found(rows, pattern="A+") == [(1, 3000)]
    with pytest.raises(RunError, match=r"would take over 2\.0 MB"):
        matching(rows, pattern="A+", all_rows=True)


@pytest.mark.parametrize(
    ("field", "marked", "message"),
    [
        ("pattern", "A ¦& B", "cannot have & here"),
        ("pattern", "¦(A?){1500} B", "too many optional parts"),
        ("define", "A AS name = 'é', B AS 'é' < name AND ¦prize > 1", 'did you mean "price"'),
        ("define", "B AS price > ¦C.price", 'no variable "C"'),
        ("define", "B AS price > 1 ¦2 AND true", "not valid SQL"),
        ("define", "B AS price >¦", "ends too soon"),
        ("define", "B AS ¦price + A.price", "true or false"),
        ("define", "B AS ¦name + A.price > 1", "No function matches"),
        ("define", "B AS price > ¦NEXT(price)", "has not come"),
        ("define", "B AS price > PREV(price, ¦101)", "from 0 to 100"),
        ("define", "B AS ¦SUM(A.price + B.price) > 1", "of one variable"),
        ("define", "B AS SUM(¦MAX(price)) > 1", "MAX cannot be inside SUM"),
        ("define", "B AS ¦SUM(name) > 1", "SUM needs numbers"),
        ("define", "B AS ¦COUNT(DISTINCT name) > 1", "cannot have DISTINCT"),
        ("define", "B AS FINAL ¦COUNT(*) > 1", "only for measures"),
        ("define", "B AS ¦contains(name, A.name)", "contains cannot take an aggregate, or values from different rows"),
        ("define", "B AS time - A.time < ¦INTERVAL 1 MONTH", "months and years differ"),
        ("define", "B AS ¦random() < A.price", "cannot use random"),
        ("define", "B AS price > ¦(SELECT 1 FROM read_csv('in.csv'))", "only the named columns"),
        ("define", "B AS ¦" + "price + " * 900 + "A.price > 0", "too deep|depth"),
        ("measures", "¦CLOSES(A) AS x", "only for define"),
        ("measures", "1 AS a, ¦median(price) AS x", "cannot use median"),
        ("measures", "¦getenv('HOME') AS x", "getenv"),
        ("measures", "¦", "a match needs a column"),
        ("skip", "to last ¦C", 'no variable "C"'),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_refused_with_its_field_and_place(field, marked, message):
    using = {"pattern": "A B", field: marked.replace("¦", "")}
    (problem,) = plan_of({"rows": PRICES, "it": box("match", "rows", **using)}).problems
    assert problem.field == field and re.search(message, problem.message)
    assert problem.message.startswith(f"{field}, at character {marked.index('¦') + 1}")


@pytest.mark.parametrize(
    ("using", "message"),
    [
        ({"within": "1 min"}, "within needs to know when rows happened"),
        ({"order_by": "s"}, "order_by needs numbers or dates"),
        ({"by": "s", "measures": "1 AS s"}, 'has a column "s" already'),
        ({"pattern": "A B", "define": "B AS CLOSES(A)"}, r'opens, at character 1 .*no column "kind"'),
        (BRACKETS | {"closes": "s = A.s"}, "closes, .*only the row's own columns"),
        ({"define": "A AS\n  t = 1"}, "define, at line 2, character 3"),
    ],
)
def test_other_mistakes(using, message):
    (problem,) = problems({"rows": letters("a"), "it": box("match", "rows", **using)})
    assert re.search(message, problem)


def test_jumbled_expressions_run_or_are_refused_with_a_place():
    draw, ran = random.Random(1), 0
    leaves = [
        "price",
        "A.price",
        "A.name",
        "B.name",
        "time",
        "A.time",
        "1",
        "NULL",
        "'x'",
        "INTERVAL 1 DAY",
        "A.*",
        "A",
    ]
    leaves += ["ROW_NUMBER()", "COUNT(*)", "CLOSES(A)", "[A.price]", "true", "A.time::DATE"]
    forms = [
        f"{name}(@)" for name in ("PREV", "FIRST", "LAST", "SUM", "MIN", "COUNT", "abs", "epoch", "-", "+", "NOT ")
    ]
    forms += [f"(@ {sign} @)" for sign in ("+", "-", "*", "<", "=", "AND", "||", "IN")]
    forms += ["LAST(@, @)", "coalesce(@, @)", "(@)::TEXT", "CASE WHEN @ THEN @ END", "(@).x"]

    def jumble(depth):
        return re.sub(
            "@", lambda _: jumble(depth - 1), draw.choice(draw.choice([forms, forms, leaves]) if depth else leaves)
        )

    for turn in range(60):
        using = {"define": f"B AS {jumble(2)} IS NOT NULL"} if turn % 2 else {"measures": f"{jumble(2)} AS m"}
        it = box("match", "rows", pattern="A B", opens="price > 4", closes="price < 2", **using)
        if refusals := problems({"rows": PRICES, "it": it}):
            assert re.match(r"it: (define|measures), at character", refusals[0]), using
            continue
        try:
            run({"rows": PRICES, "it": it})
            ran += 1
        except RunError as error:
            assert re.match("it: (it rejected every row .* fault: )?(define|measures): ", str(error)), using
    assert ran > 15


@pytest.mark.parametrize("start", [7, 2**53 - 2, 1_700_000_000_123_456_789, -(2**62) - 77])
@pytest.mark.parametrize(
    "condition",
    [
        "n = A.n + 1",
        "abs(A.n - n) * 3 = 3",
        "greatest(n, A.n) - least(n, A.n) = 1",
        "-n + coalesce(A.n, n) = -1",
        "CASE WHEN n > A.n THEN n ELSE 0 END - 1 = A.n",
        "(n - 1) % A.n = 0",
    ],
)
def test_whole_numbers_of_different_rows_are_worked_with_exactly(start, condition):
    rows = pa.table({"n": [start + step for step in (0, 3, 4, 9, 9, 11, 12)]})
    pairs = found(rows, pattern="A B", define=f"B AS {condition}", measures="A.n AS a")
    assert pairs == [(start + 3,), (start + 11,)]
