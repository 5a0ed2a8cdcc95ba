"""How well `incidents`, `changes` and `forecast` do on public series with nothing set, and how fast beside River.

python benchmarks/series.py DATA_FOLDER [incidents] [changes] [forecast] [speed]

The scores follow the rules of the Numenta Anomaly Benchmark's standard profile, and the measures of the Turing Change
Point Dataset (van den Burg and Williams, 2020).
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from driving import box, drive, engine_of
from river import anomaly, preprocessing, time_series

FALSE_ALARM, MARGIN, SETTLED, TURNS = 0.11, 5, 1500, 5


def through(name, rows, **using):
    """A box's first output for a file or a table, and the seconds that the run took."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(path := rows, pa.Table):
            pq.write_table(rows, path := Path(folder, "rows.parquet"))
        engine, batches = engine_of({"rows": box("read_file", path=str(path)), "it": box(name, "rows", **using)}), []
        first = engine.nodes["it"].box.outputs[0].name
        engine.listeners.append(lambda node, port, it: (node.name, port) == ("it", first) and batches.append(it.rows))
        began = time.perf_counter()
        drive(engine)
        return pa.Table.from_batches(batches, engine.nodes["it"].box.streams[first].schema), time.perf_counter() - began


def nab_points(alarms, windows, rows):
    """What a series' alarms earn, out of 2 for each window that counts, and the number of those."""
    probation = min(int(0.15 * rows), 750)
    alarms, points = alarms[alarms >= probation], 0.0
    worth, is_outside = np.full(len(alarms), -1.0), np.ones(len(alarms), bool)
    for first, last in windows:
        inside, after = (first <= alarms) & (alarms <= last), alarms > last
        if inside.any():
            points += 1 + np.tanh(2.5 * (last + 1 - alarms[inside].min()) / (last + 1 - first)) / np.tanh(2.5)
        late = (alarms[after] - last) / max(last - first, 1)
        worth[after], is_outside = np.where(late > 3, -1.0, -np.tanh(2.5 * late)), is_outside & ~inside
    return points + FALSE_ALARM * worth[is_outside].sum(), sum(last >= probation for _, last in windows)


def incidents(data):
    for corpus in ("nab", "cloud"):
        folder, scores, alarms = data / "series" / corpus, [], []
        for name, windows in json.loads((folder / "windows.json").read_text()).items():
            series = pyarrow.csv.read_csv(folder / name).select(["timestamp", "value"])  # some have their labels too
            times = series["timestamp"].to_numpy()
            rows = [[int(np.argmax(times == np.datetime64(end))) for end in window] for window in windows]
            alarms.append(through("incidents", series)[0]["row"].to_numpy() - 1)
            scores.append(nab_points(alarms[-1], rows, len(times)))
        points, windows = np.sum(scores, axis=0)
        print(
            f"{corpus}: score {50 * points / windows:.1f}; median {np.median(list(map(len, alarms))):g} alarms a file"
        )


def hits(truth, found):
    left = sorted(found)
    for point in sorted(truth):
        if left and abs((nearest := min(left, key=lambda it: abs(it - point))) - point) <= MARGIN:
            left.remove(nearest)
    return len(found) - len(left)


def covering(truth, found, rows):
    true, ours = (np.array([*sorted(it for it in points if it < rows), rows]) for points in (truth, found))
    shared = (np.minimum(true[1:, None], ours[1:]) - np.maximum(true[:-1, None], ours[:-1])).clip(0)
    return np.diff(true) @ (shared / (np.diff(true)[:, None] + np.diff(ours) - shared)).max(axis=1) / rows


