"""Each box at ten times the rows, and at ten times the columns, items or window. For run.py.

The smaller and the larger run take turns, step by step, so that a spell in which the machine is slow hits both alike.
"""

import gc
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from driving import box, drive, engine_of

from workbench.catalog import CATALOG
from workbench.core.box.box import Ending

HEAD = ("Ten times the", "Box", "Time a row", "State", "The method needs", "Verdict")

_SLACK = 1.5
"""A growth is let pass up to this many times what the method needs."""
_LEAST_BYTES, _MOST_PROCESS_GROWTH = 100_000, 30e6
_BATCH_ROWS = 2000
_APART = ("table", "read_database", "write_database", "read_file")
"""The first has no stream to lengthen, and the next two leave their work to a database. The last parses ahead on other
threads, so it is timed on whole files."""

Boxes = dict[str, dict]


def classes(numbers=4):
    return {"in": box("generate_classes", rows=None, numbers=numbers)}


def blobs(dimensions=4):
    return {"in": box("generate_blobs", rows=None, dimensions=dimensions)}


def baskets(items=1000):
    return {"in": box("generate_baskets", rows=None, items=items, patterns=items // 5)}


def after(before: Boxes, name: str, /, **using) -> Boxes:
    """With the box under test, which reads the last of those `before` it on each port that it needs."""
    ports = [port.name for port in CATALOG[name].inputs if port.required]
    return before | {"it": box(name, dict.fromkeys(ports, list(before)[-1]), **using)}


def then(before: Boxes, name: str, /, **using) -> Boxes:
    return before | {name: box(name, list(before)[-1], **using)}


def written(folder: Path, rows: int, numbers: int = 4) -> Boxes:
    path = str(folder / f"{rows}-{numbers}.csv")
    drive(
        engine_of(
            {"in": box("generate_classes", rows=rows, numbers=numbers), "out": box("write_file", "in", path=path)}
        )
    )
    return {"it": box("read_file", path=path)}


class Trial:
    """`seconds` is the CPU time of the box since `begin`, and `state` the most bytes that it has claimed."""

    def __init__(self, boxes: Boxes) -> None:
        self.engine = engine_of(boxes, batch_rows=_BATCH_ROWS, clock=time.process_time)
        list(self.engine.open())
        self.node = self.engine.nodes["it"]
        self.begin()

    def begin(self) -> None:
        self._first, self._before, self.state = self.engine.rows, self.node.meter.seconds, 0

    @property
    def rows(self) -> int:
        return self.engine.rows - self._first

    @property
    def seconds(self) -> float:
        return self.node.meter.seconds - self._before

    def step(self) -> None:
        """Take in a batch, and do all the work that it leads to."""
        rows = self.engine.rows
        while self.engine.rows == rows or self.engine.scheduler.head() is not None:
            if self.engine.step() is None:
                raise RuntimeError(f"{self.node.box.name} ended early: {self.engine.failures}")
        self.state = max(self.state, self.node.box.state_bytes())

    def advance(self, to: int) -> "Trial":
        while self.engine.rows < to:
            self.step()
        return self


def compared(small: Trial, large: Trial, rows: int) -> tuple[float, float]:
    """How many times the time a row and the state are in the larger, over their next rows."""
    for trial in (small, large):
        trial.begin()
    while (behind := min(small, large, key=lambda trial: trial.rows)).rows < rows:
        behind.step()
    for trial in (small, large):
        trial.engine.close(Ending.STOPPED)
    time_a_row = (large.seconds / large.rows) / (small.seconds / small.rows)
    return time_a_row, max(large.state, _LEAST_BYTES) / max(small.state, _LEAST_BYTES)


class Long(NamedTuple):
    """The box is measured after so many `rows`, and after ten times as many. `boxes` is called for each run."""

    boxes: Callable[[Path], Boxes]
    rows: int = 40_000


def long_cases() -> dict[str, Long]:
    def on(before: Boxes, name: str, rows: int = 40_000, /, **using) -> dict[str, Long]:
        return {name: Long(lambda _: after(before, name, **using), rows)}

    def xml(folder: Path) -> Boxes:
        (folder / "in.xml").write_text("<all>" + '<item n="1">text</item>\n' * 60_000 + "</all>")
        return {"it": box("read_xml", path=str(folder / "in.xml"))}

    def saved(folder: Path) -> Boxes:
        path = str(folder / "saved.model")
        drive(engine_of(after({"in": box("generate_classes", rows=2000)}, "naive_bayes", save=path)))
        return after(classes(), "saved_model", path=path)

    sets = then(baskets(), "swim", support=0.02, window=4000, slide=2000)
    with_time = then(classes(), "sql", query="SELECT *, count(*) OVER (ROWS UNBOUNDED PRECEDING) AS n FROM rows")
    with_time = then(with_time, "compute", column="time", formula="make_timestamp(n::BIGINT * 1000000)")
    codes = {"codes": box("table", columns="class TEXT, code INT", values="('class 1', 1), ('class 2', 2)")}
    lookup = codes | classes() | {"it": box("lookup", {"rows": "in", "table": "codes"})}
    contrast = baskets() | {"it": box("contrast", {"left": "in", "right": "in"}, support=0.04, slide=2000)}
    cases = {
        "read_xml": Long(xml, 10_000),
        "saved_model": Long(saved),
        "lookup": Long(lambda _: lookup),
        "contrast": Long(lambda _: contrast, 20_000),
        "history": Long(lambda folder: after(classes(), "history", path=str(folder / "history"))),
        "write_file": Long(lambda folder: after(classes(), "write_file", path=str(folder / "out.csv")), 20_000),
    }
    for name in (name for name in CATALOG if name.startswith("generate_")):
        cases[name] = Long(lambda _, name=name: {"it": box(name, rows=None)})
    for name in (
        "select",
        "split",
        "union",
        "discretize",
        "standardize",
        "verticalize",
        "naive_bayes",
        "profile",
        "chart",
    ):
        cases |= on(classes(), name)
    for name in ("stream_kmeans", "window_kmeans", "clustream", "birch", "leader", "k_median", "k_median_leaf"):
        cases |= on(blobs(), name, 20_000)
    for name in ("histogram", "cusum", "two_windows", "adwin"):
        cases |= on(blobs(), name, column="x1")
    for name in ("incidents", "changes", "forecast"):
        cases |= on(with_time, name, 10_000, by=[], **{"columns" if name == "incidents" else "column": "x1"})
    for name in ("swim", "itemsets", "lossy_counting"):
        cases |= on(baskets(), name, 20_000, support=0.04, slide=2000)
    for each in (
        on(classes(), "filter", where="x1 > 0"),
        on(classes(), "compute", formula="x1 * x2"),
        on(classes(), "sample", fraction=0.5),
        on(classes(), "baskets", columns=["class"], values="categories"),
        on(classes(), "sql", 10_000, query="SELECT avg(x1) OVER (PARTITION BY class ROWS 100 PRECEDING) FROM rows"),
        on(classes(), "aggregate", by="class"),
        on(classes(), "join", key="x1"),
        on(with_time, "reorder", 10_000, time="time", lateness="1 min"),
        on(classes(), "match", pattern="A B+", define="B AS x1 > PREV(x1)"),
        on(classes(), "decision_tree", 6000, window=2000),
        on(classes(), "hoeffding_tree"),
        on(classes(), "adaptive_forest", 8000),
        on(classes(), "knn", 10_000),
        on(classes(), "bagging", 20_000),
        on(classes(), "boosted_trees", 6000, window=2000, trees=10),
        on(classes(), "linear_regression", 12_000, target="x1"),
        on(classes(), "scikit_learn", 10_000, estimator="GaussianNB"),
        on(classes(), "river", 4000, estimator="PriorClassifier", standardize=False),
        on(sets, "rules", 20_000),
        on(then(sets, "rules"), "prune_rules", 20_000),
        on(then(sets, "rules"), "new_rules", 20_000),
        on(blobs(), "dbscan", 4000, window=1000),
        on(blobs(), "count_ones", where="x1 > 0.5"),
        on(blobs(), "anomaly", 10_000),
        on(then(classes(), "naive_bayes"), "evaluate"),
        on(classes(), "alert", where="x1 > 1000"),
    ):
        cases |= each
    return cases


class Wide(NamedTuple):
    """`boxes` takes a size. At ten times that, the method needs so many times the `time` a row and the `state`."""

    what: str
    boxes: Callable[[int], Boxes]
    size: int
    time: int
    state: int
    rows: int = 20_000


def wide_cases() -> Iterator[Wide]:
    def columns(source, name, time=10, state=10, rows=10_000, **using):
        return Wide("Columns", lambda size: after(source(size), name, **using), 5, time, state, rows)

    def window(before, name, size, time, state=10, rows=20_000, **using):
        return Wide("Window", lambda size: after(before, name, window=size, **using), size, time, state, rows)

    yield from (columns(classes, name) for name in ("standardize", "naive_bayes", "bagging", "hoeffding_tree"))
    yield from (columns(classes, name, rows=4000) for name in ("adaptive_forest", "decision_tree", "knn"))
    yield columns(classes, "linear_regression", 1000, 100, 4000, target="x1")
    for name in ("stream_kmeans", "window_kmeans", "clustream", "birch", "k_median"):
        yield columns(blobs, name, clusters=5, fit="stream")
    for name in ("swim", "itemsets", "lossy_counting"):
        yield Wide("Items", lambda size, name=name: after(baskets(size), name, support=0.02), 1000, 10, 10)
    yield window(classes(), "naive_bayes", 5000, 1)
    yield window(classes(), "linear_regression", 5000, 1, rows=10_000, target="x1")
    yield window(classes(), "knn", 500, 10, rows=6000)
    yield window(classes(), "decision_tree", 1000, 13, rows=6000)
    yield window(then(classes(), "naive_bayes"), "evaluate", 5000, 1, slide=500)
    yield window(classes(), "aggregate", 5000, 10, by="class", slide=500)
    yield window(classes(), "join", 5000, 1, key="x1")
    yield window(baskets(), "swim", 5000, 1, support=0.02)
    yield window(blobs(), "window_kmeans", 1000, 10, slide=1000, clusters=5)
    yield window(blobs(), "dbscan", 500, 100, rows=4000, slide=1000)
    yield window(blobs(), "histogram", 5000, 1, column="x1")
    yield window(blobs(), "count_ones", 5000, 1, 2, where="x1 > 0.5")
    yield window(blobs(), "anomaly", 1000, 10, rows=10_000)


def _rows(rows: int, scale: float) -> int:
    return max(_BATCH_ROWS, int(rows * scale))


def _line(what: str, name: str, found: tuple[float, float | None], needs: tuple[int, int], more: str = "") -> list[str]:
    over = [it for it, one, most in zip(("Time", "State"), found, needs, strict=True) if (one or 0) > _SLACK * most]
    verdict = ". ".join([*(f"{it} grows faster" for it in over), *filter(None, [more])])
    return [
        what,
        f"`{name}`",
        *("" if it is None else f"{it:.1f}×" for it in found),
        "{}×; {}×".format(*needs),
        verdict or "Holds",
    ]


def _resident() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


def longer(scale: float) -> Iterator[list[str]]:
    """The feeds need servers, and are left out."""
    cases = long_cases()
    for name in (name for name, it in CATALOG.items() if it.family != "Feeds" and name not in _APART):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            rows = _rows(cases[name].rows, scale)
            small, large = (Trial(cases[name].boxes(Path(folder))).advance(rows) for folder in (one, other))
            gc.freeze()
            before = _resident()
            large.advance(10 * rows)
            growth = _resident() - before
            more = f"The process grows by {growth / 1e6:.0f} MB" * (growth > _MOST_PROCESS_GROWTH)
            yield _line("Rows", name, compared(small, large, rows), (1, 1), more)


def wider(scale: float) -> Iterator[list[str]]:
    for what, boxes, size, *needs, rows in wide_cases():
        full = 10 * size if what == "Window" else _rows(rows // 2, scale)
        small, large = (Trial(boxes(each)).advance(full) for each in (size, 10 * size))
        yield _line(what, small.node.box.name, compared(small, large, _rows(rows, scale)), tuple(needs))


def files(scale: float) -> Iterator[list[str]]:
    """The quickest of three readings of each. reading.py measures the memory."""

    def seconds(boxes: Boxes) -> float:
        engine, began = engine_of(boxes), time.process_time()
        drive(engine)
        return (time.process_time() - began) / engine.rows

    with tempfile.TemporaryDirectory() as folder:
        rows = _rows(100_000, scale)
        flows = [written(Path(folder), *size) for size in ((rows, 5), (10 * rows, 5), (rows, 50))]
        small, long, wide = map(min, *(map(seconds, flows) for _ in range(3)))
    for what, found, needs in (("Rows", long, 1), ("Columns", wide, 10)):
        yield _line(what, "read_file", (found / small, None), (needs, needs))


def measure(scale: float) -> Iterator[list[str]]:
    for part in (longer, wider, files):
        yield from part(scale)


def summary(lines: list[list[str]]) -> list[list[str]]:
    """One line for all that hold in each kind of growth, with their ranges, and one for each that does not."""
    short = []
    for what in dict.fromkeys(line[0] for line in lines):
        own = [line for line in lines if line[0] == what]
        for needs in dict.fromkeys(line[4] for line in own):
            if held := [line for line in own if line[4:] == [needs, "Holds"]]:
                names = ", ".join(line[1] for line in held) if what != "Rows" else f"{len(held)} boxes"
                most = [max(float(line[at][:-1] or 0) for line in held) for at in (2, 3)]
                short.append([what, names, *(f"{'Up to ' * (len(held) > 1)}{it}×" for it in most), needs, "Holds"])
        short += [line for line in own if line[5] != "Holds"]
    return short
