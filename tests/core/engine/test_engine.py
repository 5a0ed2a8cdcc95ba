import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.harness import Clock, Sink, baskets, box, drive, plan_of, run, slow_sink
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.core.box.views import Series
from workbench.core.engine.engine import Engine
from workbench.core.engine.meter import ResponseTimes


def arrivals(**using):
    clock, seen = Clock(), []
    engine = Engine(plan_of({"g": box("generate_blobs", **using)}), clock=clock)
    engine.listeners.append(lambda node, port, batch: seen.append((engine.now, len(batch))))
    drive(engine, clock)
    return np.array(seen).T


def test_a_trickle_comes_a_row_at_a_time_and_a_torrent_in_batches():
    times, sizes = arrivals(rows=5, rate=2)
    assert (times.tolist(), sizes.tolist()) == (pytest.approx([0, 0.5, 1, 1.5, 2]), [1] * 5)
    times, sizes = arrivals(rows=50_000, rate=20_000)
    assert set(sizes) == {200} and times[-1] == pytest.approx(2.5, abs=0.001)


def test_gaps_between_bursts_are_gaussian():
    times, _ = arrivals(rows=2000, rate=100, burst=0.05, gap=3.0, gap_deviation=0.5)
    gaps = np.diff(times)[4::5] - 0.01
    assert (gaps.mean(), gaps.std()) == pytest.approx((3, 0.5), abs=0.07)
    assert np.delete(np.diff(times), np.s_[4::5]) == pytest.approx(0.01)


def test_a_time_limit_ends_an_endless_source():
    times, sizes = arrivals(rows=None, rate=10, seconds=2.05)
    assert (times[-1], sizes.sum()) == (pytest.approx(2), 21)


def test_a_paced_source_builds_a_backlog_and_an_unpaced_one_does_not():
    def peak_and_response(**pace):
        clock = Clock()
        boxes = {"g": box("generate_blobs", rows=10_000, **pace), "out": box("slow", "g")}
        engine = run(boxes, extra=slow_sink(clock, 2e-4), clock=clock, batch_rows=100).engine
        return engine.peak_queue_bytes, engine.response.longest

    (pulled, short), (paced, long) = peak_and_response(), peak_and_response(rate=10_000)
    assert paced == pytest.approx(50 * pulled, rel=0.05)
    assert (short, long) == pytest.approx((0.02, 1.01), abs=0.002)


def test_over_budget_a_source_waits_and_no_row_is_lost():
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=10_000, rate=10_000), "out": box("slow", "g")}
    engine = run(boxes, extra=slow_sink(clock, 2e-4), clock=clock, memory=20_000, batch_rows=100).engine
    assert engine.reached_budget and engine.peak_queue_bytes < 24_000
    assert engine.nodes["out"].meter.rows_in == 10_000
    assert engine.response.longest == pytest.approx(1.01, abs=0.002), "waiting counts towards response time"


@pytest.mark.parametrize("order", ["row", "learn_first"])
@pytest.mark.parametrize("pace", [None, {"rate": 5000}])
def test_a_merge_never_deadlocks_or_piles_up_rows_at_any_budget(order, pace):
    boxes = {
        "b": table(3000, 1),
        "a": table(5000),
        "m": box("naive_bayes", {"learn": "a", "classify": "b"}, order=order),
    }
    outcome = run(boxes, pace=pace, memory=1, batch_rows=50)
    assert outcome["m"] == run(boxes)["m"]
    assert outcome.engine.peak_queue_bytes < 4 * outcome.batches["a"][0].nbytes


def test_a_large_result_drains_as_it_is_made():
    boxes = {"b": baskets(["abcdefgh"] * 200), "swim": box("swim", "b", window=10, slide=1), "out": box("sink", "swim")}
    outcome = run(boxes)
    assert outcome.engine.peak_queue_bytes <= outcome.batches["b"][0].nbytes + outcome.batches["swim"][0].nbytes


def test_a_batch_that_two_boxes_read_is_counted_once():
    outcome = run({"rows": table(100), "a": box("sink", "rows"), "b": box("sink", "rows")})
    assert (outcome.engine.peak_queue_bytes, outcome.engine.queue_bytes) == (outcome.batches["rows"][0].nbytes, 0)


