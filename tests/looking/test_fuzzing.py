"""Seeded damage to all that we parse. It must end in a result or in an error that says where, never an internal one."""

import gzip
import io
import json
import random
import re
import shutil
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest
import xlsxwriter

from tests.cases import CASES
from tests.cases.flows import table
from tests.harness import box, plan_of, run, sized
from workbench import documents
from workbench.catalog import CATALOG, catalog_of
from workbench.core.base.errors import FlowError, RunError
from workbench.core.base.figures import parse_duration, parse_size
from workbench.core.base.state import Misfit
from workbench.core.box.box import CHECK
from workbench.core.box.params import describe
from workbench.core.checkpoints.packing import pack, unpack
from workbench.core.checkpoints.store import Head, Store
from workbench.core.flow.compiler import compile_flow
from workbench.core.sql.row_pattern import parse_pattern
from workbench.core.sql.tokens import ClauseError
from workbench.sharing import unpacking

FIXTURES, FLOWS = Path(__file__).parents[1] / "fixtures", Path(__file__).parents[2] / "flows"
TRIES = sized(10, 600)
PIECES = [
    *(bytes([it]) for it in b"\0\xff\n\r\t \"'\\,;:.-+%@#()[]{}*?|<>&0"),
    *(it.encode() for it in ("²", "٣", "\ufeff", "\u2028", "İ", "\\ud800", "null", "true", "NaN", "1e999", "-1", '""')),
    *(b"9" * digits for digits in (10, 19, 400, 5000)),
    b"[" * 2000,
]
VALUES = [None, True, -1, 0, 2**31, 2**63, 10**400, 1e308, 0.5, "", "\0", "²", "9" * 5000, [], [[]], [""], {}, {"": {}}]


def damaged(data, draw):
    """With a few stretches cut out, copied from elsewhere, or replaced by something awkward."""
    for _ in range(draw.choice([1, 1, 2, 4])):
        if draw.random() < 0.5 and (words := list(re.finditer(rb"\w+", data))):
            at, stop = draw.choice(words).span()
            patch = draw.choice([draw.choice(words)[0], draw.choice(PIECES), b""])
        else:
            at, other = draw.randint(0, len(data)), draw.randint(0, len(data))
            stop = at + draw.choice([0, 1, 1, 1, 8, 8, 40, len(data)])
            patch = draw.choice([data[other : other + draw.randrange(40)], draw.choice(PIECES), draw.randbytes(1), b""])
        data = data[:at] + patch + data[stop:]
    return data


def altered(tree, draw):
    """JSON with one value replaced or left out."""
    if not tree or not isinstance(tree, dict | list) or draw.random() < 0.1:
        is_text = isinstance(tree, str) and draw.random() < 0.7
        return damaged(tree.encode(), draw).decode(errors="ignore") if is_text else draw.choice(VALUES)
    tree, key = tree.copy(), draw.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    tree[key] = altered(tree[key], draw)
    if draw.random() < 0.03:
        del tree[key]
    return tree


def damaged_json(data, draw):
    return json.dumps(altered(json.loads(data), draw)).encode() if draw.random() < 0.7 else damaged(data, draw)


def damaged_zip(data, draw):
    """Either its own structure, or one member under a checksum that fits."""
    if draw.random() < 0.4:
        at = draw.choice([found.start() for found in re.finditer(rb"PK[\1\3\5]", data)]) + draw.randrange(50)
        return data[:at] + draw.choice([draw.randbytes(1), b"\x0c", b"\x0e", b"\xff"]) + data[at + 1 :]
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy := io.BytesIO(), "w") as new:
        chosen = draw.choice([*old.namelist(), *(it for it in old.namelist() * 9 if it.endswith(".json"))])
        for name in old.namelist():
            member, damage = old.read(name), damaged_json if ".json" in name else damaged
            new.writestr(name, damage(member, draw) if name == chosen else member)
    return copy.getvalue()


@contextmanager
def only_located_errors(given, place):
    """Each problem belongs to a box, or else has `place` in it."""
    try:
        yield
    except (FlowError, RunError) as error:
        for problem in getattr(error, "problems", None) or [error.problem]:
            assert "internal error" not in problem.message, given
            assert problem.box or re.search(place, problem.message), given


@pytest.mark.parametrize(
    "path",
    [*FIXTURES.glob("flow_v1*"), *FLOWS.glob("*.mmdl"), FLOWS / "sequences.json", FLOWS / "tour.json"],
    ids=lambda path: path.name,
)
def test_flows(path, tmp_path):
    draw, copy = random.Random(path.name), tmp_path / path.name
    for _ in range(TRIES):
        copy.write_bytes(given := (damaged if documents.is_text(path) else damaged_json)(path.read_bytes(), draw))
        with only_located_errors(given, rf"{path.name}|unknown key|no boxes"):
            flow = documents.load(copy)
            compile_flow(flow, catalog_of(flow), occasion=CHECK).checked()


