"""Load shedding on the virtual clock, with boxes whose costs are known."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.harness import Clock, Outcome, baskets, box, drive, plan_of, timed
from workbench.catalog import CATALOG
from workbench.core.box.box import Box, Port
from workbench.core.box.params import Params, param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.engine.engine import Engine
from workbench.core.engine.shedding import SampleGroup, allot
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State, report


class TallyParams(Params):
    cost: float = param(1e-4, "Seconds a row.")
    weight: float | None = weight_param()


def overloaded(boxes, *, shed=True, rate=30_000, costs=None, within=1.0):
    """`costs` has the seconds a row of some kinds of box. `tally` is a box as a user might write it."""
    clock = Clock()

    class Tally(Sheddable, Box):
        params_model, inputs, sampled_port, sensitivity = TallyParams, (Port("rows", ""),), "rows", 1.0
        estimate = 0.0

        def process(self, arrived):
            clock.time += self.params.cost * len(arrived["rows"])
            self.estimate += arrived["rows"].weights().sum()
            return {}

    def costing(name, seconds):
        def process(self, arrived):
            clock.time += seconds * sum(map(len, arrived.values()))
            return CATALOG[name].process(self, arrived)

        return type(name, (CATALOG[name],), {"process": process})

    extra = {"tally": Tally} | {name: costing(name, seconds) for name, seconds in (costs or {}).items()}
    outcome = Outcome(Engine(plan_of(boxes, extra=extra, pace={"rate": rate}, shed=shed), clock=clock))
    outcome.engine.shedder.within = within if shed else None
    monitor, outcome.at_first = Monitor(outcome.engine, 0), {}

    def note_the_start():
        if clock.time < 4:
            outcome.at_first = {
                name: node.meter.rows_in - node.sampler.shed for name, node in outcome.engine.nodes.items()
            }

    drive(outcome.engine, clock, note_the_start)
    monitor.sample(last=True)
    outcome.last = monitor.snapshot(State.DONE, [])
    return outcome


def taken(outcome, name):
    node = outcome.engine.nodes[name]
    return (node.meter.rows_in - node.sampler.shed) / outcome.engine.rows


NUMBERS = pa.table({"x": np.arange(600_000) % 7})


def test_nothing_is_shed_unless_it_is_asked_for_and_needed():
    boxes = {"rows": NUMBERS[:90_000], "it": box("tally", "rows")}
    assert taken(overloaded(boxes, shed=False), "it") == taken(overloaded(boxes, rate=9000), "it") == 1
    assert taken(overloaded(boxes, rate=None), "it") == 1, "a file that is read on demand is never overdue"


@pytest.mark.parametrize(("times", "within"), [(1.5, 1.0), (3, 1.0), (3, 0.2), (30, 1.0)])
def test_under_overload_the_response_stays_in_time_and_no_more_is_shed_than_must_be(times, within):
    outcome = overloaded({"rows": NUMBERS, "it": box("tally", "rows", cost=times / 30_000)}, within=within)
    response = outcome.engine.response
    assert response.quantile(0.99) < within and taken(outcome, "it") == pytest.approx(1 / times, rel=0.08)
    assert outcome.box("it").estimate == pytest.approx(600_000, rel=0.005)


def test_rates_go_as_the_root_of_weight_over_cost_up_to_one():
    boxes = {
        "rows": NUMBERS,
        "usual": box("tally", "rows", cost=4e-5),
        "weighty": box("tally", "rows", cost=4e-5, weight=4),
        "dear": box("tally", "rows", cost=36e-5),
        "cheap": box("tally", "rows", cost=1e-8),
        "exact": box("tally", "rows", cost=5e-6, weight=None),
    }
    outcome = overloaded(boxes)
    later = {name: 600_000 * taken(outcome, name) - outcome.at_first[name] for name in boxes}
    ratios = [later[name] / later["usual"] for name in ("weighty", "dear")]
    assert ratios == pytest.approx([2, 1 / 3], rel=0.05)
    assert taken(outcome, "cheap") == taken(outcome, "exact") == 1


def test_rows_are_shed_as_early_as_shared_branches_allow():
    boxes = {
        "rows": NUMBERS,
        "shared": box("filter", "rows"),
        "own": box("compute", "shared"),
        "light": box("tally", "own", weight=0.1),
        "heavy": box("tally", "shared"),
    }
    outcome = overloaded(boxes)
    shed = {name: status["shed"] for name, status in report(outcome.last)["boxes"].items()}
    assert shed["shared"] > 400_000 and shed["own"] > 50_000 and shed["light"] + shed["heavy"] < 3000
    assert [outcome.box(name).estimate for name in ("light", "heavy")] == pytest.approx([600_000] * 2, rel=0.01)
    outcome = overloaded(boxes | {"all": box("sink", "shared")})
    shared, own = (outcome.engine.nodes[name].sampler.shed for name in ("shared", "own"))
    assert (shared, taken(outcome, "all")) == (0, 1) and own


@pytest.mark.parametrize("seed", range(12))
def test_the_rates_are_the_best_that_fit_the_budget(seed):
    draw = random.Random(seed)
    a, b, c, inner, outer = (draw.uniform(0.05, 2) for _ in range(5))
    worth = [10 ** draw.uniform(-1, 1) for _ in range(3)]
    leaves = [SampleGroup([name], load, w) for name, load, w in zip("abc", (a, b, c), worth, strict=True)]
    found = allot(
        [SampleGroup(["outer"], outer, readers=[SampleGroup(["inner"], inner, readers=leaves[:2]), leaves[2]])], 1.0
    )

    def load_and_error(x, y, z):
        shared = inner * np.maximum(x, y) + outer * np.maximum(np.maximum(x, y), z)
        return a * x + b * y + c * z + shared, worth[0] / x + worth[1] / y + worth[2] / z

    loads, errors = load_and_error(*np.meshgrid(*[np.geomspace(0.01, 1, 90)] * 3))
    load, error = load_and_error(*map(found.get, "abc"))
    assert load <= 1 + 1e-9 and error <= errors[loads <= 1].min() + 1e-9
    assert found["outer"] == max(found.values()) and found["inner"] == max(found["a"], found["b"])


def test_counts_and_sums_are_scaled_and_each_result_says_what_share_it_rests_on():
    rows = timed(np.arange(300_000) // 1000, k=np.arange(300_000) % 3, x=np.arange(300_000) % 10 * 1.0)
    it = box("aggregate", "rows", by="k", measures=["count", "sum", "mean"], window="30 s")
    outcome = overloaded({"rows": rows, "it": it, "out": box("sink", "it")}, costs={"aggregate": 1e-4})
    for result in outcome["it"].to_pylist():
        assert [result[name] for name in ("count", "x_sum", "x_mean")] == pytest.approx([10_000, 45_000, 4.5], rel=0.03)
    assert outcome.column("it", "sampled")[-1] == pytest.approx(1 / 3, rel=0.1)
    statuses = outcome.last.boxes
    assert statuses["out"].is_sampled and "from a sample, as rows were shed at it" in statuses["out"].notes[0]
    assert f"{statuses['it'].shed:,} shed" in outcome.last.headline and not statuses["rows"].is_sampled


def test_nothing_is_shed_before_a_join_and_the_mark_is_no_key():
    boxes = {"rows": table(20_000), "a": box("naive_bayes", "rows"), "b": box("naive_bayes", "rows")}
    outcome = overloaded(boxes | {"it": box("join", {"left": "a", "right": "b"})}, costs={"naive_bayes": 1e-4})
    assert len(outcome["a"]) == len(outcome["b"]) == 20_000 and "sampled" not in outcome.box("it").guesses["key"]


def test_a_roll_up_of_sampled_results_is_marked_and_not_scaled_again():
    boxes = {"rows": timed(np.arange(150_000) // 1000), "each": box("aggregate", "rows", window="10 s")}
    boxes |= {"it": box("aggregate", "each", columns="count", measures="sum", window="50 s")}
    outcome = overloaded(boxes, costs={"aggregate": 1e-4})
    assert outcome.column("it", "count_sum") == pytest.approx([50_000] * 3, rel=0.01)
    assert outcome.column("it", "sampled")[1] < 0.5


def test_the_column_is_there_only_in_a_flow_that_may_shed():
    boxes = {"rows": table(50), "it": box("naive_bayes", "rows")}
    assert overloaded(boxes)["it"].column_names[0] == "sampled" and set(overloaded(boxes).column("it", "sampled")) == {
        1
    }
    assert "sampled" not in overloaded(boxes, shed=False)["it"].column_names


def test_itemset_counts_are_scaled_and_scored_against_all_the_baskets():
    shopping = baskets(itertools.islice(itertools.cycle([["a", "b"], ["a"], ["c"], ["a", "b"]]), 120_000))
    boxes = {"rows": shopping, "it": box("swim", "rows", support=0.2, window=3000), "score": box("evaluate", "it")}
    outcome = overloaded(boxes, costs={"swim": 1e-4})
    last = [row for row in outcome["it"].to_pylist() if row["items"] == ["a", "b"]][-1]
    assert last["window_end"] - last["window_start"] > 7000 and last["sampled"] < 0.45
    assert last["count"] == pytest.approx((last["window_end"] - last["window_start"]) / 2, rel=0.03)
    assert outcome.column("score", "window_start")[-1] == last["window_start"]
    assert set(outcome.column("score", "precision")) == {1}


@pytest.mark.parametrize("form", ["rows", "vertical"])
def test_a_prediction_stands_for_the_rows_shed_around_it_but_none_that_is_asked_for_is_shed(form):
    boxes = {
        "rows": table(90_000),
        "vertical": box("verticalize", "rows"),
        "count": box("aggregate", "it", window=None),
    }
    costs = {"naive_bayes": 1e-4 / (3 if form == "vertical" else 1)}
    outcome = overloaded(boxes | {"it": box("naive_bayes", form)}, costs=costs)
    assert len(outcome["it"]) < 50_000 and outcome.column("count", "count") == pytest.approx([90_000], rel=0.01)
    outcome = overloaded(boxes | {"it": box("naive_bayes", {"learn": form, "classify": "rows"})}, costs=costs)
    assert outcome.box("it").learnt < 50_000 and len(outcome["it"]) == outcome.column("count", "count")[0] == 90_000
