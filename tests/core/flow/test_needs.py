"""Columns that nothing reads are not queued, and nobody can tell."""

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import shopping, table, timed
from tests.harness import Clock, Outcome, box, drive, plan_of
from workbench.conformance import checks
from workbench.core.base.errors import FlowError
from workbench.core.box.roles import ITS_TIME
from workbench.core.engine.engine import Engine
from workbench.core.flow.needs import needs_of

MINUTE = {"window": "1 min"}
NAMED = {"columns": ["x", "colour"], "target": "class"}
ALL = "time note x y colour class"
REST = "time x y colour class"
SLOW = pytest.mark.slow


def wide(rows=200):
    return timed(table(rows)).add_column(1, "note", pa.array([f"a long remark on row {at}" * 9 for at in range(rows)]))


def flow(*steps):
    """Each step reads the one before it, unless it says otherwise. The last is `it`."""
    codes = pa.table({"colour": ["red", "blue"], "code": [1.0, 2.0], "owner": ["Ann", "Bo"]})
    boxes, before = {"rows": wide(), "codes": codes}, "rows"
    for at, step in enumerate(steps, 1):
        name = "it" if at == len(steps) else f"step{at}"
        boxes[name], before = step | {"on": step["on"] or before}, name
    return boxes


SUM_OF_Y = box("aggregate", columns=["y"])
TO_CODES = box("lookup", {"rows": "rows", "table": "codes"})
FLOWS = {
    "select": ([box("select", ignore=["note", "time"], rename={"x": "z"})], "x y colour class"),
    "renamed": ([box("select", rename={"x": "y", "y": "x"}, retype={"class": "text"}), SUM_OF_Y], "x class"),
    "rejected": ([box("select", ignore="note", retype={"colour": "number"}), box("filter", "step1.rejected")], REST),
    "filter": ([box("filter", where="x > 0"), SUM_OF_Y], "x y"),
    "filter alone": ([box("filter", where="x > 0")], ALL),
    "compute": ([box("compute", column="y", formula="x + 1"), SUM_OF_Y], "x"),
    "masked": ([box("compute", column="note", formula="'none'")], REST),
    "count": ([box("sample", every=2), box("aggregate", measures=["count"])], ""),
    "split": ([box("split", where="x > 0"), box("standardize", columns=["y"]), SUM_OF_Y], "x y"),
    "sql": ([box("sql", query="SELECT y FROM rows WHERE X > 0")], "x y"),
    "sql of all": ([box("sql", query="SELECT colour, count(*) FROM rows GROUP BY 1 ORDER BY 1")], "colour"),
    "sql but one": ([box("sql", query="SELECT * EXCLUDE (note) FROM rows")], REST),
    "sql window": ([box("sql", query="SELECT avg(y) OVER (PARTITION BY class ROWS 9 PRECEDING) FROM t")], "y class"),
    "sql, then time": ([box("sql", query="SELECT y FROM rows"), box("histogram", **MINUTE)], "time y"),
    "aggregate": ([box("aggregate", by=["colour"])], "x y colour"),
    "aggregate by time": ([box("aggregate", columns=["x"], **MINUTE)], "time x"),
    "lookup": ([TO_CODES, box("aggregate", columns=["code", "x"])], "x colour"),
    "join": ([box("join", {"left": "rows", "right": "codes"}), box("aggregate", columns=["code"])], "colour"),
    "union": ([box("union", ["rows", "codes"]), SUM_OF_Y], "y"),
    "reorder": ([box("reorder"), SUM_OF_Y], "time y"),
    "verticalize": ([box("verticalize", **NAMED)], "x colour class"),
    "baskets": ([box("baskets", columns=["colour", "class"]), box("itemsets")], "colour class"),
    "keyed baskets": ([box("baskets", key=["class"], item="colour")], "time colour class"),
    "learner": ([box("naive_bayes", **NAMED)], "x colour class"),
    "evaluated": ([box("naive_bayes", ignore=["note"]), box("evaluate")], "x y colour class"),
    "evaluated by time": ([box("naive_bayes", **NAMED), box("evaluate", **MINUTE)], "time x colour class"),
    "late labels": ([box("naive_bayes", delay="9 s", **NAMED)], "time x colour class"),
    "detector": ([box("cusum", column="x", threshold=2)], "time x"),
    "histogram": ([box("histogram")], "y"),
    "count_ones": ([box("count_ones", where="x > 0")], "x"),
    "clusterer": ([box("leader", columns=["y"]), box("evaluate", target="class")], "y class"),
    "by": ([box("leader", columns=["y"], by=["colour"]), box("aggregate", columns=["x"])], "x y colour"),
    "learner by": ([box("naive_bayes", columns=["x"], by=["colour"]), box("evaluate")], "x colour class"),
    "unknown": ([box("sink")], ALL),
}
QUICK = ("renamed", "compute", "sql but one", "aggregate by time", "lookup", "histogram")


