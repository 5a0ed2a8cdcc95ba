from collections import Counter
from datetime import date, datetime

import pytest

from tests.harness import box, run
from workbench.core.rows.columns import type_name

FILES = [
    ("electricity.arff", None, 45_312, "date", {"number": 7, "text": 2}),
    ("nsl_kdd_train20.txt", None, 25_192, "column1", {"number": 39, "text": 4}),
    ("nsl_kdd_field_names.csv", None, 41, "column1", {"text": 2}),
    ("iris.csv", None, 150, "column1", {"number": 4, "text": 1}),
    ("processed.cleveland.data", None, 303, "(age)", {"number": 14}),
    ("phishing.csv", None, 11_055, "0", {"number": 47}),
    ("retail.dat", None, 88_162, "items", {"list": 1}),
    ("T10I4D100K.dat", None, 100_000, "items", {"list": 1}),
    ("mushroom.dat", None, 8_124, "items", {"list": 1}),
    ("groceries.csv", None, 9_835, "items", {"list": 1}),
    ("BreadBasket_DMS.csv", None, 21_293, "Date", {"date": 1, "date and time": 1, "number": 1, "text": 1}),
    ("supermarket.arff", None, 4_627, "department1", {"text": 217}),
    ("s-set1.arff", None, 5_000, "x", {"number": 2, "text": 1}),
    ("cluto-t4-8k.arff", None, 8_000, "x", {"number": 2, "text": 1}),
    ("well_log.txt", None, 4_050, "column1", {"number": 1}),
    ("nyc_taxi.csv", None, 10_320, "timestamp", {"date and time": 1, "number": 1}),
    ("flights-10k.json", None, 10_000, "date", {"date and time": 1, "number": 2, "text": 2}),
    ("datasets.xlsx", "mtcars", 32, "mpg", {"number": 11}),
    ("datasets.xlsx", "chickwts", 71, "weight", {"number": 1, "text": 1}),
    ("datasets.xlsx", "quakes", 1_000, "lat", {"number": 5}),
    ("deaths.xlsx", "arts", 10, "Name", {"text": 2, "number": 1, "true or false": 1, "date": 2}),
    ("deaths.xlsx", "other", 10, "Name", {"text": 2, "number": 1, "true or false": 1, "date": 2}),
    ("arff/labor.arff", None, 57, "duration", {"number": 8, "text": 9}),
    ("arff/InstancesTest.arff", None, 21, "StringAtt1", {"number": 2, "text": 4}),
    ("arff/quoted_nominal.arff", None, 6, "age", {"number": 1, "text": 1}),
    ("arff/test5.arff", None, 3, "attr0", {"number": 4, "text": 1}),
    ("arff/test7.arff", None, 6, "attr_year", {"date": 3, "date and time": 2}),
    ("arff/airline.arff", None, 144, "passenger_numbers", {"number": 1, "date": 1}),
    ("arff/weather.nominal.arff", None, 14, "outlook", {"text": 5}),
    ("arff/weather.numeric.arff", None, 14, "outlook", {"text": 3, "number": 2}),
    ("arff/missing.arff", None, 3, "yop", {"number": 2}),
    ("arff/nodata.arff", None, 0, "sepallength", {"number": 4, "text": 1}),
]


def load(path, **using):
    return run({"file": box("read_file", path=str(path), **using)})


@pytest.mark.parametrize(
    ("name", "sheet", "rows", "first", "types"), FILES, ids=[f"{f[0]} {f[1] or ''}" for f in FILES]
)
def test_public_files_load_with_no_options(data, name, sheet, rows, first, types):
    outcome = load(data / name, sheet=sheet)
    table = outcome["file"]
    assert (len(table), len(outcome["file.rejected"]), table.column_names[0]) == (rows, 0, first)
    assert Counter(map(type_name, table.schema.types)) == types


def test_their_dates_are_right(data):
    assert list(load(data / "arff/test7.arff")["file"].to_pylist()[-1].values())[:4] == [
        date(1631, 1, 1),
        date(1631, 10, 1),
        date(1631, 10, 15),
        datetime(1631, 10, 15, 20, 4),
    ]
    assert load(data / "flights-10k.json").column("file", "date")[0] == datetime(2001, 1, 1, 0, 47)
    assert load(data / "deaths.xlsx").column("file", "Date of birth")[0] == date(1947, 1, 8)


def test_till_receipts_become_baskets_with_their_times(data):
    outcome = run(
        {
            "till": box("read_file", path=str(data / "BreadBasket_DMS.csv"), time=["Date", "Time"]),
            "b": box("baskets", "till", key="Transaction", item="Item"),
        }
    )
    second = {"items": ["Scandinavian"], "Transaction": 2, "Date": datetime(2016, 10, 30, 10, 5, 34)}
    assert (len(outcome["b"]), outcome["b"].slice(1, 1).to_pylist()) == (9_531, [second])


def test_a_wide_table_of_purchases_becomes_baskets(data):
    outcome = run({"file": box("read_file", path=str(data / "supermarket.arff")), "b": box("baskets", "file")})
    counts = Counter(item for items in outcome.column("b", "items") for item in items)
    assert (counts["bread and cake"], counts["total=high"]) == (3_330, 1_679)
