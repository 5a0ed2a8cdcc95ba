"""Small flows and files that would cost a great deal to look at. Each fills a folder, and gives its flow."""

import bz2
import gzip
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import xlsxwriter

from tests.harness import box

MB = 1_000_000
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def flow(boxes, **more):
    return json.dumps({"mmdl": 1, "boxes": boxes, **more})


def reading(path, run="read_file", **using):
    return flow({"file": box(run, path=path.name, **using)})


def after_a_table(run, copies=1, more=None, **using):
    def make(folder):
        (folder / "t.csv").write_text("x,y\n1,a\n2,b\n")
        boxes = {f"it{n or ''}": box(run, "file", **using) for n in range(copies)}
        return flow({"file": box("read_file", path="t.csv"), **boxes}, **(more or {}))

    return make


def formula(text, copies=1):
    return after_a_table("compute", copies, formula=text)


def query(text, **more):
    return after_a_table("sql", query=text, more=more)


def nested(outer, inner, depth):
    before, _, after = outer.partition("…")
    return before * depth + inner + after * depth


def file(name, data, run="read_file", **using):
    def make(folder):
        (path := folder / name).write_bytes(data())
        return reading(path, run, **using)

    return make


def packed(name, start, piece, megabytes, run="read_file", **using):
    """Streams of these kinds may be put end to end."""
    pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}[name.rpartition(".")[2]]
    return file(name, lambda: pack(start) + pack(piece * (MB // len(piece))) * megabytes, run, **using)


def write_padded(archive, name, before, padding, megabytes, after):
    with archive.open(name, "w") as member:
        member.write(before)
        for _ in range(megabytes):
            member.write(padding * (MB // len(padding)))
        member.write(after)


def workbook(part, mark, padding, megabytes=0):
    """A small workbook, with `padding` before the `mark` in one of its parts: once, or for so many megabytes."""

    def make(folder):
        with xlsxwriter.Workbook(plain := folder / "plain.xlsx") as book:
            book.add_worksheet().write_column(0, 0, ["x", 1, 2])
        path = folder / "t.xlsx"
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
            for name in old.namelist():
                before, found, after = old.read(name).partition(mark)
                if name.endswith(part):
                    write_padded(new, name, before + padding, padding, megabytes, found + after)
                else:
                    new.writestr(name, old.read(name))
        return reading(path)

    return make


def repeated_cells(folder):
    cell = '<table:table-cell table:number-columns-repeated="16000" office:value-type="float" office:value="1"/>'
    rows = f'<table:table-row table:number-rows-repeated="6000">{cell}</table:table-row>'
    with zipfile.ZipFile(path := folder / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="a">{rows}</table:table></office:body>')
    return reading(path)


def database(script):
    def make(folder):
        with closing(sqlite3.connect(path := folder / "t.db")) as connection:
            connection.executescript(script)
        return reading(path, table="v")

    return make


def parquet(column, **options):
    def make(folder):
        table = pa.table({"x": column()})
        pyarrow.parquet.write_table(table, path := folder / "t.parquet", compression="zstd", **options)
        return reading(path)

    return make


def one_long_value():
    return pa.DictionaryArray.from_arrays(pa.array([0] * 1000), pa.array(["x" * 5 * MB]))


def understated(folder):
    with zipfile.ZipFile(path := folder / "t.zip", "w", zipfile.ZIP_BZIP2) as archive:
        write_padded(archive, "t.csv", b"", b"\0", 50, b"")
        archive.getinfo("t.csv").file_size = 10
    return reading(path)


def padded_model(folder):
    with zipfile.ZipFile(folder / "m.model", "w", zipfile.ZIP_DEFLATED) as archive:
        write_padded(archive, "model.json", b"[", b"[],", 99, b"[]]")
    return after_a_table("saved_model", path="m.model")(folder)


def many_readers(folder):
    packed("t.csv.gz", b"a,b\n", b"1,2\n", 2000)(folder)
    return flow({f"file{n}": box("read_file", path="t.csv.gz", missing=[str(n)]) for n in range(1000)})


def doubling_types(levels, last="t0"):
    types = {f"t{n}": {"boxes": {it: {"run": f"t{n + 1}"} for it in "ab"}} for n in range(levels)}
    types[f"t{levels}"] = {"boxes": {"a": {"run": last}}}
    return lambda folder: flow({"it": {"run": "t0"}}, model_types=types)


def calling_aggregates(levels, calls, value="v"):
    def text(n):
        body = f"INSERT INTO RETURN SELECT {f'a{n + 1}(v)' if n < levels else value};" * calls
        return f"AGGREGATE a{n}(v Real): Real {{ INITIALIZE: ITERATE: {{ {body} }} }}"

    return query("SELECT a0(x) FROM rows", aggregates={f"a{n}": text(n) for n in range(levels + 1)})


SHEET, END = "sheet1.xml", b"</sheetData>"
SLOW = "levenshtein(repeat('x', 300000), repeat('y', 300000))"
DOUBLED_VIEWS = "".join(f"CREATE VIEW v{n + 1} AS SELECT a + a AS a FROM v{n};" for n in range(40))
DOUBLED_QUERIES = ", ".join(f"t{n + 1} AS NOT MATERIALIZED (SELECT x.a FROM t{n} x, t{n} y)" for n in range(40))
DOUBLED_QUERY = f"(WITH t0(a) AS (SELECT 1), {DOUBLED_QUERIES} SELECT a FROM t40)"
ENDLESS_QUERY = "SELECT x FROM rows UNION ALL SELECT max(range % 7) FROM range(9000000000000)"
WIDE = b",".join(b"a%d" % n for n in range(9000)) + b"\n" + (b"1," * 8999 + b"1\n") * 9
DOUBLED_NAMES = ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(60))

CASES = {
    "a long list in a formula": (formula("len(range(2000000000))"), "it: .* formula takes more than"),
    "a long text in a formula": (formula("len(repeat('x', 2000000000))"), "it: .* formula takes more than"),
    "a slow constant in many formulas": (formula(SLOW, 500), "it: .* formula takes more than 3 s"),
    "a macro within itself": (formula(nested("nullif(…, 1)", "x", 45)), "it: "),
    "deep brackets in a formula": (formula(nested("(…)", "x", 100_000)), "it: "),
    "a huge formula": (formula("x" + " + 1" * MB), "it: formula has over"),
    "a slow limit": (query(f"SELECT x FROM rows LIMIT {SLOW}"), "it: .* query takes more than"),
    "an endless query": (
        query(ENDLESS_QUERY),
        "it: .* takes",
    ),
    "a query of many rows": (query("SELECT x FROM rows UNION ALL FROM range(1000000000000)"), "it: .* query takes"),
    "subqueries that double": (
        calling_aggregates(0, 1, DOUBLED_QUERY),
        "it: in a0, line 1.* takes more",
    ),
    "names that double": (query(f"SELECT x AS a0, {DOUBLED_NAMES} FROM rows"), ""),
    "a huge query": (query("SELECT x" + ", 1" * 3 * MB + " FROM rows"), "it: "),
    "a costly definition": (
        after_a_table("match", pattern="A", define="A AS x < len(repeat('x', 2000000000))"),
        "it: .* takes more than",
    ),
    "patterns that multiply": (after_a_table("match", pattern=nested("(…){99}", "A", 9)), "it: .*over 2,000"),
    "aggregates that multiply": (calling_aggregates(4, 60), ""),
    "types that double": (doubling_types(200, "generate_sea"), ""),
    "a long chain of types": (doubling_types(30_000, "generate_sea"), ""),
    "a type within itself": (doubling_types(3), "it: .*an instance of itself"),
    "a deep flow": (lambda folder: '{"mmdl": 1, "boxes": ' + "[" * MB, ".*flow.json: nested too deeply"),
    "a far cell": (
        workbook(SHEET, END, b'<row r="1000001"><c r="CU1000001"><v>1</v></c></row>'),
        "file: .*reaches to CU1000001",
    ),
    "a far cell, spelt oddly": (
        workbook(SHEET, END, b"<row r='1000001'><c t='n' r='CU1000001'><v>1</v></c></row>"),
        "file: opening t.xlsx takes more than",
    ),
    "padded styles": (workbook("styles.xml", b"<fonts", b" ", 900), "file: t.xlsx unpacks to"),
    "styles of many parts": (workbook("styles.xml", b"<fonts", b'<a formatCode=""/>', 30), ""),
    "padded texts": (workbook("sharedStrings.xml", b"</t>", b"x", 900), "file: t.xlsx unpacks to"),
    "one long text": (workbook("sharedStrings.xml", b"</t>", b"x", 60), "file: a column's name has"),
    "a padded sheet": (workbook(SHEET, END, b" ", 90), "file: a sheet of t.xlsx has over"),
    "a sheet of endless rows": (workbook(SHEET, END, b"<row><c><v>1</v></c></row>", 60), ""),
    "repeated cells": (repeated_cells, "file: opening t.ods takes more than"),
    "an endless view": (database(f"CREATE VIEW v AS {ENDLESS} SELECT i FROM n"), 'file: working out "v"'),
    "a view without a first row": (database(f"CREATE VIEW v AS {ENDLESS} SELECT max(i) FROM n"), "file: working"),
    "views that double": (
        database(f"CREATE TABLE v0(a); {DOUBLED_VIEWS} CREATE VIEW v AS SELECT * FROM v40"),
        "file: working",
    ),
    "a huge generated column": (
        database("CREATE TABLE v(a); INSERT INTO v VALUES (9e8), (9e8); ALTER TABLE v ADD b AS (zeroblob(a))"),
        "file: working",
    ),
    "endless rows": (packed("t.csv.gz", b"a,b\n", b"1,2\n", 20_000), "valid"),
    "endless blank lines": (packed("t.csv.bz2", b"a,b\n1,2\n", b"\n", 20_000), ""),
    "nothing but blank lines": (packed("t.csv.gz", b"", b"\n", 20_000), ""),
    "an endless line": (packed("t.csv.xz", b"", b"x", 20_000), "file: "),
    "an endless line after rows": (packed("t.csv.gz", b"a,b\n" + b"1,2\n" * 99_999, b"x", 20_000), "file: "),
    "endless columns": (packed("t.csv.gz", b"", b"a,", 20_000), "file: "),
    "an endless quotation": (packed("t.csv.gz", b'a,b\n1,"', b"x\n", 20_000), ""),
    "endless baskets": (packed("t.dat.gz", b"", b"1 2 3\n4 5\n", 20_000), ""),
    "deep JSON": (packed("t.json.gz", b"", b"[", 20_000), "file: "),
    "deep JSON objects": (packed("t.json.gz", b"", b'{"a":', 20_000), "file: "),
    "endless space in JSON": (packed("t.json.gz", b'[{"a": 1},', b" ", 20_000), ""),
    "endless JSON objects": (packed("t.json.gz", b'[{"a": 1},', b"{},", 20_000), ""),
    "an endless ARFF header": (packed("t.arff.gz", b"@relation r\n", b"@attribute a real\n", 20_000), "file: "),
    "wide sparse ARFF": (
        packed(
            "t.arff.gz",
            b"@relation r\n" + b"".join(b"@attribute a%d real\n" % n for n in range(9000)) + b"@data\n",
            b"{}\n",
            100,
        ),
        "",
    ),
    "short rows under a wide header": (
        packed("t.csv.gz", WIDE, b"1\n", 99),
        "",
    ),
    "deep XML": (packed("t.xml.gz", b"", b"<a>", 20_000, "read_xml"), ""),
    "an endless tag": (packed("t.xml.gz", b'<a b="', b"x", 20_000, "read_xml"), ""),
    "entities": (file("t.xml", lambda: b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "read_xml"), "file: .*entit"),
    "a pattern that backtracks": (
        file("t.log", lambda: (b"a" * 5000 + b"!\n") * 50, format="log", pattern="(?P<x>(a+)+)$"),
        "",
    ),
    "a pattern that multiplies": (
        file("t.log", lambda: b"a\n", format="log", pattern="(?P<x>((a{999}){999}){999})"),
        "file: ",
    ),
    "a path that backtracks": (lambda folder: flow({"file": box("read_file", path="[" * 100_000)}), "file: "),
    "a pattern for every file": (lambda folder: flow({"file": box("read_file", path="/usr/**/**/**/**/**/?.x")}), ""),
    "one long value in Parquet": (parquet(one_long_value, store_schema=False, dictionary_pagesize_limit=9 * MB), ""),
    "a zip that understates its size": (understated, "file: "),
    "a padded model": (padded_model, "it: .*damaged"),
    "many readers": (many_readers, ""),
}
"""Each with a pattern for the start of what a check says. An empty one allows any answer."""

USUAL = [
    "a long list in a formula",
    "a long text in a formula",
    "a slow limit",
    "subqueries that double",
    "a far cell",
    "a far cell, spelt oddly",
    "padded styles",
    "repeated cells",
    "an endless view",
    "endless rows",
    "an endless line",
    "deep JSON objects",
    "endless JSON objects",
    "one long value in Parquet",
]
"""The rest are for a thorough run."""
