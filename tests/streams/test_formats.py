"""Files that other programs wrote."""

import bz2
import functools
import gzip
import io
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import box, problems, run
from workbench.core.base.errors import FlowError
from workbench.streams.reading.splitting import text

ROWS = [{"a": 1, "b": "x"}, {"a": 2.5, "b": "é"}]


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("\n".join(map(json.dumps, ROWS)), "x.jsonl", ROWS),
        ("\r\n\r\n".join(map(json.dumps, ROWS)), "x.txt", ROWS),
        (json.dumps(ROWS), "x.json", ROWS),
        (f"// exported today\n{json.dumps(ROWS)}", "x.json", ROWS),
        (json.dumps(ROWS, indent=2).encode("utf-16"), "x", ROWS),
        ("".join(json.dumps(row, indent=1) for row in ROWS), "x.json", ROWS),
        (json.dumps({"tags": ["q"], "links": [{"to": 1}], "data": ROWS, "next": None}, indent=1), "x.json", ROWS),
        ('["a","b"]\n[1,"x"]\n[2.5,"é"]\n', "x.jsonl", ROWS),
        ('[["a","b"],[1,"x"],[2.5,"é"]]', "x.json", ROWS),
        ('["tea","jam"]\n[]\n["jam"]\n', "x.jsonl", [{"items": ["tea", "jam"]}, {"items": []}, {"items": ["jam"]}]),
        ("[[1,2,3],[2],[3,1]]", "x.json", [{"items": [*"123"]}, {"items": ["2"]}, {"items": [*"31"]}]),
        ("[1, 2.5]", "x.json", [{"value": 1}, {"value": 2.5}]),
        (
            '{"id":"007","u":{"n":1},"items":["a",2]}\n{"u":null,"on":"2024-01-31"}',
            "x.jsonl",
            [
                {"id": "007", "u.n": 1, "items": ["a", "2"], "on": None},
                {"id": None, "u.n": None, "items": None, "on": date(2024, 1, 31)},
            ],
        ),
    ],
)
def test_json(read, content, name, expected):
    outcome = read(content, name)
    assert (outcome["file"].to_pylist(), outcome["file.rejected"].to_pylist()) == (expected, [])


def test_bad_json_is_rejected_by_line_and_a_key_that_the_start_lacks_is_named(read):
    bad = ['{"n": 1', '{"n": "x"}', '{"n": 1}{"n": 2}', "[1]", '{"n": 9007199254740993}', '{"n": 1, "t": "\\ud800"}']
    content = '{"n": 1, "t": "a"}\n' * 20_000 + "\n".join([*bad, '{"n": 3, "late": 4}'])
    read = functools.partial(read, guess_from="the start", misfits="reject")
    outcome = read(content, "x.jsonl")
    assert outcome.column("file.rejected", "line") == list(range(20_001, 20_007))
    assert len(outcome["file"]) == 20_001 and "late" in outcome.box("file").notes["late keys"]
    assert read(content, "x.jsonl", number_columns=["late"]).column("file", "late")[-1] == 4


def test_an_array_that_is_cut_short_gives_its_whole_records_and_says_so(read):
    outcome = read('[\n{"n": 1},\n{"n": oops},\n{"n": 3},\n{"n":', "x.json")
    assert (outcome.column("file", "n"), outcome.column("file.rejected", "line")) == ([1, 3], [3, 5])


