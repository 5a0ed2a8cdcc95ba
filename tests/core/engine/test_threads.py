import threading
import time
from pathlib import Path

import pytest

from tests.cases.flows import table
from tests.harness import box, failing, plan_of, run
from workbench.catalog import CATALOG
from workbench.conformance.bench import Clock, Recording, drive
from workbench.core.base.errors import RunError
from workbench.core.box import per_key
from workbench.core.engine import threads
from workbench.core.engine.engine import Engine
from workbench.core.engine.job import Job
from workbench.core.flow.flow_file import from_json
from workbench.core.rows import pool
from workbench.core.run.run import Run, is_box_at_work
from workbench.core.run.snapshot import State

FLOW = {
    "rows": table(3000),
    "some": box("filter", "rows", where="x > -1"),
    "bayes": box("naive_bayes", "some"),
    "line": box("linear_regression", "rows", target="y"),
    "other": box("naive_bayes", {"learn": "some", "classify": "rows"}, window=100),
    "score": box("evaluate", ["bayes", "other"], slide=50),
    "both": box("union", ["rows", "some"]),
    "sums": box("aggregate", "both", by=["class"], window=70),
}


@pytest.fixture(autouse=True)
def every_step_is_handed_over(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_SECONDS", 0)


@pytest.fixture
def stepped(monkeypatch):
    """The threads on which each box has run."""
    found, process = {}, Job._process

    def noting(job, release):
        found.setdefault(job.box.site.name, set()).add(threading.current_thread())
        return process(job, release)

    monkeypatch.setattr(Job, "_process", noting)
    return found


@pytest.mark.parametrize("count", [2, 5])
def test_outputs_are_the_same_on_any_number_of_threads(count, stepped):
    one, several = (run(FLOW, batch_rows=97, threads=it) for it in (1, count))
    for name in FLOW:
        assert one[name].equals(several[name]), name
    assert len(set().union(*stepped.values())) > 2
    assert not any(it.is_alive() for it in set().union(*stepped.values()) - {threading.current_thread()})


def test_a_fast_branch_does_not_run_far_ahead_of_a_slow_one():
    one, several = (run(FLOW, batch_rows=30, threads=it).engine.peak_queue_bytes for it in (1, 2))
    assert several < 12 * one < FLOW["rows"].nbytes


def test_boxes_that_write_or_are_the_users_own_stay_on_the_engines_thread(stepped, tmp_path):
    flow = FLOW | {"out": box("write_file", "bayes", path="out.csv"), "own": box("sink", "bayes")}
    run(flow, folder=tmp_path, batch_rows=97, threads=2)
    assert stepped["out"] == stepped["own"] == {threading.current_thread()} != stepped["bayes"]


def test_so_are_those_of_a_paced_flow(stepped):
    one, several = (run(FLOW, pace={"rate": 100_000}, k=20, threads=it) for it in (1, 3))
    assert all(one[name].equals(several[name]) for name in FLOW) and len(set().union(*stepped.values())) > 1


def test_a_flow_that_is_paced_by_load_keeps_to_one_thread(stepped):
    run(
        {"rows": box("generate_classes", rows=3000, load=2), **dict.fromkeys("ab", box("naive_bayes", "rows"))},
        threads=2,
    )
    assert set().union(*stepped.values()) == {threading.current_thread()}


@pytest.mark.parametrize("model", ["adaptive_forest", "naive_bayes"])
def test_keys_with_many_rows_are_shared_among_threads_with_the_same_outputs(model, monkeypatch):
    def on(cores):
        monkeypatch.setattr(pool, "cores", lambda: cores)
        return run(flow, batch_rows=600)["model"]

    def noting(*arguments):
        used.add(threading.current_thread())
        return give(*arguments)

    keyed = box("compute", "rows", column="key", formula="(abs(x) * 100)::INT % 3")
    flow = {
        "rows": table(3000),
        "keyed": keyed,
        "model": box(model, "keyed", by=["key"], target="class", reset_on="adwin"),
    }
    used, give = set(), per_key._give
    monkeypatch.setattr(per_key, "_give", noting)
    monkeypatch.setattr(per_key, "_ROWS_FOR_THREADS", 100)
    monkeypatch.setattr(pool, "_LEAST_SECONDS", 1e-9)
    one = on(1)
    assert len(used) == 1 and one.equals(on(2)) and len(used) > 1


def test_a_failure_leaves_the_same_rows_as_on_one_thread():
    def until_failure(count):
        late = box("filter", "rows", where="y > 1.5 AND x > 1.5")
        flow = FLOW | {"late": late, "bad": failing("late"), "after": box("sink", "bad")}
        recording = Recording(Engine(plan_of(flow), batch_rows=40, threads=count, clock=(clock := Clock())))
        with pytest.raises(RunError, match="bad: "):
            drive(recording.engine, clock)
        return {name: recording.engine.nodes[name].meter.rows_out for name in ("bad", "bayes", "sums")}

    assert until_failure(1) == until_failure(3)


def test_stop_gives_up_boxes_that_are_stuck_on_other_threads(monkeypatch):
    stuck, may_go_on, process = set(), threading.Event(), Job._process

    def sticking(job, release):
        stuck.add(job.box.site.name)
        may_go_on.wait()
        return process(job, release)

    monkeypatch.setattr(Job, "_process", sticking)
    monkeypatch.setattr("workbench.core.run.run.cores", lambda: 2)
    boxes = {"rows": box("generate_classes"), **{name: box("naive_bayes", "rows") for name in ("one", "other")}}
    running = Run(from_json({"mmdl": 1, "boxes": boxes}, Path()), CATALOG)
    running.start()
    try:
        while len(stuck) < 2 and not running.snapshot.state.is_over:
            time.sleep(0.01)
        running.stop()
        running.join()
        assert running.snapshot.state is State.STOPPED and is_box_at_work()
    finally:
        may_go_on.set()
    while is_box_at_work():
        time.sleep(0.01)
