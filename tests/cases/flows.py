"""Rows, and the flows around a box under test."""

import functools
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa

from tests.harness import baskets, box
from workbench.catalog import CATALOG
from workbench.core.box.params import SORT_FIELD, describe

BOTH = {"learn": "some", "classify": "rows"}
SWIM = {"support": 0.1, "window": 90, "slide": 40}
CONSTRAINTS = {"top": 9, "ignore_items": ["2"], "accept": ["5 + 9"], "reject": ["1 + 3"]}
RULES = {"support": 0.03, "window": 900, "slide": 100}
MINUTES = {"window": "2 min", "slide": "40 s"}
MEASURES = ["count", "sum", "deviation", "max", "p90"]


def table(rows, seed=0):
    """Has drift, missing values, unlabelled rows, and a class and a category that come late."""
    draw, at = np.random.default_rng(seed), np.arange(rows)
    label = draw.integers(0, np.where(at < 150, 2, 3))
    colour = np.array(["red", "green", "blue", "late"])[(label + draw.integers(0, np.where(at < 200, 1, 2))) % 4]
    return pa.table(
        {
            "x": pa.array(draw.normal(label * np.where(at % 400 < 200, 2, -2)), mask=draw.random(rows) < 0.05),
            "y": draw.normal(label, 0.5),
            "colour": pa.array(colour, pa.string(), mask=draw.random(rows) < 0.05),
            "class": pa.array(np.array(["a", "b", "c"])[label], pa.string(), mask=draw.random(rows) < 0.03),
        }
    )


@functools.cache
def shopping(rows):
    draw = np.random.default_rng(1)
    return baskets(draw.zipf(1.5, draw.integers(0, 6)) % 15 for _ in range(rows))


def from_file(rows, folder):
    lines = ("x,oops,extra" if row % 97 == 50 else f"{row / 8},v{row % 7}" for row in range(rows))
    (folder / "in.csv").write_text("\n".join(["number,text", *lines]))
    return {"it": box("read_file", path="in.csv")}


def from_database(rows, folder):
    (folder / "in.db").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "in.db")) as database, database:
        database.execute("CREATE TABLE t (number REAL, text TEXT)")
        database.executemany("INSERT INTO t VALUES (?, ?)", ((row / 8, f"v{row % 7}") for row in range(rows)))
    return {"it": box("read_database", url="sqlite:///in.db")}


def to_database(**using):
    def flow(rows, folder):
        (folder / "out.db").unlink(missing_ok=True)
        return on_table(("it", box("write_database", "rows", url="sqlite:///out.db", **using)))(rows, folder)

    return flow


def thinned(name, rows):
    """A selective filter behind a source, so that k has work to bring forward and positions have gaps."""
    return {f"{name} in full": rows, name: box("thin", f"{name} in full")}


def on_table(*steps):
    return lambda rows, _: {**thinned("rows", table(2 * rows)), **dict(steps)}


def on_baskets(*steps):
    return lambda rows, _: {**thinned("rows", shopping(2 * rows)), **dict(steps)}


def on_rules(it):
    return on_baskets(("m", box("swim", "rows", **RULES)), ("r", box("rules", "m", confidence=0.3)), ("it", it))


def on_both(*steps):
    return on_table(("some", box("filter", "rows", where="colour IS DISTINCT FROM 'blue'")), *steps)


def two_sources(run_name, **using):
    def flow(rows, _):
        it = box(run_name, {"learn": "a", "classify": "b"}, **using)
        return {**thinned("a", table(2 * rows)), **thinned("b", table(2 * rows, 1)), "it": it}

    return flow


def timed(rows, seed=0):
    """About a row a second, with ties, gaps of minutes, rows out of order and rows without a time."""
    draw = np.random.default_rng(seed)
    seconds = np.cumsum(draw.choice([0, 1, 2, 150], len(rows), p=[0.33, 0.33, 0.335, 0.005]))
    seconds -= 20 * (draw.random(len(rows)) < 0.05)
    times = pa.array(seconds * 10**6, mask=draw.random(len(rows)) < 0.03).cast(pa.timestamp("us"))
    return rows.add_column(0, "time", times)


def unsorted(it):
    """The box takes its rows as they come, late ones too, so that its own state is at work all along."""
    can_sort = (
        isinstance(it, dict) and it.get("run") in CATALOG and SORT_FIELD in describe(CATALOG[it["run"]].params_model)
    )
    return it | {"using": it["using"] | {SORT_FIELD: False}} if can_sort else it


def in_time(*steps, make=table):
    return lambda rows, _: {**thinned("rows", timed(make(2 * rows))), **{name: unsorted(it) for name, it in steps}}


def two_in_time(it):
    def flow(rows, _):
        a, b = table(2 * rows), table(2 * rows, 1)
        return {**thinned("a", timed(a)), **thinned("b", timed(b)), "it": unsorted(it)}

    return flow


def alerting(rows, folder):
    (folder / "alerts.csv").unlink(missing_ok=True)
    return in_time(("it", box("alert", "rows", where="y > 1", by="class", cooldown="9 s", path="alerts.csv")))(
        rows, folder
    )


def remembering(rows, folder):
    shutil.rmtree(folder / "it.history", ignore_errors=True)
    return on_table(("it", box("history", "rows")))(rows, folder)


def with_table(rows, _):
    codes = pa.table({"colour": ["red", "blue", "red", None], "code": [1, 2, 3, 4]})
    it = box("lookup", {"rows": "rows", "table": "codes"})
    return {"codes": codes, **thinned("rows", table(2 * rows)), "it": it}
