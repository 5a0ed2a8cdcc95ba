import numpy as np
import pyarrow as pa
import pytest
from scipy import signal, stats
from scipy.spatial.distance import jensenshannon

from tests.core.run.test_monitor import snapshots
from tests.harness import Clock, box, problems, run, timed
from workbench.core.base.kernels import Floats, Index, kernel
from workbench.core.box.trace import Trace
from workbench.core.rows.hashes import hashed
from workbench.core.run import charts
from workbench.models.change import adwin
from workbench.models.change.adwin import Adwin, Adwins
from workbench.models.change.detectors import DETECTORS
from workbench.models.change.two_windows import TwoWindows

every_detector = pytest.mark.parametrize("name", DETECTORS)
SOON = {"cusum": 100, "adwin": 100, "two_windows": 300}


def changes(name, values, **using):
    return run({"rows": pa.table({"x": values}), "it": box(name, "rows", **using)})["it"].to_pylist()


def steps(*levels, rows=2000, seed=0):
    return np.repeat(levels, rows) + np.random.default_rng(seed).normal(size=rows * len(levels))


@every_detector
def test_steady_gaussian_rows_raise_at_most_five_alarms_a_million(name):
    values = np.random.default_rng(1).normal(size=2_000_000)
    assert len(DETECTORS[name]().watch(values)) <= 10
    assert sum(len(DETECTORS[name]().watch(part)) for part in np.split(values, 1000)) <= 10


@every_detector
@pytest.mark.parametrize("kind", ["lognormal", "flags", "rare flags"])
def test_skewed_rows_and_flags_raise_no_more(name, kind):
    draw = np.random.default_rng(2)
    values = draw.lognormal(size=10**6) if kind == "lognormal" else draw.random(10**6) < (0.01, 0.2)[kind == "flags"]
    assert len(DETECTORS[name]().watch(values)) <= 5


@every_detector
def test_shifts_of_one_deviation_are_found_soon_and_in_the_right_direction(name):
    found = 0
    for trial in range(200):
        detector, shift = DETECTORS[name](), (1, -1)[trial % 2]
        at = detector.watch(steps(0, shift, rows=1000 + trial, seed=trial)) - 1000 - trial
        found += any((at >= 0) & (at < SOON[name]) & (detector.rises == (shift > 0)))
    assert found >= 190


@every_detector
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (0.01, 0), (100, -7), (1, 1.7e9), (1e130, 0)])
def test_scale_and_offset_do_not_matter(name, scale, offset):
    values = steps(0, 1, -1, 0)
    expected = DETECTORS[name]().watch(values).tolist()
    assert len(expected) == 3 and DETECTORS[name]().watch(values * scale + offset).tolist() == expected


@every_detector
def test_cuts_gaps_and_an_earlier_life_change_nothing(name):
    values, detector = steps(0, 2, 0, 1), DETECTORS[name]()
    expected, size = detector.watch(values), detector.nbytes
    detector.reset()
    gappy = np.column_stack((values, np.resize([np.nan, np.inf], len(values)))).ravel()
    cuts = np.sort(np.random.default_rng(0).integers(0, len(gappy), 300))
    found = [detector.watch(part) + first for first, part in zip([0, *cuts], np.split(gappy, cuts), strict=True)]
    assert np.concatenate(found).tolist() == (2 * expected).tolist() and detector.nbytes == size
    assert np.array_equal(gappy[::2], values)


@every_detector
@pytest.mark.parametrize("at", [0, 3, 1000])
def test_a_wild_value_is_no_change_and_hides_none(name, at):
    values = steps(0, 1)
    values[at] = 1e12
    (found,) = DETECTORS[name]().watch(values)
    assert 2000 <= found < 2000 + SOON[name]


@every_detector
def test_equal_values_are_no_change(name):
    assert changes(name, [0.1] * 500) == []


@every_detector
@pytest.mark.parametrize(("old", "new", "direction"), [(0.0, 1.0, "up"), (True, False, "down")])
def test_zeros_then_ones_are_one_change(name, old, new, direction):
    (change,) = changes(name, [old] * 2000 + [new] * 2000)
    assert 2000 < change["row"] <= 2030 and change["direction"] == direction
    assert change["before"] == pytest.approx(float(old), abs=0.01)


@every_detector
def test_a_shift_after_a_nan_is_found(name):
    values = steps(0, 10)
    values[1990] = np.nan
    outcome = run({"rows": pa.table({"x": values}), "it": box(name, "rows")})
    (row,) = outcome.column("it", "row")
    assert 2000 < row < 2050 and outcome.box("it").notes == {"missing": "Passed over 1 row without a value."}


