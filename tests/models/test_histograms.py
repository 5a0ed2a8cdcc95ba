import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import box, problems, run, timed, windows_by_hand
from workbench.core.base.errors import RunError
from workbench.core.base.state_tree import restore, snapshot
from workbench.models.histograms.buckets import SLOT, MovingHistogram
from workbench.models.histograms.equal_frequency import SAMPLE, EqualFrequency
from workbench.models.histograms.equal_width import EqualWidth
from workbench.models.histograms.exponential import ExponentialHistogram
from workbench.sharing.drawings import draw

SHAPES = {
    "bell": lambda draw, n: draw.normal(size=n),
    "tail": lambda draw, n: draw.lognormal(0, 4, n),
    "rising": lambda draw, n: 1.7e9 + np.arange(n) / 100,
    "falling": lambda draw, n: -np.cumsum(draw.random(n)) * 1e-30,
    "ties": lambda draw, n: draw.integers(0, 3, n) * (draw.random(n) < 0.3) * 0.29,
    "equal": lambda draw, n: np.zeros(n),
    "missing": lambda draw, n: np.where(draw.random(n) < 0.9, np.nan, 1e100),
}
seeds = st.integers(0, 2**32)
stretches = st.lists(st.tuples(st.sampled_from(list(SHAPES)), st.integers(1, 150)), min_size=1, max_size=4)


def each_window(kind, buckets, window, parts, seed):
    """The histogram and its true values after every row. Now and then many rows leave at once, as in time.

    It also goes through a checkpoint now and then.
    """
    draw = np.random.default_rng(seed)
    values = np.concatenate([SHAPES[shape](draw, rows) for shape, rows in parts])
    histogram, first = MovingHistogram(kind(buckets, has_window=window is not None)), 0
    for stop in range(1, len(values) + 1):
        histogram.offer(values[stop - 1 : stop])
        histogram.add(np.array([first := max(first, stop - (window or stop))]))
        if window and draw.random() < 0.02:
            histogram.expire(first := int(draw.integers(first, stop + 1)))
        if draw.random() < 0.05:
            saved, histogram = snapshot(histogram), MovingHistogram(kind(buckets, has_window=window is not None))
            restore(histogram, saved)
        yield histogram, values[first:stop][~np.isnan(values[first:stop])]


