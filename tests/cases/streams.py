from tests.cases.flows import (
    MEASURES,
    MINUTES,
    alerting,
    from_database,
    from_file,
    in_time,
    on_baskets,
    on_both,
    on_table,
    remembering,
    to_database,
    two_in_time,
    with_table,
)
from tests.harness import box


def with_query(query):
    def flow(rows, folder):
        return with_table(rows, folder) | {"it": box("sql", {"rows": "rows", "tables": "codes"}, query=query)}

    return flow


CASES = {
    "read_file": from_file,
    "read_database": from_database,
    "generate_classes": lambda rows, _: {"it": box("generate_classes", rows=rows, drift=100, drift_width=30)},
    "generate_sea": lambda rows, _: {"it": box("generate_sea", rows=rows, drift=100, drift_width=30)},
    "generate_agrawal": lambda rows, _: {"it": box("generate_agrawal", rows=rows, drift=100, drift_width=30)},
    "generate_hyperplane": lambda rows, _: {
        "it": box("generate_hyperplane", rows=rows, speed=0.05, drift=100, drift_width=30)
    },
    "generate_baskets": lambda rows, _: {"it": box("generate_baskets", rows=rows, drift=100)},
    "generate_blobs": lambda rows, _: {"it": box("generate_blobs", rows=rows, dimensions=3)},
    "filter": on_table(("it", box("filter", "rows", where="x > 0 OR colour = 'red'"))),
    "verticalize": on_table(("it", box("verticalize", "rows", all=True))),
    "verticalize baskets": on_baskets(("it", box("verticalize", "rows", all=True))),
    "table": lambda rows, _: {"it": box("table", columns="n INT", values=", ".join(["(7)"] * rows))},
    "sql with a table": with_query(
        "SELECT x, code, col FROM rows JOIN codes USING (colour), TABLE(verticalize(x, y)) v"
    ),
    "sql over rows": with_query("SELECT y - avg(x) OVER (PARTITION BY class ROWS 20 PRECEDING SLIDE 3) FROM rows"),
    "sql in time": in_time(
        (
            "it",
            box("sql", "rows", query="SELECT max(x) OVER (PARTITION BY y RANGE 2 MINUTES PRECEDING SLIDE 40 S) FROM r"),
        )
    ),
    "select": on_table(("it", box("select", "rows", ignore=["y"], rename={"x": "z"}, retype={"x": "text"}))),
    "compute": on_table(("it", box("compute", "rows", formula="x * y"))),
    "sample": on_table(("it", box("sample", "rows", fraction=0.5))),
    "sample a number": on_table(("it", box("sample", "rows", rows=20))),
    "split": on_table(("it", box("split", "rows"))),
    "union": on_both(("it", box("union", {"rows": ["some", "rows"]}, origin="from"))),
    "union by time": two_in_time(box("union", {"rows": ["a", "b"]})),
    "aggregate": on_table(("it", box("aggregate", "rows", by="colour", measures=MEASURES, window=70, slide=30))),
    "aggregate by ever new keys": on_table(("it", box("aggregate", "rows", by="y", window=100))),
    "aggregate in time": in_time(("it", box("aggregate", "rows", by="class", measures=MEASURES, **MINUTES))),
    "join": on_both(("it", box("join", {"left": "some", "right": "rows"}, key="class", window=5))),
    "join in time": two_in_time(box("join", {"left": "a", "right": "b"}, key="colour", window="15 s")),
    "lookup": with_table,
    "aggregate in sessions": in_time(("it", box("aggregate", "rows", by="class", measures=MEASURES, gap="3 s"))),
    "alert": alerting,
    "chart": in_time(("it", box("chart", "rows", colour="colour", path="out.svg"))),
    "chart of bars": on_table(("it", box("chart", "rows", x="colour", y=["x", "y"], colour="class", path="out.svg"))),
    "chart of tiles": on_table(("it", box("chart", "rows", x="x", y=["class"], colour="y", path="out.svg"))),
    "reorder": in_time(("it", box("reorder", "rows", lateness="4 min"))),
    "history": remembering,
    "discretize": on_table(("it", box("discretize", "rows", warm_up=50))),
    "standardize": on_table(("it", box("standardize", "rows", warm_up=50))),
    "baskets by key": on_table(("it", box("baskets", "rows", key="y", item="class", within=20))),
    "baskets whose keys recur": on_table(("it", box("baskets", "rows", key="colour", item="class", within=200))),
    "baskets of rows": on_table(("it", box("baskets", "rows", columns=["colour", "class"], values="categories"))),
    "write_database": to_database(),
    "write_database by key": to_database(key=["colour", "class"]),
    "write_file arff": on_table(("it", box("write_file", "rows", path="out.arff"))),
    "write_file csv": on_table(("it", box("write_file", "rows", path="out.csv"))),
    "write_file jsonl": on_baskets(("it", box("write_file", "rows", path="out.jsonl"))),
}