@given(st.lists(st.text('a"\\[]{},\n ', max_size=5), max_size=20), st.sampled_from([None, 1]), st.integers(1, 40))
def test_an_array_is_read_alike_wherever_the_blocks_end(tmp_path_factory, texts, indent, block):
    rows, path = [{"t": f"w{each}"} for each in ["", "", *texts]], tmp_path_factory.mktemp("json") / "x.json"
    path.write_text(json.dumps(rows, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("START_BYTES", 30), ("START_LINES", 1), ("BLOCK_BYTES", block)):
            patch.setattr(text, name, value)
        assert run({"file": box("read_file", path=str(path))})["file"].to_pylist() == rows


def test_web_logs(read):
    outcome = read(
        '10.0.0.1 - ann [31/Jan/2024:13:05:00 +0100] "GET /a?b=c HTTP/1.1" 200 512 "-" "Fox \\"1\\""\n'
        "not a request\n"
        '10.0.0.2 - - [31/Jan/2024:13:06:00 +0100] "POST /x HTTP/1.0" 404 -\n',
        "access.log",
    )
    first, second = (list(row.values()) for row in outcome["file"].to_pylist())
    noon = datetime(2024, 1, 31, 12, 5, tzinfo=UTC)
    assert first == ["10.0.0.1", "ann", noon, "GET", "/a?b=c", "HTTP/1.1", 200, 512, None, 'Fox \\"1\\"']
    assert (second[1], second[6:8], outcome.column("file.rejected", "line")) == (None, [404, None], [2])


def test_syslog_and_a_pattern_of_ones_own(read):
    (row,) = read("Mar  5 06:25:01 db sshd[812]: Failed, again\n", "auth.log", year=2020)["file"].to_pylist()
    assert list(row.values()) == [datetime(2020, 3, 5, 6, 25, 1), "db", "sshd", "812", "Failed, again"]
    (row,) = read("2024-01-15 10:00:01,123 INFO Up, at last\n", "app.log")["file"].to_pylist()
    assert list(row.values()) == [datetime(2024, 1, 15, 10, 0, 1, 123_000), None, "INFO", "Up, at last"]
    own = read("WARN took 12 ms\nINFO took 7 s\n", "app.log", pattern=r"(?<level>\w+) took (?P<n>[\d(]+) (ms|s)")
    assert own["file"].to_pydict() == {"level": ["WARN", "INFO"], "n": [12, 7]}


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("x.csv", content)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_files_are_known_by_their_bytes(read, pack):
    assert read(pack("a;b\n1;x\n2,5;é\n".encode()))["file"].to_pylist() == ROWS


def test_a_compressed_file_that_is_cut_short_is_refused(read):
    with pytest.raises(FlowError, match="cut short"):
        read(gzip.compress(b"n\n" + b"".join(b"%d\n" % n for n in range(500_000)))[:-100])


def test_a_pattern_of_files_is_read_in_order_with_columns_matched_by_name(tmp_path):
    files = {
        "d1.csv": "a,b\n1,x\n",
        "d2.csv": "Title\nB;a;c\ny;2;9\n",
        "d3.csv": "",
        "d10.csv": "a\n3\n4,oops\n",
        ".d.csv": "?",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    outcome = run({"file": box("read_file", path="*.csv", origin="file")}, folder=tmp_path)
    assert outcome["file"].to_pydict() == {
        "file": ["d1.csv", "d2.csv", "d10.csv"],
        "a": [1, 2, 3],
        "b": ["x", "y", None],
        "c": [None, 9, None],
    }
    (rejected,) = outcome["file.rejected"].to_pylist()
    assert rejected["line"] == 3 and "d10.csv" in rejected["reason"]
    assert "d10.csv lacks b, c" in outcome.box("file").notes["lacking"]
    boxes = {"file": box("read_file", path="."), "out": box("write_file", "file", path="new.csv")}
    assert "because file reads it" in problems(boxes, folder=tmp_path)[0]


def test_every_page_of_a_paged_download_is_read(read):
    pages = "".join(json.dumps({"data": [{"n": page}], "next": page + 1}) + "\n" for page in range(3))
    assert read(pages, "x.json", records="data").column("file", "n") == [0, 1, 2]


@pytest.mark.parametrize(
    ("files", "using", "expected"),
    [
        (["id,kg\n1,1.5\n", "id;kg\n2;1.200\n3;4,5\n"], {}, [[1, 1.5], [2, 1200], [3, 4.5]]),
        (["id;kg\n" + "1;2\n" * 99_000 + "2;1,25\n"], {}, [[1, 2]] * 99_000 + [[2, 1.25]]),
        (["Of,May\nAnn,Oslo\n", "Of,June\nBo,Rome\n"], {"skip": 1, "header": False}, [["Ann", "Oslo"], ["Bo", "Rome"]]),
        (["x\n" * 40 + "a,b\n1,2\n", "x\n" * 40 + "b,a\n4,3\n"], {"skip": 40}, [[1, 2], [3, 4]]),
    ],
    ids=["another delimiter", "a late comma", "skip", "long titles"],
)
def test_what_comes_later_is_not_misread_for_what_came_first(tmp_path, files, using, expected):
    for number, content in enumerate(files):
        (tmp_path / f"{number}.csv").write_text(content)
    rows = run({"file": box("read_file", path="*.csv", **using)}, folder=tmp_path)["file"].to_pylist()
    assert [list(row.values()) for row in rows] == expected


def test_a_later_file_may_have_other_types_but_must_share_a_column(tmp_path):
    for name, content, value in (("a", "price,qty\n1,2\n", 1), ("b", "quantity,cost\n7,9.5\n", "007")):
        (tmp_path / f"{name}.csv").write_text(content)
        pyarrow.parquet.write_table(pa.table({"n": [value], name: [1.5]}), tmp_path / f"{name}.parquet")
    assert "has the columns quantity, cost" in problems({"file": box("read_file", path="*.csv")}, folder=tmp_path)[0]
    table = run({"file": box("read_file", path="*.parquet")}, folder=tmp_path)["file"]
    assert table.to_pydict() == {"n": ["1", "007"], "a": [1.5, None], "b": [None, 1.5]}


def test_parquet_types_are_brought_down_to_ours(tmp_path):
    stored = {
        "small": pa.array([1, None], pa.int8()),
        "single": pa.array([0.1, float("nan")], pa.float32()),
        "money": [Decimal("1.10"), None],
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "at": pa.array([10**9, None], pa.timestamp("ns")),
        "user": [{"id": "7"}, None],
        "items": pa.array([[1, 2], None], pa.large_list(pa.int32())),
        "raw": [b"\xff", b""],
    }
    pyarrow.parquet.write_table(pa.table(stored), tmp_path / "x.pq")
    table = run({"file": box("read_file", path="x.pq", number_columns=["user.id"])}, folder=tmp_path)["file"]
    assert [list(row.values()) for row in table.to_pylist()] == [
        [1, 0.1, 1.1, "a", datetime(1970, 1, 1, 0, 0, 1), 7, ["1", "2"], "ff"],
        [None, None, None, "b", None, None, None, ""],
    ]


def test_a_workbook_as_people_make_them(tmp_path):
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"] = "Cover", "Exported today"
    sales = book.create_sheet("Sales")
    for row in ([], [None, "Sales of 2024"], [], [None, "day", "zip", "n"]):
        sales.append(row)
    for number in range(1, 31):
        sales.append([None, date(2024, 1, number), "00501", "oops" if number == 9 else number + 0.125])
    sales.append([None, "Total", None, 123])
    book.create_sheet("Other").append(["q"])
    book.save(tmp_path / "x.xlsx")
    outcome = run({"file": box("read_file", path="x.xlsx")}, folder=tmp_path)
    assert outcome["file"].to_pylist()[0] == {"day": date(2024, 1, 1), "zip": "00501", "n": 1.125}
    assert (len(outcome["file"]), outcome.box("file").views()[0].rows["line"].to_pylist()) == (30, [13])
    assert outcome.box("file").choices["sheet"] == ["Cover", "Sales", "Other"]
    assert run({"file": box("read_file", path="x.xlsx", sheet="other")}, folder=tmp_path)["file"].column_names == ["q"]
    assert (
        'did you mean "Sales"' in problems({"file": box("read_file", path="x.xlsx", sheet="Sale")}, folder=tmp_path)[0]
    )


def test_a_sheet_with_a_far_stray_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(tmp_path / "x.xlsx")
    assert "XFD1048576" in problems({"file": box("read_file", path="x.xlsx")}, folder=tmp_path)[0]


def test_a_table_of_someone_elses_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.db")) as database:
        database.executescript(
            "CREATE TABLE first (n); CREATE TABLE [it's] (n REAL, zip TEXT, day); "
            "INSERT INTO [it's] VALUES (1.5, '10001', '2024-01-31'), (NULL, '', NULL)"
        )
    table = run({"file": box("read_file", path="x.db", table="it's")}, folder=tmp_path)["file"]
    assert table.to_pydict() == {"n": [1.5, None], "zip": ["10001", ""], "day": [date(2024, 1, 31), None]}
