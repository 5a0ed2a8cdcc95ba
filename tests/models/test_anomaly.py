import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from tests.harness import box, problems, run, timed
from workbench.models.anomaly.neighbours import NEAREST, POINTS, NeighbourSample


def sensors(rows=3000, width=4, seed=0):
    draw = np.random.default_rng(seed)
    return {f"x{at}": draw.normal(size=rows) for at in range(width)} | {"kind": draw.choice(["aa", "bb", "cc"], rows)}


def judge(columns, /, **using):
    return run({"rows": pa.table(columns), "it": box("anomaly", "rows", **using)})


def found(outcome):
    return dict(zip(outcome.column("it.anomalies", "row"), outcome.column("it.anomalies", "stands_out"), strict=True))


def test_scores_follow_scikit_learns_distances_to_the_nearest_rows():
    draw = np.random.default_rng(0)
    window, rows = draw.normal(size=(POINTS - 1, 5)) * [1, 10, 100, 0.1, 1], draw.normal(size=(50, 5))
    model = NeighbourSample(5, 5, 1, safeguards=True)
    model.learn(0, window, 0, np.zeros(5, np.bool_))
    search = NearestNeighbors(n_neighbors=NEAREST, metric="manhattan").fit(window / window.std(axis=0))
    usual, far = np.sort(search.kneighbors()[0].mean(axis=1))[[127, 229]]
    distances = search.kneighbors(rows / window.std(axis=0))[0].mean(axis=1)
    assert model.scores(np.zeros(50, np.int64), rows) == pytest.approx(
        (distances - usual) / (far + 0.4 - usual), abs=1e-4
    )
    assert model.blame(np.zeros(50, np.int64), rows).sum(axis=1) == pytest.approx(distances, abs=1e-4)


@pytest.mark.parametrize("width", [1, 4, 40])
def test_steady_rows_are_seldom_anomalies_and_planted_ones_are_explained(width):
    columns = sensors(10_000, width)
    columns["x0"][[1999, 2999]], columns["kind"][3999] = (1e9, -9), "zz"
    outcome = judge(columns)
    anomalies, scores = found(outcome), outcome["it"]["score"].to_numpy()
    assert [anomalies.get(row) for row in (2000, 3000, 4000)] == ["x0", "x0", "kind"] and len(anomalies) < 13
    assert np.isnan(scores[:32]).all() and np.quantile(scores[32:], 0.9) < 1.1
    assert outcome.box("it").views()[1].table()["row"][0].as_py() == 2000


def test_usual_values_in_an_unusual_combination_are_found():
    columns = sensors(width=2)
    columns["x1"] = columns["x0"] + columns["x1"] / 20
    columns["x0"][2500], columns["x1"][2500] = 2, -2
    assert set(found(judge(columns))[2501].split(", ")) <= {"x0", "x1"}


def test_units_offsets_counters_and_identifiers_do_not_matter():
    columns = sensors()
    columns["x1"][2500] = 9
    plain = judge(columns)
    dressed = columns | {"x1": columns["x1"] * 1e-9, "x2": columns["x2"] + 1.7e9, "flat": np.full(3000, 0.1)}
    dressed = judge(dressed | {"serial": np.arange(3000), "id": [f"id {row}" for row in range(3000)]})
    assert found(dressed) == found(plain) and 2501 in found(plain)
    assert dressed.column("it", "score")[32:] == pytest.approx(plain.column("it", "score")[32:], abs=1e-3)
    assert dressed.box("it").notes == {
        "counters": "Judged only where they go back or leap, as they only rise or fall: serial."
    }


def test_missing_values_are_left_out_and_a_constant_that_moves_is_found():
    columns = {name: values.tolist() for name, values in sensors().items()} | {"flat": [0.0] * 2999 + [1e-6]}
    for values in columns.values():
        values[1500] = None
    columns["x0"][1600], columns["x1"][1600], columns["x2"][1700] = None, 50, float("inf")
    outcome = judge(columns | {"empty": pa.nulls(3000, pa.float64())})
    assert found(outcome) == {1601: "x1", 3000: "flat"} and outcome.column("it", "score")[1500] is None