@given(st.integers(2, 24), st.none() | st.integers(1, 200), stretches, seeds)
def test_k_buckets_stay_in_balance_and_count_exactly(buckets, window, parts, seed):
    for histogram, values in each_window(EqualFrequency, buckets, window, parts, seed):
        (edges, counts), n = histogram.read(), len(values)
        assert len(counts) == min(buckets, n) and counts.sum() == n
        if n:
            assert counts.min() >= max(1, n // (2 * len(counts))) and counts.max() <= 2 * n // len(counts) + 1
            ordered, below = np.sort(values), np.cumsum(counts)[:-1]
            assert (edges[0], edges[-1]) == (ordered[0], ordered[-1])
            assert (ordered[below - 1] <= edges[1:-1]).all() and (edges[1:-1] <= ordered[below]).all()


@given(st.integers(2, 40), st.none() | st.integers(1, 200), stretches, seeds)
def test_equal_width_counts_are_numpys_over_a_range_that_just_fits(buckets, window, parts, seed):
    for histogram, values in each_window(EqualWidth, buckets, window, parts, seed):
        edges, counts = histogram.read()
        assert len(counts) <= buckets and counts.sum() == len(values)
        if len(values):
            assert counts.tolist() == np.histogram(values, edges)[0].tolist() and values.max() < edges[-1]
            assert counts[0] and counts[-1] and np.diff(edges) == pytest.approx(edges[1] - edges[0], 0.05, 0)


def test_drift_is_followed_by_splits_and_merges():
    histogram, values = MovingHistogram(EqualFrequency(10, has_window=True)), np.arange(5000.0)
    histogram.offer(values)
    histogram.add(np.maximum(np.arange(1, 5001) - 1000, 0))
    assert 30 < histogram.method.splits(SLOT) < 200 and histogram.read().edges[0] == 4000


@pytest.mark.parametrize("shape", ["bell", "tail", "rising"])
def test_without_a_window_k_buckets_stay_near_the_truth_from_a_sample(shape):
    values = SHAPES[shape](np.random.default_rng(0), 20 * SAMPLE)
    histogram = MovingHistogram(EqualFrequency(20, has_window=False))
    histogram.offer(values)
    histogram.add(np.zeros(len(values), np.int64))
    edges, counts = histogram.read()
    assert np.abs(np.cumsum(np.histogram(values, edges)[0] - counts)).max() < 0.015 * len(values)
    assert len(values) / 40 <= counts.min() and counts.max() <= len(values) / 10 + 1


def test_the_range_shrinks_again_once_an_outlier_has_left():
    values = np.random.default_rng(0).random(3000)
    values[1500] = 1e9
    outcome = run({"rows": pa.table({"x": values}), "it": box("histogram", "rows", window=1000)})
    highs = outcome["it"].group_by("window_end", use_threads=False).aggregate([("high", "max")])["high_max"]
    assert highs.to_pylist() == [1, 1.05e9, 1]


@pytest.mark.parametrize(("method", "slack"), [("equal_width", 0), ("equal_frequency", 0.1)])
@pytest.mark.parametrize(("window", "slide"), [(300, 70), (50, 200), ("90 s", "20 s"), ("60 s", 45), (None, "99 s")])
def test_estimates_are_those_of_each_window(method, slack, window, slide):
    draw = np.random.default_rng(1)
    seconds, values = np.cumsum(draw.choice([0, 1, 70], 900, p=[0.5, 0.49, 0.01])), draw.normal(size=900).round(2)
    using = {"method": method, "window": window, "slide": slide, "quantiles": [0, 0.5, 0.975], "between": [-0.29, 1]}
    outcome = run({"rows": timed(seconds, x=values), "it": box("histogram", "rows", **using)}, batch_rows=64)
    reports = outcome["it.estimates"].to_pylist()
    for report, records in zip(reports, windows_by_hand(seconds, window, slide), strict=True):
        own = values[records]
        assert (report["count"], report["p0"]) == (len(own), own.min())
        room = slack and slack + 1 / len(own)
        for name, share in (("p50", 0.5), ("p97_5", 0.975)):
            low, high = np.quantile(own, np.clip([share - room, share + room], 0, 1))
            assert low - 1e-9 <= report[name] <= high + 1e-9
        assert report["count_between"] == pytest.approx(((own >= -0.29) & (own <= 1)).sum(), abs=2 * room * len(own))
    assert sum(outcome.column("it", "count")) == sum(report["count"] for report in reports)


@pytest.mark.parametrize("method", ["equal_width", "equal_frequency"])
@pytest.mark.parametrize(
    "values", [[5.0] * 90, [0.0, 5e-324, 1e100] * 30, [0.0] * 60 + list(range(30)), [None] * 20 + [1.0, 2.0] * 45]
)
def test_repeated_values_are_drawn_before_any_report(method, values):
    it = run({"rows": pa.table({"x": values}), "it": box("histogram", "rows", method=method)}).box("it")
    drawing, now = it.views()
    assert sum(drawing.table()["rows"].to_pylist()) == 90 and b"<svg" in draw(drawing, "svg")
    assert drawing.edges is None or np.isfinite(drawing.heights()[0]).all()
    assert now.table()["value"][0].as_py() == np.quantile([each for each in values if each is not None], 0.25)


@given(
    st.sampled_from([1, 0.5, 0.3, 0.1, 0.01]),
    st.integers(1, 5000),
    st.lists(st.tuples(st.sampled_from([0, 0.01, 0.5, 0.99, 1]), st.integers(1, 4000)), min_size=1, max_size=5),
    seeds,
)
def test_the_exponential_histogram_keeps_its_error_bound_in_logarithmic_size(error, window, parts, seed):
    draw = np.random.default_rng(seed)
    flags = np.concatenate([draw.random(rows) < chance for chance, rows in parts])
    histogram, sums = ExponentialHistogram(error, window), np.append(0, np.cumsum(flags))
    for records in np.array_split(np.arange(len(flags)), min(40, len(flags))):
        firsts, is_one = np.maximum(records + 1 - window, 0), flags[records]
        least, most = histogram.count(SLOT, records[is_one], firsts[is_one], firsts, records + 1).T
        true = sums[records + 1] - sums[firsts]
        assert (least <= true).all() and (true <= most).all()
        assert (np.abs((least + most) / 2 - true) <= error * true).all()
        half = math.ceil(0.5 / error)
        assert histogram.buckets(SLOT) <= (half + 1) * (math.log2(window / half + 1) + 1)


def test_a_window_a_hundred_times_longer_takes_hardly_more_memory():
    rows = pa.table({"flag": np.random.default_rng(0).random(1_200_000) < 0.5})
    flows = ({"rows": rows, "it": box("count_ones", "rows", window=n, slide=10**5)} for n in (10**4, 10**6))
    short, long = (run(it, batch_rows=16_384) for it in flows)  # the box has a buffer for the batch in hand
    assert long.box("it").state_bytes() < 1.2 * short.box("it").state_bytes() < 120_000
    last = long["it"].to_pylist()[-1]
    assert last["count"] == pytest.approx(rows["flag"][200_000:].to_numpy().sum(), rel=0.01)
    assert (last["window_start"], last["window_end"]) == (200_001, 1_200_000) and last["least"] < last["most"]


@pytest.mark.parametrize(
    ("window", "slide"),
    [(300, 70), (50, 200), (200, "30 s"), ("90 s", "20 s"), ("9 s", "50 s"), ("60 s", 45), (None, 99)],
)
def test_count_ones_counts_a_condition_in_each_window(window, slide):
    draw = np.random.default_rng(2)
    seconds, values = np.cumsum(draw.choice([0, 1, 70], 900, p=[0.5, 0.49, 0.01])), draw.normal(size=900)
    it = box("count_ones", "rows", where="x > 0", window=window, slide=slide, error=0.1)
    reports = run({"rows": timed(seconds, x=values), "it": it}, batch_rows=64)["it"].to_pylist()
    for report, records in zip(reports, windows_by_hand(seconds, window, slide), strict=True):
        true = (values[records] > 0).sum()
        assert report["least"] <= true <= report["most"] and abs(report["count"] - true) <= 0.1 * true * bool(window)
        assert (report["window_start"], report["window_end"]) == (records[0] + 1, records[-1] + 1)
        assert report["share"] == report["count"] / len(records)


def test_with_gaps_a_long_windows_start_is_within_a_landmark_whatever_the_batches():
    kept = np.flatnonzero(np.random.default_rng(3).random(20_000) < 0.5) + 1
    boxes = {"rows": pa.table({"x": np.isin(np.arange(1, 20_001), kept)}), "some": box("filter", "rows", where="x")}
    boxes["it"] = box("count_ones", "some", window=4000, slide=333)
    starts, again = (run(boxes, batch_rows=rows).column("it", "window_start") for rows in (8000, 777))
    firsts = np.maximum(np.append(np.arange(333, len(kept), 333), len(kept)) - 4000, 0)
    assert starts == again and np.abs(np.searchsorted(kept, starts) - firsts).max() < 4


@pytest.mark.parametrize(
    ("it", "words"),
    [
        (box("histogram", "rows", column="name"), "to count categories, use aggregate"),
        (box("histogram", "rows", quantiles=[50]), "numbers from 0 to 1"),
        (box("histogram", "rows", between=[2, 1]), "two numbers, the lower first"),
        (box("count_ones", "rows", column="name"), "set where to a condition instead"),
        (box("count_ones", "rows", column="x", where="x > 1"), "set column or where, not both"),
        (box("count_ones", "rows", where="x + 1"), "must be true or false"),
    ],
)
def test_bad_settings_are_refused_with_the_cure(it, words):
    assert words in "".join(problems({"rows": pa.table({"x": [1.0], "name": ["a"]}), "it": it}))


@pytest.mark.parametrize("method", ["equal_width", "equal_frequency"])
def test_each_of_many_keys_of_a_file_gets_numpys_histogram_and_quantiles(method):
    draw = np.random.default_rng(0)
    unit = draw.integers(0, 15_000, 150_000)
    values = (draw.lognormal(size=len(unit)) * 10.0 ** (unit % 7 - 3) - unit % 5).round(5)
    rows = pa.table({"unit": unit, "x": pa.array(values, mask=unit == 3)})
    done = run({"rows": rows, "it": box("histogram", "rows", by=["unit"], column="x", method=method, buckets=6)})
    buckets, estimates = done["it"].to_pandas(), done["it.estimates"].to_pandas().set_index("unit")
    assert len(estimates) == len(set(unit)) and estimates.loc[3, "count"] == 0 and 3 not in buckets.unit.values
    for key in range(4, 15_000, 211):
        own, found = values[unit == key], buckets[buckets.unit == key]
        assert estimates.loc[key, ["p25", "p50", "p75"]].tolist() == pytest.approx(np.quantile(own, [0.25, 0.5, 0.75]))
        assert found["count"].tolist() == np.histogram(own, [*found.low, found.high.iloc[-1]])[0].tolist()
    (view,) = done.box("it").views()
    assert view.keys == len(estimates) and view.views[0].columns["x"][1].sum() == view.rows["values"][0].as_py()


def test_more_keys_than_a_whole_report_has_room_for_are_refused():
    rows = pa.table({"unit": np.arange(500), "x": np.arange(500) % 2})
    with pytest.raises(RunError, match=r"room for only .* keys; raise key_memory"):
        run({"rows": rows, "it": box("count_ones", "rows", by=["unit"], column="x", key_memory="10kB")})
