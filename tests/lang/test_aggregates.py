"""Aggregates and model types that are written in SQL."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import Clock, Outcome, drive, endless
from tests.lang.test_queries import AGGREGATES
from tests.lang.texts import plan_of_text, problem_of, rows_of, run_text
from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.core.base.errors import RunError
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.run.run import Run, is_box_at_work
from workbench.core.run.snapshot import State

ROWS = pa.table({"k": list("ababa"), "v": [1.0, 2, 3, 4, 5]})
RISES = """AGGREGATE rises(v REAL) : (low REAL, high REAL) {
  TABLE seen(last REAL);
  INITIALIZE: { INSERT INTO seen VALUES (v) }
  ITERATE: { INSERT INTO RETURN (SELECT last, v FROM seen WHERE v > last); UPDATE seen SET last = v }
}"""


def aggregate(body, tables=""):
    return f"AGGREGATE it(v REAL) : REAL {{ {tables}\n ITERATE: {{ {body} }} }} SELECT it(v) FROM s"


def test_one_without_terminate_answers_as_rows_come_for_each_group():
    found = rows_of(f"{RISES} SELECT k, rises(v) FROM s GROUP BY k", s=endless(ROWS), batch_rows=2)
    assert found == [("a", 1, 3), ("b", 2, 4), ("a", 3, 5)]


def test_a_blocking_one_answers_at_the_end_and_is_refused_on_an_endless_stream():
    text = f"{AGGREGATES} SELECT k, 2 * afresh(v) AS twice FROM s GROUP BY k"
    assert rows_of(text, s=ROWS, batch_rows=2) == [("b", 12), ("a", 18)]
    refusal = problem_of(text, s=endless(ROWS))
    assert "afresh, having TERMINATE, waits for the end of s" in refusal and "SLIDE 1000" in refusal


def test_one_aggregate_can_run_another_and_read_a_table():
    text = f"""{AGGREGATES}
    CREATE TABLE weights (w REAL); INSERT INTO weights VALUES (1), (10); INSERT INTO weights VALUES (100);
    AGGREGATE scaled(x REAL) : REAL {{ ITERATE: {{ INSERT INTO RETURN SELECT afresh(w * x) FROM weights }} }}
    SELECT scaled(v) FROM s"""
    assert rows_of(text, s=ROWS[:2]) == [(111,), (222,)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (aggregate("UPDATE t SET a = b", "TABLE t(a REAL);"), "in it, line 2, column 13: no such column: b"),
        (aggregate("INSERT INTO t VALUES (1, 2)", "TABLE t(a REAL);"), 'table "t" has 1 columns'),
        (aggregate("INSERT INTO RETURN VALUES (v, v)"), "must give 1 value"),
        (aggregate("DELETE FROM t WHERE v = v", "TABLE t(v REAL);"), "names a parameter and also t or its column"),
        (aggregate("SELECT it(v)"), "would call itself"),
        (aggregate("SELECT * FROM elsewhere"), "wire it to tables"),
        (
            aggregate("INSERT INTO RETURN VALUES (random())"),
            "cannot use random: the result must depend on the rows alone",
        ),
        (aggregate("INSERT INTO RETURN VALUES (julianday('now'))"), "not on the clock"),
        (aggregate("INSERT INTO RETURN VALUES (strftime('%s', 'NOW'))"), "not on the clock"),
        (aggregate("INSERT INTO RETURN VALUES (strftime('%s'))"), "not on the clock"),
        (aggregate("INSERT INTO RETURN VALUES (datetime(v, 'localtime'))"), "the machine's time zone"),
        (aggregate("INSERT INTO RETURN VALUES (CURRENT_DATE)"), "cannot use current_date"),
        (aggregate("SELECT load_extension('x')"), "not authorized"),
        (aggregate("SELECT * FROM sqlite_master"), "prohibited"),
        (aggregate("SELECT * FROM pragma_database_list"), "line 2"),
        (aggregate("SELECT writefile('x', 'y')"), "no such function"),
    ],
)
def test_a_wrong_or_forbidden_statement_is_refused_before_any_row(text, reason):
    assert reason in problem_of(text, s=ROWS)


def test_dates_are_worked_out_but_a_row_cannot_ask_for_the_clock():
    text = (
        "AGGREGATE it(t TEXT) : TEXT { ITERATE: { INSERT INTO RETURN VALUES (date(t, '+1 day')) } } SELECT it(t) FROM s"
    )
    assert rows_of(text, s=pa.table({"t": ["2024-02-28", "soon"]})) == [("2024-02-29",), (None,)]
    with pytest.raises(RunError, match=r"cannot use date\('Now', '\+1 day'\).*not on the clock"):
        run_text(text, s=pa.table({"t": ["2024-02-28", "Now"]}))


def test_a_misspelt_name_in_quotes_is_not_taken_for_text():
    assert "no such column: vv" in problem_of(aggregate('INSERT INTO RETURN SELECT "vv"'), s=ROWS)
    assert rows_of(aggregate('INSERT INTO RETURN SELECT t."a b" FROM (SELECT "v" AS "a b") t'), s=ROWS)[0][-1] == 1


def test_a_failure_on_a_row_names_the_aggregate():
    with pytest.raises(RunError, match="in it, line 2: UNIQUE"):
        run_text(aggregate("INSERT INTO t VALUES (1)", "TABLE t(a REAL PRIMARY KEY);"), s=ROWS)
    with pytest.raises(RunError, match="it must return number"):
        run_text(aggregate("INSERT INTO RETURN VALUES ('tea')"), s=ROWS)


@pytest.mark.parametrize(
    "text",
    [
        aggregate("SELECT (WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) FROM c)"),
        "SELECT (SELECT max(hash(r.range + v::INT)) FROM range(10000000000000) r) FROM s",
        "SELECT max(hash(r.range + v::INT)) FROM s, range(10000000000000) r",
    ],
    ids=["aggregate", "query", "whole query"],
)
def test_a_runaway_one_can_be_stopped_and_its_thread_ends(text):
    plan = plan_of_text(text, s=ROWS)
    (runner := Run(plan.flow, plan.catalog)).start()
    while runner.snapshot.state is State.PREPARING:
        time.sleep(0.01)
    time.sleep(0.5)
    runner.stop(), runner.join()
    assert runner.snapshot.state is State.STOPPED
    deadline = time.monotonic() + 20
    while is_box_at_work():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def outcome_of(flow, batch_rows=16_384):
    outcome = Outcome(Engine(compile_flow(flow, catalog_of(flow)), clock=(clock := Clock()), batch_rows=batch_rows))
    drive(outcome.engine, clock)
    return outcome


def test_naive_bayes_in_sql_predicts_as_the_built_in_one_does():
    flow = documents.load(examples.locate("bayes_in_sql")).with_param("visits", "rows", 1500)
    outcome = outcome_of(flow.with_param("visits", "drift", 700), 170)
    ours, theirs = (outcome[name].to_pandas()[1:] for name in ("in_sql.Classify", "built_in"))
    is_clear = theirs["confidence"] > 0.5 + 1e-9
    assert is_clear.mean() > 0.8 and (ours["prediction"] == theirs["prediction"])[is_clear].all()
    assert ours["row"].equals(theirs["row"]) and (ours["prediction"] == theirs["prediction"]).mean() > 0.99


COUNTING = """
CREATE TABLE Totals (name TEXT PRIMARY KEY, total REAL);
INSERT INTO Totals VALUES ('a', 100);
AGGREGATE Add(k TEXT, v REAL) : (k TEXT, v REAL) { ITERATE: {
  INSERT INTO Totals VALUES (k, v) ON CONFLICT (name) DO UPDATE SET total = total + v;
  INSERT INTO RETURN VALUES (k, v) } }
