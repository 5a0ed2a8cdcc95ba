"""The queue budget: who waits, what goes to disk, and that neither changes a row."""

import errno
import random

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.cases.flows import table, timed
from tests.core.engine.test_scheduler import random_flow, simulate
from tests.harness import Clock, Outcome, box, drive, plan_of, run, running, send, sized, slow_sink
from workbench.core.base.errors import RunError
from workbench.core.engine import merge, stepping
from workbench.core.engine.engine import Engine
from workbench.core.history import spill
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch


def mixed_flow(draw):
    """Sources of every pace, and boxes whose output shows any row that is lost, repeated or out of its turn."""
    boxes, paces = {}, {}
    for name in "ab"[: draw.randint(1, 2)] + "c" * (draw.random() < 0.3):
        boxes[name] = timed(table(draw.randint(200, 900), draw.randrange(99)), draw.randrange(99))
        paces[name] = draw.choice(
            [{}, *({"rate": 10 ** draw.uniform(3, 6), "can_wait": w} for w in (True, False, False))]
        )
    for name in "defgh"[: draw.randint(2, 5)]:
        one, other = draw.choice(list(boxes)), draw.choice(list(boxes))
        union = box("union", [one, other], order=draw.choice(["row", "time", "in_turn"]), sort_by_time=False)
        boxes[name] = draw.choice([union, union, box("sample", one, fraction=0.5), box("reorder", one, lateness=30)])
    boxes["model"] = box(
        "naive_bayes", {"learn": draw.choice(list(boxes)), "classify": name}, target="class", window=50
    )
    return boxes | {
        "counts": box("aggregate", "model", by="prediction", window=40),
        "out": box("sink", "counts"),
    }, paces


def outcome_at(seed, memory, disk=None):
    draw, clock = random.Random(seed), Clock(2e-4)
    boxes, paces = mixed_flow(draw)
    plan = plan_of(boxes, paces=paces if memory else {})
    options = {"memory": memory, "k": draw.choice([0, 0, 20]), "batch_rows": draw.choice([7, 60])} if memory else {}
    outcome = Outcome(Engine(plan, clock=clock, disk=disk, **options))

    def check():
        assert clock.time < 600, f"seed {seed} is stuck"

    drive(outcome.engine, clock, check)
    return outcome


def differs_through_a_spill(seed, disk=None):
    memory = random.Random(-seed).choice([1, 20_000, 60_000, 150_000])
    plain, squeezed = outcome_at(seed, None), outcome_at(seed, memory, disk)
    queues = squeezed.engine.queues
    assert (queues.nbytes, queues.on_disk) == (0, 0)
    assert disk or memory < 60_000 or queues.peak <= memory, f"seed {seed}"
    return any(squeezed[name] != plain[name] for name in plain.streams), queues.peak_on_disk


@pytest.mark.slow
def test_at_any_budget_no_flow_is_stuck_and_no_row_is_lost_or_moved(monkeypatch):
    monkeypatch.setattr(merge, "_RELEASE_BYTES", 3000)
    results = {seed: differs_through_a_spill(seed) for seed in range(sized(9, 30))}
    assert [seed for seed, (differs, _) in results.items() if differs] == []
    assert sum(on_disk > 0 for _, on_disk in results.values()) >= len(results) * 2 / 3, "too few spilled to test it"


@pytest.mark.slow
def test_nor_when_the_disk_has_little_room():
    assert not any(differs_through_a_spill(seed, Disk(limit=300_000))[0] for seed in range(sized(3, 6)))


def test_that_check_catches_a_disk_that_loses_a_row(monkeypatch):
    read = Disk.read
    monkeypatch.setattr(Disk, "read", lambda self, place: read(self, place).part(1))
    assert any(differs_through_a_spill(seed)[0] for seed in range(10))


@pytest.mark.parametrize("seed", range(sized(4, 10)))
def test_boxes_of_any_cost_and_selectivity_get_the_same_batches_through_a_spill(seed):
    boxes, k, _ = random_flow(seed)
    for spec in (spec for spec in boxes.values() if spec["run"] == "numbers"):
        spec["using"]["can_wait"] = False
    (_, roomy), (_, tight) = (simulate(boxes, k, 100, memory=memory) for memory in (10**9, 10_000))
    assert {name: [rows for _, rows in log] for name, log in tight.items()} == {
        name: [rows for _, rows in log] for name, log in roomy.items()
    }