def test_adwin_finds_a_drift_too_small_for_the_others_and_keeps_the_newer_part():
    detector = Adwin()
    (at,) = detector.watch(steps(0, 0.05, rows=100_000))
    assert 100_000 < at < 125_000 and 80_000 < detector.width < 110_000
    assert (detector.before[0], detector.after[0]) == pytest.approx((0, 0.05), abs=0.025)


@kernel
def rises_by_slot(windows: Adwins, flags: Floats, delta: float) -> Floats:
    """The slots take the flags in turn."""
    rises = np.zeros(len(flags))
    for at, flag in enumerate(flags):
        rises[at] = adwin.add_flag(windows, Index(at % len(windows.sizes)), flag > 0, delta)
    return rises


def rises_as_in_the_paper(flags, delta):
    def first_gap():
        window = np.concatenate(buckets)
        margin = np.log(2 * np.log(len(window)) / delta)
        for cut in np.cumsum([len(it) for it in buckets[:-1]]):
            gap, spread = window[cut:].mean() - window[:cut].mean(), 1 / cut + 1 / (len(window) - cut)
            if abs(gap) > np.sqrt(2 * spread * window.var() * margin) + 2 / 3 * spread * margin:
                return gap
        return 0

    buckets, rises = [], np.zeros(len(flags))
    for stop in range(32, len(flags) + 1, 32):
        buckets.append(flags[stop - 32 : stop])
        for size in 32 * 2 ** np.arange(10):
            if len(alike := [at for at, it in enumerate(buckets) if len(it) == size]) > 4:
                buckets[alike[0] : alike[2]] = [np.concatenate(buckets[alike[0] : alike[2]])]
        rises[stop - 1] = first_gap()
        while first_gap():
            del buckets[0]
    return rises


def test_adwin_cuts_each_slots_flags_where_the_paper_does():
    rates = np.repeat([[0.1, 0.6], [0.4, 0.6], [0.0, 0.3]], 3000, axis=0)
    flags = 1.0 * (np.random.default_rng(5).random(rates.shape) < rates)
    found = rises_by_slot(adwin.empty(2, of_flags=True), flags.ravel(), 0.01).reshape(flags.shape)
    assert found.min() < 0 < found.max()
    assert found == pytest.approx(np.column_stack([rises_as_in_the_paper(each, 0.01) for each in flags.T]))


@pytest.mark.parametrize(
    ("distance", "oracle"),
    [
        ("jensen_shannon", lambda old, new: jensenshannon(np.bincount(old), np.bincount(new), base=2)),
        ("total_variation", lambda old, new: np.abs(np.bincount(old) - np.bincount(new)).sum() / 2 / len(old)),
        ("kolmogorov_smirnov", lambda old, new: stats.ks_2samp(old, new, method="asymp").statistic),
    ],
)
def test_two_windows_reports_when_scipys_distance_first_passes_the_threshold(distance, oracle):
    draw = np.random.default_rng(3)
    values = np.append(draw.choice(3, 900), draw.choice(3, 600, p=[0.1, 0.3, 0.6]))
    kept = values[8:]  # the first show only the range
    stop = next(at for at in range(400, len(kept), 8) if oracle(kept[:200], kept[at - 200 : at]) > 0.2025)
    assert TwoWindows(200, 200, distance, 0.2025).watch(values)[0] == 8 + stop - 1


def test_two_windows_finds_a_new_spread_that_leaves_the_mean_alone():
    (change,) = changes("two_windows", steps(0, 0) * np.repeat([1, 0.4], 2000))
    assert 2000 < change["row"] < 2300


@pytest.mark.parametrize("distance", ["jensen_shannon", "total_variation"])
def test_two_windows_names_the_category_that_moved(distance):
    draw = np.random.default_rng(4)
    values = [*draw.choice(["a", "b", "c"], 2000), *draw.choice(["a", "b", "c", "new"], 2000, p=[0.2, 0.2, 0.2, 0.4])]
    (change,) = changes("two_windows", values, distance=distance)
    assert (change["category"], change["direction"], change["before"]) == ("new", "up", 0) and change["row"] < 2300


def test_the_shares_of_categories_are_drawn_with_their_changes():
    outcome = run({"rows": pa.table({"x": ["a", "b"] * 500 + ["b"] * 1000}), "it": box("two_windows", "rows")})
    curves, _ = outcome.box("it").views()
    assert curves.lines["a"].points[[0, -1]].tolist() == [[50, 0.5], [2000, 0]]
    assert curves.changes == ((outcome.column("it", "row")[0], "down"),)


