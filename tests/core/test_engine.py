import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import Clock, Sink, baskets, box, drive, plan_of, run
from tests.test_conformance import table
from workbench.core import engine as engine_module
from workbench.core.engine import Engine
from workbench.core.errors import RunError
from workbench.core.meter import ResponseTimes
from workbench.core.views import Series
from workbench.core.windows import Tail, Windows


def arrivals(**using):
    clock, seen = Clock(), []
    engine = Engine(plan_of({"g": box("generate_blobs", **using)}), clock=clock)
    engine.listeners.append(lambda node, port, batch: seen.append((engine.now, len(batch))))
    drive(engine, clock)
    return np.array(seen).T


def slow_sink(clock, seconds_a_row):
    class Slow(Sink):
        def process(self, arrived):
            clock.time += seconds_a_row * len(arrived["rows"])
            return {}

    return {"slow": Slow}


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
    engine = run(boxes, extra=slow_sink(clock, 2e-4), clock=clock, memory=20_000).engine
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


def test_a_merge_that_would_hold_a_whole_stream_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(engine_module, "MAX_HELD_BYTES", 10_000)
    boxes = {"a": table(5000), "m": box("naive_bayes", {"learn": "a", "classify": "a"}, order="learn_first")}
    with pytest.raises(RunError, match='on port "classify" while it waits for "learn"'):
        run(boxes, memory=1000, batch_rows=50)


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


@given(st.none() | st.integers(1, 9), st.integers(1, 9), st.lists(st.integers(0, 12), max_size=8))
def test_reports_fall_after_every_slide_and_once_at_the_end(window, slide, sizes):
    windows, positions, spans = Windows(window, slide), 3 * np.arange(1, sum(sizes) + 1), []
    for part in np.split(positions, np.cumsum(sizes, dtype=int)):
        spans.append(windows.add(part))
    spans += [windows.flush(), windows.flush()]
    stops = sorted({*range(slide, len(positions), slide), len(positions)} - {0})
    expected = [(3 * (max(0, stop - window) if window else 0) + 3, 3 * stop) for stop in stops]
    assert [pair for span in spans for pair in zip(span.start, span.end, strict=True)] == expected


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20))))
def test_a_tail_holds_exactly_what_was_not_forgotten(steps):
    tail = Tail(np.int64)
    for added, kept in steps:
        tail.append(np.arange(tail.stop, tail.stop + added))
        tail.forget(tail.stop - kept)
        assert tail.kept().tolist() == list(range(tail.first, tail.stop)) and tail.nbytes <= 8 * 80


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