@pytest.mark.parametrize(("window", "slide"), [(500, 100), ("500 s", "100 s")])
def test_a_new_level_is_anomalous_only_until_the_window_has_it(window, slide):
    values = sensors()["x0"] + np.repeat([0, 20], 1500)
    it = box("anomaly", "rows", window=window, slide=slide)
    rows = np.array(run({"rows": timed(range(3000), x=values), "it": it}).column("it.anomalies", "row"))
    assert set(range(1501, 1601)) <= set(rows) and len(rows) < 110


def test_categories_alone_will_do():
    columns = {"kind": sensors()["kind"], "flag": np.arange(3000) % 2 == 0}
    columns["kind"][2000] = "zz"
    assert found(judge(columns)) == {2001: "kind"}


@pytest.mark.parametrize("level", [21.0, 0.0])
def test_the_flicker_of_a_coarse_reading_is_no_anomaly(level):
    for seed in range(4):
        values = level + np.random.default_rng(seed).choice([0, 0.1, -0.1], 3000, p=[0.96, 0.02, 0.02])
        values[1500] = 35
        anomalies = found(judge({"x": values}))
        assert [row for row in anomalies if level or row > 256] == [1501]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("using", [{}, {"columns": ["meter"]}], ids=str)
def test_a_meter_is_odd_where_it_leaps_or_goes_back(sign, using):
    values = 5000 + np.cumsum(np.random.default_rng(0).exponential(size=4000))
    values[700] = 99_999
    values[1495:1505] -= 300
    values[3000:] -= values[3000]
    outcome = judge({"meter": sign * values}, **using)
    assert list(found(outcome)) == [701, 1496, 3001] and None not in outcome.column("it", "score")[32:]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("minutes", [1, 5, 30, 60])
