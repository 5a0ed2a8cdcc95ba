"""RTOS-k on the virtual clock, with boxes whose costs are known exactly."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import Clock, box, drive, plan_of, sized
from workbench.core.box.box import Box, Port
from workbench.core.box.params import Params, param
from workbench.core.engine.engine import Engine
from workbench.core.engine.meter import Meter
from workbench.core.engine.scheduler import REFERENCE_ROWS, Scheduler
from workbench.core.flow.flow import Policy
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch, Stream
from workbench.streams.generators.generator import Generator, GeneratorParams

SCHEMA = pa.schema({"x": pa.int64()})


class CostParams(Params):
    fixed: float = param(0.0, "Seconds a batch.")
    per_row: float = param(0.0, "Seconds a row.")
    selectivity: float = param(1.0, "Rows out for each row in.")
    pieces: int = param(1, "Steps a batch.")


class Numbers(Generator):
    params_model = GeneratorParams
    outputs = (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"] = Stream(SCHEMA)

    def make(self, first, count):
        return [pa.array(np.arange(first, first + count))]


def simulate(
    boxes,
    k,
    batch_rows=REFERENCE_ROWS,
    watch=None,
    policy=Policy.POOL,
    prepare=lambda engine: None,
    disk_seconds=1e-4,
    **options,
):
    """Returns the engine, and for each box the time and the rows of everything it emitted."""
    clock, log = Clock(), {name: [] for name in boxes}

    class Costly(Box):
        params_model = CostParams
        seen = 0
        inputs = (Port("a", ""), Port("b", "", required=False))
        outputs = (Port("rows", ""),)

        def __init__(self, params, site):
            super().__init__(params, site)
            self.streams["rows"] = Stream(SCHEMA)

        def process(self, arrived):
            position = np.sort(np.concatenate([batch.position for batch in arrived.values()]))
            parts = (self.part(each) for each in np.array_split(position, self.params.pieces))
            return next(parts) if self.params.pieces == 1 else parts

        def part(self, position):
            clock.time += self.params.fixed / self.params.pieces + self.params.per_row * len(position)
            made = np.floor((self.seen + np.arange(len(position) + 1)) * self.params.selectivity + 0.501).astype(int)
            kept, self.seen = np.repeat(position, np.diff(made)), self.seen + len(position)
            log[self.site.name].append((clock.time, kept.tolist()))
            return {"rows": Batch(pa.record_batch([kept], schema=SCHEMA), kept)}

    class SlowDisk(Disk):
        def write(self, batch):
            clock.time += disk_seconds
            return super().write(batch)

        def read(self, place):
            clock.time += disk_seconds
            return super().read(place)

    plan = plan_of(boxes, extra={"costly": Costly, "numbers": Numbers})
    engine = Engine(plan, k=k, policy=policy, batch_rows=batch_rows, clock=clock, disk=SlowDisk(), **options)
    engine.parking.meter = Meter()
    engine.parking.meter.record(16 * batch_rows, disk_seconds, 1, 0, 1)
    prepare(engine)
    engine.listeners += [lambda *event: watch(engine, *event)] if watch else []
    drive(engine, clock)
    return engine, log


@pytest.mark.parametrize(
    ("k", "queue"), [(0, [1, 1.2, 2.0, 2.2, 3.0, 3.2, 4.0]), (1000, [1, 1.2, 1.4, 1.6, 1.8, 2.0, 2.2])]
)
def test_queues_follow_the_papers_table(k, queue):
    unit, tuple_bytes, seen = 0.01 * (1 + 1e-6), 16 * 1000, []  # a hair over, so that the next arrival is due
    boxes = {
        "source": box("numbers", rows=7000, rate=100_000),
        "o1": box("costly", "source", per_row=unit / 1000, selectivity=0.2),
        "o2": box("costly", "o1", per_row=5 * unit / 1000),
    }

    def on_arrival(engine, node, port, batch):
        if node.name == "source":
            seen.append((engine.queue_bytes + batch.nbytes) / tuple_bytes)

    simulate(boxes, k, watch=on_arrival)
    assert seen == pytest.approx(queue)


def random_flow(seed):
    """Rates are high enough that every batch is full, so both schedules see the same batches."""
    draw, boxes = random.Random(seed), {}
    for number in range(draw.choice([1, 1, 2, 3])):
        pace = {"rate": draw.uniform(1e5, 3e5), "burst": draw.uniform(0.02, 0.2), "gap": draw.uniform(0, 0.5)}
        boxes[f"source{number}"] = box("numbers", rows=draw.randint(4000, 15_000), seed=seed, **pace)
    for number in range(draw.randint(2, 7)):
        streams = list(boxes)
        on = {"a": streams[-1] if draw.random() < 0.6 else draw.choice(streams)}
        on |= {"b": draw.choice(streams)} if draw.random() < 0.25 else {}
        boxes[f"box{number}"] = box(
            "costly",
            on,
            fixed=draw.choice([0, 0, 10 ** draw.uniform(-4, -2)]),
            per_row=10 ** draw.uniform(-6, -4),
            selectivity=draw.choice([0, 0.05, 0.2, 0.2, 0.5, 0.9, 1, 1.5, 2.5]),
            pieces=draw.choice([1, 1, 1, 1, 3]),
        )
    return boxes, draw.choice([1, 2, 3, 10]), draw.choice([400, 1000])


def delay_in_steps(seed, policy=Policy.POOL):
    """The most that any output came after its time under FIFO, in time steps; and k."""
    boxes, k, batch_rows = random_flow(seed)
    costs = [spec["using"] for spec in boxes.values() if spec["run"] == "costly"]
    step = max(cost["fixed"] + cost["per_row"] * REFERENCE_ROWS for cost in costs)
    _, fifo = simulate(boxes, 0, batch_rows)
    engine, log = simulate(boxes, k, batch_rows, policy=policy, disk_seconds=math.inf)  # all of k is left for loans
    assert engine.queue_bytes == 0
    delay = 0.0
    for name in boxes:
        assert [rows for _, rows in log[name]] == [rows for _, rows in fifo[name]], f"seed {seed}"
        delay = max([delay, *(late - early for (late, _), (early, _) in zip(log[name], fifo[name], strict=True))])
    return delay / step, k


@pytest.mark.parametrize("policy", Policy)
def test_no_output_is_more_than_k_steps_behind_fifo_on_random_graphs(policy):
    results = {seed: delay_in_steps(seed, policy) for seed in range(sized(80, 300))}
    assert {seed: (delay, k) for seed, (delay, k) in results.items() if delay > k + 1e-6} == {}
    assert sum(delay > k / 2 for delay, k in results.values()) >= len(results) / 30, (
        "too few graphs came near the bound to test it"
    )


def test_the_bound_catches_a_scheduler_that_forgets_its_loans(monkeypatch):
    monkeypatch.setattr(Scheduler, "borrow", lambda self, key, seconds: None)
    assert any(delay > k + 1e-6 for delay, k in map(delay_in_steps, range(300)))


def test_more_k_trades_response_time_for_memory_step_by_step():
    boxes = {
        "source": box("numbers", rows=200_000, rate=100_000, burst=1.0, gap=3.0, gap_deviation=0),
        "cheap": box("costly", "source", per_row=5e-6, selectivity=0.1),
        "dear": box("costly", "cheap", per_row=2e-4),
    }
    engines = [simulate(boxes, k)[0] for k in (0, 1, 500)]
    peaks, responses = [e.peak_queue_bytes for e in engines], [e.response.mean for e in engines]
    assert peaks[0] > peaks[1] > peaks[2] and peaks[2] < peaks[0] / 4
    assert responses[0] < responses[1] < responses[2]


def test_a_stream_that_starts_behind_a_backlog_is_thinned_without_waiting_for_its_turn():
    boxes = {
        "first": box("numbers", rows=50_000, rate=10**7),
        "dear": box("costly", "first", per_row=1e-4, selectivity=0.9),
        "second": box("numbers", rows=500_000, rate=10**5),
        "cheap": box("costly", "second", per_row=1e-7, selectivity=0.01),
        "end": box("costly", "cheap"),
    }
    assert simulate(boxes, 500)[0].peak_queue_bytes < simulate(boxes, 0)[0].peak_queue_bytes / 4


def test_nothing_is_borrowed_for_a_box_that_would_grow_the_queues():
    boxes = {
        "source": box("numbers", rows=30_000, rate=100_000),
        "doubling": box("costly", "source", per_row=1e-6, selectivity=2),
        "dear": box("costly", "doubling", per_row=1e-4),
    }
    assert simulate(boxes, 500, disk_seconds=0)[1] == simulate(boxes, 0)[1]


@pytest.mark.parametrize("slowness", [1, 8])
def test_load_sizes_bursts_from_the_measured_capacity(slowness):
    boxes = {
        "source": box("numbers", rows=None, load=2, burst=0.5, gap=2.0, gap_deviation=0, seconds=8),
        "dear": box("costly", "source", per_row=slowness * 1e-5),
    }
    engine, _ = simulate(boxes, 0)
    assert engine.response.longest == pytest.approx(0.5, rel=0.1)  # a second of work arrives in half a second


def test_load_is_not_misled_by_another_sources_work_on_a_shared_box():
    def rows_with(other_rows):
        boxes = {
            "other": box("numbers", rows=other_rows),
            "slow": box("costly", "other", per_row=1e-4, selectivity=0),
            "source": box("numbers", rows=None, load=0.5, seconds=20),
            "shared": box("costly", {"a": "slow", "b": "source"}, per_row=1e-4),
        }
        return simulate(boxes, 0)[0].nodes["source"].meter.rows_in

    assert rows_with(20_000) == pytest.approx(rows_with(0), rel=0.2)
