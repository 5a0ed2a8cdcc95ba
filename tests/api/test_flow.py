import itertools
import json
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import workbench
from workbench import Flow, FlowError, RunError
from workbench.api.feeding import ROWS_AHEAD

TABLE = pa.table({"x": [1.5, None, 3.0, 4.0, 5.0], "kind": ["a", "b", None, "a", "b"]})


def through(data, **options):
    return Flow().feed("in", data, **options).run(batch_rows=2)["in"]


@pytest.mark.parametrize(
    "form",
    [
        lambda: TABLE,
        TABLE.to_pydict,
        TABLE.to_pylist,
        TABLE.to_reader,
        lambda: iter(TABLE.to_pylist()),
        lambda: iter([TABLE[:2], TABLE[:0], TABLE[2:3].to_batches()[0], *TABLE[3:].to_pylist()]),
        lambda: duckdb.connect().from_arrow(TABLE),
    ],
)
def test_every_form_of_data_gives_the_same_rows(form):
    assert through(form()) == TABLE


def test_a_pandas_frame_has_plain_types_and_a_named_index_first():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": np.array([1, 2, 3], np.int8), "x": [0.5, np.nan, 1], "c": list("aba")})
    frame = frame.astype({"c": "category"}).iloc[[2, 0, 1]]
    expected = {"n": [3, 1, 2], "x": [1, 0.5, None], "c": ["a", "a", "b"]}
    assert through(frame) == pa.table(expected)
    assert through(frame.set_index("x")).column_names == ["x", "n", "c"]
    days = pandas.date_range("2024-01-01", periods=len(frame))
    assert through(frame.set_axis(days))["index"].to_pylist() == list(days)


def test_types_come_from_the_first_values_and_nothing_is_rounded():
    rows = [{"x": 1, "id": 2**60 + 1, "note": None}, {"x": 2, "id": 1, "note": "late"}, {"x": 2.5}]
    assert through(iter(rows)).to_pydict() == {
        "x": [1, 2, 2.5],
        "id": [2**60 + 1, 1, None],
        "note": [None, "late", None],
    }


def test_a_schema_chooses_columns_and_types():
    table = through(iter([{"n": 1, "other": 2}]), schema=pa.schema({"n": pa.int32(), "x": pa.float64()}))
    assert table == pa.table({"n": [1], "x": pa.array([None], pa.float64())})


def test_a_dictionary_that_is_filled_again_is_not_shared():
    def rows(row):
        for row["x"] in range(5):
            yield row

    assert through(rows({}))["x"].to_pylist() == [0, 1, 2, 3, 4]


def test_no_rows_give_empty_tables():
    assert through(TABLE[:0]) == TABLE[:0]
    assert Flow().feed("in", iter([])).add("some", "select", on="in").run()["some"].num_rows == 0


