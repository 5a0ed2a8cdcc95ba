"""A random table, written in any form by us or by others, reads back equal."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import box, run, sized
from workbench.core.rows.columns import ITEMS, TIME

TRAPS = [
    "",
    " ",
    "007",
    "1.5",
    "NA",
    "?",
    "NULL",
    "true",
    "=1+1",
    "-x",
    "'=x",
    "a,b",
    "[]",
    "Total",
    "%",
    "{0 1}",
    "\r",
    "x ",
]
texts = st.text(
    st.characters(exclude_categories=["Cs"]) | st.sampled_from("\",;\n\\'\t"), max_size=6
) | st.sampled_from(TRAPS)
times = st.datetimes(datetime(1600, 1, 1), datetime(2400, 1, 1))
KINDS = {
    "number": (pa.float64(), 0.5, st.floats(allow_nan=False, allow_infinity=False)),
    "whole": (pa.int64(), 2**60 + 1, st.integers(-(2**63), 2**63 - 1)),
    "text": (pa.string(), "word", texts),
    "flag": (pa.bool_(), True, st.booleans()),
    "day": (pa.date32(), date(2024, 1, 2), times.map(datetime.date)),
    "moment": (TIME, datetime(2024, 1, 2, 3, 4, 5), times),
    "instant": (
        pa.timestamp("us", "UTC"),
        datetime(2024, 1, 2, tzinfo=UTC),
        times.map(lambda t: t.replace(tzinfo=UTC)),
    ),
    "items": (ITEMS, ["tea"], st.lists(texts, max_size=3)),
}


@st.composite
def tables(draw, kinds=KINDS):
    """Each column has one value that shows its type, since a text file has no other way to."""
    rows, columns = draw(st.integers(0, 7)), {}
    for kind in draw(st.lists(st.sampled_from(list(kinds)), min_size=1, max_size=5, unique=True)):
        column_type, shown, values = kinds[kind]
        cells = draw(st.lists(st.none() | values, min_size=rows, max_size=rows))
        cells.insert(draw(st.integers(0, rows)), shown)
        columns[kind + draw(st.sampled_from(["", ' "é", (%)']))] = pa.array(cells, column_type)
    return pa.table(columns)


def read_back(path):
    outcome = run({"file": box("read_file", path=str(path))})
    assert not outcome["file.rejected"].to_pylist()
    return outcome["file"]


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet", "arff", "xlsx", "sqlite"])
@settings(max_examples=sized(20, 80))
@given(table=tables())
def test_what_we_write_we_read_back(tmp_path_factory, ending, table):
    path = tmp_path_factory.mktemp("out") / f"x.{ending}"
    run({"rows": table, "out": box("write_file", "rows", path=str(path))}, batch_rows=3)
    expected = table.to_pylist()
    if ending == "xlsx":  # a sheet has no empty text
        expected = [{name: None if value == "" else value for name, value in row.items()} for row in expected]
    back = read_back(path)
    assert (back.schema.types, back.to_pylist()) == (table.schema.types, expected)


PLAIN = {
    "number": (pa.float64(), 0.25, st.integers(-(10**9), 10**9).map(lambda number: number / 64)),
    "code": (pa.string(), "007", st.integers(0, 999).map("{:03}".format)),
    "text": (pa.string(), "word", st.text('ab é,;"\n', max_size=5).map("w{}w".format)),
    "day": (pa.date32(), date(2024, 1, 31), st.dates(date(1950, 1, 1), date(2050, 1, 1))),
}


def delimited(delimiter, encoding, decimal=".", day="%Y-%m-%d", missing="", title="", **dialect):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,}".translate({44: ".", 46: ","}) if decimal == "," else value
        return missing if value is None else f"{value:{day}}" if isinstance(value, date) else value

    def write(table):
        written = io.StringIO(title, newline="")
        written.seek(len(title))
        rows = [table.column_names, *(map(cell, row.values()) for row in table.to_pylist())]
        csv.writer(written, delimiter=delimiter, **dialect).writerows(rows)
        return written.getvalue().encode(encoding)

    return write


def workbook(table):
    book = openpyxl.Workbook()
    for row in (table.column_names, *(list(row.values()) for row in table.to_pylist())):
        book.active.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def parquet(table):
    pyarrow.parquet.write_table(table, saved := io.BytesIO(), row_group_size=2)
    return saved.getvalue()


FORMS = {
    "plain.csv": delimited(",", "utf-8"),
    "quoted.csv": delimited(",", "utf-8-sig", day="%m/%d/%Y", missing="NULL", quoting=csv.QUOTE_ALL),
    "german.csv": delimited(";", "cp1252", ",", "%d.%m.%Y", title="Our report\r\n\r\n"),
    "unicode.txt": delimited("\t", "utf-16", day="%d %b %Y", missing="?"),
    "packed.csv.gz": lambda table: gzip.compress(delimited("|", "utf-8", lineterminator="\n")(table)),
    "array.json": lambda table: json.dumps(table.to_pylist(), default=str, indent=1).encode(),
    "objects.jsonl": lambda table: "\n".join(json.dumps(row, default=str) for row in table.to_pylist()).encode(),
    "book.xlsx": workbook,
    "groups.parquet": parquet,
}


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=sized(15, 30))
@given(table=tables(PLAIN))
def test_what_others_write_we_read_back(tmp_path_factory, name, table):
    table = table.add_column(0, "n", pa.array(range(len(table)), pa.float64()))
    path = tmp_path_factory.mktemp("in") / name
    path.write_bytes(FORMS[name](table))
    assert read_back(path).to_pylist() == table.to_pylist()


@given(
    st.lists(st.lists(st.sampled_from(["tea", "jam", "rye bread", "a,b"]), min_size=1, unique=True)),
    st.sampled_from(", \t"),
)
def test_baskets_read_back(tmp_path_factory, baskets, delimiter):
    baskets, path = [["tea"], ["jam", "tea"], ["rye", "tea", "jam"], *baskets], tmp_path_factory.mktemp("in") / "x.txt"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(baskets)
    using = {"format": "baskets", "delimiter": delimiter}
    assert run({"file": box("read_file", path=str(path), **using)}).column("file", "items") == baskets
