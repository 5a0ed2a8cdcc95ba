import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.harness import baskets, box, endless, problems, run
from workbench.cli.main import main
from workbench.models.profile.relevance import Coded, explained
from workbench.models.profile.sketch import Sketch

TABLES = [
    "BreadBasket_DMS.csv",
    "D31.arff",
    "R15.arff",
    "air_quality.csv",
    "bike_hour.csv",
    "cluto-t4-8k.arff",
    "datasets.xlsx",
    "deaths.xlsx",
    "electricity.arff",
    "flights-10k.json",
    "housing.data",
    "iris.csv",
    "mammography.csv",
    "nsl_kdd_train20.txt",
    "nyc_taxi.csv",
    "online_retail",
    "phishing.csv",
    "processed.cleveland.data",
    "s-set1.arff",
    "sms.tsv",
    "supermarket.arff",
    "well_log.txt",
    "arff/labor.arff",
    "arff/airline.arff",
    "arff/missing.arff",
]


def public(name):
    path = Path(os.environ.get("WORKBENCH_DATA", "")) / name
    if "WORKBENCH_DATA" not in os.environ or not path.exists():
        pytest.skip(f"WORKBENCH_DATA has no {name}")
    return str(path)


def profiled(source, **using):
    outcome = run({"in": source, "it": box("profile", "in", **using)})
    return outcome, {line["column"]: line for line in outcome["it"].to_pylist()}


def remarks(columns, **using):
    (view,) = profiled(pa.table(columns), **using)[0].box("it").views()
    return {it.column: [remark.kind for remark in it.remarks] for it in view.portraits if it.remarks}


def stated(outcome):
    """The two errors, as the analyst reads them."""
    words = outcome.box("it").notes.get("error", "").split()
    return [float(word.strip("%,")) / 100 for word in words if "%" in word]


def assert_agrees_with_pandas(outcome, lines, frame, size):
    assert list(lines) == list(frame.columns)
    for name, line in lines.items():
        values, counts = frame[name].dropna(), frame[name].value_counts()
        of_distinct, of_rows = stated(outcome) if len(counts) > size else (0, 0)
        assert (line["rows"], line["missing"]) == (len(frame), len(frame) - len(values))
        assert abs(line["distinct"] - len(counts)) <= of_distinct * len(counts), name
        if len(values) and line["type"] == "number":
            assert (line["min"], line["max"]) == (values.min(), values.max())
            assert line["mean"] == pytest.approx(values.mean(), rel=1e-9, abs=1e-12)
            low, high = values.quantile([max(0, 0.5 - of_rows), min(1, 0.5 + of_rows)])
            assert low - 1e-9 <= line["median"] <= high + 1e-9, name
        if len(values) and line["type"] in ("number", "text"):
            commonest = float(line["commonest"]) if line["type"] == "number" else line["commonest"]
            assert counts.max() - counts[commonest] <= of_rows * len(values), name
        if line["type"].startswith("date"):
            assert [pd.Timestamp(line[end]) for end in ("earliest", "latest")] == [
                *map(pd.Timestamp, values.agg(["min", "max"]))
            ]


@pytest.mark.slow
@pytest.mark.parametrize("size", [20_000, 1000])
@pytest.mark.parametrize("name", TABLES)
def test_it_agrees_with_pandas_on_public_tables_within_the_error_that_it_states(name, size):
    outcome, lines = profiled(box("read_file", path=public(name)), sample=size)
    assert_agrees_with_pandas(outcome, lines, outcome["in"].to_pandas(), size)


@pytest.mark.parametrize("name", ["bike_hour.csv", "phishing.csv"])
def test_it_agrees_with_pandas_where_that_reads_the_file_too(name):
    outcome, lines = profiled(box("read_file", path=public(name)))
    assert_agrees_with_pandas(outcome, lines, pd.read_csv(public(name)), 20_000)


@pytest.mark.parametrize("seed", range(3))
def test_estimates_are_within_the_stated_error_whatever_the_order(seed):
    draw = np.random.default_rng(seed)
    rows = pa.table(
        {
            "rising": np.sort(draw.lognormal(size=60_000)),
            "sparse": pa.array(draw.normal(size=60_000), mask=draw.random(60_000) < 0.8),
            "codes": pa.array(draw.zipf(1.2, 60_000)).cast(pa.string()),
            "few": draw.integers(0, 900, 60_000),
        }
    )
    outcome, lines = profiled(rows, sample=2000)
    assert max(stated(outcome)) < 0.08
    assert_agrees_with_pandas(outcome, lines, rows.to_pandas(), 2000)


def test_odd_values_are_counted_as_the_models_take_them():
    rows = pa.table(
        {
            "x": [0.0, -0.0, float("nan"), float("inf"), None],
            "big": [2**62, 2**62 + 1, 1, 1, 1],
            "none": pa.nulls(5, pa.float64()),
            "flag": [True, True, False, None, True],
            "long": ["a" * 300 + end for end in "vwxyz"],
        }
    )
    _, lines = profiled(rows, target="flag")
    assert {name: (it["missing"], it["distinct"]) for name, it in lines.items()} == {
        "x": (3, 1),
        "big": (0, 3),
        "none": (5, 0),
        "flag": (1, 2),
        "long": (0, 5),
    }
    assert lines["flag"]["commonest"] == "true"


def test_baskets_are_profiled_by_their_items():
    _, lines = profiled(baskets([["tea", "jam"], [], ["tea"], ["bun", "tea"]] * 60), sample=100)
    assert (lines["items"]["distinct"], lines["items"]["commonest"]) == (3, "tea")


def test_a_wide_table_has_a_smaller_sample():
    assert Sketch(pa.schema([(f"c{at}", pa.float64()) for at in range(2000)])).size == 2000


