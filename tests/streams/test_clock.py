"""Time on live streams. A scripted source gives the rows and the heartbeats, so nothing here waits."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import Outcome, Sending, box, drive, plan_of, running, send
from workbench.conformance.crashes import Story
from workbench.core.engine.engine import Engine
from workbench.core.rows.batch import numbered
from workbench.core.rows.columns import ITEMS, table_stream

NOW = 1_700_000_000
SCHEMA = pa.schema({"time": pa.timestamp("us"), "x": pa.float64(), "items": ITEMS, "shop": pa.string()})
YEARS = 10**9


def quiet(seconds):
    return [None] * (seconds + 1)


def scripted(script):
    """A number is a row of that second, and None is a heartbeat, which comes a second after the last."""

    class Scripted(Sending):
        live = True

        def __init__(self, params, site):
            super().__init__(params, site)
            self.streams["rows"], self.beat = table_stream(SCHEMA, "time"), 0

        def read(self, limit):
            if self.sent == len(script):
                return None
            times = [*script[self.sent :][:limit], None]
            times, before = times[: times.index(None)], script[: self.sent]
            self.sent += len(times) or 1
            self.beat = 0 if times else (NOW + before.count(None)) * 10**6
            rows = [[int(it * 10**6) for it in times], times, [["tea"]] * len(times), ["a"] * len(times)]
            return {"rows": numbered(pa.record_batch(rows, schema=SCHEMA), len(before) - before.count(None))}

        def take_heartbeat(self):
            return self.beat if self.gives_heartbeats else 0

    return {"scripted": Scripted}


def played(script, it, **options):
    """Also returns how much of the script had been played when each row of "it" came."""
    moments = []

    class Noting(scripted(script)["scripted"]):
        def read(self, limit):
            moments.extend([self.sent] * (nodes["it"].meter.rows_out - len(moments)))
            return super().read(limit)

    engine = Engine(plan_of({"in": box("scripted"), "it": it}, extra={"scripted": Noting}), **options)
    flow, nodes = Outcome(engine), engine.nodes
    drive(engine)
    return flow, moments


def counts(flow):
    return list(zip(flow.column("it", "x_min"), flow.column("it", "count"), strict=True))


def by_minute(**using):
    return box("aggregate", "in", **{"window": "1 min", "measures": ["count", "min"], **using})


WINDOWED = {
    "aggregate": by_minute(),
    "sliding aggregate": by_minute(window="3 min", slide="1 min", measures=["count", "median"]),
    "aggregate of all so far": by_minute(window=None, slide="1 min"),
    "aggregate of some rows": by_minute(window=2, slide="1 min"),
    "histogram": box("histogram", "in", column="x", window="2 min", slide="1 min"),
    "count_ones": box("count_ones", "in", where="x > 15", window=3, slide="1 min"),
    "swim": box("swim", "in", window="1 min", slide="1 min", support=0.5),
    "swim by key": box("swim", "in", window="1 min", slide="1 min", support=0.5, by=["shop"]),
    "sql": box("sql", "in", query="SELECT count(*) OVER (RANGE 1 MINUTE PRECEDING SLIDE 1 MINUTE) AS n FROM stream"),
    "reorder": box("reorder", "in"),
}


@pytest.mark.parametrize("name", WINDOWED)
def test_silence_gives_the_reports_that_later_rows_would_have(name):
    bursts = [[10, 20, 30, 50], [130, 140], [400]]
    script = [*bursts[0], *quiet(79), *bursts[1], *quiet(255), *bursts[2], *quiet(1)]
    flow, moments = played(script, WINDOWED[name])
    busy, _ = played([it for it in script if it is not None], WINDOWED[name])
    assert flow["it"] == busy["it"]
    assert 4 < moments[0] < script.index(130)


def test_a_window_closes_once_its_end_and_the_lateness_have_passed_in_silence():
    flow, moments = played([10, 20, 50, *quiet(60)], by_minute())
    assert moments == [3 + len(quiet(10 + 30))] and flow.box("it").guesses["lateness"] == "30 s"


@pytest.mark.parametrize("batch_rows", [7, 1000])
def test_modest_disorder_loses_no_row(batch_rows):
    times = np.arange(600) + np.random.default_rng(1).integers(0, 25, 600)
    flow, _ = played(times.tolist(), by_minute(), batch_rows=batch_rows)
    assert flow.column("it", "count") == np.bincount(times // 60).tolist()


def test_the_lateness_grows_with_the_disorder_but_not_for_a_clock_that_was_never_set():
    flow, _ = played([0, 1, 25, 0, 70, 109, -YEARS, 59, 200], by_minute())
    assert counts(flow) == [(0, 5), (70, 2), (200, 1)] and flow.column("it.late", "x") == [-YEARS]
    assert flow.box("it").guesses["lateness"] == "100 s"


def test_a_row_for_a_window_that_silence_has_not_reported_is_not_late():
    flow, _ = played([10, 20, 30, *quiet(200), 40, 70, 130], by_minute())
    assert counts(flow) == [(10, 3), (70, 1), (130, 1)] and flow.column("it.late", "x") == [40]


@pytest.mark.parametrize("place", [0, 1, 5])
def test_a_time_far_in_the_future_waits_for_its_own_window(place):
    script = [0, 10, 20, 70, 80, 130, 140, 200]
    script[place:place] = [3 * YEARS, *quiet(35)]
    flow, _ = played(script, by_minute())
    assert counts(flow) == [(0, 3), (70, 2), (130, 2), (200, 1), (3 * YEARS, 1)]
    flow, _ = played(script, box("reorder", "in"))
    assert flow.column("it", "x") == sorted(filter(lambda it: it is not None, script)) and not flow.box("it").notes


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_a_box_that_holds_no_rows_counts_a_time_far_ahead_with_the_newest_but_follows_a_real_leap(batch_rows):
    it = box("count_ones", "in", where="x >= 0", window="1 min", slide="1 min")
    flow, _ = played([0, 10, YEARS, 20, 70, 2 * YEARS, 2 * YEARS + 1, 2 * YEARS + 2], it, batch_rows=batch_rows)
    assert flow.column("it", "count") == [4, 2, 2] and "far ahead" in flow.box("it").notes["untimed"]


def test_rows_of_one_time_are_not_held_without_limit(monkeypatch):
    monkeypatch.setattr("workbench.streams.combine.stragglers._MOST_ROWS", 10)
    for batch_rows in (1, 1000):
        flow, moments = played([0] * 50 + [60] * 50 + [None], by_minute(), batch_rows=batch_rows)
        assert counts(flow) == [(0, 50), (60, 50)] and len(moments) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", WINDOWED)
def test_a_resume_in_mid_silence_changes_nothing(name, tmp_path):
    script = [10, 50, 20, 3 * YEARS, 30, *quiet(80), 125, 55, 130, *quiet(100), 300]

    def plan():
        return plan_of({"in": box("scripted"), "it": WINDOWED[name]}, extra=scripted(script))

    story = Story(plan, tmp_path)
    for rows in (2, 5, 7):
        story.run(batch_rows=1, saves_at=rows, crashes_at=rows + 1)
    assert story.run()["it"] == played(script, WINDOWED[name])[0]["it"]


def test_rows_without_dates_go_by_their_arrival_and_their_window_closes_by_itself():
    boxes = {
        "in": box("read_tcp", port=0, arrival="at"),
        "twice": box("compute", "in", column="m", formula="2 * n"),
        "it": box("aggregate", "twice", window="100 ms", measures=["sum"], columns=["m"]),
    }
    with running(boxes) as flow:
        began = datetime.datetime.now(datetime.UTC)
        send(flow, "in", b"n\n1\n2\n")
        (report,) = flow.until_rows("it", 1).to_pylist()
        assert report["m_sum"] == 6
        assert began <= flow.column("in", "at")[0] < report["window_end_time"] <= datetime.datetime.now(datetime.UTC)


def test_dates_that_a_box_gives_to_live_rows_are_their_time():
    boxes = {
        "in": box("read_tcp", port=0),
        "dated": box("compute", "in", column="at", formula="make_timestamp(CAST(n AS BIGINT))"),
        "it": box("aggregate", "dated", window="1 s", measures=["count"], lateness=0),
    }
    with running(boxes) as flow:
        send(flow, "in", b"n\n1\n2000000\n")
        assert flow.until_rows("it", 1)["window_start_time"].to_pylist() == [datetime.datetime(1970, 1, 1)]


def test_a_quiet_feed_holds_up_no_join_by_time_of_arrival(tmp_path):
    (tmp_path / "like.csv").write_text("id,n\na,1\n")
    feed = box("read_tcp", port=0, example="like.csv")
    boxes = {"in": feed, "other": feed, "it": box("join", {"left": "in", "right": "other"}, key=["id"], window="1 h")}
    with running(boxes, folder=tmp_path) as flow:
        send(flow, "other", b"a,1\n")
        flow.until_rows("other", 1)
        send(flow, "in", b"a,2\n")
        assert flow.until_rows("it", 1).to_pylist() == [{"id": "a", "n": 2, "n_right": 1}]


def test_a_history_that_was_begun_without_times_of_arrival_goes_on(tmp_path):
    for rows, clock in enumerate((False, True), 1):
        boxes = {"in": box("read_tcp", port=0, clock=clock), "kept": box("history", "in")}
        with running(boxes | {"it": box("filter", "kept", start_from="the past")}, folder=tmp_path) as flow:
            send(flow, "in", b"n\n%d\n" % rows)
            assert flow.until_rows("it", rows)["n"].to_pylist() == [1, 2][:rows]