def test_identifiers_are_no_change_until_one_keeps_coming():
    values = [f"id {row}" for row in range(20_000)] + [f"id {-row * (row % 2)}" for row in range(1000)]
    assert [change["row"] // 1000 for change in changes("two_windows", values)] == [20]


@every_detector
@pytest.mark.parametrize("learner", ["naive_bayes", "linear_regression"])
def test_wired_to_predictions_it_watches_the_errors(name, learner):
    x = steps(0, 0, rows=3000)
    y = np.repeat([1, -1], 3000) * x + steps(0, 0, rows=3000, seed=1) / 3
    rows = timed(range(6000), x=x, y=y if learner == "linear_regression" else np.where(y > 0, "a", "b"))
    outcome = run({"rows": rows, "model": box(learner, "rows", window=None), "it": box(name, "model")})
    first = outcome["it"].to_pylist()[0]
    assert 3000 < first["row"] < 3100 and first["direction"] == "up"
    assert ("error rate of model", "absolute error of model")[learner != "naive_bayes"] in outcome.box("it").summary()
    assert outcome.batches["it"][0].time[0] == (first["row"] - 1) * 10**6


def test_a_change_has_its_time_and_a_cycle_changes_only_if_rows_are_taken_as_independent():
    rows = timed(range(9000), x=np.sin(np.arange(9000) / 80))
    outcome = run({"rows": rows, "it": box("cusum", "rows", independent=True), "usual": box("cusum", "rows")})
    assert outcome["it"]["time"].cast(pa.int64()).to_pylist() == [10**6 * (r - 1) for r in outcome.column("it", "row")]
    assert len(outcome["it"]) > 100 and not len(outcome["usual"])


def wandering(coefficient, rows=100_000, seed=0):
    return signal.lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=rows))


@every_detector
def test_a_wandering_series_raises_at_most_five_alarms(name):
    series = {coefficient: wandering(coefficient) for coefficient in (0.2, 0.5, 0.9, 0.99, 1)}
    for period in (24, 288, 1440, 10_080):
        for noise in (0.1, 0.3, 1):
            series[period, noise] = np.sin(2 * np.pi * np.arange(100_000) / period) + noise * wandering(0, seed=period)
    alarms = {kind: len(DETECTORS[name]().watch(values)) for kind, values in series.items()}
    assert max(alarms.values()) <= 5, alarms


@every_detector
def test_a_step_in_a_wandering_series_is_found(name):
    for values, step in ((wandering(0.9, 6000), -10), (np.sin(np.arange(6000) / 4) + wandering(0, 6000) / 5, 1.5)):
        detector = DETECTORS[name]()
        (at,) = detector.watch(values + np.repeat([0, step], 3000))
        assert 3000 < at < 3200 and detector.after - detector.before == pytest.approx(step, rel=0.6)


def test_two_windows_finds_a_new_spread_in_a_wandering_series():
    (at,) = TwoWindows().watch(wandering(0.7, 6000) * np.repeat([1, 3], 3000))
    assert 3000 < at < 3300


@every_detector
@pytest.mark.parametrize(("step", "rows"), [(1, 500), (3, 100), (10, 40)])
def test_frequent_steps_among_independent_rows_are_not_taken_for_wandering(name, step, rows):
    assert 38 <= len(DETECTORS[name]().watch(steps(*[0, step] * 20, rows=rows))) <= 40


@every_detector
def test_a_step_within_the_first_rows_is_one_change(name):
    (change,) = changes(name, np.repeat([660, 575], [20, 600]) + 2 * wandering(0, 620))
    assert change["row"] < 40 and (change["before"], change["after"]) == pytest.approx((660, 575), abs=15)


@every_detector
def test_the_strata_of_a_well_are_found(name, data):
    at = DETECTORS[name]().watch(np.loadtxt(data / "well_log.txt"))
    strata = np.array([1070, 1685, 1866, 2047, 2409, 2469, 2531, 2591, 2772])
    assert all(((at >= it) & (at < it + 30)).any() for it in strata) and len(at) < 20


def fleet(rows=1000):
    """Sensor 7 falls once, and sensor 3 rises and falls."""
    values = 50 * np.arange(20) + np.random.default_rng(0).normal(size=(rows, 20))
    values[500:, 7] -= 8
    values[300:700, 3] += 8
    return timed(np.arange(rows).repeat(20), x=values.ravel(), sensor_id=np.tile(np.arange(20), rows))


@every_detector
def test_interleaved_series_are_told_apart_and_listed_worst_first(name):
    outcome = run({"rows": fleet(), "it": box(name, "rows")})
    it = outcome.box("it")
    assert it.guesses == {"column": "x", "by": "sensor_id"} and outcome.column("it", "sensor_id") == [3, 7, 3]
    assert "3 changes in x over 20,000 rows, in 2 of 20 keys of sensor_id" in it.summary()
    keys, _ = it.views()
    assert keys.rows["sensor_id"].to_pylist()[:3] == ["3", "7", "0"] and len(keys.views) == keys.keys == 20
    fallen = keys.views[1]
    ((second, level, _),) = fallen.marks
    assert second == outcome["it"]["time"].cast(pa.int64())[1].as_py() / 1e6 and level < 349
    assert fallen.points[[0, -1], 1] == pytest.approx([350, 342], abs=3)