def test_a_feed_is_reported_whenever_its_rows_have_doubled():
    outcome = run({"in": endless(pa.table({"x": np.arange(900.0)})), "it": box("profile", "in")})
    assert outcome.column("it", "rows") == [100, 200, 400, 800, 900]
    assert outcome.column("it", "max") == [99, 199, 399, 799, 899]


def test_an_unknown_target_is_refused():
    (problem,) = problems({"in": pa.table({"class": [1]}), "it": box("profile", "in", target="Class")})
    assert 'did you mean "class"' in problem


def test_relevance_equals_leaving_each_row_out_by_hand():
    draw = np.random.default_rng(0)
    groups = draw.integers(0, 7, 90)
    labels = (groups + (draw.random(90) < 0.3)) % 3
    truth, shares = np.eye(3)[labels], np.bincount(labels) / 90

    def saved(prior):
        others = [(groups == groups[row]) & (np.arange(90) != row) for row in range(90)]
        guesses = np.array([(truth[it].sum(axis=0) + prior * shares) / (it.sum() + prior) for it in others])
        return 1 - ((guesses - truth) ** 2).sum() / ((shares - truth) ** 2).sum()

    assert explained(groups, Coded(pa.array(labels))) == pytest.approx(max(saved(0.5), saved(8)))


@pytest.mark.parametrize("is_amount", [True, False])
def test_columns_are_ranked_by_relevance_and_noise_has_none(is_amount):
    draw = np.random.default_rng(1)
    bent, weak, noise = draw.normal(size=(3, 4000))
    amount = bent**2 + 0.5 * weak
    columns = {"noise": noise, "many": pa.array(draw.integers(0, 2000, 4000)).cast(pa.string()), "weak": weak}
    columns |= {"bent": bent, "y": amount if is_amount else np.where(amount > 1, "high", "low")}
    _, lines = profiled(pa.table(columns), target="y")
    assert list(lines)[:3] == ["y", "bent", "weak"]
    assert max(lines["noise"]["relevance"], lines["many"]["relevance"]) < 0.01 < 0.5 < lines["bent"]["relevance"]


@pytest.mark.parametrize("size", [20_000, 500])
def test_what_would_mislead_a_model_is_pointed_out_and_nothing_else(size):
    draw, rows = np.random.default_rng(2), 3000
    net, tax, price = draw.integers(100, 9000, (3, rows)) / 100
    units, label = draw.integers(1, 9, rows), draw.choice(["yes", "no"], rows)
    columns = {
        "line": np.arange(rows) + 500,
        "ticket": [f"T{it}" for it in draw.permutation(rows)],
        "shop_id": draw.integers(1, 30, rows),
        "gross": net + tax,
        "net": net,
        "tax": tax,
        "units": units,
        "price": price,
        "takings": np.round(units * price, 2),
        "same": np.ones(rows),
        "ozone": np.where(draw.random(rows) < 0.1, -200, draw.normal(20, 15, rows).round(1)),
        "age": np.where(draw.random(rows) < 0.05, 999, draw.integers(18, 90, rows)),
        "wear": np.arange(rows) / 500 + draw.normal(size=rows),
        "balance": draw.normal(0, 300, rows).round(),
        "claims": np.where(draw.random(rows) < 0.8, 0, draw.lognormal(6, 1, rows).round()),
        "percent": np.minimum(99, draw.integers(0, 120, rows)),
        "outcome": np.where(label == "yes", 1, 0),
        "label": label,
    }
    assert remarks(columns, target="label", sample=size) == {
        "line": ["identifier"],
        "ticket": ["identifier"],
        "shop_id": ["code"],
        "gross": ["total"],
        "takings": ["total"],
        "same": ["constant"],
        "ozone": ["marker"],
        "age": ["marker"],
        "wear": ["drift"],
        "outcome": ["copy"],
    }
    leaks = {name for name, kinds in remarks(columns, target="gross", sample=size).items() if "leak" in kinds}
    assert leaks == {"net", "tax"}
    assert remarks(columns, target="net", sample=size)["gross"] == ["leak"]


def test_a_file_that_is_sorted_by_its_target_is_said_to_be_so_and_not_to_drift():
    label = np.repeat([0, 1, 2], 100)
    assert remarks({"x": np.random.default_rng(3).normal(label), "y": label}, target="y") == {"y": ["sorted"]}


def test_public_tables_get_the_remarks_that_their_notes_call_for():
    _, air = profiled(box("read_file", path=public("air_quality.csv")))
    assert all("-200 seems to mean missing" in it["remarks"] for it in air.values() if it["type"] == "number")
    _, bikes = profiled(box("read_file", path=public("bike_hour.csv")), target="cnt")
    assert "casual + registered" in bikes["casual"]["remarks"]
    assert bikes["instant"]["remarks"].startswith("Identifies")


def test_a_picture_does_not_list_values_that_belong_to_single_rows():
    rows = pa.table({"mail": [f"{at}@example.org" for at in range(40)], "sky": ["dry", "dry", "dry", "wet"] * 10})
    mail, sky = profiled(rows)[0].box("it").views()[0].portraits
    assert "@" not in repr(mail)
    assert [sky.about_bar(at) for at in (0, 1)] == ["dry: 30 rows", "wet: 10 rows"]


def test_the_command_prints_the_remarks(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("id,x\n" + "".join(f"{at},{at % 3}\n" for at in range(30)))
    boxes = {"in": box("read_file", path="in.csv"), "it": box("profile", "in")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(tmp_path / "flow.json")]) == 0
    assert "  id (number): 0 to 29; median 14.5; 30 different\n      Identifies rows" in capsys.readouterr().out
