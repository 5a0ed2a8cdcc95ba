"""Every view that thins keeps its extremes and shows no false quiet; and views by row go by time when they can."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import box, drive, plan_of, run
from workbench.conformance.crashes import Story
from workbench.core.box.marks import told_apart
from workbench.core.box.thinning import extremes, spread
from workbench.core.box.views import RulePlot, Series
from workbench.core.engine.engine import Engine
from workbench.core.run import charts
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State
from workbench.models.series import series_box
from workbench.sharing.drawings import draw

START = 1_700_000_000


def at_seconds(seconds):
    return pa.array((START + np.asarray(seconds)) * 10**6, pa.timestamp("us"))


def square_wave(rows, half):
    return 50.0 * (np.arange(rows) // half % 2) + np.random.default_rng(0).normal(size=rows)


def last_snapshot(boxes):
    monitor = Monitor(engine := Engine(plan_of(boxes), batch_rows=700), 0)
    drive(engine)
    return monitor.snapshot(State.DONE, list(boxes))


@given(st.lists(st.floats(-9, 9) | st.just(np.nan), min_size=3, max_size=200), st.integers(1, 9))
def test_each_stretch_keeps_its_extremes_and_a_gap(values, stretches):
    x, y = np.arange(len(values), dtype=float), np.array(values)
    kept, owners = extremes(x, y, stretches), np.minimum((x / x[-1] * stretches).astype(int), stretches - 1)
    assert len(kept) <= 5 * stretches and kept[[0, -1]].tolist() == [0, len(x) - 1]
    for stretch in set(owners):
        whole, left = y[owners == stretch], y[kept][owners[kept] == stretch]
        for pick in (np.fmin.reduce, np.fmax.reduce, np.max):
            assert np.array_equal(pick(left), pick(whole), equal_nan=True)


def test_a_history_keeps_each_measure_s_spike_however_often_it_is_thinned():
    values, series = np.random.default_rng(0).normal(size=(50_000, 3)), Series(width=3)
    values[[11, 20_001, 40_003], [0, 1, 2]] = [90, -90, 70]
    for part in np.split(np.arange(50_000), 100):
        series.extend(part, values[part])
    assert len(series.points) <= 2000 and {11, 20_001, 40_003} <= set(series.points[:, 0])


def test_a_thinned_scatter_keeps_a_stray_that_is_no_extreme_and_the_rule_with_the_most_lift():
    points = np.random.default_rng(0).normal(size=(30_000, 2)) + 100 * (np.arange(30_000) % 2)[:, None]
    points[12_345] = [50, 50]
    assert 12_345 in spread(points, np.ones(30_000), 500)
    lift = np.where(np.arange(30_000) == 777, 99.0, 1.0)
    rules = RulePlot("", pa.record_batch({"support": points[:, 0], "confidence": points[:, 1], "lift": lift}))
    assert max(rows["lift"].to_numpy().max() for _, _, rows in rules.bands()) == 99


@pytest.mark.parametrize("detector", ["cusum", "adwin"])
def test_a_brief_fall_among_22000_readings_is_drawn_at_its_depth(detector):
    values = np.random.default_rng(0).normal(85, 3, 22_000)
    values[[3987, 21_999]] = [2, 140]
    curves = run({"r": pa.table({"v": values}), "it": box(detector, "r")}, batch_rows=999).box("it").views()[0]
    drawn = curves.table()["value"].to_numpy()
    assert (drawn.min(), drawn.max()) == (2, 140) and b">140<" in draw(curves, "svg")


def test_all_of_hundreds_of_changes_are_marked_on_the_detector_s_curve_even_after_a_resume(tmp_path):
    boxes = {"r": pa.table({"v": square_wave(60_000, 200)}), "it": box("cusum", "r", independent=True)}
    outcome = run(boxes, batch_rows=777)
    rows = outcome.column("it", "row")
    marks = tuple(zip(rows, outcome.column("it", "direction"), strict=True))
    assert len(rows) > 272 and outcome.box("it").views()[0].changes == marks
    story = Story(lambda: plan_of(boxes), tmp_path)
    story.run(batch_rows=1000, saves_at=55_000, crashes_at=58_000)
    assert story.run(batch_rows=1000).box("it").views()[0].changes == marks


def test_marks_are_bounded_and_leave_no_change_far_from_one():
    rows, kept = np.sort(np.random.default_rng(0).choice(10**6, 50_000, replace=False)), np.empty(0, np.int64)
    for part in np.split(rows, 50):
        kept = (both := np.append(kept, part))[told_apart(both)]
    assert kept.tolist() == rows[told_apart(rows)].tolist() and len(kept) <= 2048
    assert (rows - kept[np.searchsorted(kept, rows, "right") - 1]).max() < 1000


def test_a_key_s_marks_are_spread_over_all_its_changes():
    table = pa.table({"unit": ["a"] * 20_000, "v": square_wave(20_000, 200)})
    outcome = run({"r": table, "it": box("cusum", "r", by=["unit"], independent=True)})
    (view,), rows = outcome.box("it").views()[0].views, outcome.column("it", "row")
    marked = [x for x, _, _ in view.marks]
    assert view.marked == len(rows) > 50 and (marked[0], marked[-1]) == (rows[0], rows[-1])
    assert np.diff(marked).max() < 20_000 / 3


@pytest.mark.slow
def test_a_noisy_series_does_not_push_out_the_one_early_incident_of_another(monkeypatch):
    monkeypatch.setattr(series_box, "_MOST_MARKS", 40)
    monkeypatch.setattr(series_box, "MOST_KEYS", 4)
    values = np.random.default_rng(0).normal(size=(40_000, 2))
    values[1000, 0], values[2000::500, 1] = 60, 60 * 1.3 ** np.arange(76)
    outcome = run(
        {"r": pa.table({"a": values[:, 0], "b": values[:, 1]}), "it": box("incidents", "r", columns=["a", "b"])}
    )
    views = {view.column: view for view in outcome.box("it").views()[0].views}
    assert views["b"].marked > 40 and views["b"].marks[0][0] == 2001 and 1001 in [x for x, _, _ in views["a"].marks]


def labelled(seconds):
    draws, rows = np.random.default_rng(0), len(seconds)
    x = draws.normal(size=rows)
    label = np.where((x > 0) ^ (np.arange(rows) >= rows // 2), "a", "b")
    return pa.table({"at": at_seconds(seconds), "x": x, "class": label})


def test_curves_and_their_changes_go_by_time_across_a_long_gap():
    seconds = np.arange(6000) * 60 + 10**6 * (np.arange(6000) >= 2000)
    boxes = {"r": labelled(seconds), "nb": box("naive_bayes", "r"), "odd": box("anomaly", "r", columns=["x"])}
    last = last_snapshot(boxes | {"score": box("evaluate", "nb", window=500, slide=500), "watch": box("cusum", "nb")})
    score = next(it for it in last.views["score"] if it.title == "Over time")
    compared, watch = charts.comparison(last, "accuracy"), last.views["watch"][0]
    assert all(it.is_timed for it in (score, compared, watch, last.views["odd"][0]))
    ends = START + seconds[499::500]
    assert (
        compared.lines["nb"].points[:, 0] == pytest.approx(ends, abs=1400) and score.table()["time"].type.unit == "us"
    )
    assert 0 < watch.changes[0][0] - START - seconds[3000] < 100 * 60
    assert score.changes[0][0] == compared.changes[0][0] == pytest.approx(watch.changes[0][0], abs=1400)


def test_curves_stay_by_row_if_the_rows_are_not_in_order_of_time():
    boxes = {"r": labelled(np.random.default_rng(1).permutation(3000)), "nb": box("naive_bayes", "r")}
    last = last_snapshot(boxes | {"score": box("evaluate", "nb", window=500, slide=500), "sorts": box("cusum", "r")})
    assert charts.comparison(last, "accuracy").x_label == "row" and last.views["sorts"][0].is_timed
