"""An input that ends gets one exact answer with nothing set, whatever its order and wherever its rows are held."""

import datetime
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.checkpoints.flows.whole import FLOWS
from tests.core.engine.test_edits import Live
from tests.harness import Outcome, box, drive, endless, plan_of, run, sized, timed
from tests.test_conformance import subject
from workbench.conformance import checks
from workbench.core.base.errors import RunError
from workbench.core.engine.engine import Engine
from workbench.streams.combine import whole_join

SHOPS = pa.table({"shop": ["A"] * 1500 + ["B"] * 1000, "sold": [1] * 2500})
BOTH = {"left": "a", "right": "b"}


@pytest.fixture(params=["in memory", "on disk"])
def anywhere(request):
    if request.param == "on disk":
        request.getfixturevalue("small_budget")


def through_files(folder, frames, it, **options):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    boxes = {name: box("read_file", path=f"{name}.csv") for name in frames}
    outcome = run(boxes | {"it": it, "out": box("write_file", "it", path="out.csv")}, folder=folder, **options)
    return outcome, pd.read_csv(folder / "out.csv")


@pytest.mark.parametrize("pace", [None, {"rate": 500}])
def test_aggregate_gives_one_answer_in_its_rows_its_view_and_its_summary(pace):
    outcome = run({"rows": SHOPS, "it": box("aggregate", "rows", by="shop", measures="sum")}, pace=pace)
    it = outcome.box("it")
    assert outcome["it"].select(["shop", "sold_sum"]).to_pydict() == {"shop": ["A", "B"], "sold_sum": [1500, 1000]}
    assert it.views()[0].table().to_pylist() == outcome["it"].to_pylist()
    assert (it.summary(), it.guesses["window"]) == ("2 groups in all 2,500 rows", "the whole input")


def test_the_views_of_a_whole_input_move_while_it_is_read():
    boxes = {name: box(name, "rows") for name in ("aggregate", "histogram", "count_ones")}
    outcome, seen = Outcome(Engine(plan_of({"rows": SHOPS, **boxes}), batch_rows=500)), {name: set() for name in boxes}

    def look():
        for name, own in seen.items():
            own.update(repr(view.table().to_pylist()) for view in outcome.box(name).views()[:1])

    drive(outcome.engine, after_step=look)
    assert min(map(len, seen.values())) >= 5 and [len(outcome.windows(name)) for name in boxes] == [1, 1, 1]


@pytest.mark.parametrize(
    ("rows", "using", "windows"),
    [
        (endless(SHOPS), {}, [(1, 1000), (1001, 2000), (2001, 2500)]),
        (SHOPS, {"window": 1000, "last_window": "full"}, [(1, 1000), (1001, 2000), (1501, 2500)]),
        (SHOPS, {"slide": 900}, [(1, 900), (801, 1800), (1501, 2500)]),
        (SHOPS, {"slide": 2000}, [(1, 2000), (2001, 2500)]),
    ],
)
def test_an_endless_stream_or_a_setting_keeps_the_windows(rows, using, windows):
    assert [it[:2] for it in run({"rows": rows, "it": box("aggregate", "rows", **using)}).windows("it")] == windows


@pytest.mark.parametrize(
    ("it", "stream", "column"),
    [
        (box("aggregate", "rows", measures=["sum", "median"], window=1000), "it", "sold_sum"),
        (box("histogram", "rows", window=1000), "it.estimates", "count"),
        (box("count_ones", "rows", window=1000, slide=1000, error=0.0001), "it", "count"),
        (box("sql", "rows", query="SELECT sum(sold) OVER (ROWS 999 PRECEDING SLIDE 1000) AS n FROM rows"), "it", "n"),
    ],
)
def test_a_last_tumbling_window_does_not_overlap_the_one_before(it, stream, column):
    assert run({"rows": SHOPS, "it": it}).column(stream, column) == [1000, 1000, 500]


def test_the_last_tumbling_window_of_scores_has_only_its_own_rows():
    rows = pa.table({"said": ["a"] * 250, "was": ["a"] * 200 + ["b"] * 50})
    boxes = {"rows": rows, "told": box("sql", "rows", query="SELECT said AS prediction, was AS actual FROM rows")}
    outcome = run(boxes | {"it": box("evaluate", "told", window=100, slide=100)})
    assert outcome.column("it", "accuracy") == [1, 1, 0]


def test_two_files_with_the_same_keys_join_in_full(tmp_path):
    keys = np.arange(5000)
    frames = {
        "a": pd.DataFrame({"id": keys, "x": 2 * keys}),
        "b": pd.DataFrame({"id": keys, "y": -keys}).sample(frac=1, random_state=0),
    }
    _, written = through_files(tmp_path, frames, box("join", BOTH))
    assert written.to_dict("list") == {"id": list(keys), "x": list(2 * keys), "y": list(-keys)}