def test_a_box_that_raises_is_named():
    class Broken(Sink):
        def process(self, arrived):
            raise KeyError("x")

    with pytest.raises(RunError, match=r"bad: internal error \(KeyError"):
        run({"rows": pa.table({"x": [1]}), "bad": box("broken", "rows")}, extra={"broken": Broken})


def test_response_quantiles_are_within_two_per_cent():
    times, response = np.random.default_rng(0).lognormal(-4, 2, 5000), ResponseTimes()
    for seconds in times:
        response.record(seconds, 3)
    measured = [response.mean, response.quantile(0.5), response.quantile(0.99), response.longest]
    assert measured == pytest.approx([times.mean(), *np.quantile(times, [0.5, 0.99]), times.max()], rel=0.02)


def test_a_chart_history_is_bounded_and_spans_the_whole_run():
    series = Series(100)
    for x in range(5000):
        series.extend(x, 2 * x)
    assert len(series.points) <= 100 and series.points[[0, -1]].tolist() == [[0, 0], [4999, 9998]]
    assert np.diff(series.points[:, 0]).max() < 300


def test_an_overloaded_paced_source_does_not_starve_an_unpaced_one():
    clock = Clock()
    boxes = {"live": box("generate_blobs", rows=None, rate=10_000), "file": box("generate_blobs", rows=20_000)}
    plan = plan_of(boxes | {"a": box("slow", "live"), "b": box("slow", "file")}, extra=slow_sink(clock, 2e-4))
    engine = Engine(plan, clock=clock, memory=100_000, batch_rows=1000)
    list(engine.open())
    while clock.time < 30:
        wait = engine.step()
        clock.time += wait
    engine.close(Ending.STOPPED)
    assert engine.reached_budget and engine.nodes["b"].meter.rows_in == 20_000


def test_batches_grow_when_their_fixed_cost_would_sink_the_flow():
    clock = Clock()

    class Fussy(Sink):
        def process(self, arrived):
            clock.time += 0.03
            return {}

    boxes = {"g": box("generate_blobs", rows=300_000, rate=10_000), "out": box("fussy", "g")}
    assert run(boxes, extra={"fussy": Fussy}, clock=clock).engine.response.longest < 0.3


def test_tiny_batches_count_towards_the_budget_for_what_they_really_cost():
    clock = Clock()
    boxes = {"g": box("generate_blobs", rows=2000, rate=1e6), "out": box("slow", "g")}
    engine = run(boxes, extra=slow_sink(clock, 1e-3), clock=clock, memory=400_000, batch_rows=1).engine
    assert engine.reached_budget and engine.peak_queue_bytes < 4000


def test_time_held_in_a_merge_counts_towards_response_time():
    boxes = {
        "slow": box("generate_classes", rows=1000, rate=100),
        "quick": box("generate_classes", rows=1000, rate=1000),
    }
    boxes |= {"m": box("naive_bayes", {"learn": "slow", "classify": "quick"}), "out": box("sink", "m")}
    response = run(boxes).engine.response
    assert (response.mean, response.longest) == pytest.approx((9.5, 10), abs=0.05)


@pytest.mark.parametrize("source", [box("generate_blobs", rows=100), box("read_file", path="in.csv")])
def test_a_source_ends_with_its_last_row_and_not_after_the_next_gap(source, tmp_path):
    (tmp_path / "in.csv").write_text("x\n" + "1\n" * 100)
    paced = source | {"using": source["using"] | {"rate": 100, "burst": 1, "gap": 60}}
    assert run({"source": paced}, folder=tmp_path).engine.last_active == pytest.approx(0.99)


def test_a_report_that_is_pending_on_one_port_does_not_hold_back_another():
    rows = run({"g": box("generate_blobs", rows=50_000)})["g"].append_column("n", pa.array(np.arange(50_000.0)))
    boxes = {"g": rows, "early": box("filter", "g", where="n < 250")}
    boxes["k"] = box("stream_kmeans", "early", clusters=5, fit="stream")
    boxes["m"] = box("naive_bayes", {"learn": "k", "classify": "g"}, target="blob")
    outcome = run(boxes, batch_rows=1000)
    assert outcome.engine.peak_queue_bytes < 4 * outcome.batches["g"][0].nbytes
