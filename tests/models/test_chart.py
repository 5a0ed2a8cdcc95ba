"""The chart box: what it chooses, what it keeps of many rows, and its pictures."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import baskets, box, failing, problems, run, running
from workbench.core.base.errors import RunError
from workbench.core.box.axis import Axis, time_ticks
from workbench.models.chart import cells
from workbench.sharing.drawings import draw

START = np.datetime64("2024-03-01T00:00:00", "us")
SECONDS = START.astype("datetime64[s]").astype(int)


def minutes(numbers):
    return START + np.asarray(numbers) * np.timedelta64(60, "s")


def chart_of(table, *, batch_rows=20_000, **using):
    return run({"rows": table, "it": box("chart", "rows", **using)}, batch_rows=batch_rows).box("it").views()[0]


def words_in(view):
    return [it.text for it in ElementTree.fromstring(draw(view, "svg")).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture
def few_cells(monkeypatch):
    monkeypatch.setattr(cells, "MOST_CELLS", 512)


def guesses_for(path, *steps, **using):
    boxes = {"in": box("read_file", path=str(path))}
    for name, settings_of_step in steps:
        boxes[name] = box(name, list(boxes)[-1], **settings_of_step)
    guesses = run(boxes | {"it": box("chart", list(boxes)[-1], **using)}).box("it").guesses
    return " ".join(guesses.get(name, "-") for name in ("kind", "x", "y", "colour"))


def lines(header, row, rows=60):
    return "\n".join([header, *map(row, range(rows))])


SALES = lines("shop,amount", lambda n: f"{'abc'[n % 3]},{n * 7 % 31}")
SENSORS = lines("at,sensor,temp", lambda n: f"{minutes(n // 3)},s{n % 3},{n * 7 % 31}")
FLOWERS = lines("id,length,width,species", lambda n: f"{n},{n * 7 % 31},{n * 5 % 29},{'ab'[n % 2]}")


@pytest.mark.parametrize(
    ("text", "using", "expected"),
    [
        (SENSORS, {}, "line at temp sensor"),
        (SENSORS, {"colour": "none"}, "line at temp -"),
        (SENSORS, {"x": "temp"}, "histogram - - none"),
        (SENSORS, {"x": "sensor"}, "bar - - none"),
        (SENSORS, {"kind": "histogram"}, "- temp - none"),
        (FLOWERS, {}, "scatter length width species"),
        (FLOWERS, {"x": "species", "y": "width"}, "bar - - none"),
        (FLOWERS, {"kind": "heatmap"}, "- length width none"),
        (lines("town,people", lambda n: f"t{n},{n * 7 % 31}"), {}, "bar town people none"),
        (lines("year,rain,sun", lambda n: f"{1950 + n},{n * 7 % 31},{n * 5 % 29}"), {}, "line year sun none"),
        (lines("level", lambda n: f"{n * 7 % 31}.5"), {}, "line row level none"),
        (lines("at,receipt,item", lambda n: f"{minutes(n)},{n // 2},i{n % 7}"), {}, "histogram at - none"),
    ],
)
def test_what_is_left_unset_is_chosen_to_suit_the_columns(text, using, expected, tmp_path):
    (tmp_path / "in.csv").write_text(text)
    assert guesses_for(tmp_path / "in.csv", **using) == expected


def test_the_results_of_other_boxes_get_the_chart_that_suits_them(tmp_path):
    (tmp_path / "sales.csv").write_text(SALES)
    (tmp_path / "flowers.csv").write_text(FLOWERS)
    summed = ("aggregate", {"by": ["shop"], "measures": ["sum"]})
    assert re.fullmatch(r"bar shop \S*amount\S* none", guesses_for(tmp_path / "sales.csv", summed))
    assert guesses_for(tmp_path / "flowers.csv", ("naive_bayes", {})) == "heatmap prediction actual none"
    assert guesses_for(tmp_path / "flowers.csv", ("stream_kmeans", {})) == "scatter length width cluster"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nyc_taxi.csv", "line timestamp value none"),
        ("bike_hour.csv", "line dteday cnt none"),
        ("iris.csv", "scatter column1 column2 column5"),
        ("groceries.csv", "bar items - none"),
        ("BreadBasket_DMS.csv", "histogram Time - none"),
    ],
)
def test_public_files_get_a_sensible_chart(name, expected):
    if not os.environ.get("WORKBENCH_DATA"):
        pytest.skip("WORKBENCH_DATA names no folder of public data")
    assert guesses_for(Path(os.environ["WORKBENCH_DATA"], name)) == expected


@pytest.mark.parametrize(
    ("using", "words"),
    [
        ({"y": "amout"}, 'did you mean "amount"'),
        ({"kind": "line", "y": "shop"}, "y must be numbers"),
        ({"kind": "histogram", "x": "shop", "y": "amount"}, "set kind to bar"),
        ({"x": "shop", "log_x": True}, "a log scale needs numbers"),
        ({"path": "out.jpg"}, "end the name in .png or .svg"),
    ],
)
def test_a_chart_that_cannot_be_drawn_is_refused_with_the_reason(using, words):
    rows = pa.table({"shop": ["a"], "amount": [1.0]})
    assert words in str(problems({"rows": rows, "it": box("chart", "rows", **using)}))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_every_spike_and_dip_is_kept_at_its_own_time_in_any_order_of_rows(few_cells, is_shuffled):
    draws = np.random.default_rng(0)
    values, odd = draws.normal(50, 1, 60_000), {1234: 99.0, 30_001: 2.0, 59_999: -7.0}
    values[list(odd)] = list(odd.values())
    order = draws.permutation(60_000) if is_shuffled else np.arange(60_000)
    chart = chart_of(pa.table({"at": minutes(order), "v": values[order]}))
    ((_, drawn, _),) = chart.lines(chart.span(), 40)
    assert len(chart.points) <= 1024 and len(drawn) <= 160 and not np.isnan(drawn).any()
    assert {(SECONDS + 60.0 * at, it) for at, it in odd.items()} <= set(map(tuple, drawn.tolist()))


def test_a_zoom_shows_every_row_and_one_wild_date_blurs_nothing(few_cells):
    at = np.append(minutes(np.arange(500)), np.datetime64("1970-01-01", "us"))
    chart = chart_of(pa.table({"at": at, "v": np.arange(501.0) % 7}))
    ((_, drawn, _),) = chart.lines((SECONDS + 6000, SECONDS + 9000), 100)
    assert drawn[1:-1].tolist() == [[SECONDS + 60.0 * it, it % 7] for it in range(100, 151)]


def test_a_line_breaks_where_rows_are_lacking_and_a_lone_row_has_a_dot():
    at = np.concatenate((np.arange(100), [500], np.arange(900, 1000)))
    chart = chart_of(pa.table({"at": minutes(at), "v": at % 7}))
    ((_, drawn, dots),) = chart.lines(chart.span(), 1000)
    assert np.flatnonzero(np.isnan(drawn[:, 0])).tolist() == [100, 102] and dots.tolist() == [[SECONDS + 30_000, 3]]


@pytest.mark.parametrize("kind", ["line", "scatter", "heatmap", "bar"])
def test_a_coarsened_chart_is_the_same_for_every_batch_size(few_cells, kind):
    draws = np.random.default_rng(1)
    table = pa.table({"a": draws.normal(size=3000), "b": draws.lognormal(size=3000), "g": draws.integers(0, 3, 3000)})
    one, other = (chart_of(table, batch_rows=it, kind=kind, x="a", y="b", colour="g") for it in (37, 3000))
    assert one.x.lumped and one.table().equals(other.table())


@pytest.mark.parametrize("log_x", [False, True])
def test_a_histogram_is_exact_after_its_cells_have_been_merged(few_cells, log_x):
    values = np.random.default_rng(2).lognormal(0, 1.5, 30_000)
    chart = chart_of(pa.table({"v": values}), kind="histogram", log_x=log_x)
    assert chart.x.lumped
    for bars in (chart.bars(), chart.bars((0.0, 1.0))):
        counts = np.histogram(values, bars.ranges.edges)[0]
        assert bars.value.tolist() == counts[counts > 0].tolist() and len(bars.value) > 3
    assert chart.bars().value.sum() == len(values)


def test_sums_by_month_agree_with_brute_force_after_cells_have_been_merged(few_cells):
    draws = np.random.default_rng(3)
    at, sold = minutes(draws.integers(0, 60 * 24 * 450, 9000)), draws.integers(-3, 9, 9000)
    sums = Counter()
    for month, amount in zip(at.astype("datetime64[M]").astype(str), sold, strict=True):
        sums[month] += amount
    chart = chart_of(pa.table({"at": at, "sold": sold}), kind="bar", y="sold")
    assert {str(it["at from"])[:7]: it["sum of sold"] for it in chart.table().to_pylist()} == sums


def test_a_heat_map_has_the_mean_of_each_tile_and_stacks_do_not_overlap():
    table = pa.table({"day": ["Tue", "Mon", "Tue", "Tue"], "hour": [9, 9, 9, 11], "v": [1.0, -5.0, 2.0, -4.0]})
    across, up, values = (chart := chart_of(table, kind="heatmap", x="day", y="hour", colour="v")).tiles()
    assert chart.x.names == ("Mon", "Tue") and len(across) == 2 and up.edges.tolist() == [8.5, 9.5, 10.5, 11.5]
    assert np.nan_to_num(values, nan=99).tolist() == [[-5, 99, 99], [1.5, 99, -4]]
    bars = chart_of(table, kind="bar", x="day", y="v", colour="hour").bars()
    assert (bars.base.tolist(), bars.value.tolist()) == ([0, 0, 0], [-5, 3, -4])
    summed = chart_of(table, kind="line", x="hour", y="v", colour="none", measure="sum")
    assert summed.points.tolist() == [[9, -2], [11, -4]]


def test_a_scatter_keeps_its_strays(few_cells):
    points = np.random.default_rng(4).normal(size=(20_000, 2))
    points[[7, 9000]] = strays = [[40, 0.5], [-9, 12]]
    chart = chart_of(pa.table({"a": points[:, 0], "b": points[:, 1]}))
    assert chart.rows.sum() == 20_000 and all(it in chart.points.tolist() for it in strays)


def test_groups_past_the_twelfth_share_one_line_that_keeps_their_spikes():
    values = np.where(np.arange(3000) == 1529, 80.0, 1.0)
    table = pa.table({"at": minutes(np.arange(3000) // 30), "sensor": np.arange(3000) % 30, "v": values})
    chart = chart_of(table, colour="sensor")
    assert chart.groups == (*map(str, range(11)), "(others)")
    assert np.nanmax(chart.lines(chart.span(), 20)[-1].points[:, 1]) == 80


def test_too_many_names_are_lumped_together_and_the_chart_says_so(few_cells):
    chart = chart_of(pa.table({"name": [f"n{it}" for it in range(2000)]}))
    assert chart.bars().value.sum() == 2000 and chart.x.names[-1] == "(others)" and "told apart" in chart.caveat


def test_times_are_drawn_on_the_clock_of_their_zone():
    at = pa.array([datetime(2024, 7, 1, 12, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo"))
    assert chart_of(pa.table({"at": at, "v": [1]})).table()["at"].to_pylist() == [datetime(2024, 7, 1, 21)]


def test_every_bar_in_a_picture_is_named_and_names_stay_text():
    names = [f"$item {it}$ <b>" for it in range(30)]
    chart = chart_of(baskets([[name] for at, name in enumerate(names) for _ in range(at + 1)]), title="<i>Sold</i>")
    words = words_in(chart)
    assert [it for it in words if it in names] == names[::-1] and "<i>Sold</i>" in words


VALUES = st.none() | st.floats() | st.sampled_from([0.0, 1.0, 1e-300, -1e139])


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(VALUES, VALUES, st.none() | st.integers(-(2**57), 2**57), st.none() | st.text(max_size=3))),
    st.sampled_from(["line", "bar", "scatter", "histogram", "heatmap"]),
    st.sampled_from(["a", "at", "name"]),
    st.booleans(),
)
def test_any_values_give_a_picture(rows, kind, x, log_y):
    schema = pa.schema({"a": pa.float64(), "b": pa.float64(), "at": pa.timestamp("us"), "name": pa.string()})
    table = pa.table([[row[at] for row in rows] for at in range(4)], schema=schema)
    chart = chart_of(table, kind=kind, x=x, y=[] if kind == "histogram" else ["b"], log_y=log_y)
    assert chart.title in words_in(chart) and chart.table().num_columns >= 2


@given(st.integers(-(10**9), 4 * 10**9), st.integers(1, 3 * 10**9), st.integers(4, 20))
def test_ticks_of_time_are_few_and_ranges_cover_their_span(low, length, most):
    ticks = time_ticks(low, low + length, most)
    assert len(ticks) <= 1.2 * most + 2 and all(low <= it <= low + length for it in ticks)
    ranges = Axis("", is_time=True).ranges(low, low + length, most)
    assert ranges.of(np.array([low, low + length], float)).tolist() == [0, len(ranges) - 1]


def test_ticks_of_time_name_the_day_at_midnight():
    assert list(time_ticks(SECONDS - 3600, SECONDS + 3600, 2).values()) == ["23:00", "1 Mar", "01:00"]


@pytest.mark.parametrize("kind", ["scatter", "heatmap"])
def test_a_picture_holds_no_image_since_a_page_would_not_show_it(kind):
    a, b = np.random.default_rng(0).normal(size=(2, 1500))
    assert b"<image" not in draw(chart_of(pa.table({"a": a, "b": b}), kind=kind), "svg")


def test_bars_over_years_stay_exact_once_days_have_been_lumped_together(few_cells):
    days = np.arange(5000)
    chart = chart_of(pa.table({"at": minutes(days * 1440)}))
    bars = chart.bars()
    assert chart.x.lumped > 86_400
    assert bars.value.tolist() == np.histogram(SECONDS + days * 86_400, bars.ranges.edges)[0].tolist()


def test_an_endless_stream_s_picture_is_written_as_it_goes_and_a_stopped_file_s_is_kept_apart(tmp_path):
    boxes = {"g": box("generate_blobs", rows=None), "it": box("chart", "g", path="live.svg")}
    boxes |= {"f": box("generate_blobs", rows=10**7), "part": box("chart", "f", path="whole.svg")}
    with running(boxes, folder=tmp_path, batch_rows=50) as flow:
        while "of 0 rows" in flow.box("it").summary():
            flow.engine.step()
        for name in ("it", "part"):
            flow.box(name).tick(31.0)
        assert [it.name for it in tmp_path.iterdir()] == ["live.svg"]
    assert sorted(it.name for it in tmp_path.iterdir()) == ["live.svg", "whole.partial.svg"]


def test_a_failed_run_leaves_the_earlier_picture(tmp_path):
    (tmp_path / "out.png").write_bytes(b"earlier")
    boxes = {"rows": pa.table({"v": [1.0] * 9}), "bad": failing("rows"), "it": box("chart", "bad", path="out.png")}
    with pytest.raises(RunError):
        run(boxes, folder=tmp_path)
    assert (tmp_path / "out.png").read_bytes() == b"earlier"


@pytest.mark.slow
def test_the_command_writes_pictures_and_a_page_with_no_display(tmp_path):
    (tmp_path / "in.csv").write_text(SENSORS)
    boxes = {"in": box("read_file", path="in.csv"), "png": box("chart", "in", path="out/a.png")}
    boxes |= {"svg": box("chart", "in", path="b.svg", title="How warm"), "odd": box("adwin", "in", by=[])}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    bare = {name: it for name, it in os.environ.items() if "DISPLAY" not in name and not name.startswith("QT_")}
    command = [
        sys.executable,
        "-m",
        "workbench",
        "run",
        str(tmp_path / "flow.json"),
        "--html",
        str(tmp_path / "p.html"),
    ]
    subprocess.run(command, env=bare, check=True, timeout=300)
    assert (tmp_path / "out" / "a.png").read_bytes().startswith(b"\x89PNG")
    assert all(">How warm<" in (tmp_path / it).read_text() for it in ("b.svg", "p.html"))
    assert (tmp_path / "p.html").read_text().count(">2024-03-01<") == 3, "the detector's curve goes by time too"
