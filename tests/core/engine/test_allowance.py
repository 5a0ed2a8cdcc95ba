"""Parking and gathering, on the virtual clock: what they save, and that with loans they keep within k."""

import errno
import random
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from tests.core.engine.test_scheduler import random_flow, simulate
from tests.harness import Clock, box, run, running, send, sized
from workbench.core.box import pacing
from workbench.core.box.key_boxes import at_once
from workbench.core.box.source import Source
from workbench.core.engine import parking, scheduler
from workbench.core.engine.engine import Engine
from workbench.core.engine.rounds import Rounds
from workbench.core.engine.scheduler import REFERENCE_ROWS, Scheduler
from workbench.core.engine.threads import Outcome, Threads
from workbench.core.flow.flow import Policy
from workbench.core.history.spill import Disk
from workbench.core.run.replay import Recorder, replay

BACKLOG = {
    "source": box("numbers", rows=300_000, rate=150_000),
    **{name: box("costly", "source", per_row=5e-6) for name in ("one", "two", "three")},
}
TRICKLE = {
    "source": box("numbers", rows=None, rate=2000, seconds=3),
    "first": box("costly", "source", fixed=1e-3, per_row=1e-6),
    "second": box("costly", "first", fixed=1e-3, per_row=1e-6),
}


def rows_and_times(emitted):
    rows = [row for _, rows in emitted for row in rows]
    return rows, np.repeat([at for at, _ in emitted], [len(rows) for _, rows in emitted])


def work(engine):
    return sum(node.meter.seconds for node in engine.nodes.values())


@pytest.fixture
def eager(monkeypatch):
    """A small k asks for all that the greatest does, so only the allowance holds it back. Lag stretches no batch."""
    monkeypatch.setattr(Scheduler, "reach", 1.0)
    monkeypatch.setattr(parking, "LEAST_BACKLOG", 0)
    monkeypatch.setattr(scheduler, "_WASTE", 1)
    monkeypatch.setattr(pacing, "_LONGEST_TICK", pacing.TICK)


class VirtualThreads(Threads):
    """A step is run at once. The clock is then put back, and the step counts as finished when it gets there again."""

    def __init__(self, count, guard, clock):
        super().__init__(count, guard)
        self._clock, self._running = clock, []

    def suits(self, node):
        return not isinstance(node.box, Source) and node.meter.measured

    def start(self, node, job, work):
        assert len(self.busy) < self.count
        began, output = self._clock.time, work()
        self._running.append((self._clock.time, Outcome(node, job, output, self._clock.time - began)))
        self._clock.time = began
        self.busy.add(node)

    def finished(self, *, waits):
        self._running.sort(key=lambda it: it[0])
        if not self._running or not (waits or self._running[0][0] <= self._clock.time):
            return None
        ends, outcome = self._running.pop(0)
        self._clock.time = max(self._clock.time, ends)
        self.busy.remove(outcome.node)
        return outcome


@pytest.fixture
def virtual_threads(monkeypatch):
    def build(self, plan, **options):
        monkeypatch.setattr("workbench.core.engine.engine.Threads", partial(VirtualThreads, clock=options["clock"]))
        original(self, plan, **options)

    original = Engine.__init__
    monkeypatch.setattr(Engine, "__init__", build)


def lateness(seed, policy=Policy.POOL, threads=1):
    """The most that a row came later than under FIFO on one thread, as a share of the allowance.

    It also gives the uses that k was put to. Bursts are followed by a trickle, which goes through boxes of its own.
    """
    draw, (boxes, k, batch_rows), uses = random.Random(-seed), random_flow(seed), set()
    boxes["trickle"], last = box("numbers", rows=None, rate=draw.choice([300, 1000]), seconds=1), "trickle"
    for name in ("near", "far")[: draw.randint(1, 2)]:
        boxes[name], last = box("costly", last, fixed=draw.uniform(0, 1e-3), per_row=draw.uniform(1e-5, 1e-4)), name
    costs = [spec["using"] for spec in boxes.values() if spec["run"] == "costly"]
    step = max(cost["fixed"] + cost["per_row"] * REFERENCE_ROWS for cost in costs)

    def watch(engine, *_):
        found = {"loans": engine.scheduler.on_loan, "parking": engine.queues.parked}
        found["gathering"] = any(inlet.last_read and inlet.last_read.was_held for inlet in engine.inlets)
        found["threads"] = len(engine.threads.busy)
        uses.update(filter(found.get, found))

    _, fifo = simulate(boxes, 0, batch_rows)
    disk_seconds = step * draw.choice([0.02, 0.1])
    engine, log = simulate(boxes, k, batch_rows, watch, policy, disk_seconds=disk_seconds, threads=threads)
    assert (engine.queue_bytes, engine.queues.on_disk, engine.queues.parked) == (0, 0, 0)
    delay = 0.0
    for name in boxes:
        (rows, late), (same, early) = rows_and_times(log[name]), rows_and_times(fifo[name])
        assert rows == same, f"seed {seed}"
        delay = max(delay, np.max(late - early, initial=0.0))
    return delay / (k * step), uses


@pytest.mark.parametrize("policy", Policy)
def test_with_all_three_uses_no_row_changes_or_is_more_than_k_steps_late(policy, eager):
    results = {seed: lateness(seed, policy) for seed in range(sized(12, 300))}
    assert {seed: share for seed, (share, _) in results.items() if share > 1 + 1e-6} == {}
    assert sum(len(uses) == 3 for _, uses in results.values()) >= len(results) / 15, "too few had all three uses"
    assert sum(share > 0.5 for share, _ in results.values()) >= len(results) / 5, "too few came near the bound"