def changes(data):
    folder, scores = data / "series" / "tcpd", []
    for name, marks in json.loads((folder / "annotations.json").read_text()).items():
        series = json.loads(path.read_text())["series"] if (path := folder / f"{name}.json").exists() else []
        if len(series) != 1 or None in (values := series[0]["raw"]) or name.startswith("quality_control"):
            continue
        found = {0, *(through("changes", pa.table({"x": np.array(values, float)}))[0]["began"].to_numpy() - 1)}
        truths = [{0, *points} for points in marks.values()]
        precision = hits(set().union(*truths), found) / len(found)
        recall = np.mean([hits(truth, found) / len(truth) for truth in truths])
        covers = np.mean([covering(truth, found, len(values)) for truth in truths])
        scores.append((2 * precision * recall / (precision + recall), covers))
    print("TCPD, {} series: F1 {:.3f}; covering {:.3f}".format(len(scores), *np.mean(scores, axis=0)))


def bike_hours(data):
    """With the hours that the file lacks as 0."""
    rows = pyarrow.csv.read_csv(data / "bike_hour.csv")
    hours = rows["dteday"].to_numpy().astype("datetime64[h]") + rows["hr"].to_numpy()
    counts = np.bincount((hours - hours[0]).astype(int), rows["cnt"].to_numpy())
    return pa.table({"time": (hours[0] + np.arange(len(counts))).astype("datetime64[us]"), "rides": counts})


def forecast(data):
    for name, rows in (("nyc_taxi", data / "nyc_taxi.csv"), ("bike_hour", bike_hours(data))):
        for horizon in (1, "1 day"):
            made = through("forecast", rows, horizon=horizon)[0][SETTLED:]
            actual, ours, naive, low, high = (
                made[it].to_numpy() for it in ("actual", "prediction", "naive", "low", "high")
            )
            errors = f"error {np.abs(ours - actual).mean():.4g}, seasonal naive {np.abs(naive - actual).mean():.4g}"
            held = np.mean((low <= actual) & (actual <= high))
            print(f"{name}, {horizon} ahead: {errors}; the 90% band holds {held:.1%}")


def half_space_trees(values):
    trees = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees()
    for value in values:
        trees.score_one({"x": value})
        trees.learn_one({"x": value})


def holt_winters(values):
    """It is told the day's 48 steps, has the best of 24 settings tried on these rows, and makes no band."""
    smoother, made = time_series.HoltWinters(1.0, 0.001, 0.05, 48), []
    for at, value in enumerate(values):
        smoother.learn_one(value)
        made.append(smoother.forecast(1)[0] if at > 48 else np.nan)
    return made


def speed(data):
    """Thirty weeks of half hours, thirty times over. Ours are read from Parquet, and River's are in a list."""
    once = pyarrow.csv.read_csv(data / "nyc_taxi.csv")["value"].to_numpy()[: 30 * 336].astype(float)
    values = np.tile(once, 30)
    rows = pa.table({"time": np.datetime64("2000-01-01", "us") + np.arange(len(values)) * 1800 * 10**6, "x": values})
    for name, peer, count in (("incidents", half_space_trees, 20_000), ("forecast", holt_winters, len(values))):
        through(name, rows[:1000])
        ours, theirs, given = 0, 0, values[:count].tolist()
        for _ in range(TURNS):
            ours, began = max(ours, len(rows) / through(name, rows)[1]), time.perf_counter()
            peer(given)
            theirs = max(theirs, count / (time.perf_counter() - began))
        print(f"{name}: {ours:,.0f} rows/s; River's {peer.__name__} {theirs:,.0f}; {ours / theirs:.1f} times")
    both = through("forecast", rows[: len(once)])[0]["prediction"].to_numpy(), [np.nan, *holt_winters(once[:-1])]
    ours, theirs = np.abs(both - once)[:, SETTLED:].mean(axis=1)
    print(f"Mean error one step ahead, in the first thirty weeks: {ours:,.0f}; River's {theirs:,.0f}")


if __name__ == "__main__":
    parts = {it.__name__: it for it in (incidents, changes, forecast, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    given = parser.parse_args()
    for part in given.parts or parts:
        parts[part](given.data)
