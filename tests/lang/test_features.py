"""Features of each row and group on a stream that never ends, against DuckDB and pandas on the whole table."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, endless, run

DRAW = np.random.default_rng(0)
ROWS = pa.table(
    {
        "time": pa.array(np.cumsum(DRAW.integers(1, 4, 400)) * 10**6).cast(pa.timestamp("us")),
        "k": pa.array(DRAW.choice(["a", "b", "c"], 400), mask=DRAW.random(400) < 0.1),
        "word": pa.array(DRAW.choice(list("uvwxyz"), 400), mask=DRAW.random(400) < 0.1),
        "x": pa.array(DRAW.integers(0, 30, 400) / 2, mask=DRAW.random(400) < 0.1),
    }
)
BY_KEY = "PARTITION BY k ORDER BY time"
FEATURES = f"""SELECT k, x - lag(x) OVER ({BY_KEY}) AS change, lag(word, 2, 'none') OVER ({BY_KEY}) AS before,
    epoch(time - lag(time) OVER ({BY_KEY})) AS since, row_number() OVER ({BY_KEY}) AS number,
    avg(x) OVER ({BY_KEY} ROWS BETWEEN 4 PRECEDING AND CURRENT ROW) AS mean,
    max(x) OVER (ORDER BY time RANGE INTERVAL 9 SECONDS PRECEDING) AS most,
    median(x) OVER (PARTITION BY word ORDER BY time ROWS 6 PRECEDING) AS middle,
    quantile_cont(x, 0.9) OVER ({BY_KEY} ROWS 9 PRECEDING) AS high,
    first_value(word) OVER ({BY_KEY} ROWS 3 PRECEDING) AS oldest,
    count(DISTINCT word) OVER ({BY_KEY} RANGE INTERVAL 20 SECONDS PRECEDING) AS words FROM s"""


@pytest.mark.parametrize("batch_rows", [23, 1000])
def test_features_on_an_endless_stream_are_those_of_standard_sql(batch_rows):
    found = run({"s": endless(ROWS), "it": box("sql", "s", query=FEATURES)}, batch_rows=batch_rows)["it"]
    (connection := duckdb.connect()).register("s", ROWS)
    expected = connection.sql(f"{FEATURES} ORDER BY time").to_arrow_table()
    assert found.to_pylist() == [pytest.approx(row) for row in expected.to_pylist()]


def test_lag_needs_no_order_and_gives_seconds_for_times():
    query = "SELECT time - lag(time) OVER (PARTITION BY k) AS since FROM s"
    found = run({"s": endless(ROWS), "it": box("sql", "s", query=query)})["it"]["since"].to_numpy()
    expected = ROWS.to_pandas().groupby("k", dropna=False).time.diff().dt.total_seconds()
    assert found == pytest.approx(expected.to_numpy(), nan_ok=True)


@pytest.mark.parametrize("how", ["whole", "on disk", "windows"])
def test_aggregate_counts_different_values_of_any_type(how, request):
    rows = pa.concat_tables([ROWS] * 9) if how == "on disk" and not request.getfixturevalue("small_budget") else ROWS
    using = {"window": 100} if how == "windows" else {}
    found = run({"s": rows, "it": box("aggregate", "s", by=["k"], measures=["distinct", "median"], **using)})["it"]
    frame = rows.to_pandas()
    groups = frame.groupby([frame.index // using.get("window", len(rows)), "k"], dropna=False)
    assert found.schema.names[:4] == ["k", "word_distinct", "x_distinct", "x_median"]
    assert found["word_distinct"].to_pylist() == groups.word.nunique().tolist()
    assert found["x_distinct"].to_pylist() == groups.x.nunique().tolist()
    assert found["x_median"].to_pylist() == groups.x.median().tolist()


def test_top_keeps_the_highest_groups_within_each_outer_key_and_window():
    using = {"by": ["k", "word"], "measures": ["sum", "count"], "window": 200, "top": 2}
    found = run({"s": endless(ROWS), "it": box("aggregate", "s", **using)})["it"]
    frame = ROWS.to_pandas()
    sums = frame.groupby([frame.index // 200, "k", "word"], dropna=False).x.sum()
    expected = [it for _, own in sums.groupby(level=[0, 1], dropna=False) for it in own.nlargest(2)]
    assert found["x_sum"].to_pylist() == expected