@pytest.mark.parametrize(("policy", "threads"), [(Policy.POOL, 2), (Policy.QUOTAS, 4)])
def test_nor_on_several_threads(policy, threads, eager, virtual_threads):
    results = {seed: lateness(seed, policy, threads) for seed in range(sized(8, 150))}
    assert {seed: share for seed, (share, _) in results.items() if share > 1 + 1e-6} == {}
    assert sum({"threads", "parking"} <= uses for _, uses in results.values()) >= len(results) / 5


def test_that_check_catches_threads_that_leave_fifos_head_waiting(eager, virtual_threads, monkeypatch):
    def newest_first(self, steps):
        steps.take_in()
        ready = self._scheduler.ready(self._threads.busy) if len(self._threads.busy) < self._threads.count else []
        return bool(ready) and steps.begin(ready[-1], True) >= 0

    monkeypatch.setattr(Rounds, "_begin_in_turn", newest_first)
    assert any(lateness(seed, threads=2)[0] > 1 + 1e-6 for seed in range(30))


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_shorten_a_backlog_and_the_forecast_follows(threads, virtual_threads):
    def measured_and_forecast(count):
        def record(engine):
            recorder = Recorder(engine)
            engine.reader.listeners.append(lambda *_: loads.append(recorder.recent()))

        loads = []
        engine, _ = simulate(boxes, 0, threads=count, prepare=record)
        return engine.response.mean, at_once(replay(loads[-1], 0, Policy.POOL)).mean_response

    boxes = {**BACKLOG, "source": box("numbers", rows=300_000, rate=300_000)}
    (one, _), (several, forecast) = measured_and_forecast(1), measured_and_forecast(threads)
    assert several < 0.5 * one and forecast == pytest.approx(several, rel=0.25)


def test_that_check_catches_a_scheduler_that_forgets_to_charge_for_parking(eager, monkeypatch):
    monkeypatch.setattr(Scheduler, "spend", lambda self, seconds: None)
    assert any(lateness(seed)[0] > 1 + 1e-6 for seed in range(30))


def test_and_one_that_holds_rows_for_longer_than_it_may(eager, monkeypatch):
    monkeypatch.setattr("workbench.core.engine.gathering._SHARE", 2)
    assert any(lateness(seed)[0] > 1 + 1e-6 for seed in range(30))


@pytest.mark.parametrize("policy", Policy)
def test_a_backlog_that_three_boxes_share_shrinks_steadily_along_the_slider(policy):
    engines = [simulate(BACKLOG, k, policy=policy)[0] for k in (0, 16, 125, 422, 1000)]
    peaks = [engine.peak_queue_bytes / engines[0].peak_queue_bytes for engine in engines]
    assert all(0.1 < more - less < 0.35 for more, less in pairwise(peaks)) and peaks[-1] < 0.15
    assert not any(engine.reached_budget for engine in engines)


def test_parked_rows_hold_a_source_back_as_if_they_were_in_memory():
    engine, _ = simulate(BACKLOG, 1000, memory=1_000_000)
    assert engine.reached_budget and 0 < engine.queues.peak_on_disk < 1_000_000


def test_without_room_on_disk_a_backlog_stays_in_memory(monkeypatch):
    def full(self, charge):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Disk, "_with_room", full)
    (engine, log), (fifo, same) = (simulate(BACKLOG, k, disk_seconds=0) for k in (1000, 0))
    assert log == same and engine.peak_queue_bytes == fifo.peak_queue_bytes and not engine.queues.why_full


def test_a_trickle_takes_less_work_and_longer_as_k_grows():
    engines = [simulate(TRICKLE, k)[0] for k in (0, 50, 300)]
    assert work(engines[0]) > work(engines[1]) > work(engines[2]) and work(engines[2]) < work(engines[0]) / 5
    assert engines[0].response.longest < 0.02 < engines[1].response.longest < engines[2].response.longest
    assert len({engine.rows for engine in engines}) == 1


def test_rows_that_come_far_apart_are_not_held():
    engine, _ = simulate(TRICKLE | {"source": box("numbers", rows=5, rate=1)}, 1000)
    assert engine.response.longest < 0.01


def test_rows_are_not_held_where_they_could_be_shed():
    engine, _ = simulate(TRICKLE, 1000, prepare=lambda engine: setattr(engine.shedder, "within", 1.0))
    assert engine.response.longest < 0.01


@pytest.mark.parametrize(("watch", "is_held"), [({"silence": "1 s"}, False), ({"where": "false"}, True)])
def test_rows_are_not_held_where_an_alert_could_take_that_for_silence(watch, is_held):
    boxes = {"g": box("generate_blobs", rows=200, rate=200), "a": box("alert", "g", **watch)}
    assert (run(boxes, k=1000, clock=Clock(1e-4)).engine.response.longest > 0.05) == is_held


def test_a_feeds_rows_are_held_but_not_lost_at_a_stop():
    clock = Clock(1e-4)
    with running({"feed": box("read_tcp", port=0), "out": box("sink", "feed")}, k=1000, clock=clock) as flow:
        engine, (inlet,) = flow.engine, flow.engine.inlets
        send(flow, "feed", b'{"n": 1}\n')
        flow.until(lambda: inlet.hold)
        clock.tick = 0
        send(flow, "feed", b'{"n": 2}\n')
        flow.until(lambda: inlet.gathers_for)
        assert engine.step() > 0 and engine.rows == 1
        clock.time += pacing.TICK
        engine.release_held_rows(lambda: False)
        assert engine.nodes["out"].meter.rows_in == 2