@pytest.mark.parametrize(("steps", "columns"), FLOWS.values(), ids=FLOWS)
def test_a_flow_needs_only_what_leads_to_its_result(steps, columns):
    plan = plan_of(flow(*steps)).checked()
    wanted = {("it", port): it.schema.names for port, it in list(plan.boxes["it"].streams.items())[:1]}
    assert needs_of(plan, wanted).outputs["rows", "rows"] - {ITS_TIME} == set(columns.split())


@pytest.mark.parametrize("name", [pytest.param(it, marks=() if it in QUICK else SLOW) for it in FLOWS])
def test_no_box_misses_what_it_does_not_read(name):
    boxes = flow(*FLOWS[name][0])
    subjects = [checks.Subject(lambda *_: plan_of(boxes), it) for it in list(boxes)[2:]]
    assert any(list(map(checks.unread_columns_change_nothing, subjects))) or name == "unknown"


def test_a_reader_that_cannot_be_built_may_need_anything():
    plan = plan_of(flow(box("filter", where="x > 0"), box("no such box")))
    assert needs_of(plan, {}).outputs["rows", "rows"] == set(ALL.split())


def backlog(boxes, **options):
    clock = Clock(tick=1e-4)
    outcome = Outcome(Engine(plan_of(boxes, pace={"rate": 1e6}), clock=clock, batch_rows=50, **options))
    drive(outcome.engine, clock)
    return outcome


def test_only_a_run_that_nobody_watches_passes_on_less_than_whole_rows():
    boxes = flow(box("filter", where="x > 0"), SUM_OF_Y)
    watched, lean = backlog(boxes), backlog(boxes, is_watched=False)
    assert lean["it"] == watched["it"] and not watched["step1"]["note"].null_count
    assert lean.engine.peak_queue_bytes < 0.2 * watched.engine.peak_queue_bytes
    with pytest.raises(FlowError, match="takes a new run"):
        lean.engine.revise(lean.engine.plan.flow)


@pytest.mark.parametrize("memory", [10**9, 1])
def test_a_queue_has_the_columns_that_any_of_its_readers_needs(memory):
    rows = wide()
    boxes = {"rows": rows, "sums": box("aggregate", "rows", columns=["y"]), "x": box("select", "rows", columns=["x"])}
    some, whole = backlog(boxes, memory=memory), backlog(boxes | {"all": box("sink", "rows")}, memory=memory)
    assert (some["sums"], some["x"]) == (whole["sums"], rows.select(["x"]))
    assert some.engine.peak_queue_bytes < 0.2 * whole.engine.peak_queue_bytes


def test_a_reader_that_an_edit_adds_gets_a_column_that_was_being_left_out():
    clock, boxes = Clock(tick=1e-4), {"rows": wide(2000), "sums": box("aggregate", "rows", columns=["y"])}
    plan = plan_of(boxes, pace={"rate": 1e5})
    outcome = Outcome(engine := Engine(plan, clock=clock, batch_rows=50))

    def edit():
        if "notes" not in engine.nodes and engine.nodes["sums"].queued("rows")[0] and engine.rows < 1900:
            more = plan_of(boxes | {"notes": box("select", "rows", columns=["note"])}, pace={"rate": 1e5})
            engine.apply(engine.revise(more.flow))

    drive(engine, clock, after_step=edit)
    notes = outcome["notes"]["note"]
    assert len(notes) >= 100 and notes == boxes["rows"]["note"][-len(notes) :]
    assert outcome["sums"]["count"].to_pylist() == [2000]


def test_a_miner_is_not_sent_what_stands_beside_its_baskets():
    rows = shopping(50).append_column("till", pa.array(np.arange(50)))
    engine = Engine(plan_of({"rows": rows, "it": box("itemsets", "rows")}))
    assert engine.nodes["it"].unread == {"baskets": {"till"}}
