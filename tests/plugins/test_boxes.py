"""Users' classes as boxes, run in this process."""

import inspect
import itertools
import threading
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.harness import Clock, Outcome, box, drive, plan_of, problems, run, timed, windows_by_hand
from workbench import Aggregate, Flow, FlowError, RunError, Transform, check_box, setting
from workbench.api.loading import adapted
from workbench.core.box.params import describe
from workbench.core.engine.engine import Engine

ROWS = pa.table({"x": np.arange(40.0), "kind": ["b", "a", None, "a"] * 10})


class RunningTotal(Transform):
    column: str = setting("x", "What to add up.", column="number")
    factor: float = setting(1, "Multiplies each value.", above=0, live=True)
    mode: Literal["up", "down"] | None = None
    _total: float = 0.0
    adds: ClassVar = {"{column}_total": float}

    def add(self, rows):
        totals = np.cumsum([self._total, *self.factor * rows[self.column].to_numpy()])
        self._total = totals[-1]
        return {"{column}_total": totals[1:]}

    def summary(self):
        return f"total {self._total:g}"


class Members(Aggregate):
    gives: ClassVar = {"members": list, "rows": int, "top": float}
    totals: ClassVar = ["rows"]
    window = 10

    def summarise(self, rows):
        return {"members": rows["x"].to_pylist(), "rows": np.int32(len(rows)), "top": pc.max(rows["x"])}


def extra(*classes):
    return {it.name: it for it in map(adapted, classes)}


def test_settings_become_parameters_that_are_checked_before_a_run():
    declared = describe(adapted(RunningTotal).params_model)
    assert list(declared) == ["column", "factor", "mode", "start_from"]
    assert (declared["column"].role, declared["factor"].live) == ("column", True)
    for using, words in [
        ({"factor": 0}, "factor must be a number above 0, not 0"),
        ({"mode": "left"}, "mode must be one of up, down"),
        ({"column": "xx"}, 'no column "xx" in in; did you mean "x"?'),
        ({"column": "kind"}, 'column "kind" is text, and this box needs numbers'),
    ]:
        (problem,) = problems({"in": ROWS, "it": box("running_total", "in", **using)}, extra=extra(RunningTotal))
        assert words in problem


def test_state_is_carried_over_batches_and_new_columns_come_first():
    boxes = {"in": ROWS, "a": box("running_total", "in"), "b": box("running_total", "a", factor=2)}
    outcome = run(boxes, extra=extra(RunningTotal), batch_rows=7)
    assert outcome["b"].column_names == ["x_total", "x_total_in", "x", "kind"]
    assert outcome.column("b", "x_total") == (2 * np.arange(40).cumsum()).tolist()
    assert outcome.box("a").summary() == "total 780"


def test_a_live_setting_changes_without_losing_state():
    plan = plan_of({"in": pa.table({"x": np.ones(4)}), "it": box("running_total", "in")}, extra=extra(RunningTotal))
    outcome = Outcome(engine := Engine(plan, batch_rows=2))

    def edit():
        if outcome.batches["it"] and engine.plan is plan:
            engine.apply(engine.revise(plan.flow.with_param("it", "factor", 10)))

    drive(engine, after_step=edit)
    assert outcome.column("it", "x_total") == [1, 2, 12, 22]


@pytest.mark.parametrize(("window", "slide"), [(7, 3), (None, 9), ("5 s", "2 s"), ("4 s", 5), (6, "3 s")])
@pytest.mark.parametrize("batch_rows", [3, 100])
def test_an_aggregate_is_given_exactly_the_rows_of_each_window(window, slide, batch_rows):
    seconds = np.random.default_rng(0).choice([0, 1, 2, 20], 40, p=[0.3, 0.4, 0.2, 0.1]).cumsum()
    boxes = {"in": timed(seconds, x=ROWS["x"]), "it": box("members", "in", window=window, slide=slide)}
    found = run(boxes, extra=extra(Members), batch_rows=batch_rows).column("it", "members")
    assert [list(map(int, members)) for members in found] == windows_by_hand(seconds, window, slide)


def test_groups_are_sorted_and_keep_the_order_of_their_rows():
    results = Flow().feed("in", ROWS[:8]).add("it", Members, on="in", by="kind").run()
    assert results["it"].select(["kind", "members", "window_end"]).to_pydict() == {
        "kind": ["a", "b", None],
        "members": [["1", "3", "5", "7"], ["0", "4"], ["2", "6"]],
        "window_end": [8] * 3,
    }


def test_an_aggregate_has_a_curve_of_each_number_and_its_last_window():
    views = Flow().feed("in", ROWS).add("it", Members, on="in").run().views("it")
    assert views["Over time"]["value"].to_pylist() == [10] * 4 + [9, 19, 29, 39]
    assert views["Last window"]["window_start"].to_pylist() == [31]


@pytest.mark.parametrize("needs_every_row", [False, True])
def test_an_overloaded_aggregate_sheds_rows_and_its_totals_are_scaled(needs_every_row):
    clock = Clock()

    class Costly(Aggregate):
        gives: ClassVar = {"rows": int, "seen": int}
        totals: ClassVar = ["rows"]

        def summarise(self, rows):
            clock.time += len(rows) * 3e-3
            return {"rows": len(rows), "seen": len(rows)}

    Costly.needs_every_row = needs_every_row
    boxes = {"in": pa.table({"x": np.arange(20_000.0)}), "it": box("costly", "in", window=50)}
    outcome = Outcome(Engine(plan_of(boxes, extra=extra(Costly), pace={"rate": 1000}, shed=True), clock=clock))
    outcome.engine.shedder.within = 1.0
    drive(outcome.engine, clock)
    seen, scaled = (sum(outcome.column("it", name)) for name in ("seen", "rows"))
    assert seen == 20_000 if needs_every_row else seen < 10_000
    assert scaled == pytest.approx(20_000, rel=0.05)


