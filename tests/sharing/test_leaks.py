"""What leaves the machine holds only what is needed, and gives the same results."""

import gzip
import io
import json
import random
import shutil
import sqlite3
import zipfile
from contextlib import closing

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import box, run, sized
from workbench.cli.main import main
from workbench.sharing.tables import save_table

MARK = "zqmark"
FORMATS = ("csv", "csv.gz", "csv.zip", "jsonl", "json", "arff", "parquet", "xlsx", "sqlite", "folder", "partitions")


def people(rows=60):
    draw = random.Random(rows)
    columns = {
        "who": [f"{MARK} {at}" for at in range(rows)],
        "x": [round(draw.gauss(at % 2 * 3, 1), 3) for at in range(rows)],
        "born": [f"19{50 + at % 40}-03-{13 + at % 15}" for at in range(rows)],
        "size": [float(draw.randrange(9)) for _ in range(rows)],
        "town": [draw.choice(["Oslo", "Bergen", "Bodø"]) for _ in range(rows)],
        "pay": [7_654_321.0 + at % 2 for at in range(rows)],
        "class": ["ab"[at % 2] for at in range(rows)],
    }
    return pa.table(columns)


def stored(table, folder, format):
    """Beside the table, each file has whatever else its format can hold. Returns the parameters that read it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"in.{format}"
    if format in ("csv", "csv.gz", "csv.zip"):
        save_table(table, plain := folder / "in.csv")
        lines = plain.read_text().splitlines(keepends=True)
        lines[9:9] = [f"{MARK},a,row,with,far,too,many,cells,in,it\n"]
        lines[-3] = lines[-3].replace("765432", f"{MARK}", 1)
        plain.write_text(text := "".join(lines))
        if format == "csv.gz":
            path.write_bytes(gzip.compress(text.encode()))
        elif format == "csv.zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr(f"{MARK}/in.csv", text)
    elif format == "json":
        path.write_text(json.dumps({"staff": [{"name": MARK}], "rows": table.to_pylist()}))
        return {"path": str(path), "records": "rows"}
    elif format == "parquet":
        pq.write_table(table.replace_schema_metadata({"made in": MARK}), path)
    elif format == "xlsx":
        book = openpyxl.Workbook()
        book.properties.creator, book.active["A1"] = MARK, MARK
        sheet = book.create_sheet("people")
        for row in (table.schema.names, *(list(it.values()) for it in table.to_pylist())):
            sheet.append(row)
        book.save(path)
        return {"path": str(path), "sheet": "people"}
    elif format == "sqlite":
        save_table(table, path)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE staff AS SELECT '{MARK}' AS name")
        return {"path": str(path), "table": "in"}
    elif format in ("folder", "partitions"):
        for at in range(2):
            (inner := folder / (f"team={MARK}{at}" if format == "partitions" else "")).mkdir(exist_ok=True)
            save_table(table.slice(30 * at, 30), inner / f"{at}.csv")
        return {"path": str(folder)}
    else:
        save_table(table, path)
    return {"path": str(path)}


def contents(data):
    """Everything in a file, however it is packed, as text."""
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return "\n".join(f"{name}\n{contents(archive.read(name))}" for name in archive.namelist())
    if data.startswith(b"PAR1"):
        return data.decode("latin-1") + repr(pq.read_table(io.BytesIO(data)).to_pylist())
    return contents(gzip.decompress(data)) if data.startswith(b"\x1f\x8b") else data.decode("latin-1")


def is_clean(path):
    text = contents(path.read_bytes())
    return not any(mark in text for mark in (MARK, "7654321", "7,654,321"))


def saved(boxes, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    return str(folder / "flow.json")


def packed(boxes, tmp_path, data="all"):
    """The archive, and its flow's boxes and folder once it is unpacked."""
    archive = tmp_path / f"{data}.zip"
    assert main(["pack", saved(boxes, tmp_path / MARK), str(archive), "--data", data]) == 0
    shutil.unpack_archive(archive, folder := tmp_path / f"{data} unzipped")
    return archive, json.loads((folder / "flow.json").read_text())["boxes"], folder


def results(boxes, folder):
    outcome = run(boxes, folder=folder)
    return outcome["it"], [at for batch in outcome.batches["it"] for at in batch.position.tolist()]


