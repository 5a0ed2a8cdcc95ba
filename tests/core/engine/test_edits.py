"""Editing a flow while it runs, on the virtual clock."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import shopping, table
from tests.cases.keyed import with_units
from tests.core.engine.test_failures import Faulty
from tests.harness import Clock, Outcome, box, endless, plan_of, running, send, sized, timed
from workbench.core.base.errors import FlowError
from workbench.core.box.box import Ending
from workbench.core.engine.engine import Engine
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State

NUMBERS = pa.table({"n": np.arange(1, 2001)})


class Live(Outcome):
    """A flow with a backlog, which the test steps and edits."""

    def __init__(self, boxes, *, folder=None, rate=1e5, **options):
        self.boxes, self.clock, self._options = boxes, Clock(1e-4), {"folder": folder, "pace": {"rate": rate}}
        plan = plan_of(boxes, extra={"faulty": Faulty}, **self._options)
        super().__init__(Engine(plan, clock=self.clock, **{"batch_rows": 50} | options))
        list(self.engine.open())
        self.monitor = Monitor(self.engine, 100)

    def steps(self, count):
        for _ in range(count):
            if (wait := self.engine.step()) is None:
                return False
            self.clock.time += wait
        return True

    def until_reports(self, stream, count):
        while len(self.windows(stream)) < count:
            assert self.steps(1), "it ended first"

    def edit(self, **changes):
        """Returns the boxes that went on as they were."""
        boxes = {name: spec for name, spec in (self.boxes | changes).items() if spec is not None}
        before, flow = dict(self.engine.nodes), plan_of(boxes, **self._options).flow
        self.engine.apply(self.engine.revise(flow))
        self.monitor.after_edit(before)
        self.monitor.sample()
        self.snapshot, self.boxes = self.monitor.snapshot(State.RUNNING, list(boxes)), boxes
        return {name for name, node in before.items() if self.engine.nodes.get(name) is node}

    def finish(self):
        assert not self.steps(100_000), "it is stuck"
        self.engine.close(Ending.DONE)
        assert (self.engine.queue_bytes, self.engine.queues.on_disk) == (0, 0)
        return self


def test_a_live_parameter_reaches_the_box_of_every_key():
    def miner(support):
        return box("swim", "rows", by=["unit"], support=support, window=50, slide=50)

    live = Live({"rows": with_units(shopping(2000)), "it": miner(0.05)})
    live.until_reports("it", 6)
    assert "it" in live.edit(it=miner(0.3))
    rows = live.finish()["it"].to_pylist()
    assert min(it["support"] for it in rows[:20]) < 0.3
    assert all(it["support"] >= 0.3 for it in rows if it["window_end"] > 1000)


def test_a_live_parameter_applies_at_once_and_restarts_nothing():
    live = Live(
        {
            "rows": NUMBERS,
            "some": box("filter", "rows", where="n % 2 = 0"),
            "all": box("aggregate", "some", window=None),
        }
    )
    live.steps(20)
    done = live.engine.nodes["some"].meter.rows_in
    assert (
        live.edit(some=box("filter", "rows", where="n % 2 = 1")) == {"rows", "some", "all"}
        and 0 < done < live.engine.rows
    )
    assert live.finish().column("some", "n") == [*range(2, done + 1, 2), *range(done + 1, 2001, 2)]
    assert live.column("all", "count") == [1000]


def test_a_model_is_untouched_by_branches_that_come_and_go_around_it():
    boxes = {"rows": table(2000), "model": box("naive_bayes", "rows"), "score": box("evaluate", "model")}
    live = Live(boxes, rate=5000)
    for changes in (
        {"other": box("bagging", "rows"), "its": box("evaluate", "other")},
        {"counts": box("sink", "model.model"), "other": None, "its": None},
        {"counts": None, "pass": box("filter", "rows"), "model": box("naive_bayes", "pass")},
        {"pass": None, "model": box("naive_bayes", "rows")},
    ):
        assert live.steps(35) and live.edit(**changes) >= set(boxes)
    plain = Live(boxes).finish()
    assert live.finish()["model"] == plain["model"] and live["score"] == plain["score"]
    assert len(live["other"]) and live.column("model.model", "window_start")[0] == 1


def test_a_restarted_model_takes_over_without_a_gap_and_its_score_keeps_its_history():
    live = Live({"rows": table(2000), "model": box("naive_bayes", "rows"), "score": box("evaluate", "model")})
    live.steps(15)
    sent = live.engine.rows
    assert live.edit(model=box("naive_bayes", "rows", window=10)) == {"rows", "score"}
    assert "starts once the rows that came before the edit" in live.snapshot.boxes["model"].notes[0]
    assert live.finish().column("model", "row") == list(range(1, 2001)) and live.box("model").learnt == 2000 - sent
    assert live.column("score", "window_end") == list(range(100, 2001, 100))


def test_support_changes_on_the_window_that_swim_has_and_the_score_agrees():
    def swim(support):
        return box("swim", "rows", support=support, window=600, slide=100)

    live = Live({"rows": shopping(2000), "swim": swim(0.3), "score": box("evaluate", "swim", slide=100)}, rate=5000)
    live.steps(100)
    reported = len(live.batches["swim"])
    assert live.edit(swim=swim(0.05)) == {"rows", "swim", "score"} and 0 < reported < 12
    lower = Live({"rows": shopping(2000), "swim": swim(0.05)}).finish()
    assert [b.rows for b in live.finish().batches["swim"][reported:]] == [
        b.rows for b in lower.batches["swim"][reported:]
    ]
    assert set(live.column("score", "precision")) == set(live.column("score", "recall")) == {1}
    assert live.column("score", "window_end")[-1] == 2000


def test_the_rate_changes_without_restarting_the_stream():
    live = Live({"g": box("generate_blobs", rows=2000, rate=100), "out": box("sink", "g")})
    while live.clock.time < 2:
        live.steps(1)
    assert live.edit(g=box("generate_blobs", rows=2000, rate=900)) == {"g", "out"}
    assert live.finish().clock.time == pytest.approx(4, abs=0.1) and live.engine.rows == 2000


def test_a_new_rate_does_not_restart_a_source_that_has_ended():
    live = Live({"g": box("generate_blobs", rows=2000, rate=1e9), "out": box("sink", "g")})
    live.steps(3)
    assert live.engine.nodes["g"].is_finished and live.edit(g=box("generate_blobs", rows=2000, rate=5)) == {"g", "out"}


def test_a_restarted_source_keeps_its_pace_from_then_and_restarts_what_it_feeds():
    boxes = {"g": box("generate_blobs", rows=300, rate=100), "n": box("aggregate", "g", window=None)}
    live = Live(boxes | {"other": box("generate_blobs", rows=300, rate=100)})
    while live.clock.time < 2:
        live.steps(1)
    assert live.edit(g=box("generate_blobs", rows=300, rate=100, seed=2)) == {"other"}
    assert live.finish().clock.time == pytest.approx(5, abs=0.1) and live.column("n", "count")[-1] == 300


def test_a_table_is_read_again_for_a_new_lookup_unless_others_have_had_it():
    boxes = {"codes": pa.table({"n": np.arange(2001), "a": np.arange(2001), "b": -np.arange(2001)}), "rows": NUMBERS}
    boxes |= {"it": box("lookup", {"rows": "rows", "table": "codes"}, columns="a")}
    live, change = Live(boxes, rate=None), box("lookup", {"rows": "rows", "table": "codes"}, columns="b")
    live.steps(70)
    assert live.edit(it=change) == {"rows"}
    last = live.finish().batches["it"][-1].rows.to_pylist()[-1]
    assert last == {"b": -2000, "n": 2000} and sum(map(len, live.batches["it"])) == 2000
    live = Live(boxes | {"copy": box("sink", "codes")}, rate=None)
    live.steps(110)
    with pytest.raises(FlowError, match="it: needs rows of codes that have gone by"):
        live.edit(it=change)
    assert len(live.finish()["it"]) == 2000


def test_a_wrong_edit_changes_nothing():
    live = Live({"rows": NUMBERS, "some": box("filter", "rows", where="n > 5")})
    live.steps(5)
    with pytest.raises(FlowError, match='no column "m"'):
        live.edit(some=box("filter", "rows", where="m > 5"))
    assert len(live.finish()["some"]) == 1995


def test_a_failed_box_stays_so_until_it_is_mended():
    live = Live(
        {
            "rows": NUMBERS,
            "bad": box("faulty", "rows", when="process"),
            "after": box("sink", "bad"),
            "good": box("sink", "rows"),
        },
        rate=5000,
    )
    live.steps(10)
    live.edit(more=box("sink", "rows"))
    assert live.engine.halted == {"bad", "after"} and list(live.engine.failures) == ["bad"]
    live.edit(bad=box("faulty", "rows"))
    assert live.finish().column("bad", "n")[-1] == 2000 and not live.engine.failures


@pytest.mark.parametrize("path", ["out.csv", "out.sqlite"])
def test_a_restarted_writer_does_not_replace_what_it_has_written(path, tmp_path):
    boxes = {
        "rows": endless(NUMBERS),
        "more": box("compute", "rows", column="a"),
        "out": box("write_file", "more", path=path),
    }
    live = Live(boxes, folder=tmp_path)
    live.steps(12)
    live.edit(more=box("compute", "rows", column="b"))
    live.finish()
    parts = (
        [{"path": "out.csv"}, {"path": "out_2.csv"}]
        if "csv" in path
        else [{"path": path, "table": t} for t in ("out", "out_2")]
    )
    first, second = (Live({"it": box("read_file", **part)}, folder=tmp_path).finish()["it"] for part in parts)
    assert (first.column_names, second.column_names) == (["a", "n"], ["b", "n"])
    assert first["n"].to_pylist() + second["n"].to_pylist() == list(range(1, 2001))


@pytest.mark.parametrize("steps", [0, 12])
@pytest.mark.parametrize("append", [False, True])
def test_no_edit_lets_part_of_a_stream_replace_a_file_or_two_writers_share_one(steps, append, tmp_path):
    (tmp_path / "o.csv").write_text(before := "a,n\n0,0\n")
    out = box("write_file", "more", path="o.csv", append=append)
    boxes = {"rows": NUMBERS, "more": box("compute", "rows", column="a"), "out": out}
    live = Live(boxes | {"other": box("write_file", "rows", path="o_2.csv")}, folder=tmp_path)
    live.steps(steps)
    live.edit(out=box("write_file", "more", path="o.csv", append=append, guard_formulas=False))
    live.steps(1)
    live.edit(out=None, again=out)
    live.finish()
    texts = {path.name: path.read_text("utf-8-sig") for path in tmp_path.iterdir()}
    assert texts.pop("o_2.csv").count("\n") == 2001 and texts["o.csv"].startswith(before)
    numbers = [line.split(",")[1] for text in texts.values() for line in text.splitlines()[1:]]
    assert sorted(map(int, numbers)) == list(range(2001))


def looked_up(formula):
    it = box("lookup", {"rows": "rows", "table": "table"})
    return {"codes": NUMBERS, "table": box("compute", "codes", column="a", formula=formula), "rows": NUMBERS, "it": it}


@pytest.mark.parametrize("steps", [6, 120])
@pytest.mark.parametrize(
    "change", [{"table": looked_up("2")["table"]}, {"it": looked_up("2")["it"] | {"using": {"key": "n"}}}]
)
def test_a_lookup_answers_only_from_a_whole_table_as_it_now_stands(steps, change):
    live = Live(looked_up("1"), rate=1e4)
    live.steps(steps)
    live.edit(**change)
    found = live.finish().column("it", "a")
    assert len(found) == 2000 and None not in found and found[-1] == 1 + ("table" in change)


def test_a_box_retires_even_if_its_going_leaves_its_source_nothing_to_serve(tmp_path):
    boxes = {"rows": NUMBERS, "bad": box("faulty", "rows", when="process"), "out": box("write_file", "rows")}
    live = Live(boxes | {"other": box("generate_blobs", rows=None, rate=10)}, rate=5000, folder=tmp_path)
    live.steps(10)
    live.edit(out=None)
    assert live.steps(50) and live.engine.halted == {"rows", "bad"} and (tmp_path / "out.partial.csv").exists()


def test_a_halted_box_may_be_changed_for_another_kind():
    boxes = {"rows": NUMBERS, "bad": box("faulty", "rows", when="process"), "after": box("filter", "bad")}
    live = Live(boxes | {"good": box("filter", "rows")}, rate=5000)
    live.steps(10)
    live.edit(after=box("join", {"left": "bad", "right": "bad"}))
    assert not live.steps(10_000) and len(live["good"]) == 2000


def test_a_feed_keeps_its_connection_and_boxes_may_be_added_before_its_columns_are_known():
    boxes = {"in": box("read_tcp", port=0), "a": box("filter", "in")}
    with running(boxes) as flow:
        source = flow.box("in")
        for n, name in enumerate("bc"):
            boxes[name] = box("filter", "in")
            flow.engine.apply(flow.engine.revise(plan_of(boxes).flow))
            send(flow, "in", b'{"n": %d}\n' % n)
            flow.until_rows(name, 1)
        assert [flow.column(name, "n") for name in "abc"] == [[0, 1], [0, 1], [1]] and flow.box("in") is source


def passing(draw, on):
    """Some boxes that between them pass every row on once, in order. Most hold rows back."""
    name, number = f"box{draw.randrange(6)}", draw.randrange(10**6)
    return name, draw.choice(
        [
            box("filter", on, where=f"n > -{number}"),
            box("sample", on, fraction=1, seed=number),
            box("standardize", on, columns="x", warm_up=draw.randint(1, 300)),
            box("reorder", on, lateness=draw.randint(0, 200)),
        ]
    )


@pytest.mark.parametrize("seed", [*range(sized(12, 40)), 215])
def test_through_any_edits_of_a_chain_each_row_reaches_its_end_once_and_in_order(seed):
    draw = random.Random(seed)
    rows = timed(range(3000), n=np.arange(3000), x=np.arange(3000) % 9)
    options = {"k": draw.choice([0, 100]), "memory": draw.choice([1, 10**9]), "rate": draw.choice([None, 2e4, 1e5])}
    live, chain = (
        Live({"rows": rows, "end": box("select", "rows", columns="n"), "out": box("sink", "end")}, **options),
        [],
    )
    for _ in range(8):
        if not live.steps(draw.randint(0, 12)) or live.engine.nodes["rows"].is_finished:
            break
        name, spec = passing(draw, None)
        place = next((at for at, (other, _) in enumerate(chain) if other == name), None)
        if place is None:
            chain.insert(draw.randint(0, len(chain)), (name, spec))
        else:
            chain[place : place + 1] = draw.choice([[], [(name, spec)]])
        names = ["rows", *(name for name, _ in chain)]
        changes = {name: spec | {"on": on} for (name, spec), on in zip(chain, names, strict=False)}
        live.edit(**{f"box{n}": None for n in range(6)} | changes | {"end": box("select", names[-1], columns="n")})
    assert live.finish().column("end", "n") == list(range(3000))


@pytest.mark.parametrize("seed", range(sized(12, 30)))
def test_no_edit_of_a_branching_flow_gets_it_stuck_or_disturbs_a_branch_that_it_leaves_alone(seed):
    draw = random.Random(seed)
    fixed = {"a": table(1500), "b": table(900, 1), "model": box("naive_bayes", "a"), "score": box("evaluate", "model")}
    options = {"k": draw.choice([0, 100]), "memory": draw.choice([1, 10**9]), "rate": draw.choice([None, 1e4, 1e5])}
    live, applied = Live(fixed, **options), 0
    for _ in range(12):
        live.steps(draw.randint(0, 6))
        name = draw.choice("cdef")
        one, other = (draw.choice([each for each in live.boxes if len(each) == 1 and each != name]) for _ in range(2))
        choices = [
            None,
            box("sample", one, seed=draw.randrange(3)),
            box("union", [one, other], order=draw.choice(["row", "arrival", "in_turn"])),
            box("standardize", one, warm_up=draw.randint(1, 200)),
        ]
        try:
            applied += {"a", "model", "score"} <= live.edit(**{name: draw.choice(choices)})
        except FlowError:
            continue
    assert applied and live.finish()["score"] == Live(fixed).finish()["score"]
