"""A box for each key, beyond what the conformance checks show."""

import pickle
from concurrent.futures import Future
from unittest import mock

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import shopping, table
from tests.cases.keyed import with_units
from tests.harness import box, plan_of, run, running
from workbench.core.base.errors import RunError
from workbench.core.rows import pool
from workbench.distributed.remote_pool import RemotePool

ROWS = with_units(table(600))


def by_unit(name, on="rows", **using):
    return box(name, on, by=["unit"], **using)


@pytest.mark.parametrize(
    ("boxes", "why"),
    [
        ({"it": by_unit("knn", save="m.model")}, "save cannot go with by"),
        ({"it": by_unit("knn", target="unit")}, "cannot both be modelled"),
        ({"it": box("leader", "rows", by=["unti"])}, 'did you mean "unit"'),
        ({"v": box("verticalize", "rows"), "it": by_unit("knn", "v")}, "is vertical"),
        ({"m": by_unit("swim", "baskets"), "it": box("evaluate", "m")}, "cannot score itemsets by key"),
    ],
)
def test_what_cannot_go_by_key_is_refused(boxes, why):
    (problem,) = plan_of({"rows": ROWS, "baskets": with_units(shopping(9)), **boxes}).problems
    assert problem.box == "it" and why in problem.message


def test_a_quiet_key_holds_up_no_other():
    rows = pa.table({"unit": ["quiet"] + ["busy"] * 1999, "x": np.random.default_rng(0).normal(size=2000)})
    with running({"rows": rows, "it": by_unit("stream_kmeans", clusters=2, slide=50)}, batch_rows=100) as live:
        assert len(live.until_rows("it", 500)) < 1000


def test_an_evicted_key_is_finished_so_no_row_is_lost():
    rows = pa.table({"unit": np.arange(400) // 40, "x": np.random.default_rng(0).normal(size=400)})
    done = run({"rows": rows, "it": by_unit("stream_kmeans", clusters=2, slide=100, key_memory="3.5MB")})
    assert done.column("it", "row") == list(range(1, 401))
    assert done.box("it").notes["evicted"].startswith("The models of 7 quiet keys were dropped")


def test_an_answer_for_a_whole_input_evicts_nothing():
    with pytest.raises(RunError, match="there is room for only 2 keys; raise key_memory"):
        run({"rows": ROWS, "it": by_unit("leader", key_memory="2.5MB")})


class OtherProcess(RemotePool):
    """All that goes to its one worker, or comes back, is pickled."""

    def __init__(self):
        super().__init__(self.ask)
        self.shards, self.spare_workers = {}, ["other"]

    def workers(self, seconds):
        return super().workers(1.0 if seconds else 0.0)

    def ask(self, worker, function, arguments):
        with mock.patch.object(pool, "current", pool.Pool):
            result = function(self.shards, *pickle.loads(cloudpickle.dumps(arguments)))
        (done := Future()).set_result(pickle.loads(cloudpickle.dumps(result)))
        return done


@pytest.mark.parametrize(
    "it", [by_unit("bagging", members=2, block=30), by_unit("leader", slide=20, key_memory="3.5MB")]
)
def test_keys_that_are_held_elsewhere_give_the_same(it, monkeypatch):
    boxes, other = {"rows": with_units(table(300), 4), "it": it}, OtherProcess()
    expected = run(boxes)
    monkeypatch.setattr(pool, "current", lambda: other)
    found = run(boxes, batch_rows=70)
    assert found["it"].equals(expected["it"]) and found.box("it").summary() == expected.box("it").summary()
    assert any(group.boxes for _, groups in other.shards.values() for group in groups.values())
    assert [box.summary() for box in found.box("it").boxes] == [box.summary() for box in expected.box("it").boxes]


def test_an_error_names_its_key():
    rows = pa.table({"unit": ["a"] + ["b"] * 1100, "x": np.zeros(1101), "class": np.arange(1101).astype(str)})
    with pytest.raises(RunError, match=r"for unit b: .* over 1,000 classes"):
        run({"rows": rows, "it": by_unit("knn")})


def test_a_reset_without_the_key_is_for_every_key():
    boxes = {"rows": ROWS, "at": box("filter", "rows", where="y > 3.2"), "odd": box("select", "at", columns=["y"])}
    done = run(boxes | {"it": by_unit("knn", {"learn": "rows", "reset": "odd"})})
    last = done.batches["odd"][-1].last_position
    firsts = {it["unit"]: it["prediction"] for it in reversed(done["it"].to_pylist()) if it["row"] > last}
    assert firsts == {"0": None, "2": None, None: None}


def test_predictions_are_scored_together_unless_by_is_set_and_then_the_worst_key_is_first():
    draw = np.random.default_rng(0)
    unit, x = draw.integers(0, 4, 800), draw.normal(size=800)
    rows = pa.table({"unit": unit, "x": x, "class": np.where(unit == 2, draw.random(800) < 0.5, x > 0)})
    done = run({"rows": rows, "m": by_unit("naive_bayes"), "all": box("evaluate", "m"), "it": by_unit("evaluate", "m")})
    assert "unit" not in done["all"].schema.names and set(done.column("it", "unit")) == {0, 1, 2, 3}
    assert done.box("it").summary().startswith("4 keys of unit; for 2: ")
    assert all(view.rows["unit"][0].as_py() == "2" and len(view.views) == 4 for view in done.box("it").views())