def test_a_private_column_that_the_first_box_drops_is_in_neither_the_page_nor_the_sample(tmp_path):
    boxes = {"in": box("read_file", **stored(people(), tmp_path / MARK, "csv"))}
    boxes |= {"public": box("select", "in", ignore=["who", "pay"]), "it": box("aggregate", "public", by="town")}
    archive, sent, folder = packed(boxes, tmp_path, "sample")
    page = tmp_path / "page.html"
    assert main(["run", saved(boxes, tmp_path / MARK), "--html", str(page)]) == 0
    assert is_clean(archive) and is_clean(page) and "Bergen" in page.read_text()
    assert pq.read_schema(folder / "data/in.parquet").names == ["x", "size", "town"]
    assert results(sent, folder) == results(boxes, tmp_path)


@pytest.mark.parametrize("data", ["none", "all"])
def test_neither_a_webhooks_token_nor_a_table_that_is_not_read_is_in_an_archive(tmp_path, data):
    boxes = {"in": box("read_file", **stored(people().select(["x"]), tmp_path / MARK, "sqlite"))}
    boxes["tell"] = box("alert", "in", where="x > 99", webhook=f"https://hooks.example/{MARK}")
    archive, sent, _ = packed(boxes, tmp_path, data)
    assert is_clean(archive) and sent["tell"]["using"]["where"] == "x > 99"


@pytest.mark.parametrize("format", FORMATS)
def test_an_archive_of_any_format_has_the_columns_in_use_and_gives_the_same_rows(tmp_path, format):
    boxes = {"in": box("read_file", **stored(people(), tmp_path / MARK / MARK, format))}
    boxes["it"] = box("select", "in", columns=["born", "size", "town"])
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and results(sent, folder) == results(boxes, tmp_path)


@pytest.mark.parametrize(
    ("text", "it"),
    [
        (f"May  1 10:00:00 {MARK} cron[1]: began\n" * 9, box("aggregate", "in", by="message", measures="count")),
        (f"<a><b k='{MARK}'>{MARK}</b><b/></a>", box("aggregate", "in", by="element", measures="count")),
        (f"Sales for {MARK}\n\nitem,n\ntea,1\njam,2\nrye,3\n", box("filter", "in")),
        (f"item,n\ntea,1\njam,2\n\nStaff\nwho,town\n{MARK},Oslo\nAnn,Oslo\n", box("filter", "in")),
    ],
    ids=["log", "xml", "title", "second table"],
)
def test_what_stands_around_the_rows_of_a_text_is_left_out(tmp_path, text, it):
    (tmp_path / "in.txt").write_text(text)
    using = {"path": str(tmp_path / "in.txt")} | ({"skip": 0} if "town" in text else {})
    boxes = {"in": box("read_xml" if text[0] == "<" else "read_file", **using), "it": it}
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and results(sent, folder) == results(boxes, tmp_path)


def test_rejected_rows_keep_their_places_and_their_text_only_if_the_flow_reads_it(tmp_path):
    (tmp_path / "in.csv").write_text("n,m\n" + "".join("a,b,c\n" if at % 9 < 2 else f"{at},1\n" for at in range(3, 92)))
    boxes = {"in": box("read_file", path=str(tmp_path / "in.csv")), "n": box("select", "in", columns="n")}
    boxes["it"] = box("filter", "in.rejected")
    _, sent, folder = packed(boxes, tmp_path)
    assert results(sent, folder) == results(boxes, tmp_path) and sent["in"]["using"]["path"].endswith(".parquet")


@pytest.mark.parametrize("carry", ["all", ["who", "x"]], ids=str)
def test_a_column_that_is_carried_to_no_reader_is_in_neither_the_archive_nor_the_page(tmp_path, carry):
    boxes = {"in": box("read_file", **stored(people(), tmp_path / MARK, "jsonl"))}
    boxes |= {"bayes": box("naive_bayes", "in", ignore=["who", "pay"], carry=carry), "it": box("evaluate", "bayes")}
    archive, sent, folder = packed(boxes, tmp_path)
    assert main(["run", saved(boxes, tmp_path / MARK), "--html", str(page := tmp_path / "page.html")]) == 0
    assert is_clean(archive) and is_clean(page) and results(sent, folder) == results(boxes, tmp_path)


