"""Continuous queries, against DuckDB on the whole table and against brute force."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cases.flows import table
from tests.harness import box, endless, problems, run, running, send, timed
from tests.lang.texts import plan_of_text, problem_of, rows_of, run_text
from workbench.core.base.errors import FlowError, RunError

ROWS = table(300).append_column("n", [np.arange(300)])
CODES = pa.table({"colour": ["red", "blue", "red", None], "code": [3, 2, 1, 4]})


def by_duckdb(query):
    connection = duckdb.connect()
    connection.register("s", ROWS), connection.register("codes", CODES)
    return [pytest.approx(row) for row in connection.execute(query).fetchall()]


@pytest.mark.parametrize(
    ("query", "order"),
    [
        ("SELECT n, x * 2 AS twice FROM s WHERE colour IS DISTINCT FROM 'red'", "n"),
        ("SELECT * FROM s AS t WHERE t.x > 0", "n"),
        ("SELECT n, code FROM s JOIN codes USING (colour)", "n, code"),
        ("SELECT n, c.code FROM s LEFT JOIN codes c ON s.colour = c.colour", "n, code"),
        ("SELECT n FROM s WHERE colour IN (SELECT colour FROM codes WHERE code > 2)", "n"),
        ("SELECT n, (SELECT max(code) FROM codes WHERE codes.colour = s.colour) FROM s", "n"),
    ],
)
def test_a_row_by_row_query_gives_its_rows_in_order_as_they_come(query, order):
    assert rows_of(query, s=endless(ROWS), codes=CODES, batch_rows=70) == by_duckdb(f"{query} ORDER BY {order}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT colour, count(*), avg(x)::DOUBLE FROM s GROUP BY colour HAVING count(*) > 9 ORDER BY 1",
        "SELECT max(y) FROM s",
        "SELECT DISTINCT class FROM s ORDER BY 1 LIMIT 2",
        "WITH big AS (SELECT n FROM s WHERE y > 2) SELECT n FROM big ORDER BY n DESC",
        "SELECT code, n FROM s RIGHT JOIN codes USING (colour) ORDER BY ALL",
        "SELECT n, rank() OVER (ORDER BY y) FROM s ORDER BY n",
    ],
)
def test_a_query_that_needs_all_rows_runs_on_a_stream_that_ends_and_is_refused_on_one_that_does_not(query):
    assert rows_of(query, s=ROWS, codes=CODES, batch_rows=70) == by_duckdb(query)
    refusal = problem_of(query, s=endless(ROWS), codes=CODES)
    assert "OVER (PARTITION BY" in refusal or "ORDER BY cannot go with a window" in refusal


def test_an_endless_stream_cannot_be_put_in_another_order_for_a_window():
    assert "leave out ORDER BY" in problem_of("SELECT lag(x) OVER (ORDER BY y) FROM s", s=endless(ROWS))


def test_aggregates_over_rows_equal_duckdbs_window_functions():
    frame = "PARTITION BY class {} ROWS 9 PRECEDING"
    items = "n, y - avg(x) OVER ({0}), count(colour) OVER ({0}), stddev(x) OVER ({0}), min(x + 1) OVER ({0}) AS low"
    ours = rows_of(f"SELECT {items.format(frame.format(''))} FROM s WHERE y > 0", s=ROWS, batch_rows=41)
    assert ours == by_duckdb(f"SELECT {items.format(frame.format('ORDER BY n'))} FROM s WHERE y > 0 ORDER BY n")


AGGREGATES = """
WINDOW AGGREGATE kept(v REAL) : REAL {
  TABLE state(total REAL);
  INITIALIZE: { INSERT INTO state VALUES (v) }
  ITERATE: { UPDATE state SET total = total + v }
  EXPIRE: { UPDATE state SET total = total - oldest().v }
  TERMINATE: { INSERT INTO RETURN SELECT total FROM state }
}
AGGREGATE afresh(v REAL) : REAL {
  TABLE state(total REAL);
  INITIALIZE: { INSERT INTO state VALUES (v) }
  ITERATE: { UPDATE state SET total = total + v }
  TERMINATE: { INSERT INTO RETURN SELECT total FROM state }
}
"""


def reports_by_hand(rows, window, slide):
    """Each is the number of its partition's last row, and the window's sum. A duration is negative."""
    reports, waiting = [], {}

    def covered(key, stop, until):
        own = [row for row in rows[:stop] if row[1] == key]
        return own if window is None else own[-window:] if window > 0 else [r for r in own if r[0] >= until + window]

    def report(keys, stop, until):
        for key in list(keys):
            del waiting[key]
            reports.extend([(own[-1][3], sum(row[2] for row in own))] if (own := covered(key, stop, until)) else [])

    def slide_end(second):
        return (second // -slide + 1) * -slide

    for at, (second, key, _, _) in enumerate(rows):
        if slide < 0 and at and second >= slide_end(rows[at - 1][0]):
            report(waiting, at, slide_end(rows[at - 1][0]))
        if slide > 0:
            had = waiting.pop(key, 0)
            waiting[key] = 1 + had * bool(covered(key, at, second + 1))
            report([key] * (waiting[key] == slide), at + 1, second + 1)
        else:
            waiting[key] = 1
    report(waiting, len(rows), slide_end(rows[-1][0]) if slide < 0 else rows[-1][0] + 1)
    return reports


@pytest.mark.parametrize("function", ["sum", "kept", "afresh"])
@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([None, 1, 4, -3, -10]), st.sampled_from([1, 3, -2, -7]), st.integers(9, 99))
def test_every_kind_of_window_and_aggregate_equals_brute_force(function, seed, window, slide, batch_rows):
    draw = np.random.default_rng(seed)
    seconds, keys = np.cumsum(draw.choice([0, 1, 2, 12], 60, p=[0.3, 0.4, 0.25, 0.05])), draw.integers(0, 3, 60)
    rows = list(zip(seconds.tolist(), keys.tolist(), draw.integers(0, 9, 60).tolist(), range(60), strict=True))
    frame = "" if window is None else f"ROWS {window - 1} PRECEDING" if window > 0 else f"RANGE {-window} S PRECEDING"
    over = f"PARTITION BY k {frame} SLIDE {slide if slide > 0 else f'{-slide} SECONDS'}"
    stream = timed(seconds, k=keys, v=[row[2] for row in rows], n=np.arange(60))
    found = rows_of(f"{AGGREGATES} SELECT n, {function}(v) OVER ({over}) FROM s", s=stream, batch_rows=batch_rows)
    assert found == reports_by_hand(rows, window, slide)


def test_partitions_whose_windows_have_emptied_are_let_go_of():
    rows = timed(range(3000), k=np.arange(3000) // 2, v=np.ones(3000))
    outcome = run_text("SELECT sum(v) OVER (PARTITION BY k RANGE 9 S PRECEDING) FROM s", s=rows, batch_rows=75)
    assert outcome.column("query", "sum_v") == [1, 2] * 1500 and outcome.box("query").state_bytes() < 150_000


def test_having_tests_each_report_and_an_outlier_leaves_no_trace():
    rows = pa.table({"v": [1e18, 1, 2, 3, 4, 50]})
    query = "SELECT sum(v) OVER (ROWS 1 PRECEDING) AS two FROM s HAVING max(v) OVER (ROWS 1 PRECEDING) < 10"
    assert rows_of(query, s=rows) == [(3,), (5,), (7,)]


def test_a_selection_keeps_its_streams_time_and_kind():
    text = "CREATE STREAM late AS SELECT v FROM s; SELECT count(*) OVER (RANGE 2 S PRECEDING) FROM late"
    assert rows_of(text, s=timed([0, 1, 5], v=[1, 1, 1])) == [(1,), (2,), (1,)]
    text = "CREATE STREAM m AS RUN naive_bayes ON s; SELECT * FROM m WHERE row > 9; RUN evaluate ON query"
    assert not problem_of(text, s=table(20))


def test_the_stream_may_go_by_any_name_but_a_tables():
    boxes = {"renamed": ROWS, "it": box("sql", "renamed", query="SELECT n FROM old WHERE old.n < 2;")}
    assert run(boxes).column("it", "n") == [0, 1]
    assert "wire one to tables" in problems(boxes | {"it": box("sql", "renamed", query="SELECT 1 FROM a, b")})[0]
    assert "use the join box" in problem_of("SELECT * FROM s, codes", s=ROWS, codes=endless(CODES))


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT colur FROM s", "colour"),
        ("SELECT medain(x) OVER (ROWS 5 PRECEDING) FROM s", "line 1, column 8: medain cannot have a window"),
        ("SELECT median(x) OVER (ROWS UNBOUNDED PRECEDING) FROM s", "median keeps the rows of its window"),
        ("SELECT sum(x) OVER (SLIDE 5), sum(y) OVER (SLIDE 6) FROM s", "one window"),
        ("SELECT sum(x) OVER (ROWS 5 PRECEDING), sum(y) FROM s", "cannot go with a window"),
        ("SELECT sum(x) OVER (RANGE 5 MINUTES PRECEDING) FROM s", "has no time column"),
        ("SELECT sum(x) OVER (ROWS 99M PRECEDING) FROM s", "expected 0 to 9,999,999 rows"),
        ("SELECT sum(colour) OVER (SLIDE 2) FROM s", "VARCHAR"),
        ("SELECT max(colour) OVER (SLIDE 2) FROM s", "take numbers, not VARCHAR"),
        ("SELECT sum(x) OVER (SLIDE 2) FROM s ORDER BY y", "ORDER BY cannot go with a window"),
        ("SELECT sum(x) OVER (ROWS UNBOUNDED PRECEDING) / sum(x) OVER () FROM s", "give ORDER BY to each"),
        ("SELECT sum(x) OVER (SLIDE 2), lag(x) OVER (ORDER BY y) FROM s", "with SLIDE, a query has one window"),
        ("SELECT sum(x) OVER (RANGE 2 PRECEDING) FROM s", "write ROWS 9 PRECEDING"),
        ("SELECT sum(x) OVER (ROWS 2 MINUTES PRECEDING) FROM s", "write ROWS 9 PRECEDING"),
        ("SELECT sum(x) FILTER (WHERE y > 0) OVER (SLIDE 2) FROM s", "use CASE WHEN"),
        ("SELECT random() FROM s", "depend on the rows alone"),
        ("SELECT now() FROM s", "depend on the rows alone"),
    ],
)
def test_a_wrong_query_is_explained(query, reason):
    assert reason in problem_of(query, s=ROWS)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM rows, read_csv('{}/secret.csv')",
        "SELECT * FROM rows, '{}/secret.csv'",
        "SELECT (SELECT content FROM read_text('{}/secret.csv')) FROM rows",
        "SELECT * FROM rows, glob('{}/*')",
        "SELECT * FROM rows, query('SELECT 1')",
        "SELECT * FROM rows; COPY rows TO '{}/out.csv'",
        "COPY (SELECT * FROM rows) TO '{}/out.csv'",
        "SELECT * FROM rows; ATTACH '{}/out.db'",
        "SELECT * FROM rows; LOAD json",
        "SELECT * FROM rows; SET enable_external_access = true",
        "SELECT getenv('HOME') FROM rows",
    ],
)
def test_a_query_reaches_no_file_or_extension(query, tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    with pytest.raises((FlowError, RunError)):
        run({"rows": ROWS, "it": box("sql", "rows", query=query.format(tmp_path))})
    assert [path.name for path in tmp_path.iterdir()] == ["secret.csv"]


def test_a_declared_stream_reads_a_file_with_or_without_a_header(tmp_path):
    text = "CREATE STREAM s (at TIMESTAMP, zip CHAR(5), n INT) ORDER BY at SOURCE 'in.csv'; "
    text += "SELECT zip, sum(n) OVER (RANGE 1 HOUR PRECEDING) FROM s"
    for header in ("", "at,zip,n\n"):
        (tmp_path / "in.csv").write_text(header + "2024-01-01 09:00,10115,1\n2024-01-01 09:30,20095,2\n")
        assert rows_of(text, folder=tmp_path) == [("10115", 1), ("20095", 3)]
    (tmp_path / "in.csv").write_text("2024-01-01 09:00,1\n")
    assert "3 columns are named" in str(plan_of_text(text, tmp_path).problems[0])


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_a_declared_int_is_whole_and_a_value_that_does_not_fit_is_missing(name, tmp_path):
    lines = ["v,w", "1,1", "2.5,1", "5,1"] if name == "in.csv" else [f'{{"v": {v}, "w": 1}}' for v in (1, 2.5, 5)]
    (tmp_path / name).write_text("\n".join(lines))
    outcome = run_text(
        f"CREATE STREAM s (v INT, w REAL) SOURCE '{name}'; SELECT v // 2 AS h, 'no' || v AS t FROM s", tmp_path
    )
    assert outcome["query"].to_pydict() == {"h": [0, None, 2], "t": ["no1", None, "no5"]}
    assert '"2.5"' in outcome.box("s").notes["misfits"]


def test_what_is_inserted_takes_the_declared_names_and_having_knows_aliases():
    text = """CREATE STREAM o (v REAL); INSERT INTO o SELECT n FROM s;
        SELECT sum(v) OVER (ROWS 1 PRECEDING) + v AS v, count(*) OVER (ROWS 1 PRECEDING) c FROM o
        HAVING v > 4 AND c = 2"""
    assert rows_of(text, s=pa.table({"n": [9, 1, 2, 1]})) == [(11, 2), (5, 2)]


def test_a_declared_stream_listens_on_a_port():
    spec = plan_of_text("CREATE STREAM s (sky TEXT, wind TEXT) SOURCE 'port0'").flow.boxes["s"]
    with running({"s": box(spec.run, **spec.using)}) as flow:
        send(flow, "s", b"clear,weak\nwet,strong\n")
        assert flow.until_rows("s", 2).to_pydict() == {"sky": ["clear", "wet"], "wind": ["weak", "strong"]}


def test_several_queries_insert_into_one_stream():
    text = """CREATE STREAM ends (n INT);
        INSERT INTO ends SELECT n FROM s WHERE n > 297; INSERT INTO ends SELECT n FROM s WHERE n < 2"""
    assert rows_of(text, "ends", s=ROWS) == [(0,), (1,), (298,), (299,)]


def test_a_typed_table_checks_its_values():
    for values, reason in (
        ("(1.5, NULL)", 'column 2: "n" must be a whole'),
        ("(1)", "1 value for 2"),
        ("(1, 'x')", "date"),
    ):
        assert reason in problems({"it": box("table", columns="n INT, day DATE", values=values)})[0]
