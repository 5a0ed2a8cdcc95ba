"""What every box promises. A new box must add a case in tests/cases."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cases import CASES, keyed
from tests.cases.flows import on_table, shopping, table, timed
from tests.harness import Outcome, baskets, box, drive, plan_of, run, sized
from workbench.catalog import CATALOG
from workbench.conformance import checks
from workbench.core.base.errors import FlowError
from workbench.core.box.box import Box, Port
from workbench.core.box.by import ByParams
from workbench.core.box.params import Params, describe
from workbench.core.box.roles import ReadsColumns
from workbench.core.box.source import Source
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.rows.batch import numbered
from workbench.sharing.tables import save_table
from workbench.streams.files import read_file

FEEDS = {name for name, it in CATALOG.items() if it.family == "Feeds"}
"""What these give depends on the network, so tests/streams/test_feed_conformance.py checks them on real connections."""

QUICK = {next((name for name in sorted(CASES) if name.startswith(run)), None) for run in CATALOG}
"""The quick tests have one case for each box."""

every_case = pytest.mark.parametrize(
    "case", [pytest.param(it, id=name, marks=() if name in QUICK else pytest.mark.slow) for name, it in CASES.items()]
)


def written(path):
    """Alerts say when they were sent, and a history begins a new file at each run."""
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            return sorted(map(repr, database.execute("SELECT * FROM it")))
    if path.is_dir():
        rows = [row for each in path.glob("archive/*") for row in pq.read_table(each).to_pylist()]
        return repr(sorted(rows, key=lambda row: row["row"])).strip("[]")
    return re.sub(rb"(?m)^20\d\d-.*?,", b"", path.read_bytes())


class WaitingPool(ThreadPoolExecutor):
    """Each job is done by the time it has been submitted, so that what is read ahead does not depend on timing."""

    def submit(self, job):
        wait([future := super().submit(job)])
        return future


def subject(case, folder, extra=None):
    return checks.Subject(
        lambda rows, pace: plan_of(case(rows, folder), folder=folder, extra=extra, pace=pace),
        "it",
        written,
        single_rows=sized(40, None),
    )


def check_same_for_every_k_and_batch_size(case, folder, extra=None):
    assert checks.same_for_every_k_and_batch_size(subject(case, folder, extra)), "k changed nothing, so was not tested"


def check_input_is_left_alone(case, folder, extra=None):
    checks.input_is_left_alone(subject(case, folder, extra))


def check_memory_levels_off(case, folder, extra=None):
    checks.memory_levels_off(subject(case, folder, extra))


def check_empty_input_gives_empty_output(case, folder, extra=None):
    checks.empty_input_gives_empty_output(subject(case, folder, extra))


def check_looking_changes_nothing(case, folder, extra=None):
    checks.looking_changes_nothing(replace(subject(case, folder, extra), rows=sized(200, 333)))


def check_unread_columns_change_nothing(case, folder, extra=None):
    checks.unread_columns_change_nothing(replace(subject(case, folder, extra), rows=sized(200, 333)))


def check_resuming_changes_nothing(case, folder, extra=None):
    once = case(333, folder)  # a case clears its folder
    checks.resuming_changes_nothing(subject(lambda rows, folder: once, folder, extra))


def check_by_equals_separate_runs(case, folder, extra=None):
    is_late = case is CASES["evaluate clusters"]  # it has a key's first rows at the row that ended their warm-up
    bounds = ["window_start", "window_end"] if is_late else []
    checks.by_equals_separate_runs(subject(keyed.keyed(case), folder, extra), but_for=bounds)


def test_every_box_has_a_case(tmp_path):
    assert {case(10, tmp_path)["it"]["run"] for case in CASES.values()} == set(CATALOG) - FEEDS


NOT_BY_KEY = ("naive_bayes vertical", "evaluate itemsets")
"""These are refused."""


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("naive_bayes", "leader", "swim")))
        for name in CATALOG
        if keyed.goes_by_key(name) or name.endswith("rules")
    ],
)
def test_by_equals_separate_runs(name, tmp_path):
    cases = (it for title, it in keyed.PLAIN.items() if title not in NOT_BY_KEY and title != "saved_model")
    own = [it for it in cases if it(0, tmp_path)["it"]["run"] == name]
    assert own
    for case in own[: sized(1, None)]:
        check_by_equals_separate_runs(case, tmp_path)


@every_case
def test_output_is_the_same_for_every_k_and_batch_size(case, tmp_path):
    check_same_for_every_k_and_batch_size(case, tmp_path)


@every_case
@pytest.mark.slow
def test_input_is_left_alone(case, tmp_path):
    check_input_is_left_alone(case, tmp_path)


@pytest.mark.slow
@every_case
def test_memory_levels_off(case, tmp_path, monkeypatch):
    monkeypatch.setattr(read_file, "ThreadPoolExecutor", WaitingPool)
    monkeypatch.setattr("workbench.streams.combine.aggregate._ROWS_SHOWN", 100)  # or it would level off only later
    if case is CASES["dbscan, by key"]:  # likewise, since a rare key is slow to fill what it shows
        monkeypatch.setattr("workbench.models.cluster.clusterer.SHOWN", 200)
        monkeypatch.setattr("workbench.models.cluster.clusterer._EVENTS_SHOWN", 20)
    holding = ["bagging learning first", *(name for name in CASES if "the whole" in name)]
    if case in map(CASES.get, holding):  # likewise, since these hold their rows
        monkeypatch.setattr("workbench.core.history.held_rows.BUDGET", 20_000)
    check_memory_levels_off(case, tmp_path)


@every_case
def test_empty_input_gives_empty_output(case, tmp_path):
    check_empty_input_gives_empty_output(case, tmp_path)


@every_case
@pytest.mark.slow
def test_looking_at_a_box_changes_nothing(case, tmp_path):
    check_looking_changes_nothing(case, tmp_path)


@every_case
@pytest.mark.slow
def test_a_box_does_not_miss_the_columns_that_it_says_it_does_not_read(case, tmp_path):
    check_unread_columns_change_nothing(case, tmp_path)


@every_case
def test_a_box_resumes_as_if_nothing_had_happened(case, tmp_path):
    if case(10, tmp_path)["it"]["run"] == "river":
        with pytest.raises(FlowError, match="it: cannot be saved in a checkpoint, since a River model"):
            check_resuming_changes_nothing(case, tmp_path)
    else:
        check_resuming_changes_nothing(case, tmp_path)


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

    def checked(node, port, message, stamp):
        if message.payload is not None:
            for positions in (message.payload.batch.position, message.payload.batch.windows[:, 1]):
                assert (np.diff(positions, prepend=frontiers.get((node, port), 0)) >= 0).all()
        frontiers[node, port] = max(message.frontier, frontiers.get((node, port), 0))
        enqueue(node, port, message, stamp)

    monkeypatch.setattr(Node, "enqueue", checked)
    run(boxes, folder=tmp_path, batch_rows=sized(41, 9))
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
    if name in ("cusum", "two_windows", "adwin", "incidents", "changes"):
        boxes = {"rows": pa.table({"x": [0.0] * 2000 + [1.0] * 2000}), "it": boxes["it"]}
    if name in ("read_file", "read_xml", "saved_model", "read_database", "write_database"):  # a path has no default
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


class Inventor(Hoarder):
    def finish(self):
        return {"rows": numbered(table(1).to_batches()[0], 0)}


class Shy(Faulty):
    def process(self, arrived):
        return {} if self.kept else arrived

    def summary(self):
        self.kept.append("seen")
        return ""


class Forgetful(Faulty):
    def process(self, arrived):
        batch, self.kept = arrived["rows"], [*self.kept, *arrived["rows"].position]
        return {"rows": batch.keep(np.arange(len(self.kept))[-len(batch) :] % 7 == 0)}


class OneCountForAllKeys(Faulty):
    params_model = ByParams

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"] = replace(site.inputs["rows"], keys=tuple(params.by))

    process = Forgetful.process


def test_the_check_of_by_catches_a_box_whose_keys_share_a_model(tmp_path):
    case = on_table(("it", box("faulty", "rows", by=["unit"])))
    with pytest.raises(AssertionError, match="when that is alone"):
        check_by_equals_separate_runs(case, tmp_path, {"faulty": OneCountForAllKeys})


class Peeper(ReadsColumns, Faulty):
    columns_read, passing_outputs = {"rows": ()}, ("rows",)

    def process(self, arrived):
        return {"rows": arrived["rows"].keep(np.asarray(arrived["rows"].rows["x"].is_valid()))}


@pytest.mark.parametrize(
    ("check", "faulty"),
    [
        (check_same_for_every_k_and_batch_size, FirstOfEachBatch),
        (check_input_is_left_alone, Scribbler),
        (check_memory_levels_off, Hoarder),
        (check_empty_input_gives_empty_output, Inventor),
        (check_looking_changes_nothing, Shy),
        (check_resuming_changes_nothing, Forgetful),
        (check_unread_columns_change_nothing, Peeper),
    ],
)
def test_each_check_catches_a_box_that_breaks_its_promise(check, faulty, tmp_path):
    with pytest.raises(AssertionError):
        check(on_table(("it", box("faulty", "rows"))), tmp_path, {"faulty": faulty})