def test_a_column_that_a_box_names_but_does_not_use_stays_without_its_values(tmp_path):
    boxes = {"in": box("read_file", **stored(people().drop(["pay"]), tmp_path, "jsonl"))}
    boxes |= {"but": box("sql", "in", query="SELECT * EXCLUDE (who) FROM rows"), "it": box("filter", "but")}
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and results(sent, folder) == results(boxes, tmp_path)


def test_a_followed_file_is_still_followed_and_a_feed_does_without_its_example(tmp_path):
    path = stored(people(), tmp_path, "csv")["path"]
    boxes = {
        "in": box("read_file", path=path, follow=True, arrival="came"),
        "feed": box("read_tcp", example=path, port=0),
    }
    boxes |= {"it": box("histogram", "in", column="size"), "also": box("histogram", "feed", column="x")}
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and sent["in"]["using"]["follow"] and main(["check", str(archive)]) == 0
    assert (folder / "data/in.csv").read_text().startswith("size\n")
    assert sent["feed"]["using"]["names"] == people().schema.names and "example" not in sent["feed"]["using"]


@pytest.mark.parametrize("using", [{"query": 'SELECT * FROM "in"'}, {"table": "in", "follow": "size"}])
def test_of_a_database_only_the_columns_in_use_are_sent(tmp_path, using):
    url = "sqlite:///" + stored(people(), tmp_path, "sqlite")["path"]
    boxes = {"in": box("read_database", url=url, **using), "it": box("select", "in", columns=["x", "town"])}
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and sent["in"]["using"].pop("follow", None) == boxes["in"]["using"].pop("follow", None)
    assert results(sent, folder) == results(boxes, tmp_path)


def test_a_source_within_an_instance_is_narrowed_too(tmp_path):
    inner = {"file": box("read_file"), "some": box("select", "file", columns=["x"])}
    types = {"reader": {"boxes": inner, "outputs": {"rows": "some"}, "parameters": {"path": ["file.path"]}}}
    boxes = {"in": box("reader", **stored(people(), tmp_path, "csv")), "out": box("write_file", "in", path="x.csv")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "model_types": types, "boxes": boxes}))
    archive = tmp_path / "sent.zip"
    assert main(["pack", str(tmp_path / "flow.json"), str(archive), "--data", "all"]) == 0
    assert main(["run", str(tmp_path / "flow.json")]) == main(["run", str(archive)]) == 0
    assert is_clean(archive) and (tmp_path / "sent/x.csv").read_bytes() == (tmp_path / "x.csv").read_bytes()


@pytest.mark.parametrize(
    "it",
    [
        box("incidents", "in", column="x", by="town", sensitivity=10),
        box("changes", "in", column="x", by="town", sensitivity=10),
        box("forecast", "in", column="x", by="town"),
        box("histogram", "in", column="x", by="town"),
        box("stream_kmeans", "in", columns=["x"], by="town", clusters=2),
    ],
    ids=lambda it: it["run"],
)
@pytest.mark.slow
def test_a_box_with_keys_needs_only_its_keys_its_columns_and_the_time(tmp_path, it):
    rows = people(600).set_column(2, "born", pa.array(range(600), pa.timestamp("s")))
    boxes = {"in": box("read_database", url=stored(rows, tmp_path / MARK, "sqlite")["path"], table="in"), "own": it}
    boxes["it"] = (
        box("select", "own", columns=["town", "cluster"]) if "clusters" in it["using"] else box("filter", "own")
    )
    archive, sent, folder = packed(boxes, tmp_path)
    assert is_clean(archive) and {"x", "town"} <= set(pq.read_schema(folder / "data/in.parquet").names) <= {
        "x",
        "town",
        "born",
    }
    assert results(sent, folder) == results(boxes, tmp_path) and len(results(sent, folder)[0])


def test_the_folder_of_a_database_cannot_hide_in_a_model_type(tmp_path, capsys):
    inner = {"rows": box("generate_sea", rows=3), "store": box("write_database", "rows", url=f"{MARK}/out.db")}
    flow = {"mmdl": 1, "model_types": {"kind": {"boxes": inner}}, "boxes": {"it": box("kind")}}
    (tmp_path / "flow.json").write_text(json.dumps(flow))
    assert main(["check", str(tmp_path / "flow.json")]) == 2 and "url of its own" in capsys.readouterr().err


