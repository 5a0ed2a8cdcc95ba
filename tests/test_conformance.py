"""What every box promises. A new box must add a case in tests/cases."""

import gc
import re
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cases import CASES
from tests.cases.flows import on_table, shopping, table, timed
from tests.harness import Clock, Outcome, baskets, box, drive, plan_of, run
from workbench.catalog import CATALOG
from workbench.core.box import Box, Port, Source
from workbench.core.engine import Engine
from workbench.core.node import Node
from workbench.core.params import Params, describe
from workbench.sharing.tables import save_table

FEEDS = {name for name, it in CATALOG.items() if it.family == "Feeds"}
"""What these give depends on the network, so tests/streams/test_feeds.py checks them against real servers."""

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
    if name in ("read_file", "saved_model"):  # a path has no default
        boxes |= CASES[name](300, tmp_path)
    if name == "linear_regression":
        boxes["rows"] = table(300).select(["x", "colour", "y"])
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
