"""Windows of rows and of time, against a plain list of the rows that each should cover."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import box, problems, run, timed, windows_by_hand
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import table_stream
from workbench.core.rows.tail import RowTail, Tail
from workbench.core.rows.windows import Windows

extents = st.integers(1, 9) | st.integers(1, 9).map("{} s".format)


@settings(max_examples=400)
@given(
    st.none() | extents, extents, st.lists(st.integers(-3, 12), max_size=30), st.lists(st.integers(0, 30), max_size=6)
)
def test_reports_cover_the_rows_that_they_should_however_batches_are_cut(window, slide, steps, cuts):
    seconds = np.cumsum(steps, dtype=int)
    rows = pa.record_batch({"time": pa.array(seconds * 10**6).cast(pa.timestamp("us"))})
    whole, windows = Batch(rows, 3 * np.arange(1, len(rows) + 1)), Windows(window, slide, table_stream(rows.schema))
    edges = [0, *sorted(min(cut, len(rows)) for cut in cuts), len(rows)]
    spans = [windows.add(whole.part(*edges[at : at + 2])) for at in range(len(edges) - 1)]
    spans += [windows.flush(), windows.flush()]
    expected = [(r[0], r[-1] + 1, 3 * r[0] + 3, 3 * r[-1] + 3) for r in windows_by_hand(seconds, window, slide)]
    assert [each for s in spans for each in zip(s.first, s.stop, s.start, s.end, strict=True)] == expected


def counts(start, minutes, zone=None, **using):
    """Each window's bounds on the wall clock, and its rows. `start` is in UTC."""
    times = pa.array([datetime.fromisoformat(start) + timedelta(minutes=m) for m in minutes], pa.timestamp("us", zone))
    rows = run({"rows": pa.table({"time": times}), "it": box("aggregate", "rows", **using)}, batch_rows=7)["it"]
    return [
        (f"{r['window_start_time']:%a %H:%M}", f"{r['window_end_time']:%a %H:%M}", r["count"]) for r in rows.to_pylist()
    ]


def test_windows_are_half_open_and_begin_on_the_hour():
    assert counts("2024-01-01 09:20", [0, 39, 40, 400], window="1 h") == [
        ("Mon 09:00", "Mon 10:00", 2),
        ("Mon 10:00", "Mon 11:00", 1),
        ("Mon 16:00", "Mon 17:00", 1),
    ]


def test_weeks_begin_on_monday():
    found = counts("2024-01-04", range(0, 7 * 1440, 1440), window="1 week")
    assert found == [("Mon 00:00", "Mon 00:00", 4), ("Mon 00:00", "Mon 00:00", 3)]


@pytest.mark.parametrize(("start", "hours"), [("2024-03-30 23:00", 23), ("2024-10-26 22:00", 25)])
def test_a_day_runs_from_midnight_to_midnight_when_the_clocks_change(start, hours):
    found = counts(start, range(0, 30 * 60, 20), "Europe/Oslo", window="1 day")
    assert found == [("Sun 00:00", "Mon 00:00", 3 * hours), ("Mon 00:00", "Tue 00:00", 3 * (30 - hours))]


def test_an_hour_that_the_clock_repeats_is_two_windows_and_no_row_is_late():
    found = counts("2024-10-27 00:00", range(0, 120, 20), "Europe/Oslo", window="1 h")
    assert found == [("Sun 02:00", "Sun 02:00", 3), ("Sun 02:00", "Sun 03:00", 3)]
    assert (
        sum(rows for *_, rows in counts("2024-10-26 23:00", range(0, 240, 10), "Europe/Oslo", window="150 min")) == 24
    )


def test_hours_follow_a_zone_that_is_half_an_hour_off():
    found = counts("2024-01-01 00:00", [0, 29, 30], "Asia/Kolkata", window="1 h")
    assert found == [("Mon 05:00", "Mon 06:00", 2), ("Mon 06:00", "Mon 07:00", 1)]


def test_the_last_hour_of_each_day_ends_at_local_midnight():
    found = counts("2024-01-01 21:00", range(0, 180, 30), "Europe/Oslo", window="1 h", slide="1 day")
    assert found == [("Mon 23:00", "Tue 00:00", 2)]


def test_rows_far_apart_make_their_reports_in_steps():
    outcome = run(
        {"rows": timed([0, 10**6, 10**9, 2 * 10**9]), "it": box("aggregate", "rows", window="1 day", slide="1 s")}
    )
    assert len(outcome["it"]) == 3 * 86_400 + 1 and max(map(len, outcome.batches["it"])) <= 60_000


@pytest.mark.parametrize(
    ("rows", "using", "words"),
    [
        (pa.table({"x": [1]}), {"window": "1 h"}, "rows has no time column; set time on its source"),
        (
            timed([1], b=timed([1])["time"]).rename_columns(["a", "b"]),
            {"slide": "1 h"},
            "several columns of dates (a, b)",
        ),
        (timed([1]), {"window": "1 fortnight"}, 'or a duration such as "10 min"'),
        (timed([1]), {"window": "0 s"}, "window must be"),
        (timed([1]), {"window": 0}, "window must be"),
        (timed([1]), {"window": "1 week", "slide": "1 s"}, "at most 100,000 slides"),
    ],
)
def test_a_window_that_cannot_be_is_refused_in_words(rows, using, words):
    assert words in problems({"rows": rows, "it": box("aggregate", "rows", **using)})[0]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20))))
def test_a_tail_holds_exactly_what_was_not_forgotten(steps):
    tail, rows = Tail(np.int64), RowTail(pa.schema({"x": pa.int64()}))
    for added, kept in steps:
        numbers = np.arange(tail.stop, tail.stop + added)
        tail.append(numbers)
        rows.append(pa.record_batch({"x": numbers}))
        tail.forget(tail.stop - kept)
        rows.forget(tail.first)
        assert tail.kept().tolist() == list(range(tail.first, tail.stop)) and max(tail.nbytes, rows.nbytes) <= 8 * 80
        assert rows.take(np.append(tail.kept()[::-1], -1))["x"].to_pylist() == [*tail.kept()[::-1], None]