def test_typed_rows_and_addresses_are_listed_for_an_archive_and_the_rows_are_in_no_page(tmp_path, capsys):
    boxes = {"in": box("table", values=f"('{MARK}', 2.5)"), "it": box("aggregate", "in", columns="amount")}
    assert main(["run", saved(boxes, tmp_path), "--html", str(page := tmp_path / "page.html")]) == 0 and is_clean(page)
    boxes["tell"] = box("alert", "it", webhook=f"https://hooks.example/{MARK}")
    packed(boxes | {"feed": box("read_tcp", host="localhost")}, tmp_path, "none")
    listed = capsys.readouterr().out
    for line in ("in: the rows that are typed", 'tell: the name of the secret "tell-webhook"', "the address localhost"):
        assert line in listed


def random_flow(draw, folder):
    """It never uses who, pay or the folders' team, though they pass through some of its boxes."""
    passing = [
        box("filter", where="x > -1"),
        box("compute", column="more", formula="size * 2"),
        box("sample", fraction=0.8),
        box("standardize", columns=["x"]),
        box("select", ignore=["who"]),
        box("select", rename={"born": "day"}),
        box("lookup", key="town", columns=["coast"]),
        box("sql", query="SELECT x, size, town, class FROM rows WHERE size < 8"),
    ]
    endings = [
        [box("select", columns=["town", "x"])],
        [box("aggregate", by="town", columns=["x", "size"])],
        [box("sql", query="SELECT town, max(x) AS most FROM rows GROUP BY 1 ORDER BY 1")],
        [box("naive_bayes", columns=["x", "town"], target="class"), box("evaluate", window=20)],
        [box("verticalize", columns=["size"], target="class")],
        [box("baskets", columns=["town", "class"]), box("itemsets", support=0.1)],
        [box("histogram", column="x")],
        [box("cusum", column="x")],
        [box("cusum", column="x", by="town")],
        [box("incidents", column="x", by="town", sensitivity=10)],
        [box("changes", column="x", by="class")],
        [box("forecast", column="size", by="town")],
        [box("naive_bayes", columns=["x"], target="class", by="town"), box("evaluate")],
        [box("histogram", column="x", by="town")],
        [box("leader", columns=["x", "size"]), box("evaluate", target="class")],
    ]
    using = stored(people(), folder / MARK, draw.choice([*FORMATS, "sqlite"]))
    is_database = "table" in using and draw.random() < 0.7
    source = box("read_database", url=using["path"], table="in") if is_database else box("read_file", **using)
    boxes, before = {"in": source}, "in"
    steps = [passing[at] for at in sorted(draw.sample(range(len(passing)), draw.randrange(4)))] + draw.choice(endings)
    for at, step in enumerate(steps):
        on = {"rows": before, "table": "towns"} if step["run"] == "lookup" else before
        boxes[before := f"step {at}"] = step | {"on": on}
        if step["run"] == "lookup":
            towns = pa.table({"town": ["Oslo", "Bodø"], "coast": ["south", "north"], "mayor": [MARK] * 2})
            save_table(towns, folder / "towns.csv")
            boxes["towns"] = box("read_file", path="towns.csv")
    boxes["out"] = box("write_file", before, path=str(folder.parent / f"{MARK} too" / "result.jsonl"))
    boxes["store"] = box("write_database", before, url=f"sqlite:///{MARK} within/result.db")
    boxes["tell"] = box("alert", before, where="false", webhook=f"https://hooks.example/{MARK}")
    return boxes


@pytest.mark.parametrize("seed", [0, *(pytest.param(it, marks=pytest.mark.slow) for it in range(1, sized(15, 200)))])
def test_nothing_marked_leaves_a_random_flow_and_its_archive_gives_the_same_results(tmp_path, seed):
    boxes = random_flow(random.Random(seed), home := tmp_path / MARK)
    records = {f"--{kind}": tmp_path / f"run.{kind}" for kind in ("html", "report", "log")}
    assert main(["run", saved(boxes, home), *(str(it) for pair in records.items() for it in pair)]) == 0
    archives = [packed(boxes, tmp_path, data)[0] for data in ("none", "sample", "all")]
    assert [path.name for path in (*records.values(), *archives) if not is_clean(path)] == []
    shutil.rmtree(home)
    assert main(["trust", str(archives[-1])]) == main(["run", str(archives[-1])]) == 0
    assert (tmp_path / "all/result.jsonl").read_bytes() == (tmp_path / f"{MARK} too/result.jsonl").read_bytes()