def test_hours_and_weekdays_are_not_odd_for_being_new(kind, minutes):
    hours = np.arange(0, 9 * 24 * 60, minutes) // 60
    values = np.random.default_rng(0).normal(size=len(hours))
    values[-20] = 40
    anomalies = found(
        judge({"hour": (hours % 24).astype(kind), "weekday": (hours // 24 % 7).astype(kind), "x": values})
    )
    assert anomalies[len(hours) - 19] == "x" and len(anomalies) <= 2 + len(hours) / 500


@pytest.mark.parametrize("start", [2010, 2480])
def test_a_new_category_that_keeps_coming_is_odd_only_at_first(start):
    columns = sensors(5000, 1)
    columns["kind"][start::3] = "zz"
    anomalies = found(judge(columns))
    assert anomalies[start + 1] == "kind" and len(anomalies) < 10


def fleet(count, rows):
    """Each sensor has its own level and daily cycle."""
    draw, at = np.random.default_rng(0), np.arange(rows)[:, None]
    values = draw.uniform(0, 500, count) + 4 * np.sin(2 * np.pi * (at / 288 + draw.random(count)))
    return np.tile([f"s{it}" for it in range(count)], rows), (values + draw.normal(size=values.shape)).ravel()


@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_interleaved_sensors_are_each_judged_by_their_own_rows(count):
    names, values = fleet(count, 1200)
    spikes = np.random.default_rng(1).choice(np.arange(300 * count, len(values)), count // 10, replace=False)
    values[spikes] += 20
    outcome = judge({"sensor": names, "value": values})
    anomalies = dict(zip(*(outcome.column("it.anomalies", it) for it in ("row", "sensor")), strict=True))
    assert [anomalies.get(it + 1) for it in spikes] == names[spikes].tolist() and len(anomalies) < count / 2
    assert outcome.box("it").guesses == {"by": "sensor"}
    assert outcome.box("it").views()[0].rows["sensor"][0].as_py() in anomalies.values()


def monthly():
    """A job that comes rarer than the window is long, and at the end a stranger that is as far out."""
    columns = sensors(12_000, 8)
    for start in (2000, 6000, 10_000):
        columns["x0"][start : start + 60] += 15
    columns["x1"][11_500] = 15
    return columns


def test_the_past_clears_what_has_happened_before_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.core.history.scratch.spill_folder", lambda: tmp_path)
    without, checked = (judge(monthly(), window=1000, past=past) for past in (None, 20_000))
    first, later = set(range(2001, 2061)), {*range(6001, 6061), *range(10_001, 10_061)}
    assert first | later | {11_501} <= found(without).keys()
    assert first | {11_501} <= found(checked).keys() and len(later & found(checked).keys()) < 30
    precedents = checked.column("it", "precedents")
    assert (precedents[2000], precedents[11_500], precedents[100]) == (0, 0, None)
    assert 20 < np.median(precedents[10_000:10_060]) <= 120
    assert "cleared by the past" in checked.box("it").summary() and not list(tmp_path.iterdir())
    lines = checked.box("it").views()[0].lines
    score, cleared = (lines[name].points[:, 1] for name in ("score", "cleared"))
    assert cleared.max() > 3 and score[cleared > 3].min() < 3 and "cleared" not in without.box("it").views()[0].lines


def test_precedents_do_not_depend_on_batches_even_when_they_are_from_a_sample():
    boxes = {"rows": pa.table(monthly()), "it": box("anomaly", "rows", window=1000, past=5000)}
    one, other = (run(boxes, batch_rows=rows)["it"] for rows in (8000, 37))
    assert one.equals(other) and pa.compute.max(one["precedents"]).as_py() > 10


def test_a_window_too_short_to_learn_from_is_refused():
    boxes = {"rows": pa.table(sensors()), "it": box("anomaly", "rows", window=10)}
    assert problems(boxes) == ["it: window must be at least 32 rows, to show what is usual"]


def test_attacks_on_a_network_are_ranked_at_least_as_well_as_by_rivers_trees(data):
    from river import anomaly, preprocessing

    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
    rows = pyarrow.csv.read_csv(data / "nsl_kdd_train20.txt", options)
    is_attack = np.array(rows.column(41).to_pylist()) != "normal"
    kept = ~is_attack | (np.random.default_rng(0).random(len(rows)) < 0.0234)
    rows, is_attack, theirs = rows.select(range(41)).filter(kept), is_attack[kept], []
    trees = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    for record in rows.drop_columns(["f1", "f2", "f3"]).to_pylist():
        theirs.append(trees.score_one(record))
        trees.learn_one(record)
    ours = judge(rows).column("it", "score")
    assert roc_auc_score(is_attack[250:], ours[250:]) >= roc_auc_score(is_attack[250:], theirs[250:]) > 0.9


def test_keys_whose_windows_outgrow_the_budget_are_evicted_whatever_the_batches(monkeypatch):
    monkeypatch.setattr("workbench.core.rows.slots.RECKONED_EVERY", 100)
    at = np.arange(6000)
    rows = pa.table({"unit": at // 400 + at % 3, "x": np.random.default_rng(0).normal(size=len(at))})
    boxes = {"rows": rows, "it": box("anomaly", "rows", by=["unit"], key_memory="50kB")}
    one, other = run(boxes), run(boxes, batch_rows=77)
    assert one["it"].equals(other["it"])
    assert "quiet keys were dropped" in one.box("it").notes["evicted"] and 2 < len(one.box("it").slots) < 10
    alone = run({"rows": rows.filter(rows["unit"].to_numpy() == 14).select(["x"]), "it": box("anomaly", "rows")})
    assert [it["score"] for it in one["it"].to_pylist() if it["unit"] == 14] == alone.column("it", "score")
