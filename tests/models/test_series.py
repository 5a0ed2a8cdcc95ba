import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy.signal import lfilter

from tests.harness import box, endless, problems, run

START = np.datetime64("2025-01-06", "us")
HOUR = np.timedelta64(1, "h")


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def hourly(values, hours=None, **more):
    hours = np.arange(len(values)) if hours is None else hours
    return pa.table({"time": START + (hours * 3600e6).astype("timedelta64[us]"), **more, "x": values})


def daily(size, seed=0, hours=None):
    hours = np.arange(size) if hours is None else hours
    return 50 + 10 * np.sin(hours / 24 * 2 * np.pi) + noise(size, seed)


def through(name, table, **using):
    return run(
        {"rows": table if isinstance(table, pa.Table) else pa.table({"x": table}), "it": box(name, "rows", **using)}
    )


def fleet(sensors=200, steps=1008):
    """Ten-minute readings. Returns the table, and the sensor and step of each of 20 spikes and 3 shifts."""
    draw, at = np.random.default_rng(3), np.arange(steps)[:, None]
    phases, swings = draw.uniform(0, 7, sensors), draw.uniform(2, 15, sensors)
    values = draw.uniform(10, 90, sensors) + swings * np.sin(at / 144 * 2 * np.pi + phases) + noise((steps, sensors))
    faults = list(zip(draw.choice(sensors, 23, replace=False), draw.integers(400, steps - 60, 23), strict=True))
    for number, (sensor, step) in enumerate(faults):
        values[step : step + 1 if number < 20 else None, sensor] += 20 if number < 20 else 5
    names = np.array([f"s{it}" for it in range(sensors)])
    return hourly(values.ravel(), at.repeat(sensors) / 6, pump=np.tile(names, steps)), faults