def test_a_quiet_key_is_evicted_and_begins_afresh():
    keys = np.repeat(["a", "b", "c", "d", "a"], 300)
    rows = pa.table({"key": keys, "x": steps(0, 0, 0, 0, 9, rows=300)})
    roomy, tight = (
        run({"rows": rows, "it": box("cusum", "rows", by=["key"], key_memory=it)}) for it in ("1MB", "10kB")
    )
    assert roomy.column("it", "key") == ["a"] and not roomy.box("it").notes
    assert not len(tight["it"]) and "3 quiet keys" in tight.box("it").notes["evicted"]


@pytest.mark.parametrize(
    ("it", "words"),
    [
        (box("cusum", "rows", column="name"), '"name" is text, not numbers; two_windows can watch categories'),
        (box("adwin", "rows", column="X"), 'did you mean "x"'),
        (box("two_windows", "rows", column="name", distance="kolmogorov_smirnov"), 'an order, which "name" lacks'),
        (box("adwin", "names"), "names has no column of numbers"),
        (box("cusum", "late"), "wire it to late.checked"),
    ],
)
def test_what_cannot_be_watched_is_refused_with_the_cure(it, words):
    rows = pa.table({"x": [1.0], "y": [1.0], "name": ["a"]})
    late = box("naive_bayes", {"learn": "rows", "labels": "rows"}, key="x", target="name")
    boxes = {"rows": rows, "names": rows.select(["name"]), "it": it} | ({"late": late} if it["on"] == "late" else {})
    assert words in "".join(problems(boxes))


@pytest.mark.slow
def test_changes_are_marked_on_the_curves_of_models_of_the_same_source_only():
    boxes = {name: box("generate_classes", rows=6000, drift=3000, rate=1000) for name in ("a", "b")}
    boxes |= {"model": box("naive_bayes", "a"), "other": box("naive_bayes", "b"), "watch": box("cusum", "model")}
    boxes |= {"score": box("evaluate", "model"), "apart": box("evaluate", "other"), "copy": box("filter", "watch")}
    _, last = snapshots(boxes, Clock(), batch_rows=100)
    own = last.views["watch"][0].changes
    assert own[0][1] == "up" and 3000 < own[0][0] < 3100
    expected = tuple((row, "watch") for row, _ in own)
    assert last.views["score"][0].changes == charts.comparison(last, "accuracy").changes == expected
    assert last.views["apart"][0].changes == ()
    seconds = [second for second, _ in charts.run_charts(last)[2].changes]
    assert seconds == pytest.approx([row / 1000 for row, _ in own], abs=0.15)


def test_a_trace_has_the_mean_and_peak_of_each_stretch_however_it_is_fed():
    values, trace = steps(0, 3, rows=4000), Trace()
    for part in np.split(np.arange(8000), [1, 700, 701, 3333]):
        trace.extend(part + 1, values[part])
    stretches = values.reshape(-1, trace.stretch)
    assert trace.means() == pytest.approx(np.column_stack((np.arange(16, 8001, 16), stretches.mean(axis=1))))
    assert trace.peaks()[:, 1].tolist() == stretches.max(axis=1).tolist()


def test_hashes_tell_values_apart_wherever_they_stand():
    texts = pa.array([None, "", *map(str, range(50_000)), "7"])
    keys = hashed(texts)
    assert np.isnan(keys[0]) and len(set(keys[1:])) == 50_001 and hashed(texts[9:10])[0] == keys[-1]
    assert np.isnan(hashed(pa.nulls(2, pa.string()))).all()


@pytest.mark.parametrize(("name", "fewest"), [("cusum", 100), ("adwin", 100), ("two_windows", 400)])
def test_no_change_is_not_claimed_from_too_few_rows(name, fewest):
    using = {"window": 200} if name == "two_windows" else {}
    for rows in (fewest - 1, fewest):
        summary = run({"r": pa.table({"v": [1.0] * rows}), "it": box(name, "r", **using)}).box("it").summary()
        assert ("too few to tell" in summary) == (rows < fewest)


def test_a_detector_shows_its_changes_newest_first_whatever_the_batch():
    steps = pa.table({"x": np.repeat([0.0, 50, 0, 80], 400) + np.random.default_rng(0).normal(size=1600)})
    outcome = run({"rows": steps, "it": box("cusum", "rows")}, batch_rows=900)
    _, latest = outcome.box("it").views()
    assert latest.is_result and latest.rows.to_pylist() == outcome["it"].to_pylist()[::-1]
    assert latest.rows["direction"].to_pylist() == ["up", "down", "up"]
