import csv
import errno
import json
import os
import resource
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import arff

from tests.core.engine.test_failures import Faulty
from tests.harness import box, endless, plan_of, problems, run, running
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.core.engine.engine import Engine
from workbench.core.rows.columns import ITEMS
from workbench.streams.writing import workbook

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
    lines = [[""] * 4 if line == ["#N/A", "", "", ""] else line for line in lines]
    parsed = [
        [parse(cell) if cell else None for parse, cell in zip((float, int, str, json.loads), line, strict=True)]
        for line in lines
    ]
    assert parsed == [[None if value == "" else value for value in map(row.get, SCHEMA.names)] for row in rows]


def test_text_that_looks_like_a_formula_stays_text_and_reads_back_the_same(tmp_path):
    values = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "'=x", " =1+1", "\n\xa0@x", "-1", "+", "<=50K", "it's"]
    rows = pa.table({"=name": values, "n": [-1.0] * len(values)})
    lines = write(rows, tmp_path / "x.csv").splitlines(keepends=True)
    assert [cells[0] for cells in csv.reader(lines)] == [
        "'=name",
        "'=1+1",
        "'@SUM(A1)",
        "'-2+3",
        "'+cmd",
        "''=x",
        "' =1+1",
        "'\n\xa0@x",
        *values[7:],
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
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"a.csv": "precious", "b.csv": "precious", "a.partial.csv": "x\n1\n"}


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
        ("x.txt", "end the name in .csv"),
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


ENDINGS = ["csv", "jsonl", "parquet", "arff", "xlsx", "sqlite"]


def numbers(first, stop):
    return pa.table({"n": pa.array(range(first, stop), pa.float64()), "t": [f"t{n}" for n in range(first, stop)]})


def stored(path, **using):
    return run({"file": box("read_file", path=str(path), **using)}).column("file", "n")


def save(rows, path, **using):
    return run({"rows": rows, "out": box("write_file", "rows", path=str(path), **using)}, batch_rows=700)