@pytest.mark.parametrize("can_wait", [True, False])
def test_three_times_too_many_rows_for_a_minute_stay_within_the_budget_and_all_arrive(can_wait):
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=None, rate=30_000, seconds=60, can_wait=can_wait), "out": box("slow", "g")}
    engine = Engine(plan_of(boxes, extra=slow_sink(clock, 1e-4)), clock=clock, memory=1_000_000)
    read_until = []
    engine.reader.listeners.append(lambda *_: read_until.append(clock.time))
    drive(engine, clock)
    assert engine.peak_queue_bytes <= 1_000_000 and engine.nodes["out"].meter.rows_in == pytest.approx(
        1_800_000, abs=7500
    )
    assert engine.nodes["out"].meter.rows_in == engine.rows
    assert (engine.queues.peak_on_disk > 10**7, read_until[-1] < 61) == (not can_wait, not can_wait)


def test_a_feed_spills_while_a_merge_waits_for_another():
    boxes = {"a": box("read_tcp", port=0), "b": box("read_tcp", port=0), "all": box("union", ["a", "b"], order="row")}
    with running(boxes, memory=100_000) as flow:
        send(flow, "b", b'{"n": 0}\n')
        send(flow, "a", "".join(f'{{"n": {n}}}\n' for n in range(1, 30_001)).encode())
        flow.until(lambda: flow.engine.rows == 30_001)
        assert flow.engine.queues.on_disk > 300_000 and flow.engine.peak_queue_bytes <= 100_000
        send(flow, "b", b'{"n": 0}\n' * 30_000)
        assert flow.until_rows("all", 60_000)["n"].to_pylist()[::2][:30_000] == list(range(1, 30_001))


def test_with_a_full_disk_sources_wait_and_a_merge_that_cannot_stops_in_words(monkeypatch):
    def full(self, charge):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Disk, "_with_room", full)
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=50_000, rate=10**5, can_wait=False), "out": box("slow", "g")}
    engine = run(boxes, extra=slow_sink(clock, 1e-4), clock=clock, memory=200_000).engine
    assert engine.nodes["out"].meter.rows_in == 50_000 and engine.peak_queue_bytes < 230_000
    monkeypatch.setattr(stepping, "MAX_OVER_BUDGET", 10_000)
    boxes = {"a": table(5000), "m": box("naive_bayes", {"learn": "a", "classify": "a"}, order="learn_first")}
    with pytest.raises(RunError, match='on port "classify" while it waits for "learn", and No space left'):
        run(boxes, memory=1000, batch_rows=50)


def test_a_batch_comes_back_whole_and_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(spill.tempfile, "tempdir", None)
    rows = pa.record_batch(
        {"items": [["a"], None, ["b", "c"]], "at": pa.array([1, 2, None], pa.timestamp("us", "CET"))}
    )
    batch = Batch(rows[1:], np.array([4, 4]), np.array([[1, 4, 3]]), np.array([1.5, 3.0]), np.array([7, 8]))
    disk, descriptors = Disk(), psutil.Process().num_fds()
    place = disk.write(batch)
    assert repr(disk.read(place)) == repr(batch) and not list(tmp_path.iterdir())
    disk.free(place)
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize("k", [0, 5])
@pytest.mark.parametrize("pace", [{}, {"rate": 10**5}])
def test_each_of_thirty_queries_has_its_turn_in_every_round_whatever_it_costs(k, pace):
    costs, boxes = [10 ** (-6 + query / 10) for query in range(30)], {}
    for query, cost in enumerate(costs):
        boxes[f"s{query}"] = box("numbers", rows=20_000, **pace)
        boxes[f"q{query}"] = box("costly", f"s{query}", per_row=cost, selectivity=0.1)
    engine, log = simulate(boxes, k)
    longest = max(np.diff([0, *(at for at, _ in log[f"q{query}"])]).max() for query in range(30))
    assert longest <= 1000 * (2 * sum(costs) + k * max(costs)) and longest < engine.now / 2
    assert engine.now == pytest.approx(20_000 * sum(costs), rel=0.01)