def failing():
    yield {"x": 1}
    raise OSError("the line is down")


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ("data.csv", FlowError, "in: it takes a data frame.*not str"),
        ([1, 2], FlowError, "each item must be a dictionary or a data frame, not int"),
        ([{"x": 1}, {"x": "a"}], FlowError, 'column "x" holds values that do not fit one type'),
        (pa.table([[1], [2]], names=["x", "x"]), FlowError, 'more than one column called "x"'),
        (iter([{"x": 1}, {"x": 1}, {"x": "a"}]), RunError, 'in: column "x" in row.* holds'),
        (iter([{"x": 1}, {"y": 1}]), RunError, 'column "y" .* was not in the first rows'),
        (iter([pa.table({"n": [1]}), pa.table({"n": [1.5]})]), RunError, 'column "n" in row 2 .* do not fit'),
        (failing(), RunError, "in: reading its data raised OSError: the line is down"),
    ],
)
def test_bad_data_is_named(data, error, words):
    with pytest.raises(error, match=words):
        through(data)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda flow: flow.add("IN", "select"), "differ by more than case"),
        (lambda flow: flow.add("a", "selct", on="in").run(), 'did you mean "select"'),
        (lambda flow: flow.add("a", "select", on=3), 'a: "on" must be a stream'),
        (lambda flow: flow.add("a", "select", columns={1}), "a: a flow cannot hold set"),
        (lambda flow: flow.add("a", dict), "is not a subclass of workbench.Transform"),
        (lambda flow: flow.set("inn", rate=1), 'did you mean "in"'),
        (lambda flow: flow.run("inn"), '^no box named "inn"; did you mean "in"'),
        (lambda flow: flow.run(["in"]), "a stream is named by text"),
        (lambda flow: flow.run(k=-1), "k must be"),
        (lambda flow: flow.run(batch_rows=0), "batch_rows must be"),
        (lambda flow: flow.feed("in", TABLE, time="x").run(), 'column "x" is number, and time needs dates'),
        (lambda flow: flow.feed("in", TABLE, live=True).run(), "in never ends"),
        (lambda flow: flow.save("never.json"), "in: is fed from Python"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises(FlowError, match=words):
        mistake(Flow().feed("in", TABLE))


def test_an_iterator_outlasts_a_refused_run_and_serves_one_that_is_not():
    flow = Flow().feed("in", iter(TABLE.to_pylist())).add("some", "select", on="in", columns="y")
    with pytest.raises(FlowError, match='no column "y"'):
        flow.run()
    assert flow.set("some", columns="x").run()["some"] == TABLE.select(["x"])
    with pytest.raises(FlowError, match="read by an earlier run"):
        flow.run()


def test_a_loaded_flow_takes_data_in_place_of_its_source_and_keeps_its_time_column():
    boxes = {"in": {"run": "read_file", "using": {"path": "none.csv", "time": "b"}}}
    boxes["daily"] = {"run": "aggregate", "on": "in", "using": {"window": "1 day", "measures": ["count"]}}
    days = [datetime(2024, 1, day) for day in (1, 1, 2)]
    flow = Flow({"mmdl": 1, "boxes": boxes}).feed("in", {"a": days[::-1], "b": days})
    results = flow.run()
    assert results["daily"]["count"].to_pylist() == [2, 1] and flow.run()["daily"] == results["daily"]
    assert list(results.report["boxes"]) == ["in", "daily"]
    views, names = results.views("daily"), results["daily"].column_names
    assert next(iter(views)) == "Windows" and views["Windows"].column_names[0] == "window_start_time"
    assert views["Windows"].select(names) == results["daily"] and views["Last window"] == views["Windows"][1:]


def test_a_built_flow_is_saved_with_paths_that_lead_to_the_same_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flows").mkdir()
    (tmp_path / "in.csv").write_text("x,y\n1,a\n")
    Flow().add("in", "read_file", path="in.csv").save("flows/flow.json")
    assert json.loads((tmp_path / "flows/flow.json").read_text())["boxes"]["in"]["using"] == {"path": "../in.csv"}


def test_other_branches_give_their_results_if_it_is_to_keep_going():
    flow = (
        Flow().feed("in", TABLE).add("good", "select", on="in").add("bad", "match", on="in", pattern="A B", skip="to A")
    )
    results = flow.run(keep_going=True)
    assert results["good"] == TABLE and list(results.failures) == ["bad"]
    with pytest.raises(RunError, match=r"^bad: "):
        flow.run()


def test_each_result_comes_before_the_next_row_does():
    answered = threading.Semaphore(0)

    def questions():
        for number in range(3):
            yield {"n": number}
            assert answered.acquire(timeout=30)

    seen = []
    for _, table in Flow().feed("in", questions(), live=True).stream():
        seen.append(table["n"].to_pylist())
        answered.release()
    assert seen == [[0], [1], [2]]


def test_an_endless_iterator_is_read_only_so_far_ahead_and_let_go():
    numbers = itertools.count()
    with closing(Flow().feed("in", ({"n": n} for n in numbers), live=True).stream()) as outputs:
        assert next(outputs)[1]["n"][0].as_py() == 0
        threading.Event().wait(0.7)
    assert next(numbers) < 16 * ROWS_AHEAD


def test_an_endless_stream_raises_when_a_branch_that_it_takes_fails():
    flow = (
        Flow().feed("in", itertools.repeat(TABLE), live=True).add("bad", "match", on="in", pattern="A B", skip="to A")
    )
    with pytest.raises(RunError, match=r"^bad: "):
        for _ in flow.stream("in", "bad"):
            pass


def test_it_needs_neither_qt_nor_pandas():
    script = """
import sys
class Missing:
    def find_spec(self, name, *_):
        if name in ("pandas", "PySide6"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Missing())
from workbench import *
print(Flow().feed("in", [{"x": 1}]).run()["in"].to_pylist())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[{'x': 1.0}]\n"
    assert dir(workbench) == workbench.__all__
