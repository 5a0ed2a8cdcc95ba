import os
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import Clock, box, drive, plan_of, problems, run
from workbench.core.engine.engine import Engine

DAY, NOON = date(2024, 1, 31), datetime(2024, 1, 31, 12, 5)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((day, DAY) for day in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24")),
        *((day, DAY) for day in ("31 January 2024", "Jan 31, 2024", "Wednesday, January 31st, 2024", "31JAN2024")),
        ("01.02.2024", date(2024, 2, 1)),
        *((noon, NOON) for noon in ("2024-01-31T12:05", "1/31/2024 12:05:00 PM", "Wed Jan 31 12:05:00 2024")),
        ("1/31/2024 12:05 am", datetime(2024, 1, 31, 0, 5)),
        ("2024-01-31 12:05:00,25", NOON + timedelta(seconds=0.25)),
        ("2024-01-31T12:05:00.123456789", NOON + timedelta(microseconds=123_456)),
        *(
            (instant, NOON.replace(tzinfo=UTC))
            for instant in ("2024-01-31T12:05:00Z", "31/Jan/2024:07:05:00 -0500", "Wed, 31 Jan 2024 17:35:00 +05:30")
        ),
    ],
)
def test_spellings_of_dates(read, written, meant):
    assert read(f"when\tn\n{written}\t1\n").column("file", "when") == [meant]


@given(
    st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=9),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%b %d, %Y %I:%M:%S.%f %p", "%Y.%m.%d %H:%M:%S,%f"]),
)
def test_what_strftime_writes_is_read_back(tmp_path_factory, times, spelling):
    path, times = tmp_path_factory.mktemp("dates") / "x.tsv", [NOON, *times]
    path.write_text("when\tn\n" + "".join(f"{time:{spelling}}\t1\n" for time in times))
    assert run({"file": box("read_file", path=str(path))}).column("file", "when") == times


def test_an_ambiguous_date_is_refused_until_the_order_is_given(read, tmp_path):
    content = "day,n\n01/02/2024,1\n03/04/2024,2\n"
    assert read(content, date_order="month first").column("file", "day") == [date(2024, 1, 2), date(2024, 3, 4)]
    assert read(content, date_order="day first").column("file", "day") == [date(2024, 2, 1), date(2024, 4, 3)]
    (problem,) = problems({"file": box("read_file", path="x.csv")}, folder=tmp_path)
    assert "01/02/2024" in problem and "set date_order" in problem


def test_a_later_date_or_another_column_settles_the_order(read):
    long = "day,n\n" + "01/02/2024,1\n" * 200_000 + "01/13/2024,1\n" * 20_000
    assert read(long).column("file", "day")[0] == date(2024, 1, 2)
    assert read("a,b\n01/02/2024,25/02/2024\n").column("file", "a") == [date(2024, 2, 1)]


def test_a_date_that_cannot_be_is_missing(read):
    outcome = read("day,n\n" + "".join(f"2023-02-{day:02},1\n" for day in range(1, 30)))
    assert outcome.column("file", "day")[-2:] == [date(2023, 2, 28), None]
    assert "on line 30" in outcome.box("file").notes["misfits"]


@pytest.mark.parametrize(
    ("written", "using", "meant"),
    [
        ("20240131", {"date_columns": ["t"]}, DAY),
        ("45322.5034722222", {"date_columns": ["t"]}, NOON),
        ("31012024 1205", {"date_format": "%d%m%Y %H%M"}, NOON),
        ("1706702700", {"time": "t"}, NOON.replace(tzinfo=UTC)),
        ("1706702700000", {"time": "t"}, NOON.replace(tzinfo=UTC)),
        ("2024-01-31 12:05", {"timezone": "Europe/Oslo"}, NOON.replace(tzinfo=ZoneInfo("Europe/Oslo"))),
        ("2024-01-31", {"time": ["t", "clock"]}, NOON),
        ("2024-01-31", {"text_columns": ["t"]}, "2024-01-31"),
    ],
)
def test_dates_by_request(read, written, using, meant):
    assert read(f"t,clock\n{written},12:05 pm\n", **using).column("file", "t") == [meant]


def test_syslog_dates_fall_in_the_year_before_the_file_was_written(tmp_path):
    (tmp_path / "messages").write_text("Dec 31 23:59:59 web cron[7]: a\nJan  1 00:00:01 web kernel: b\n")
    os.utime(tmp_path / "messages", (0, datetime(2021, 1, 3).timestamp()))
    times = run({"file": box("read_file", path="messages")}, folder=tmp_path).column("file", "time")
    assert times == [datetime(2020, 12, 31, 23, 59, 59), datetime(2021, 1, 1, 0, 0, 1)]


@pytest.mark.parametrize(
    ("using", "due"), [({"time": "t", "speed": 10}, [0, 1, 1, 6]), ({"rate": 2}, [0, 0.5, 1, 1.5])]
)
def test_a_file_is_replayed_by_its_timestamps_or_at_a_rate(tmp_path, using, due):
    (tmp_path / "x.csv").write_text(
        "t,n\n" + "".join(f"2024-01-01 00:{t},1\n" for t in ("00:00", "00:10", "00:05", "01:00"))
    )
    clock, came = Clock(), []
    engine = Engine(plan_of({"file": box("read_file", path="x.csv", **using)}, folder=tmp_path), clock=clock)
    engine.listeners.append(lambda node, port, batch: came.extend([clock.time] * len(batch)))
    drive(engine, clock)
    assert came == pytest.approx(due, abs=1e-6)
