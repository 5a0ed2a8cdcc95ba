"""What every box promises. A new box must add a case to CASES."""

import gc
import re
import shutil
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import Clock, Outcome, baskets, box, drive, plan_of, run
from workbench.catalog import CATALOG
from workbench.core.box import Box, Port, Source
from workbench.core.engine import Engine
from workbench.core.node import Node
from workbench.core.params import Params, describe
from workbench.sharing.tables import save_table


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


def shopping(rows):
    draw = np.random.default_rng(1)
    return baskets(draw.zipf(1.5, draw.integers(0, 6)) % 15 for _ in range(rows))


def from_file(rows, folder):
    lines = ("x,oops,extra" if row % 97 == 50 else f"{row / 8},v{row % 7}" for row in range(rows))
    (folder / "in.csv").write_text("\n".join(["number,text", *lines]))
    return {"it": box("read_file", path="in.csv")}


def thinned(name, rows):
    """A selective filter behind a source, so that k has work to bring forward and positions have gaps."""
    where = "len(items) IN (0, 4)" if "items" in rows.column_names else "(y * 1000)::INT % 3 = 0"
    return {f"{name} in full": rows, name: box("filter", f"{name} in full", where=where)}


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


def in_time(*steps, make=table):
    return lambda rows, _: {**thinned("rows", timed(make(2 * rows))), **dict(steps)}


def two_in_time(it):
    def flow(rows, _):
        a, b = table(2 * rows), table(2 * rows, 1)
        return {**thinned("a", timed(a)), **thinned("b", timed(b)), "it": it}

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


FEEDS = {name for name, it in CATALOG.items() if it.family == "Feeds"}
"""What these give depends on the network, so tests/streams/test_feeds.py checks them against real servers."""