AGGREGATE Ask(k TEXT) : REAL { ITERATE: { INSERT INTO RETURN SELECT total * factor FROM Totals, Knobs WHERE name = k } }
CREATE MODELTYPE Ledger {
  SHAREDTABLES (Totals),
  Learn (UDA Add, WINDOW FALSE, PARTABLES(), PARAMETERS()),
  Look (UDA Ask, WINDOW FALSE, PARTABLES(Knobs), PARAMETERS(factor Real = 1)),
  Flow Both (
    CREATE STREAM added AS RUN Learn ON INSTREAM;
    CREATE STREAM others AS SELECT t.name FROM added a, Totals t WHERE t.name <> a.k;
    INSERT INTO OUTSTREAM AS RUN Look ON others)
};
"""


def test_instances_do_not_share_state_and_a_reader_goes_before_a_writer():
    text = f"""{COUNTING} CREATE MODEL one INSTANCE OF Ledger; CREATE MODEL two INSTANCE OF Ledger;
        RUN one.Learn ON s; RUN one.Look WITH s; RUN two.Look ON s USING factor = 2"""
    outcome = run_text(text, s=ROWS, batch_rows=2)
    assert outcome.column("one.Look", "Ask") == [100, 101, 2, 104] and outcome.column("two.Look", "Ask") == [200] * 3
    assert outcome.box("one").views()[0].table().to_pydict() == {"name": ["a", "b"], "total": [109, 6]}


def test_a_training_stream_that_ends_is_read_first():
    text = f"{COUNTING} CREATE MODEL m INSTANCE OF Ledger; RUN m.Look ON t; RUN m.Learn ON s"
    assert run_text(text, s=ROWS, t=endless(ROWS[:2]), batch_rows=1).column("m.Look", "Ask") == [109, 6]


@pytest.mark.parametrize("batch_rows", [1, 99])
def test_a_flow_takes_each_row_through_its_tasks_and_joins_to_shared_tables(batch_rows):
    text = f"{COUNTING} CREATE MODEL m INSTANCE OF Ledger; RUN m.Both ON s"
    assert rows_of(text, "m", s=ROWS, batch_rows=batch_rows) == [(2, 101), (3, 2), (4, 104), (5, 6)]


def test_a_parameter_changes_while_it_runs_and_the_tables_stay():
    rows = pa.table({"k": ["a"] * 100, "v": np.ones(100)})
    plan = plan_of_text(f"{COUNTING} CREATE MODEL m INSTANCE OF Ledger; RUN m.Learn ON s; RUN m.Look ON s", s=rows)
    outcome = Outcome(engine := Engine(plan, batch_rows=10))
    edits = [plan.flow.with_param("m", "factor", -1.0)]
    drive(
        engine,
        after_step=lambda: len(outcome.batches["m.Look"]) >= 4 and edits and engine.apply(engine.revise(edits.pop())),
    )
    asked = outcome.column("m.Look", "Ask")
    before = sum(it > 0 for it in asked)
    assert 4 <= before < 100 and asked == [*range(100, 100 + before), *range(-100 - before, -200, -1)]


def test_changing_an_aggregates_text_restarts_the_boxes_that_may_use_it():
    plan = plan_of_text(aggregate("INSERT INTO RETURN VALUES (v)"), s=ROWS)
    flow = replace(plan.flow, aggregates={"it": plan.flow.aggregates["it"].replace("(v)", "(-v)")})
    engine = Engine(plan)
    assert set(engine.revise(plan.flow).kept) == {"s", "query"}
    assert set(engine.revise(flow, {**plan.catalog, **catalog_of(flow)}).kept) == {"s"}


def test_the_papers_views_count_and_look_up_a_table_of_examples():
    text = """
    CREATE TABLE Days (sky CHAR(10), wind CHAR(10), played CHAR(3));
    INSERT INTO Days VALUES ('clear', 'calm', 'no'), ('clear', 'gusty', 'yes'), ('grey', 'calm', 'yes');
    CREATE VIEW Cells SELECT t.Col, t.Val, d.played
        FROM Days AS d, TABLE(verticalize(sky, wind, 'All')) AS t (Col, Val);
    CREATE VIEW Tallies AS SELECT Col, Val, played, count(*) AS total FROM Cells GROUP BY Col, Val, played ORDER BY ALL;
    CREATE VIEW Odds(id, played, logged) AS SELECT n.id, d.played, log(d.total)
      FROM Tallies AS d, fresh AS n, TABLE(verticalize(n.sky, n.wind, 'All')) AS t(Col, Val)
      WHERE d.Val = t.Val AND d.Col = t.Col"""
    outcome = run_text(text, fresh=endless(pa.table({"id": [7], "sky": ["grey"], "wind": ["calm"]})))
    assert outcome.column("Cells", "Val")[:4] == ["clear", "calm", "All", "clear"]
    assert outcome.column("Tallies", "total") == [1, 1, 1, 1, 1, 1, 1, 2]
    assert outcome.column("Odds", "played") == ["yes", "no", "yes", "no", "yes"]
    assert outcome.column("Odds", "logged") == pytest.approx([0, 0, 0, 0, np.log10(2)])


@pytest.mark.parametrize("frame", ["RANGE 3 ROWS PRECEDING", "ROWS 3 PRECEDING SLIDE 2"])
def test_the_papers_learner_hands_its_changes_to_another_aggregate_after_each_record(frame):
    text = f"""
    CREATE TABLE Tally (word TEXT PRIMARY KEY, times INT);
    AGGREGATE Post(w TEXT, change INT) : INT {{ ITERATE: {{
      INSERT INTO Tally VALUES (w, change) ON CONFLICT (word) DO UPDATE SET times = times + change }} }}
    WINDOW AGGREGATE Study(place INT, val TEXT, places INT) : INT {{
      TABLE pending (what TEXT, delta INT);
      INITIALIZE: ITERATE: {{
        UPDATE pending SET delta = delta + 1 WHERE what = val;
        INSERT INTO pending VALUES (val, 1) WHERE SQLCODE <> 0;
        SELECT Post(what, delta) FROM pending WHERE place = places;
        DELETE FROM pending WHERE place = places;
        INSERT INTO RETURN SELECT times FROM Tally WHERE word = 'x' AND place = places }}
      EXPIRE: {{ INSERT INTO Tally VALUES (oldest().val, -1) ON CONFLICT (word) DO UPDATE SET times = times - 1 }} }}
    CREATE STREAM upright SELECT t.col, t.val FROM s, TABLE(verticalize(a, b)) AS t (col, val);
    CREATE VIEW query AS SELECT Study(col, val, 2) OVER ({frame}) FROM upright"""
    found = rows_of(text, s=endless(pa.table({"a": list("xxyy"), "b": list("xyyy")})))
    assert [row[-1] for row in found] == [2, 3, 1, 0]