@contextmanager
def room_for(nbytes):
    """No file can grow past this, as on a disk that is full."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_other_programs_read_our_files(tmp_path):
    rows = pa.table({"n": [0.1 + 0.2, None], "=t": ["=1+1", "http://a.b"], "kind": ["a b", "c"]})
    for ending in ENDINGS:
        save(rows, tmp_path / f"x.{ending}")
    expected = [tuple(row.values()) for row in rows.to_pylist()]
    sheet = openpyxl.load_workbook(tmp_path / "x.xlsx").active
    assert list(sheet.values) == [tuple(rows.column_names), *expected]
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    assert pyarrow.parquet.read_table(tmp_path / "x.parquet") == rows
    with closing(sqlite3.connect(tmp_path / "x.sqlite")) as database:
        assert database.execute("SELECT * FROM out").fetchall() == expected
    records, declared = arff.loadarff(tmp_path / "x.arff")
    assert (records["n"][0], declared["kind"]) == (0.1 + 0.2, ("nominal", ("a b", "c")))


def test_a_long_table_goes_on_over_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 11)
    save(numbers(0, 25), tmp_path / "x.xlsx")
    assert len(openpyxl.load_workbook(tmp_path / "x.xlsx").sheetnames) == 3
    assert stored(tmp_path / "x.xlsx") == list(range(25))


@pytest.mark.parametrize("is_endless", [False, True])
@pytest.mark.parametrize(("ending", "append"), [*((e, False) for e in ENDINGS), ("csv", True), ("sqlite", True)])
def test_a_full_disk_never_costs_the_earlier_output(tmp_path, ending, append, is_endless):
    path, rows = tmp_path / f"x.{ending}", numbers(3, 30_000)
    save(numbers(0, 3), path)
    with room_for(100_000), pytest.raises(RunError, match="cannot write") as failure:
        save(endless(rows) if is_endless else rows, path, append=append)
    kept = stored(path, table="out_earlier" if "out_earlier" in str(failure.value) else "out")
    assert kept == list(range(len(kept) if append and is_endless else 3))
    assert not [file.name for file in tmp_path.iterdir() if file.name.startswith(".")]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failed_endless_run_restores_the_earlier_output_and_keeps_its_own_rows(tmp_path, ending):
    path = tmp_path / f"x.{ending}"
    save(numbers(0, 3), path)
    failing = box("faulty", "rows", when="process", after=11)
    with pytest.raises(RunError):
        run(
            {"rows": endless(numbers(10, 30)), "f": failing, "out": box("write_file", "f", path=str(path))},
            batch_rows=10,
            extra={"faulty": Faulty},
        )
    partial = stored(path, table="out_partial") if ending == "sqlite" else stored(tmp_path / f"x.partial.{ending}")
    assert (stored(path, table="out"), partial) == ([0, 1, 2], list(range(10, 20)))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "arff", "sqlite"])
def test_rows_of_an_endless_run_can_be_read_at_once_and_appended_to(tmp_path, ending):
    path = tmp_path / f"x.{ending}"
    with running(
        {"rows": endless(numbers(0, 100)), "out": box("write_file", "rows", path=str(path))}, batch_rows=5
    ) as flow:
        flow.until(lambda: flow.engine.nodes["out"].meter.rows_in)
        assert stored(path) == list(range(5))
    save(endless(numbers(5, 8)), path, append=True)
    save(numbers(8, 10), path, append=True)
    assert (stored(path), [file.name for file in tmp_path.iterdir()]) == (list(range(10)), [path.name])


def test_appending_checks_the_columns_and_ends_an_unfinished_line(tmp_path):
    (tmp_path / "x.csv").write_text("n,t\r\n0,t0")
    save(numbers(1, 2), tmp_path / "x.csv", append=True)
    assert stored(tmp_path / "x.csv") == [0, 1]
    boxes = {"rows": pa.table({"n": [1]}), "out": box("write_file", "rows", path="x.csv", append=True)}
    assert 'has "n,t" where these rows need "n"' in problems(boxes, folder=tmp_path)[0]
    (tmp_path / "x.csv").write_bytes("n\nü\n".encode("cp1252"))
    assert "is cp1252" in problems(boxes, folder=tmp_path)[0]
    save(numbers(0, 1), tmp_path / "x.db")
    with pytest.raises(RunError, match='"n" is text here, but REAL'):
        save(pa.table({"n": ["02134"]}), tmp_path / "x.db", append=True)


def test_boxes_share_a_database_and_leave_its_other_tables_alone(tmp_path):
    path = tmp_path / "x.db"
    save(numbers(0, 2), path, table='theirs"; --')
    run({"rows": numbers(5, 7), **{name: box("write_file", "rows", path=str(path)) for name in "ab"}})
    assert [stored(path, table=table) for table in ('theirs"; --', "a", "b")] == [[0, 1], [5, 6], [5, 6]]


@pytest.mark.parametrize("ending", ENDINGS)
def test_rolled_files_hold_every_row_once(tmp_path, ending):
    save(endless(numbers(0, 1000)), tmp_path / f"x.{ending}", roll="4kB")
    files = sorted(tmp_path.iterdir())
    assert len(files) > 2 and stored(tmp_path / f"x-part*.{ending}") == list(range(1000))
    assert ending not in ("csv", "jsonl", "arff") or all(3900 < file.stat().st_size <= 4000 for file in files[:-1])


def test_only_the_newest_rolled_files_are_kept_and_numbers_go_on(tmp_path):
    (tmp_path / "x-2024.csv").write_text("not ours")
    for first in (0, 30):
        save(numbers(first, first + 30), tmp_path / "x.csv", roll="10 rows", keep=4)
    assert sorted(file.stem for file in tmp_path.iterdir()) == ["x-2024", *(f"x-part00000{n}" for n in range(3, 7))]
    assert stored(tmp_path / "x-part*.csv") == list(range(20, 60))


def test_a_run_that_fails_late_has_replaced_and_pruned_nothing(tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.db")) as database:
        database.executescript("CREATE TABLE added (n UNIQUE, t); INSERT INTO added VALUES (5, 't')")
    boxes = {"out": box("write_file", "rows"), "rolled": box("write_file", "rows", roll="2 rows", keep=1)}
    run({"rows": numbers(0, 2), **boxes}, folder=tmp_path)
    with pytest.raises(RunError, match="UNIQUE"):
        run(
            {"rows": numbers(3, 9), **boxes, "added": box("write_file", "rows", path="x.db", append=True)},
            folder=tmp_path,
        )
    assert stored(tmp_path / "out.csv") == stored(tmp_path / "rolled-part000001.csv") == [0, 1]


def test_a_failed_run_takes_its_rolled_files_out_so_that_its_repeat_doubles_no_row(tmp_path):
    def attempt(**fault):
        rolled = box("write_file", "some", roll="5 rows")
        run(
            {"rows": numbers(0, 20), "some": box("faulty", "rows", **fault), "x": rolled},
            extra={"faulty": Faulty},
            folder=tmp_path,
            batch_rows=4,
        )

    save(numbers(-3, 0), tmp_path / "x.csv", roll="5 rows")
    with pytest.raises(RunError):
        attempt(when="process", after=13)
    attempt()
    assert stored(tmp_path / "x-part*.csv") == list(range(-3, 20))
    assert stored(tmp_path / "x.csv.partial") == list(range(10))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("refuses_all", [False, True])
def test_when_the_last_rename_fails_the_new_rows_are_kept_and_the_message_says_where(
    tmp_path, monkeypatch, ending, refuses_all
):
    def replace(path, onto, usual=Path.replace):
        if onto.stem == "a" or (refuses_all and onto.stem == "a.partial"):
            raise PermissionError(errno.EACCES, "another program has it open")
        return usual(path, onto)

    writers = {name: box("write_file", "rows", path=f"{name}.{ending}") for name in "ab"}
    run({"rows": numbers(0, 2), **writers}, folder=tmp_path)
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(RunError, match=r"a: cannot write .* has it open; the new rows are in") as failure:
        run({"rows": numbers(5, 7), **writers}, folder=tmp_path)
    assert stored(str(failure.value).rpartition(" are in ")[2]) == stored(tmp_path / f"b.partial.{ending}") == [5, 6]
    assert stored(tmp_path / f"a.{ending}") == stored(tmp_path / f"b.{ending}") == [0, 1]


def test_a_model_that_cannot_be_put_in_place_is_kept_too(tmp_path, monkeypatch):
    def replace(path, onto):
        raise PermissionError(errno.EACCES, "another program has it open")

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(RunError, match="has it open; the new one is") as failure:
        run({"rows": numbers(0, 9), "it": box("naive_bayes", "rows", target="t", save="it.model")}, folder=tmp_path)
    assert Path(str(failure.value).rpartition(" one is ")[2]).stat().st_size


@pytest.mark.parametrize("is_endless", [False, True])
def test_a_table_that_is_replaced_keeps_its_indexes_and_triggers(tmp_path, is_endless):
    save(numbers(0, 2).append_column("gone", [[1, 2]]), path := tmp_path / "x.db")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "CREATE UNIQUE INDEX by_n ON out (n); CREATE INDEX by_gone ON out (gone);"
            "CREATE TRIGGER kept BEFORE DELETE ON out BEGIN SELECT 1; END"
        )
        save(endless(numbers(5, 7)) if is_endless else numbers(5, 7), path)
        found = database.execute("SELECT name, tbl_name FROM sqlite_master ORDER BY name").fetchall()
    assert found == [("by_n", "out"), ("kept", "out"), ("out", "out")] and stored(path) == [5, 6]
    with pytest.raises(RunError, match=r'UNIQUE.*the new rows are in table "out_partial"'):
        save(pa.table({"n": [1, 1]}), path)
    assert (stored(path, table="out"), stored(path, table="out_partial")) == ([5, 6], [1, 1])


def test_outputs_are_checked_against_each_other_in_linear_time(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(Path, "resolve", lambda path, usual=Path.resolve: calls.append(path) or usual(path))
    boxes = {f"w{n}": box("write_file", "rows", roll="5 rows" if n % 2 else None) for n in range(250)}
    late = {"part": "w7-part000009.csv", "inside": "kept.history/x.csv", "link": "link.csv"}
    (tmp_path / "w0.csv").touch()
    (tmp_path / "link.csv").hardlink_to(tmp_path / "w0.csv")
    boxes |= {"kept": box("history", "rows"), **{name: box("write_file", "rows", path=it) for name, it in late.items()}}
    found = problems({"rows": numbers(0, 1), **boxes}, folder=tmp_path)
    assert [it.split("because ")[1].split()[0] for it in found] == ["w7", "kept", "w0"] and len(calls) < 2500


def test_files_roll_by_time_even_while_no_rows_come(tmp_path):
    boxes = {"rows": endless(numbers(0, 3)), "out": box("write_file", "rows", path="x.parquet", roll="5 s")}
    run(boxes, folder=tmp_path, pace={"rate": 0.1})
    assert [stored(file) for file in sorted(tmp_path.iterdir())] == [[0], [1], [2]]