@pytest.mark.parametrize("live", ["a", "b"])
def test_a_file_is_joined_whole_to_an_endless_stream(live):
    tables = {"a": pa.table({"id": np.arange(3000)}), "b": pa.table({"id": np.arange(3000)[::-1], "y": np.ones(3000)})}
    outcome = run(tables | {live: endless(tables[live]), "it": box("join", BOTH)}, batch_rows=500)
    assert outcome.column("it", "id") == tables[live]["id"].to_pylist()


def test_a_guessed_key_that_may_lack_its_date_is_refused():
    rows = timed([1, 1, 2, 2], shop=["A", "B"] * 2)
    with pytest.raises(RunError, match="shop repeats on both sides, and both have time too; set key"):
        run({"a": rows, "b": rows, "it": box("join", BOTH)}, batch_rows=1)
    assert len(run({"a": rows, "b": rows.slice(0, 2), "it": box("join", BOTH)})["it"]) == 4
    assert len(run({"a": rows, "b": rows.select(["time"]), "it": box("join", BOTH)})["it"]) == 8


def random_frame(draw, rows, keys):
    """In a random order, or sorted by time either way, or by key. Some cells are empty. The last key is a code."""
    frame = pd.DataFrame(
        {
            "time": pd.Timestamp("2025-03-01") + pd.to_timedelta(draw.integers(0, 240, rows), "h"),
            "key": [str(key) for key in draw.integers(0, keys, rows)],
            "x": np.where(draw.random(rows) < 0.1, np.nan, draw.normal(0, 100, rows).round(2)),
        }
    )
    frame.loc[draw.random(rows) < 0.02, "key"] = None
    by, is_rising = [(None, True), ("time", True), ("time", False), ("key", True)][draw.integers(4)]
    frame = frame.sort_values(by, ascending=is_rising, ignore_index=True) if by else frame
    frame.loc[rows - 1, "key"] = "A7"
    return frame


@pytest.mark.parametrize("seed", range(sized(4, 60)))
def test_aggregate_equals_duckdb_on_a_whole_file_and_by_day(seed, tmp_path, anywhere):
    draw, is_daily = np.random.default_rng(seed), seed % 2
    frame = random_frame(draw, 2500, draw.choice([1, 7, 900]))
    it = box("aggregate", "a", by="key", measures=["count", "sum", "p90"], **({"window": "1 day"} if is_daily else {}))
    frame.loc[[*range(draw.choice([0, 1500])), 2498], "x"] = np.nan
    surprising = frame.assign(x=frame["x"].astype(object).mask(frame.index == 2498, "sensor fault"))
    outcome, written = through_files(tmp_path, {"a": surprising}, it, batch_rows=700)
    groups = "time::DATE, key" if is_daily else "key"
    expected = duckdb.sql(
        f"SELECT count(*), sum(x), quantile_cont(x, 0.9) FROM frame GROUP BY {groups} ORDER BY {groups}"
    )
    assert written[["count", "x_sum", "x_p90"]].to_numpy() == pytest.approx(expected.df().to_numpy(float), nan_ok=True)
    assert not outcome.box("it").rejected
    assert ("sorted" in outcome.box("it").notes) == bool(is_daily and not frame["time"].is_monotonic_increasing)


@pytest.mark.parametrize("seed", range(sized(6, 60)))
def test_join_equals_pandas(seed, tmp_path, anywhere, monkeypatch):
    draw = np.random.default_rng(seed)
    if seed % 3 == 2:  # so that keys share their hashes
        monkeypatch.setattr(whole_join, "hashed", lambda texts, hashed=whole_join.hashed: hashed(texts) % 40)
    a, b = (random_frame(draw, rows, 400) for rows in (draw.choice([300, 2000]), 1500))
    a["left"], b["right"] = a.index, b.index
    a, b = a.drop(columns="x"), b.drop(columns="x")
    if seed % 2:
        ours = box("join", BOTH, match="latest")
        sides = (it.dropna().sort_values("time", kind="stable") for it in (a, b))
        expected = pd.merge_asof(*sides, on="time", by="key").dropna()
    else:
        ours, b = box("join", BOTH), b.drop(columns="time")
        expected = a.dropna().merge(b)
    _, written = through_files(tmp_path, {"a": a, "b": b}, ours, batch_rows=700)
    assert written[["left", "right"]].to_numpy().tolist() == sorted(expected[["left", "right"]].to_numpy().tolist())


@pytest.mark.parametrize("order", [["day"], ["shop", "day"]])
@pytest.mark.parametrize(
    "it",
    [
        box("aggregate", "a", window="1 day"),
        box("aggregate", "a", slide="1 day"),
        box("histogram", "a", window="1 day"),
        box("sql", "a", query='SELECT count(*) OVER (RANGE 1 DAY PRECEDING SLIDE 1 DAY) AS "count" FROM a'),
    ],
)
def test_thirty_rows_over_ten_days_are_ten_days_of_three(it, order, tmp_path):
    days = [datetime.date(2025, 3, 1 + day) for day in range(10)]
    frame = pd.DataFrame([(day, shop, 1) for day in days for shop in "ABC"], columns=["day", "shop", "sold"])
    _, written = through_files(tmp_path, {"a": frame.sort_values(order, ascending=len(order) > 1)}, it)
    assert written["count"].tolist() == [3] * 10


