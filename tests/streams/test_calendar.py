"""Windows of calendar months, and sessions, beside pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.harness import box, endless, plan_of, problems, run, running, send, timed
from workbench.conformance.crashes import Story

MEASURES = ["count", "sum", "min", "median"]


def readings(rows, days, zone=None):
    """At whole minutes from the autumn of 1967, in no order."""
    random = np.random.default_rng(1)
    times = pd.Timestamp("1967-10-20", tz="UTC") + pd.to_timedelta(random.integers(0, days * 1440, rows), "min")
    times = (times.tz_convert(zone) if zone else times.tz_localize(None)).as_unit("us")
    return pd.DataFrame({"time": times, "key": random.choice(list("abcde"), rows), "x": random.normal(size=rows)})


def table(frame):
    return pa.table({"time": frame.time, "key": pa.array(frame.key, pa.string()), "x": frame.x})


def assert_measures(found, groups):
    for name in MEASURES:
        assert found[name if name == "count" else f"x_{name}"].tolist() == pytest.approx(groups.x.agg(name).tolist())


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize(("window", "period"), [("1 month", "MS"), ("1 quarter", "QS"), ("1 year", "YS")])
def test_months_quarters_and_years_follow_the_calendar(window, period, zone):
    frame = readings(3000, 1900, zone)
    flow = {"rows": table(frame), "it": box("aggregate", "rows", window=window, by=["key"], measures=MEASURES)}
    found, groups = (
        run(flow, batch_rows=700)["it"].to_pandas(),
        frame.groupby([pd.Grouper(key="time", freq=period), "key"]),
    )
    assert_measures(found, groups)
    assert list(zip(found.window_start_time, found.key, strict=True)) == groups.size().index.tolist()
    assert found.window_end_time.tolist() == [
        it + pd.tseries.frequencies.to_offset(period) for it in found.window_start_time
    ]


def test_a_window_of_seven_months_may_slide_by_the_month():
    frame = readings(2000, 900)
    found = run({"rows": table(frame), "it": box("aggregate", "rows", window="7 months", slide="1 month")})
    assert found.column("it", "count") == frame.resample("MS", on="time").size().rolling(7, 1).sum().tolist()


@pytest.mark.parametrize(
    ("it", "told"),
    [
        (box("aggregate", "rows", window="1 month", slide="1 day"), "give both window and slide in months"),
        (box("join", {"left": "rows", "right": "rows"}, key="key", window="1 month"), "give it in days"),
        (box("aggregate", "rows", gap="1 h", window="1 h"), "set gap or else window"),
    ],
)
def test_what_has_no_one_meaning_is_refused(it, told):
    assert told in problems({"rows": table(readings(5, 1)), "it": it})[0]


@pytest.mark.parametrize("by", [[], ["key"]])
def test_a_session_ends_after_a_longer_gap_whatever_the_order_the_batches_or_a_crash(by, tmp_path):
    frame = readings(600, 2).sort_values("time", kind="stable")
    gaps = frame.groupby(by or np.zeros(len(frame))).time.diff()
    assert (gaps == pd.Timedelta("10 min")).any()
    frame["session"] = (gaps > pd.Timedelta("10 min")).groupby(frame.key if by else np.zeros(len(frame))).cumsum()
    groups, it = frame.groupby([*by, "session"]), box("aggregate", "rows", gap="10 min", by=by, measures=MEASURES)
    whole = run({"rows": table(frame), "it": it})["it"]
    found = whole.to_pandas().sort_values([*by, "window_start_time"])
    assert_measures(found, groups)
    assert found.window_start_time.tolist() == groups.time.min().tolist()
    assert found.window_end_time.tolist() == groups.time.max().tolist()
    unsorted = run({"rows": table(frame.sort_index()), "it": it})["it"]
    assert unsorted.select(["count", "window_end_time"]) == whole.select(["count", "window_end_time"])
    story = Story(lambda: plan_of({"rows": table(frame), "it": it}), tmp_path)
    story.run(batch_rows=7, saves_at=300, crashes_at=400)
    assert story.run(batch_rows=50)["it"] == whole


def test_on_a_stream_a_row_joins_its_session_unless_it_is_a_whole_gap_behind():
    rows = endless(timed([10, 14, 12, 8, 30, 3, None], key=list("aaaaaaa")))
    found = run({"rows": rows, "it": box("aggregate", "rows", gap="6 s")}, batch_rows=2)
    assert found.column("it", "count") == [4, 1] and len(found["it.late"]) == 2 and found.box("it").late == 1
    assert [it.second for it in found.column("it", "window_start_time")] == [8, 30]


def test_keys_whose_sessions_have_ended_are_forgotten():
    rows = timed(range(5000), key=[str(n // 2) for n in range(5000)])
    found = run({"rows": rows, "it": box("aggregate", "rows", gap="3 s", by=["key"])}, batch_rows=99)
    assert found.column("it", "count") == [2] * 2500 and found.box("it").state_bytes() < 60_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("using", "ends"), [({"gap": "1 s"}, "01-31 23:59:59"), ({"window": "1 month"}, "02-01 00:00:00")]
)
def test_a_session_or_a_month_ends_on_a_quiet_feed(using, ends):
    with running({"feed": box("read_tcp", port=0), "it": box("aggregate", "feed", lateness=0.1, **using)}) as flow:
        send(flow, "feed", b'{"time": "2026-01-31 23:59:59", "x": 1}\n' * 2)
        found = flow.until_rows("it", 1).to_pylist()
    assert [(it["count"], str(it["window_end_time"])) for it in found] == [(2, f"2026-{ends}")]