def test_every_fault_of_a_fleet_file_is_found_with_its_sensor_and_nothing_set(tmp_path):
    table, faults = fleet()
    pyarrow.csv.write_csv(table, tmp_path / "fleet.csv")
    done = run({"rows": box("read_file", path="fleet.csv"), "it": box("incidents", "rows")}, folder=tmp_path)
    found = [(it["pump"], (it["row"] - 1) // 200) for it in done["it"].to_pylist()]
    assert done.box("it").guesses["by"] == "pump"
    for number, (sensor, step) in enumerate(faults):
        assert [at for name, at in found if name == f"s{sensor}" and 0 <= at - step <= (0 if number < 20 else 12)]
    assert len(found) < 35
    keys, _ = done.box("it").views()
    assert set(keys.rows["key"].to_pylist()[:20]) == {f"s{sensor}" for sensor, _ in faults[:20]}
    assert keys.views[0].points[:, 2].max() == keys.views[0].marks[-1][1]


@pytest.mark.parametrize("name", ["incidents", "changes"])
@pytest.mark.parametrize("kind", ["independent", "wandering", "sine"])
def test_a_series_that_only_wanders_or_repeats_raises_at_most_five_alarms(name, kind):
    errors = noise(100_000, 5)
    values = {"wandering": lfilter([1], [1, -0.9], errors), "sine": np.sin(np.arange(100_000) / 20) + 0.2 * errors}
    assert len(through(name, values.get(kind, errors))["it"]) <= 5


def test_an_episode_is_one_row_that_says_why_and_is_later_ended():
    values = daily(600)
    values[400:410] += np.linspace(9, 20, 10)
    values[598:] -= 30
    done = through("incidents", hourly(values))
    first, second = done["it"].to_pylist()
    assert (first["row"], first["column"], first["value"], second["row"]) == (401, "x", values[400], 599)
    assert first["expected"] == pytest.approx(50 + 10 * np.sin(400 / 24 * 2 * np.pi), abs=2)
    assert first["reason"].startswith("jumped to") and second["reason"].startswith("fell to")
    ended, unfinished = done["it.ended"].to_pylist()
    assert {name: ended[name] for name in first} == first
    assert 410 <= ended["last_row"] <= 425 and ended["peak"] in values[400:410]
    assert np.datetime64(ended["end_time"]) == START + (ended["last_row"] - 1) * HOUR
    assert unfinished["last_row"] == 600
    rows = done["it.rows"].to_pandas().dropna()
    assert (rows.score[(rows.value < rows.low) | (rows.value > rows.high)] > 1).all()
    assert "repeats in a day" in done.box("it").summary()


def test_a_value_that_is_usual_but_not_at_that_hour_is_found_through_gaps_and_uneven_times():
    draw = np.random.default_rng(1)
    hours = np.sort(draw.uniform(0, 600, 1500))
    hours = hours[(hours < 200) | (hours > 270)]
    values = daily(len(hours), hours=hours)
    values[odd := int(np.searchsorted(hours, 20 * 24 + 18))] = 55
    assert through("incidents", hourly(values, hours)).column("it", "row") == [odd + 1]


def test_coarse_readings_are_no_incidents():
    values = 21 + 0.1 * np.random.default_rng(0).choice([-1, 0, 1], 5000, p=[0.02, 0.96, 0.02])
    values[3000] = 35
    assert through("incidents", values).column("it", "row") == [3001]


def test_a_meter_is_judged_by_its_rate():
    values = 1000 + np.random.default_rng(0).uniform(1, 3, 3000).cumsum()
    values[1000], values[2000:2010] = 99_999, values[2000:2010] - 40
    found = through("incidents", values)["it"].to_pylist()
    assert [it["row"] for it in found] == [1001, 2001]
    assert found[0]["expected"] == pytest.approx(values[999] + 2, abs=0.5)


def test_a_frozen_reading_and_each_of_several_columns_are_watched():
    frozen, spiky = noise(900), noise(900, 1)
    frozen[500:600], spiky[700] = 0.25, 12
    found = through("incidents", pa.table({"frozen": frozen, "spiky": spiky}))["it"].to_pylist()
    assert [(it["column"], it["reason"][:14]) for it in found] == [
        ("frozen", "has been stuck"),
        ("spiky", "jumped to 12, "),
    ]


def test_a_spike_that_comes_every_day_soon_stops_being_an_incident():
    values = noise(5000)
    values[np.arange(200, 4900, 288) + np.random.default_rng(0).integers(-20, 20, 17)] = 30
    rows = through("incidents", hourly(values, np.arange(5000) / 12)).column("it", "row")
    assert 1 <= len(rows) <= 6 and max(rows) < 2000


def test_a_nightly_job_of_the_first_day_is_raised_again_only_if_it_grows():
    values = noise(3000)
    values[np.arange(200, 2900, 288) + np.random.default_rng(0).integers(-5, 5, 10)] = [30] * 4 + [60] + [30] * 5
    values[700] = 25
    rows = through("incidents", hourly(values, np.arange(3000) / 12)).column("it", "row")
    assert [row // 288 for row in rows] == [0, 2, 4] and 701 in rows


@pytest.mark.parametrize(
    ("values", "began", "of", "direction"),
    [
        (np.repeat([660, 575], [20, 600]) + noise(620), 21, "level", "down"),
        (daily(900) + np.repeat([0, 4], [600, 300]), 601, "level", "up"),
        (np.maximum(np.arange(600) - 300, 0) * -0.2 + np.arange(600) * 0.1 + noise(600), 301, "slope", "down"),
        (lfilter([1], [1, -0.9], noise(3000)) + np.repeat([0, 25], [2000, 1000]), 2001, "level", "up"),
    ],
    ids=["early", "in a cycle", "slope", "wandering"],
)
def test_a_change_is_found_once_with_where_it_began(values, began, of, direction):
    (found,) = through("changes", hourly(values))["it"].to_pylist()
    assert found["began"] == pytest.approx(began, abs=12 if of == "slope" else 1) and found["row"] > found["began"]
    assert (found["of"], found["direction"]) == (of, direction)
    assert np.datetime64(found["began_time"]) == START + (found["began"] - 1) * HOUR


def test_a_lone_spike_is_no_change_and_hides_none():
    values = noise(900) + np.repeat([0, 2], [600, 300])
    values[550] = 500
    assert through("changes", values).column("it", "began") == [pytest.approx(601, abs=3)]


@pytest.mark.parametrize("horizon", [1, 24, "36 h"])
def test_a_forecast_comes_near_the_noise_with_a_band_that_holds_what_it_says(horizon):
    hours = np.arange(4000)
    truth = 50 + 10 * np.sin(hours / 24 * 2 * np.pi) + 8 * (hours // 24 % 7 > 4) + hours / 100
    done = through("forecast", hourly(truth[:3900] + noise(3900)), horizon=horizon, coverage=0.8)
    rows, ahead = done["it"].to_pandas()[1500:], done["it.ahead"].to_pandas()
    assert (rows.prediction - rows.actual).abs().mean() < 1.25 * np.sqrt(2 / np.pi)
    assert rows.actual.between(rows.low, rows.high).mean() == pytest.approx(0.8, abs=0.03)
    assert rows.naive.to_numpy()[168:] == pytest.approx(rows.actual.to_numpy()[:-168], abs=1e-3)
    steps = 36 if isinstance(horizon, str) else horizon
    assert ahead.step.tolist() == list(range(1, steps + 1))
    assert (ahead.time == START + (3899 + ahead.step.to_numpy()) * HOUR).all()
    assert np.abs(ahead.prediction - truth[3900 : 3900 + steps]).max() < 2.5


def test_hours_in_a_column_of_their_own_are_part_of_the_time():
    at = np.delete(np.arange(1500), np.s_[700:711])
    values, days = daily(len(at), hours=at), (START + at * HOUR).astype("datetime64[D]")
    apart = pa.table({"date": days, "x": values, "Hour": at % 24})
    found, expected = (through("forecast", it, horizon="1 day")["it"] for it in (apart, hourly(values, at)))
    assert found["prediction"].equals(expected["prediction"]) and found["date"].equals(expected["time"])


def test_a_prediction_knows_nothing_of_the_rows_within_its_horizon():
    one, other = daily(500), daily(500)
    other[400:] += 50
    one, other = (
        through("forecast", hourly(it), horizon=12)["it"].select(["prediction", "low"]) for it in (one, other)
    )
    assert one[:412].equals(other[:412]) and not one[:414].equals(other[:414])


def test_one_wild_value_does_not_echo_through_later_forecasts():
    values = daily(900)
    values[500] = 99_999
    rows = through("forecast", hourly(values))["it"].to_pandas()[501:]
    assert (rows.prediction - rows.actual).abs().max() < 5


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "D"])
def test_coming_steps_keep_to_the_calendar(frequency):
    times = pd.date_range("2019-01-01", periods=66, freq=frequency, unit="us", tz="Europe/Paris")
    table = pa.table({"time": times[:60], "x": np.arange(60.0) + 0.1 * noise(60)})
    ahead = through("forecast", table, horizon=6)["it.ahead"].to_pandas()
    assert ahead.time.tolist() == times[60:].tolist()
    assert ahead.prediction.to_numpy() == pytest.approx(np.arange(60, 66), abs=1)


def test_a_feed_gets_its_coming_steps_once_every_horizon():
    boxes = {"rows": endless(hourly(daily(100))), "it": box("forecast", "rows", horizon=10)}
    steps = run(boxes | {"out": box("sink", "it.ahead")}).column("it.ahead", "step")
    assert steps == list(range(1, 11)) * 11


def test_evaluate_scores_a_forecast_beside_the_seasonal_naive_one():
    done = run({"rows": hourly(daily(900)), "it": box("forecast", "rows"), "scores": box("evaluate", "it")})
    rows, last = done["it"].to_pandas().dropna(subset="prediction"), done["scores"].to_pylist()[-1]
    assert last["overall_mae"] == pytest.approx((rows.prediction - rows.actual).abs().mean())
    assert last["overall_seasonal_naive_mae"] == pytest.approx((rows.naive - rows.actual).abs().mean())


def test_the_first_view_has_the_horizon_after_the_last_values_in_full():
    values = daily(9000)
    close_up, *_ = through("forecast", hourly(values), horizon="1 day").box("it").views()
    assert close_up.points[:, 1].tolist() == values[-72:].tolist()
    assert np.diff([close_up.points[-1, 0], *close_up.ahead[:, 0]]).tolist() == [3600] * 24


def test_the_views_share_one_working_out_of_the_coming_steps(monkeypatch):
    done, asked = through("forecast", hourly(daily(500)), horizon=5), []
    ahead = done.box("it").method.ahead
    monkeypatch.setattr(done.box("it").method, "ahead", lambda *it, **how: asked.append(it) or ahead(*it, **how))
    close_up, whole, table = done.box("it").views()
    assert len(asked) == 1
    assert (len(close_up.ahead), len(whole.ahead)) == (5, 24)
    assert table.rows["prediction"].to_pylist() == close_up.ahead[:, 1].tolist() == ahead(0)[:, 0].tolist()
    assert table.rows["time"].to_pylist() == (START + np.arange(500, 505) * HOUR).tolist()


def test_a_forecast_of_no_rows_has_no_coming_steps():
    done = through("forecast", hourly(np.empty(0)), horizon=3)
    assert not len(done["it.ahead"]) and not len(done.box("it").views()[-1].table())


def test_a_horizon_of_time_needs_times():
    (problem,) = problems({"rows": pa.table({"x": [1.0]}), "it": box("forecast", "rows", horizon="1 day")})
    assert "horizon needs to know when rows happened" in str(problem)


@pytest.mark.parametrize("name", ["incidents", "changes", "forecast"])
def test_keys_past_the_budget_are_evicted_in_plain_sight(name):
    table = pa.table({"unit": (np.arange(900) // 30).astype(str), "x": noise(900)})
    it = through(name, table, by=["unit"], key_memory="400kB").box("it")
    assert it.state_bytes() < 400_000 + 50_000 * it.slots.room and "were dropped" in it.notes["evicted"]
    assert "29" in it.views()[0].rows["key"].to_pylist()


@pytest.mark.parametrize(("horizon", "most"), [(1, 478), (48, 1363)])
def test_taxi_rides_are_forecast_as_well_as_with_their_periods_given(data, horizon, most):
    boxes = {"rows": box("read_file", path=str(data / "nyc_taxi.csv")), "it": box("forecast", "rows", horizon=horizon)}
    rows = run(boxes)["it"].to_pandas()[1500:]
    assert (rows.prediction - rows.actual).abs().mean() < most
    assert 0.87 < rows.actual.between(rows.low, rows.high).mean() < 0.93