@pytest.mark.parametrize("method", ["equal frequency", "equal width"])
def test_discretize_cuts_sorted_values_into_equal_bins(method):
    outcome = run({"rows": pa.table({"x": np.arange(100_000)}), "it": box("discretize", "rows", method=method)})
    assert [it["counts"] for it in outcome["it"]["x"].value_counts().to_pylist()] == [20_000] * 5


@pytest.mark.parametrize("method", ["equal frequency", "equal width"])
def test_discretize_on_disk_gives_what_it_gives_in_memory(method, request):
    values = np.random.default_rng(0).zipf(1.3, (10, 3000)) % 1000 / 7
    boxes = {"rows": pa.table({f"x{at}": it for at, it in enumerate(values)})}
    expected = run(boxes | {"it": box("discretize", "rows", method=method, bins=9, warm_up=3000)})["it"]
    request.getfixturevalue("small_budget")
    assert run(boxes | {"it": box("discretize", "rows", method=method, bins=9)}, batch_rows=1000)["it"] == expected


def test_standardize_scales_every_row_alike(anywhere):
    x = np.arange(3000.0) ** 2
    outcome = run({"rows": pa.table({"x": x}), "it": box("standardize", "rows")}, batch_rows=700)
    assert outcome.column("it", "x") == pytest.approx((x - x.mean()) / x.std())


@pytest.mark.parametrize("method", ["equal_width", "equal_frequency"])
def test_a_histogram_of_a_whole_input_is_exact_despite_an_outlier(method, anywhere):
    x = np.append(np.sort(np.random.default_rng(0).normal(size=19_999)), 1e9)
    it = box("histogram", "rows", method=method, buckets=4, between=[-1, 1])
    outcome = run({"rows": pa.table({"x": x}), "it": it}, batch_rows=5000)
    (found,) = outcome["it.estimates"].select(["p25", "p50", "p75", "count_between"]).to_pylist()
    assert list(found.values()) == pytest.approx([*np.quantile(x, [0.25, 0.5, 0.75]), (abs(x) <= 1).sum()])
    edges = [*outcome.column("it", "low"), outcome.column("it", "high")[-1]]
    assert outcome.column("it", "count") == np.histogram(x, edges)[0].tolist()
    assert outcome.box("it").views()[1].table()["value"].to_pylist() == list(found.values())


def test_count_ones_counts_a_whole_input_exactly():
    ones = np.random.default_rng(0).random(50_050) < 0.3
    (found,) = run({"rows": pa.table({"x": ones * 1}), "it": box("count_ones", "rows")})["it"].to_pylist()
    assert found["least"] == found["count"] == found["most"] == ones.sum()


def test_baskets_are_gathered_from_all_over_a_file(anywhere):
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"till": draw.integers(0, 3, 4000), "sale": draw.integers(0, 300, 4000)})
    frame["item"] = draw.choice(list("abcdef"), 4000)
    it = box("baskets", "rows", key=["till", "sale"], item="item")
    outcome = run({"rows": pa.table(frame.to_dict("list")), "it": it}, batch_rows=500)
    expected = frame.groupby(["till", "sale"], sort=False)["item"].unique()
    assert outcome.column("it", "items") == list(map(list, expected))


def test_a_column_is_flags_only_if_it_is_so_throughout_a_file(anywhere):
    rows = pa.table({"sex": ["F"] * 1500 + ["M"] * 1500, "member": ["y", "n"] * 1500})
    found = run({"rows": rows, "it": box("baskets", "rows")}, batch_rows=700).column("it", "items")
    assert (found[0], found[-1]) == (["sex=F", "member"], ["sex=M"])


def test_reorder_sorts_a_file_of_any_size(anywhere):
    seconds = np.random.default_rng(0).integers(-500, 500, 4000)
    outcome = run({"rows": timed(seconds, x=np.arange(4000)), "it": box("reorder", "rows")}, batch_rows=300)
    assert outcome.column("it", "x") == np.argsort(seconds, kind="stable").tolist()


def test_a_file_is_read_again_for_a_whole_answer_after_an_edit():
    live = Live({"rows": SHOPS, "it": box("aggregate", "rows"), "after": box("sink", "it")}, rate=300)
    live.steps(20)
    assert live.edit(it=box("aggregate", "rows", by="shop")) == set()
    assert live.finish().column("it", "count") == [1500, 1000]


@pytest.mark.parametrize("name", ["whole aggregate", "whole histogram", "whole join", "whole file in order of time"])
def test_a_whole_answer_depends_on_no_batch_size_look_or_resume(name, tmp_path, small_budget):
    it = replace(subject(FLOWS[name], tmp_path), rows=200)
    checks.same_for_every_k_and_batch_size(it)
    checks.looking_changes_nothing(it)
    checks.resuming_changes_nothing(it)
    checks.empty_input_gives_empty_output(it)
