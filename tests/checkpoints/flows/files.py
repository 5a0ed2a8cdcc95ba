"""The state of the boxes that read and write files."""

import bz2
import functools
import gzip
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from tests.harness import box, endless

_RECORDS = [(n, f"w{n % 7}") for n in range(100)]
_TABLE = pa.table(list(zip(*_RECORDS, strict=True)), ["n", "word"])
_CSV = "n,word\n" + "".join(f"{n},{word}{',oops' if n % 30 == 7 else ''}\n" for n, word in _RECORDS)


def _text(text, pack=bytes):
    return lambda path: path.write_bytes(pack(text.encode()))


def _zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in.csv", _CSV)


def _workbook(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for at, record in enumerate([("n", "word"), *_RECORDS]):
            sheet.write_row(at, 0, record)


def _database(path, records=_RECORDS):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE it (n BIGINT, word TEXT)")
        database.executemany("INSERT INTO it VALUES (?, ?)", records)


def _folder(path):
    """The checkpoint falls in the second file. The other two each have a row without a time of day."""
    path.mkdir()
    for name, rows in (("a", 40), ("b", 60), ("c", 30)):
        clocks = ("late" if n == 5 and name != "b" else f"10:{n:02}" for n in range(rows))
        (path / f"{name}.csv").write_text("day,clock\n" + "".join(f"2024-01-02,{it}\n" for it in clocks))


def _strays(path):
    """The checkpoint falls in the second file, between strays."""
    path.mkdir()
    for name in "ab":
        levels = ("fault" if n % 20 == 5 else n / 4 for n in range(50))
        (path / f"{name}.csv").write_text("n,level\n" + "".join(f"{n},{it}\n" for n, it in enumerate(levels)))


def _xml_folder(path):
    path.mkdir()
    for name in "ab":
        document = "<rows>" + f'<row of="{name}">text</row>' * 12 + "</rows>"
        (path / f"{name}.xml.gz").write_bytes(gzip.compress(document.encode(), mtime=0))


def _reading(name, make, run="read_file", **using):
    def flow(rows, folder):
        make(folder / name)
        return {"it": box(run, path=name, **using)}

    return flow


def _writing(name, rows=_TABLE, earlier=None, **using):
    def flow(_, folder):
        (folder / "out").mkdir()
        if earlier:
            earlier(folder / "out" / name)
        return {"rows": rows, "it": box("write_file", "rows", path=f"out/{name}", **using)}

    return flow


def _rolled_by_time(rows, folder):
    (folder / "in.csv").write_text(_CSV)
    return {
        "rows": box("read_file", path="in.csv", rate=10),
        "it": box("write_file", "rows", path="out/it.csv", roll="4 s"),
    }


def _ended_early(rows, folder):
    return {"other": _TABLE, "sink": box("sink", "other"), **_writing("it.csv", _TABLE[:0])(rows, folder)}


_INPUTS = {
    "in.csv.gz": _text(_CSV, functools.partial(gzip.compress, mtime=0)),
    "in.csv.bz2": _text(_CSV, bz2.compress),
    "in.csv.xz": _text(_CSV, lzma.compress),
    "in.zip": _zip,
    "in.arff": _text("@relation r\n@attribute n numeric\n@attribute word string\n@data\n" + _CSV.partition("\n")[2]),
    "in.jsonl": _text("".join(f"{json.dumps(row)}\n" for row in _TABLE.to_pylist())),
    "in.json": _text(json.dumps({"rows": _TABLE.to_pylist()}, indent=1)),
    "in.dat": _text("".join(" ".join(map(str, range(n % 3, 4 + n % 5))) + "\n" for n in range(100))),
    "in.log": _text("".join(f"2024-01-02 10:00:{n % 60:02} INFO {word}\n" for n, word in _RECORDS)),
    "in.parquet": functools.partial(pq.write_table, _TABLE),
    "in.xlsx": _workbook,
    "in.sqlite": _database,
}
_ENDLESS, _EARLIER_CSV = endless(_TABLE), _text("n,word\n-1,earlier")
_EARLIER_TABLE = functools.partial(_database, records=[(-1, "earlier")])

FLOWS = {
    **{f"read_file {name}": _reading(name, make) for name, make in _INPUTS.items()},
    "read_file folder": _reading("in", _folder, time=["day", "clock"]),
    "read_file strays": _reading("in", _strays),
    "read_xml folder": _reading("in", _xml_folder, "read_xml"),
    **{f"write_file {kind}": _writing(f"it.{kind}") for kind in ("tsv", "parquet", "xlsx", "sqlite")},
    "write_file appending": _writing("it.csv", earlier=_EARLIER_CSV, append=True),
    "write_file appending to a table": _writing("it.sqlite", earlier=_EARLIER_TABLE, append=True),
    "write_file endless": _writing("it.csv", _ENDLESS, _EARLIER_CSV),
    "write_file endless appending": _writing("it.csv", _ENDLESS, _EARLIER_CSV, append=True),
    "write_file endless table": _writing("it.sqlite", _ENDLESS, _EARLIER_TABLE),
    "write_file rolled parquet": _writing("it.parquet", roll="25 rows"),
    "write_file rolled by size": _writing("it.arff", _ENDLESS, roll="250B", keep=2),
    "write_file rolled by time": _rolled_by_time,
    "write_file that ended early": _ended_early,
}

IDLE = {
    "file reading: content": "without it the file's rows are compared; shown in streams/test_changing_inputs.py",
    "file reading: length": "it matters only if the last line has grown; shown in streams/test_changing_inputs.py",
    "file reading: digest": "it is compared only if the file has changed; shown in test_inputs.py",
    "file reading: is_whole": "it decides only whether the file may have gone; shown in test_inputs.py",
    "output mark: tail": "it tells only whether the output has been rewritten; shown in test_outputs.py",
    "output position: had_target": "it matters only if the run does not finish; shown in test_outputs.py",
}