TEXTS = {
    "t.csv": b'id,at,price,note\n1,2024-01-31 10:00,"1,200.5",a\n2,2024-02-01 11:30,7%,"b ""c""\nd"\nTotal,,1207.5,\n',
    "local.csv": "Bericht\n\nTag;Zeit;Wert\n31.01.2024;10:00;1,5 €\n01.02.2024;11:30;(2,25)\n".encode("cp1252"),
    "t.csv.gz": gzip.compress(b"a,b\n1,2\n", mtime=0),
    "t.arff": b"@relation r\n@attribute a real\n@attribute 'b c' {x,'y z'}\n@attribute d date 'yyyy-MM-dd'\n@data\n"
    b"1,x,2024-01-31\n% c\n?,'y z',?,{2}\n{0 3, 1 x}\n",
    "t.jsonl": b'{"a": 1, "b": {"c": "x", "d": [1, 2]}, "t": "2024-01-31T10:00:00Z"}\n{"a": 2.5, "e": [{"f": null}]}\n',
    "t.json": b'{"meta": {"n": 2}, "rows": [\n{"a": 1, "b": ["x"]},\n{"a": 2, "b": []}\n]}',
    "columns.json": b'{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}',
    "web.log": b'::1 - - [31/Jan/2024:10:00:00 +0100] "GET /a HTTP/1.1" 200 12 "-" "curl"\n' * 3,
    "sys.log": b"Jan 31 10:00:00 host sshd[12]: Failed password\n" * 3,
    "app.log": b"2024-01-31 10:00:00,123 ERROR [main] it broke\n  at line 3\n" * 3,
    "t.dat": b"1 2 3\n4 5\n\n1 6 7 8\n",
    "baskets.csv": b'milk,"rye, dark"\ntea\nmilk,tea,eggs\n',
    "t.xml": b'<?xml version="1.0" encoding="utf-8"?><!DOCTYPE a><a xmlns:n="u"><n:b c="1">x &amp; y</n:b></a>',
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(name, tmp_path):
    draw = random.Random(name)
    for number in range(TRIES):
        (path := tmp_path / f"{number}{name}").write_bytes(given := damaged(TEXTS[name], draw))
        with only_located_errors(given, name):
            run({"file": box("read_xml" if name == "t.xml" else "read_file", path=str(path))})


def test_workbooks(tmp_path):
    with xlsxwriter.Workbook(whole := io.BytesIO()) as book:
        book.add_worksheet().write_column(0, 0, ["zip", 2134, 1.5], book.add_format({"num_format": "00000"}))
    draw = random.Random(1)
    for number in range(TRIES):
        (path := tmp_path / f"{number}.xlsx").write_bytes(damaged_zip(whole.getvalue(), draw))
        with only_located_errors(path, path.name):
            run({"file": box("read_file", path=str(path))})


def test_archives(tmp_path):
    draw, whole = random.Random(1), (FIXTURES / "archive_v1.zip").read_bytes()
    for number in range(4 * TRIES):
        (path := tmp_path / f"{number}.zip").write_bytes(damaged_zip(whole, draw))
        with only_located_errors(path, path.name):
            unpacking.is_archive(path)
            assert unpacking.unpack(path, tmp_path).parent.parent == tmp_path


@pytest.mark.parametrize("name", ["naive_bayes.model", "hoeffding_tree.model"])
def test_saved_models(name, tmp_path):
    shutil.unpack_archive(FIXTURES / "models_v2.zip", tmp_path)
    rows = pa.Table.from_pylist(json.loads((tmp_path / "expected.json").read_text())["rows"])
    draw = random.Random(name)
    for number in range(TRIES):
        (path := tmp_path / f"{number}.model").write_bytes(damaged_zip((tmp_path / name).read_bytes(), draw))
        with only_located_errors(path, path.name):
            run({"rows": rows, "model": box("saved_model", "rows", path=str(path))})


def test_checkpoints(tmp_path):
    rows, draw = table(5).to_batches()[0], random.Random(1)
    state, _ = pack({"rows": rows, "values": rows["x"], "array": rows["y"].to_numpy(False), "bytes": b"a"})
    entry = {"columns": [], "rows": 5, "has_ended": False, "bulk": []}
    facts = {"flow": {}, "seconds": 1, "rows": 5, "has_begun": True, "is_final": False, "sources": ["it"]}
    (store := Store(tmp_path)).add(Head(token="0" * 8, boxes={"it": entry}, **facts), {"it": state})
    store.close()
    whole = (path := next(tmp_path.glob("*.checkpoint"))).read_bytes()
    for _ in range(8 * TRIES):
        path.write_bytes(given := damaged_zip(whole, draw))
        with only_located_errors(given, re.escape(str(tmp_path))):
            store = Store(tmp_path)
            store.close()
            try:
                list(map(unpack, store.states(1).values()))
            except Misfit as error:
                assert "cannot be read" in str(error)


def test_row_patterns():
    draw = random.Random(1)
    for _ in range(20 * TRIES):
        text = damaged(b'A (B | "c d"){2,5}? PERMUTE(D, E*) /* x */ F+ (){,3}', draw).decode(errors="ignore")
        try:
            parse_pattern(text)
        except ClauseError as error:
            assert 0 <= error.offset <= len(text)


def test_durations_and_sizes():
    draw = random.Random(1)
    for _ in range(20 * TRIES):
        for parse, text in ((parse_duration, b"1.5 min"), (parse_size, b"1.5 MB")):
            assert 0 <= (parse(damaged(text, draw).decode(errors="ignore")) or 0) < float("inf")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_parameters(name, tmp_path):
    draw, boxes = random.Random(name), CASES[name](10, tmp_path)
    using = {key: it.default for key, it in describe(CATALOG[boxes["it"]["run"]].params_model).items()}
    for _ in range(TRIES // 2):
        key = draw.choice(list(using))
        given = boxes["it"]["using"] | {key: altered((using | boxes["it"]["using"])[key], draw)}
        with only_located_errors(given, "JSON"):
            plan_of(boxes | {"it": boxes["it"] | {"using": given}}, folder=tmp_path).checked()
