import csv
import errno
import json
import os

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import box, plan_of, problems, run
from workbench.core.box import Ending
from workbench.core.columns import ITEMS
from workbench.core.engine import Engine
from workbench.core.errors import RunError

SCHEMA = pa.schema({"n": pa.float64(), "i": pa.int64(), 'a "name", odd': pa.string(), "items": ITEMS})
texts = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('",\n\\'), max_size=6)
cells = (
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**63 - 1),
    texts,
    st.lists(texts, max_size=3),
)
tables = st.lists(
    st.fixed_dictionaries({name: st.none() | cell for name, cell in zip(SCHEMA.names, cells, strict=True)}), max_size=8
)


def write(rows, path, **using):
    run({"rows": rows, "out": box("write_file", "rows", path=str(path), **using)}, batch_rows=3)
    return path.read_bytes().decode()


@given(tables)
def test_json_lines_hold_typed_values_in_full(tmp_path_factory, rows):
    written = write(pa.Table.from_pylist(rows, SCHEMA), tmp_path_factory.mktemp("out") / "x.jsonl")
    assert [json.loads(line) for line in written.split("\n")[:-1]] == rows


@given(tables)
def test_csv_reads_back_with_pythons_own_reader(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("out") / "x.csv"
    write(pa.Table.from_pylist(rows, SCHEMA), path, guard_formulas=False)
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert header == SCHEMA.names
    parsed = [
        [parse(cell) if cell else None for parse, cell in zip((float, int, str, json.loads), line, strict=True)]
        for line in lines
    ]
    assert parsed == [[None if value == "" else value for value in map(row.get, SCHEMA.names)] for row in rows]


def test_text_that_looks_like_a_formula_stays_text_and_reads_back_the_same(tmp_path):
    values = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "'=x", "-1", "+", "<=50K", "it's"]
    rows = pa.table({"=name": values, "n": [-1.0] * len(values)})
    lines = write(rows, tmp_path / "x.csv").splitlines()
    assert [line.split(",")[0] for line in lines] == [
        "'=name",
        "'=1+1",
        "'@SUM(A1)",
        "'-2+3",
        "'+cmd",
        "''=x",
        *values[5:],
    ]
    assert run({"file": box("read_file", path=str(tmp_path / "x.csv"))})["file"] == rows


def test_a_full_disk_under_one_output_leaves_every_earlier_output_as_it_was(tmp_path, monkeypatch):
    syncs = []

    def fsync(descriptor):
        syncs.append(descriptor)
        if len(syncs) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("precious")
    with pytest.raises(RunError, match=r"b: cannot write .*b\.csv: No space"):
        run(
            {"rows": pa.table({"x": [1]}), "a": box("write_file", "rows"), "b": box("write_file", "rows")},
            folder=tmp_path,
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "precious", "b.csv": "precious"}


@pytest.mark.parametrize(("rows", "files"), [(1000, {"out.csv": 1, "out.partial.csv": 11}), (None, {"out.csv": 11})])
def test_stopping_replaces_an_earlier_file_only_if_the_stream_is_endless(tmp_path, rows, files):
    (tmp_path / "out.csv").write_text("precious\n")
    engine = Engine(
        plan_of({"g": box("generate_blobs", rows=rows), "out": box("write_file", "g")}, folder=tmp_path), batch_rows=10
    )
    list(engine.open())
    engine.step()
    engine.close(Ending.STOPPED)
    assert {path.name: len(path.read_text().splitlines()) for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("in.csv", "because file reads it"),
        ("sub/../a.csv", "because a writes it too"),
        ("a\0.csv", "not a usable path"),
        ("x.txt", ".csv or .jsonl"),
        ("in.csv/x.csv", "not a folder"),
    ],
)
def test_a_path_that_would_do_harm_or_fail_is_refused(tmp_path, path, message):
    (tmp_path / "in.csv").write_text("a\n1\n")
    boxes = {
        "file": box("read_file", path="in.csv"),
        "a": box("write_file", "file"),
        "b": box("write_file", "file", path=path),
    }
    (problem,) = problems(boxes, folder=tmp_path)
    assert problem.startswith("b: ") and message in problem


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl"])
def test_long_whole_numbers_keep_their_digits(tmp_path, name):
    written = write(pa.table({"n": [4006381333931.0, 1.7e12, 0.25, -0.0], "m": [1.0] * 4}), tmp_path / name)
    assert all(f"{digits}," in written for digits in ("4006381333931", "1700000000000", "0.25"))
