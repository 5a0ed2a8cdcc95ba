"""Queries on whole files and large tables: exact, repeatable, and bounded."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, endless, plan_of, problems, run, running
from tests.lang.test_queries import AGGREGATES, CODES, ROWS, by_duckdb
from tests.lang.texts import problem_of, rows_of, run_text
from workbench.conformance.crashes import Story
from workbench.core.history import held_rows
from workbench.streams.sql import gathering, whole_stream
from workbench.streams.sql.statement import Statement


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(whole_stream, "_CHUNK_ROWS", 32)
    monkeypatch.setattr(held_rows, "BUDGET", 1)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT class, count(*), sum(Y), median(x) FROM s GROUP BY ALL ORDER BY 1",
        "SELECT count(*) FROM s",
        "SELECT n, y / sum(y) OVER (), count(*) OVER (PARTITION BY class), row_number() OVER () FROM s ORDER BY n",
        "SELECT class, sum(n) / sum(sum(n)) OVER () FROM s GROUP BY class ORDER BY 1",
        "SELECT max(y) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) FROM s",
        "SELECT geomean(n + 1) FROM s",
        "SELECT * FROM s ORDER BY y, n",
        "SELECT count(DISTINCT s) FROM s",
        "SELECT max(#2) FROM s",
        "SELECT max(b) FROM s AS t (a, b)",
        "SELECT sum(code) FROM s NATURAL JOIN codes",
        "SELECT sum(code) FROM s JOIN codes USING (colour)",
        "SELECT a.n, count(*) FROM s a JOIN s b ON a.class = b.class AND b.n < a.n GROUP BY 1 ORDER BY 1",
        "SELECT n FROM s WHERE y > (SELECT avg(y) FROM s) ORDER BY n",
    ],
)
def test_a_query_on_rows_that_are_held_on_disk_equals_duckdb_on_the_table(query, on_disk):
    assert rows_of(query, s=ROWS, codes=CODES, batch_rows=70) == by_duckdb(query)


def test_what_a_whole_query_keeps_in_memory_does_not_grow_and_survives_a_crash(on_disk, tmp_path):
    boxes = {"s": ROWS, "it": box("sql", "s", query="SELECT class, sum(n) AS n FROM s GROUP BY 1 ORDER BY 1")}
    story = Story(lambda: plan_of(boxes), tmp_path)
    crashed = story.run(batch_rows=20, saves_at=200, crashes_at=280)
    assert crashed.box("it").state_bytes() < ROWS.nbytes / 4
    assert story.run()["it"] == run(boxes)["it"]


def test_an_over_without_a_frame_covers_the_rows_so_far_if_they_never_end_or_if_asked():
    rows, query = pa.table({"x": [1, 2, 3]}), "SELECT sum(x) OVER () AS total FROM s"
    for source, using, totals in (
        (rows, {}, [6, 6, 6]),
        (rows, {"frameless": "rows so far"}, [1, 3, 6]),
        (endless(rows), {}, [1, 3, 6]),
    ):
        assert run({"s": source, "it": box("sql", "s", query=query, **using)}).column("it", "total") == totals


def test_a_whole_query_shows_its_answer_for_the_rows_so_far(on_disk, monkeypatch):
    monkeypatch.setattr(whole_stream, "_REST", -1)
    boxes = {"s": pa.table({"n": np.arange(100)}), "it": box("sql", "s", query="SELECT count(*) AS n FROM s")}
    with running(boxes, batch_rows=25) as flow:
        shown = []
        while not flow["it"]:
            flow.engine.step()
            shown += [view.rows["n"][0].as_py() for view in flow.box("it").views()]
        assert list(dict.fromkeys(shown))[:3] == [25, 50, 75] and flow.column("it", "n") == [100]


def test_an_aggregate_that_cannot_go_to_disk_is_given_more_memory(monkeypatch):
    monkeypatch.setattr(whole_stream, "_MEMORY_LIMITS", (1_000_000, 100_000_000))
    query = "SELECT len(list(n)) FROM s GROUP BY n < 0"
    assert rows_of(query, s=pa.table({"n": np.arange(300_000)})) == [(300_000,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n, code FROM s JOIN codes USING (k)",
        "SELECT n, code FROM s LEFT JOIN codes ON codes.k = s.k + 1",
        "SELECT n FROM s WHERE k NOT IN (SELECT k FROM codes)",
        "SELECT n, sum(code) OVER (ROWS 5 PRECEDING SLIDE 3) FROM s JOIN codes USING (k)",
        f"{AGGREGATES} SELECT afresh(code) FROM s JOIN codes USING (k)",
    ],
)
def test_a_table_is_read_no_more_often_when_it_and_the_stream_grow_together(query, monkeypatch):
    runs, run_once = [], Statement.run
    monkeypatch.setattr(gathering, "_PACED_ROWS", 4)
    monkeypatch.setattr(Statement, "run", lambda self: (runs.append("tables" in self.text), run_once(self))[1])

    def times_read(size):
        stream = pa.table({"n": np.arange(3 * size), "k": np.arange(3 * size) * 7 % size})
        codes = pa.table({"k": np.arange(size) // 2 * 2, "code": np.arange(size)})
        expected = rows_of(query, s=stream, codes=codes)
        runs.clear()
        assert rows_of(query, s=stream, codes=codes, batch_rows=10) == expected
        return sum(runs)

    assert times_read(600) <= times_read(60) + 3


def test_rows_that_wait_for_a_join_survive_a_crash(monkeypatch, tmp_path):
    monkeypatch.setattr(gathering, "_PACED_ROWS", 4)
    it = box("sql", {"rows": "s", "tables": "codes"}, query="SELECT n, twice FROM s JOIN codes USING (n)")
    codes = pa.table({"n": np.arange(3000), "twice": 2 * np.arange(3000)})
    story = Story(lambda: plan_of({"s": ROWS, "codes": codes, "it": it}), tmp_path)
    crashed = story.run(batch_rows=20, saves_at=3200, crashes_at=3280)
    assert crashed.box("it").held_from("rows") is not None
    assert story.run()["it"]["twice"].to_pylist() == list(range(0, 600, 2))


@pytest.mark.parametrize(
    "source", ["s USING SAMPLE 10%", "s USING SAMPLE 500", "(SELECT * FROM s TABLESAMPLE reservoir(10%))"]
)
def test_a_sample_is_the_same_in_every_run(source):
    rows = pa.table({"n": np.arange(5000)})
    first, second = (rows_of(f"SELECT n FROM {source}", s=rows, batch_rows=size) for size in (700, 5000))
    assert first == second and 420 < len(first) < 580 and 2200 < np.mean(first) < 2800


def test_a_sample_keeps_its_own_seed_and_waits_for_the_end():
    query, s = "SELECT n FROM s USING SAMPLE 20% (bernoulli, 7)", ROWS
    assert rows_of(query, s=s) == duckdb.sql(query).fetchall()
    joined = "SELECT n FROM s JOIN codes TABLESAMPLE 50% USING (colour)"
    assert "SAMPLE waits for the end" in problem_of(joined, s=endless(ROWS), codes=CODES)


@pytest.mark.parametrize(
    "clock", ["current_date", "LOCALTIMESTAMP", '"current_time"', "today()", "age(DATE '2020-1-1')"]
)
def test_the_clock_is_refused_with_the_cause_wherever_there_is_sql(clock):
    test = f"{clock} IS NOT NULL"
    for it in (
        box("sql", "s", query=f"SELECT {clock} AS current_date FROM s"),
        box("sql", "s", query=f"SELECT count(*) FROM s WHERE n IN (SELECT 1 WHERE {test})"),
        box("sql", "s", query=f"SELECT sum(n) OVER () + ({test})::INT FROM s"),
        box("filter", "s", where=test),
        box("compute", "s", formula=clock),
        box("match", "s", pattern="A", define=f"A AS {test}"),
        box("match", "s", pattern="A", measures=f"{clock} AS m"),
    ):
        assert "it reads the clock" in problems({"s": ROWS, "it": it})[0]


def test_a_column_may_have_a_name_of_the_clock_and_an_age_two_dates():
    rows = pa.table({"localtime": [2, 1]})
    assert rows_of("SELECT localtime FROM s", s=rows) == [(2,), (1,)]
    assert rows_of("SELECT n AS localtime FROM s ORDER BY localtime LIMIT 1", s=ROWS) == [(0,)]
    outcome = run_text("SELECT age(DATE '2020-01-03', DATE '2020-01-01') AS a FROM s", s=rows)
    assert outcome.column("query", "a") == [172_800] * 2


RUNNING = """WINDOW AGGREGATE running(v REAL) : REAL {
  TABLE state(total REAL);
  INITIALIZE: { INSERT INTO state VALUES (v); INSERT INTO RETURN VALUES (v) }
  ITERATE: { UPDATE state SET total = total + v; INSERT INTO RETURN SELECT total FROM state }
  EXPIRE: { UPDATE state SET total = total - oldest().v }
}"""


@pytest.mark.parametrize("function", ["running", "kept", "afresh"])
def test_the_sums_of_tumbling_windows_count_each_row_once(function):
    rows, known = pa.table({"v": np.ones(25)}), AGGREGATES + RUNNING
    assert rows_of(f"{known} SELECT {function}(v) OVER (ROWS 9 PRECEDING SLIDE 10) FROM s", s=rows) == [
        (10,),
        (10,),
        (5,),
    ]
    model = f"""{known} CREATE MODEL TYPE Adder {{ Add (UDA {function}, WINDOW TRUE) }};
        CREATE MODEL m INSTANCE OF Adder;
        CREATE STREAM sums AS RUN m.Add ON s USING window = ROWS 10, slide = 10"""
    assert rows_of(model, "m", s=rows) == [(10, 10), (20, 10), (25, 5)]