BOTH = {"learn": "some", "classify": "rows"}
SWIM = {"support": 0.1, "window": 90, "slide": 40}
CONSTRAINTS = {"top": 9, "ignore_items": ["2"], "accept": ["5 + 9"], "reject": ["1 + 3"]}
RULES = {"support": 0.03, "window": 900, "slide": 100}
MINUTES = {"window": "2 min", "slide": "40 s"}
MEASURES = ["count", "sum", "deviation", "max", "p90"]
CASES = {
    "read_file": from_file,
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
    "naive_bayes": on_table(("it", box("naive_bayes", "rows", window=11))),
    "naive_bayes with its model": on_both(
        ("it", box("naive_bayes", BOTH, window=70, slide=45)), ("m", box("sink", "it.model"))
    ),
    "naive_bayes vertical": on_table(("v", box("verticalize", "rows")), ("it", box("naive_bayes", "v", window=None))),
    "naive_bayes learning first": two_sources("naive_bayes", window=100, slide=64),
    "naive_bayes by row": two_sources("naive_bayes", window=100, order="row"),
    "bagging": on_table(("it", box("bagging", "rows", members=3, block=60))),
    "bagging with classify": on_both(("it", box("bagging", BOTH, members=3, block=60))),
    "bagging learning first": two_sources("bagging", members=3, block=130),
    "swim": on_baskets(("it", box("swim", "rows", **SWIM))),
    "swim closed and hopping": on_baskets(
        ("it", box("swim", "rows", support=0.1, window=30, slide=70, report="closed"))
    ),
    "swim with constraints": on_baskets(("it", box("swim", "rows", **SWIM, **CONSTRAINTS))),
    "itemsets": on_baskets(("it", box("itemsets", "rows", support=0.1, slide=70, **CONSTRAINTS))),
    "lossy_counting": on_baskets(("it", box("lossy_counting", "rows", support=0.15, error=0.1, slide=70))),
    "contrast": on_baskets(
        ("some", box("filter", "rows", where="list_contains(items, '3')")),
        ("it", box("contrast", {"left": "rows", "right": "some"}, **SWIM)),
    ),
    "rules": on_baskets(("m", box("swim", "rows", **RULES)), ("it", box("rules", "m", confidence=0.3))),
    "prune_rules": on_rules(box("prune_rules", "r", significance=0.5)),
    "new_rules": on_rules(box("new_rules", "r", significance=0.9, patience=2)),
    "stream_kmeans": on_table(
        ("it", box("stream_kmeans", "rows", clusters=3, slide=47)), ("c", box("sink", "it.clusters"))
    ),
    "evaluate predictions": on_table(
        ("m", box("naive_bayes", "rows", window=50)), ("it", box("evaluate", "m", window=50, slide=15))
    ),
    "evaluate several": in_time(
        ("two", box("filter", "rows", where="class IS DISTINCT FROM 'c'")),
        ("m", box("naive_bayes", "rows", window=50)),
        ("n", box("naive_bayes", "two", window=20)),
        ("it", box("evaluate", ["m", "n"], window=50, slide="4 min")),
        ("c", box("sink", "it.classes")),
    ),
    "evaluate itemsets": on_baskets(("m", box("swim", "rows", **SWIM)), ("it", box("evaluate", "m", slide=160))),
    "evaluate clusters": on_table(
        ("m", box("stream_kmeans", "rows", clusters=3)), ("it", box("evaluate", "m", window=80))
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
    "alert": alerting,
    "reorder": in_time(("it", box("reorder", "rows", lateness="4 min"))),
    "naive_bayes in time": in_time(
        ("some", box("filter", "rows", where="colour IS DISTINCT FROM 'blue'")),
        ("it", box("naive_bayes", BOTH, **MINUTES)),
        ("m", box("sink", "it.model")),
    ),
    "swim in time": in_time(("it", box("swim", "rows", support=0.2, window="10 min", slide="4 min")), make=shopping),
    "stream_kmeans in time": in_time(
        ("it", box("stream_kmeans", "rows", clusters=3, slide="10 s")),
        ("c", box("sink", "it.clusters")),
        ("r", box("sink", "it")),
    ),
    "evaluate in time": in_time(
        ("m", box("naive_bayes", "rows", window="1 min")), ("it", box("evaluate", "m", **MINUTES))
    ),
    "history": remembering,
    "discretize": on_table(("it", box("discretize", "rows", warm_up=50))),
    "standardize": on_table(("it", box("standardize", "rows", warm_up=50))),
    "baskets by key": on_table(("it", box("baskets", "rows", key="y", item="class", within=20))),
    "baskets whose keys recur": on_table(("it", box("baskets", "rows", key="colour", item="class", within=200))),
    "baskets of rows": on_table(("it", box("baskets", "rows", columns=["colour", "class"], values="categories"))),
    "write_file arff": on_table(("it", box("write_file", "rows", path="out.arff"))),
    "write_file csv": on_table(("it", box("write_file", "rows", path="out.csv"))),
    "write_file jsonl": on_baskets(("it", box("write_file", "rows", path="out.jsonl"))),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def written(path):
    """Alerts say when they were sent."""
    if path.is_dir():
        return repr([pq.read_table(each).to_pylist() for each in path.glob("archive/*")]).strip("[]")
    return re.sub(rb"(?m)^20\d\d-.*?,", b"", path.read_bytes())


def everything_from(outcome):
    it = outcome.box("it")
    streams = [stream.name for stream in it.streams.values()]
    positions = [[p for batch in outcome.batches[name] for p in batch.position.tolist()] for name in streams]
    rows = [outcome[name].to_pylist() for name in streams]
    return rows, positions, [outcome.windows(name) for name in streams], list(map(written, it.writes))


def check_same_for_every_k_and_batch_size(case, folder, extra=None):
    expected = everything_from(run(case(333, folder), folder=folder, extra=extra))
    assert any(expected[0]) or any(expected[3])
    for k, batch_rows in ((0, 1), (1000, 7), (3, 50), (0, 200)):
        backlog = {"pace": {"rate": 1e6}, "clock": Clock(tick=1e-4)}
        outcome = run(case(333, folder), folder=folder, extra=extra, k=k, batch_rows=batch_rows, **backlog)
        assert everything_from(outcome) == expected, f"k = {k}, batches of {batch_rows}"
        if k == 1000 and not isinstance(outcome.box("it"), Source):
            backlog["clock"] = Clock(tick=1e-4)
            fifo = run(case(333, folder), folder=folder, extra=extra, batch_rows=batch_rows, **backlog)
            assert outcome.engine.response.mean != fifo.engine.response.mean, "k changed nothing, so it was not tested"


def check_input_is_left_alone(case, folder, extra=None):
    def fingerprint(batch):
        return batch.rows.serialize().to_pybytes(), batch.position.tobytes(), batch.windows.tobytes()

    engine, seen = Engine(plan_of(case(333, folder), folder=folder, extra=extra), batch_rows=50), []
    engine.listeners.append(lambda node, port, batch: seen.append((batch, fingerprint(batch))))
    drive(engine)
    assert seen and all(fingerprint(batch) == before for batch, before in seen)


def check_memory_levels_off(case, folder, extra=None):
    """Measures what Python, numpy and Arrow really hold, as well as what the box says that it does."""
    engine = Engine(plan_of(case(48_000, folder), folder=folder, extra=extra), batch_rows=2000)
    first = next(node for name, node in engine.nodes.items() if name != "codes")
    held, claimed = {}, {}

    def measure():
        rows = first.meter.rows_in
        claimed[rows > 24_000] = max(claimed.get(rows > 24_000, 0), engine.nodes["it"].box.state_bytes())
        if rows in (16_000, 46_000) and rows not in held:
            gc.collect()
            # Each call of a kernel on a named tuple leaves new strings in this cache, until its 4,096 places are full.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            held[rows] = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()
        elif rows >= 4000 and not tracemalloc.is_tracing():
            tracemalloc.start()

    try:
        drive(engine, after_step=measure)
    finally:
        tracemalloc.stop()
    assert held[46_000] - held[16_000] < 50_000, "it grows by over 5 bytes for each row that reaches it"
    assert claimed[True] <= 1.25 * claimed[False]


def test_every_box_has_a_case(tmp_path):
    assert {case(10, tmp_path)["it"]["run"] for case in CASES.values()} == set(CATALOG) - FEEDS


@every_case
def test_output_is_the_same_for_every_k_and_batch_size(case, tmp_path):
    check_same_for_every_k_and_batch_size(case, tmp_path)


@every_case
def test_input_is_left_alone(case, tmp_path):
    check_input_is_left_alone(case, tmp_path)


@every_case
def test_memory_levels_off(case, tmp_path):
    check_memory_levels_off(case, tmp_path)


@every_case
def test_empty_input_gives_empty_output(case, tmp_path):
    outcome = run(case(0, tmp_path), folder=tmp_path)
    assert not any(everything_from(outcome)[0])
    assert isinstance(outcome.box("it").summary(), str) and isinstance(outcome.box("it").views(), list)


@every_case
def test_looking_at_a_box_changes_nothing(case, tmp_path):
    expected = everything_from(run(case(333, tmp_path), folder=tmp_path, batch_rows=20))
    watched = Outcome(Engine(plan_of(case(333, tmp_path), folder=tmp_path), batch_rows=20))
    it = watched.box("it")
    drive(watched.engine, after_step=lambda: (it.views(), it.summary(), it.state_bytes()))
    assert everything_from(watched) == expected


@every_case
def test_a_view_stays_as_it_was_given_and_is_exported_in_full(case, tmp_path):
    watched, seen = Outcome(Engine(plan_of(case(333, tmp_path), folder=tmp_path), batch_rows=100)), []
    drive(watched.engine, after_step=lambda: seen.extend((v, v.table().to_pylist()) for v in watched.box("it").views()))
    assert all(repr(view.table().to_pylist()) == repr(rows) for view, rows in seen)
    titles = [view.title.lower() for view in watched.box("it").views()] + list(watched.box("it").streams)
    assert len(set(titles)) == len(titles), "the window tells them apart by title"
    for view in watched.box("it").views():
        save_table(view.table(), tmp_path / "view.jsonl")
        assert len((tmp_path / "view.jsonl").read_text().splitlines()) == len(view.table())


@every_case
def test_rows_never_come_below_a_frontier_already_given(case, tmp_path, monkeypatch):
    boxes, enqueue, frontiers = case(333, tmp_path), Node.enqueue, {}
    boxes |= {f"reads {port.name}": box("sink", f"it.{port.name}") for port in CATALOG[boxes["it"]["run"]].outputs}

    def checked(node, port, parcel, stamp):
        if parcel.cargo is not None:
            for positions in (parcel.cargo.batch.position, parcel.cargo.batch.windows[:, 1]):
                assert (np.diff(positions, prepend=frontiers.get((node, port), 0)) >= 0).all()
        frontiers[node, port] = max(parcel.frontier, frontiers.get((node, port), 0))
        enqueue(node, port, parcel, stamp)

    monkeypatch.setattr(Node, "enqueue", checked)
    run(boxes, folder=tmp_path, batch_rows=9)
    assert set(frontiers.values()) == {2**63 - 1}


@pytest.mark.parametrize("name", [name for name in CATALOG if name not in FEEDS])
def test_a_box_runs_on_its_defaults_once_wired(name, tmp_path):
    it = CATALOG[name]
    feeds = dict.fromkeys(("swim", "itemsets", "lossy_counting"), "shopping")
    feeds |= {"evaluate": "model", "reorder": "timed", "contrast": {"left": "shopping", "right": "teas"}}
    feeds |= {"rules": "itemsets", "prune_rules": "found", "new_rules": "found"}
    feeds |= {"join": {"left": "rows", "right": "rows"}, "lookup": {"rows": "rows", "table": "rows"}}
    boxes = {
        "rows": table(300),
        "timed": timed(table(300)),
        "shopping": shopping(300),
        "teas": baskets([["tea"]] * 300),
        "model": box("naive_bayes", "rows"),
    }
    if name.endswith("rules"):
        boxes |= {"itemsets": box("swim", "shopping"), "found": box("rules", "itemsets")}
    boxes["it"] = box(name, None if issubclass(it, Source) else feeds.get(name, "rows"))
    boxes |= from_file(300, tmp_path) if name == "read_file" else {}
    meter = run(boxes, folder=tmp_path).engine.nodes["it"].meter
    assert meter.rows_out if it.outputs else meter.rows_in
    assert it.help().endswith(".") and all(parameter.help for parameter in describe(it.params_model).values())


class Faulty(Box):
    params_model = Params
    inputs = outputs = (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"] = site.inputs["rows"]
        self.kept = []


class FirstOfEachBatch(Faulty):
    def process(self, arrived):
        return {"rows": arrived["rows"].keep(np.arange(len(arrived["rows"])) == 0)}


class Scribbler(Faulty):
    def process(self, arrived):
        arrived["rows"].position[:] += 1
        return {"rows": replace(arrived["rows"])}


class Hoarder(Faulty):
    def process(self, arrived):
        self.kept.append(arrived["rows"].position.copy())
        return {}


@pytest.mark.parametrize(
    ("check", "faulty"),
    [
        (check_same_for_every_k_and_batch_size, FirstOfEachBatch),
        (check_input_is_left_alone, Scribbler),
        (check_memory_levels_off, Hoarder),
    ],
)
def test_each_check_catches_a_box_that_breaks_its_promise(check, faulty, tmp_path):
    with pytest.raises(AssertionError):
        check(on_table(("it", box("faulty", "rows"))), tmp_path, {"faulty": faulty})
