import random
import socket
from contextlib import suppress

import pytest

from tests.cases.flows import table
from tests.harness import Clock, Outcome, Sink, box, drive, plan_of, run, running, sized
from workbench.core.base.errors import BoxError, RunError
from workbench.core.box.box import Ending, Port
from workbench.core.box.params import Params, param
from workbench.core.box.roles import Ticks
from workbench.core.engine.engine import Engine


class FaultyParams(Params):
    when: str = param("never", "")
    after: int = param(0, "")


class Faulty(Ticks, Sink):
    """Passes rows on in two steps, until it fails."""

    params_model = FaultyParams
    outputs = (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"], self.seen, self.endings = site.inputs["rows"], 0, []

    def may_fail(self, when):
        if when == self.params.when and self.seen >= self.params.after:
            raise BoxError(when)

    def open(self):
        self.may_fail("open")

    def tick(self, now):
        self.may_fail("tick")

    def process(self, arrived):
        self.seen += len(arrived["rows"])
        self.may_fail("process")
        yield arrived
        self.may_fail("later step")

    def finish(self):
        self.may_fail("finish")
        return {}

    def close(self, ending):
        self.endings.append(ending)


def outcome_of(boxes, **options):
    clock = Clock(1e-3)
    plan = plan_of(boxes, extra={"faulty": Faulty}, pace=options.pop("pace", None))
    outcome = Outcome(Engine(plan, clock=clock, batch_rows=10, **options))
    with suppress(RunError):
        drive(outcome.engine, clock)
    return outcome


@pytest.mark.parametrize("seed", range(sized(12, 40)))
def test_branches_that_a_failure_does_not_touch_give_what_they_would_have(seed):
    draw = random.Random(seed)
    boxes, ancestors = {"a": table(200), "b": table(150, 1)}, {"a": set(), "b": set()}
    for name in "cdefghi":
        inputs = draw.sample(list(boxes), draw.choice([1, 1, 2]))
        boxes[name] = box("faulty", inputs[0]) if len(inputs) == 1 or name == "c" else box("union", inputs, order="row")
        inputs = inputs[:1] if boxes[name]["run"] == "faulty" else inputs
        ancestors[name] = {*inputs}.union(*(ancestors[each] for each in inputs))
    options = {"k": draw.choice([0, 50]), "memory": draw.choice([1, 10**9]), "pace": draw.choice([None, {"rate": 5e3}])}
    sound = outcome_of(boxes, **options)
    bad = draw.choice([name for name in "cdefghi" if boxes[name]["run"] == "faulty"])
    when = draw.choice(["open", "tick", "process", "later step", "finish"])
    boxes[bad]["using"] = {"when": when, "after": 0 if when in ("open", "tick") else draw.randint(0, 150)}
    outcome = outcome_of(boxes, **options)

    leaves = set(boxes) - set().union(*ancestors.values())
    spared = {name for leaf in leaves if bad not in {leaf, *ancestors[leaf]} for name in {leaf, *ancestors[leaf]}}
    engine = outcome.engine
    assert list(map(str, engine.failures.values())) == [f"{bad}: {when}"] and engine.halted == set(boxes) - spared
    assert all(outcome[name] == sound[name] for name in spared) and engine.queue_bytes == 0
    for name in (name for name in "cdefghi" if boxes[name]["run"] == "faulty"):
        endings = outcome.box(name).endings
        assert endings == [Ending.FLAWED] if name in spared else endings in ([Ending.FAILED], [])


def test_an_endless_source_ends_when_all_that_it_served_has_failed():
    with pytest.raises(RunError, match="bad: process"):
        run(
            {"g": box("generate_blobs", rows=None), "bad": box("faulty", "g", when="process")}, extra={"faulty": Faulty}
        )


def test_a_box_that_fails_once_its_live_columns_are_known_does_not_hold_the_feed_back():
    boxes = {"in": box("read_tcp", port=0), "bad": box("filter", "in", where="nope > 1"), "after": box("sink", "bad")}
    with pytest.raises(RunError, match=r"bad: .*nope"), running(boxes | {"good": box("filter", "in")}) as outcome:
        outcome.until(lambda: outcome.box("in").link.startswith("listening"))
        with socket.create_connection(("127.0.0.1", int(outcome.box("in").link.split()[-1]))) as client:
            client.sendall(b'{"n": 1}\n')
            assert outcome.until_rows("good", 1).to_pylist() == [{"n": 1}]
    assert outcome.engine.halted == {"bad", "after"}


def test_rows_are_appended_once_when_a_run_is_repeated_after_another_branch_failed(tmp_path):
    boxes = {"rows": table(5), "out": box("write_file", "rows", append=True)}
    with pytest.raises(RunError):
        run(boxes | {"bad": box("faulty", "rows", when="process")}, extra={"faulty": Faulty}, folder=tmp_path)
    run(boxes, folder=tmp_path)
    assert (tmp_path / "out.csv").read_text().count("\n") == 6