def line_of(function, after=0):
    return f"({__file__}, line {inspect.getsourcelines(function)[1] + after})"


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ([1, 2], "add must return a dictionary with the keys ['n'], not [1, 2]"),
        ({"m": [1, 2]}, "not one with ['m']"),
        ({"n": [1]}, 'the "n" of add has a length of 1, for 2 rows'),
        ({"n": 1}, "is 1, not a list or an array"),
        ({"n": ["1", "2"]}, "holds text, such as '1', in place of number"),
        ({"n": [1.5, 2]}, "do not fit int64"),
        ({"n": np.zeros((2, 2))}, "do not fit int64"),
    ],
)
def test_a_wrong_shape_is_blamed_on_its_method(result, words):
    class Odd(Transform):
        adds: ClassVar = {"n": int}

        def add(self, rows):
            return result

    with pytest.raises(RunError) as failure:
        Flow().feed("in", ROWS[:2]).add("it", Odd, on="in").run()
    assert words in str(failure.value) and str(failure.value).endswith(line_of(Odd.add))


def test_an_exception_is_blamed_on_its_line_and_fails_only_its_branch():
    class Careless(Transform):
        def keep(self, rows):
            return rows.to_pydict()["y"]

    flow = Flow().feed("in", ROWS).add("bad", Careless, on="in").add("good", Members, on="in")
    results = flow.run(keep_going=True)
    assert results.failures == {"bad": f"KeyError: 'y' {line_of(Careless.keep, 1)}"}
    assert results["good"].num_rows == 4


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"keep": Transform.keep}, "a Transform needs add or keep"),
        ({"adds": {"n": int}}, "adds and add go together"),
        ({"adds": {"n": complex}}, 'the type of column "n" must be one of'),
        ({"adds": {"{nothing}": int}}, '"nothing", which is not a setting'),
        ({"size": setting(1, "")}, 'setting "size" needs a type'),
        ({"__annotations__": {"seen": set}}, "if it is state, start its name with _"),
        ({"__annotations__": {"size": int}, "size": setting(0, "", least=1)}, "the default of size must be"),
        ({"__annotations__": {"size": str}, "size": setting("", "", least=1)}, "has limits"),
        ({"__annotations__": {"start_from": int}}, 'cannot be called "start_from"'),
        ({"name": "two words"}, "its name must be a word"),
        ({"name": "filter"}, "already the name of a built-in box"),
    ],
)
def test_a_wrong_declaration_is_explained(body, words):
    with pytest.raises(FlowError, match=words):
        Flow(boxes=[type("Odd", (Transform,), {"keep": lambda self, rows: [], **body})])


class Centred(Transform):
    def keep(self, rows):
        return pc.greater_equal(rows["x"], pc.mean(rows["x"]))


class Faulty(Transform):
    fault: Literal["scribbles", "hoards", "is shy"]

    def start(self):
        self.kept, self.is_seen = [], False

    def keep(self, rows):
        if self.fault == "scribbles":
            np.frombuffer(rows["x"].buffers()[1], np.float64)[: len(rows)] = 0
        self.kept += rows["x"].to_pylist() * (self.fault == "hoards")
        return [not self.is_seen] * len(rows)

    def summary(self):
        self.is_seen = self.fault == "is shy"
        return ""


def test_sound_boxes_pass_the_checks_whatever_their_window():
    check_box(RunningTotal, ROWS.to_pylist())
    check_box(Members, timed(range(40), x=ROWS["x"]), window="2 h", slide="1 h")


def test_state_in_a_closure_breaks_the_promise_of_resuming_but_a_box_that_cannot_be_saved_passes():
    class Numbered(Transform):
        """Numbers the rows."""

        adds: ClassVar = {"n": int}

        def start(self):
            numbers = itertools.count()
            self.next = lambda: next(numbers)

        def add(self, rows):
            return {"n": [self.next() for _ in range(len(rows))]}

    class Locked(Numbered):
        """Numbers the rows, and holds what cannot be saved."""

        def start(self):
            super().start()
            self.lock = threading.Lock()

    check_box(Locked, ROWS)
    with pytest.raises(AssertionError, match="promises:\n- it resumes from a checkpoint exactly"):
        check_box(Numbered, ROWS)


@pytest.mark.parametrize(
    ("faulty", "using", "words"),
    [
        (Centred, {}, "the same output for every k and batch size: output row 1 is {'x': 0.0"),
        (Faulty, {"fault": "scribbles"}, "its input is left alone"),
        (Faulty, {"fault": "hoards"}, "its memory levels off"),
        (Faulty, {"fault": "is shy"}, "looking at it changes nothing"),
    ],
)
def test_the_checks_name_just_the_promise_that_is_broken(faulty, using, words):
    with pytest.raises(AssertionError) as failure:
        check_box(faulty, ROWS, **using)
    (broken,) = str(failure.value).splitlines()[1:]
    assert words in broken
