"""Seeded damage to what the workbench stores for itself, and to rows that come in other ways than as a text file."""

import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import box, plan_of, run, running, send
from tests.looking.test_fuzzing import (
    FIXTURES,
    TEXTS,
    TRIES,
    damaged,
    damaged_json,
    damaged_zip,
    only_located_errors,
)
from tests.streams.test_feed_log import logged
from workbench import documents
from workbench.catalog import catalog_of
from workbench.core.base import secret_store
from workbench.core.base.secret_store import Secret
from workbench.core.box.box import CHECK
from workbench.core.flow.compiler import compile_flow
from workbench.sharing.contents import archive_contents
from workbench.sharing.packing import pack
from workbench.sharing.tables import save_table
from workbench.sharing.unpacking import unpack
from workbench.sharing.uses import IncludedData
from workbench.streams.files.extract_marks import Rejected, as_metadata

pytestmark = pytest.mark.slow
ROWS = pa.table({"n": [1, 2, 3], "t": ["a", None, "c"]})


def test_an_archive_that_is_checked_and_packed_again(tmp_path):
    draw, whole = random.Random(2), (FIXTURES / "archive_v1.zip").read_bytes()
    for number in range(2 * TRIES):
        (path := tmp_path / f"{number}.zip").write_bytes(damaged_zip(whole, draw))
        with only_located_errors(path, rf"{path.name}|flow.json|unknown key|no boxes"):
            flow = documents.load(unpack(path, tmp_path))
            archive_contents(flow, data := draw.choice(list(IncludedData)))
            pack(flow, tmp_path / "again.zip", data)
            compile_flow(flow, catalog_of(flow), occasion=CHECK).checked()


def test_the_rejections_of_an_extract(tmp_path):
    ((key, listed),) = as_metadata([Rejected(0, 2, "why", "a,b"), Rejected(2, 5, "why", "")]).items()
    draw = random.Random(1)
    for number in range(3 * TRIES):
        given = damaged_json(listed.encode(), draw)
        pq.write_table(ROWS.replace_schema_metadata({key: given}), path := tmp_path / f"{number}.parquet")
        with only_located_errors(given, path.name):
            assert run({"file": box("read_file", path=str(path))}).column("file", "n") == [1, 2, 3]


@pytest.mark.parametrize(("ending", "reader"), [("parquet", "path"), ("sqlite", "path"), ("sqlite", "url")])
def test_binary_tables(ending, reader, tmp_path):
    save_table(ROWS, whole := tmp_path / f"t.{ending}")
    draw, data = random.Random(ending), whole.read_bytes()
    places = [at for at, byte in enumerate(data) if byte]
    for number in range(3 * TRIES):
        at = draw.choice(places)
        (path := tmp_path / f"{number}.{ending}").write_bytes(data[:at] + draw.randbytes(1) + data[at + 1 :])
        with only_located_errors(path, path.name):
            run({"file": box("read_file" if reader == "path" else "read_database", **{reader: str(path)})})


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.arff", "web.log", "t.dat"])
def test_feeds(name):
    draw = random.Random(name)
    for _ in range(TRIES // 2):
        given = damaged(TEXTS[name] * 2, draw)
        with only_located_errors(given, "feed"), running({"feed": box("read_tcp", port=0, seconds=0.2)}) as flow:
            send(flow, "feed", given)
            flow.until(lambda: False)


@pytest.mark.parametrize("part", ["history.json", "journal", "archive/*"])
def test_histories(part, tmp_path):
    (tmp_path / "in.csv").write_text("n\n-1\n")
    boxes = {"rows": box("read_file", path=str(tmp_path / "in.csv")), "kept": box("history", "rows")}
    draw = random.Random(part)
    for number in range(2 * TRIES):
        shutil.unpack_archive(FIXTURES / "history_v1.zip", folder := tmp_path / str(number))
        (path,) = folder.glob(f"kept.history/{part}")
        path.write_bytes(given := (damaged_json if ".json" in part else damaged)(path.read_bytes(), draw))
        with only_located_errors(given, "kept"):
            run(boxes | {"late": box("filter", "kept", start_from="the past")}, folder=folder)


def test_the_log_of_a_feed_gives_only_what_was_put_in_it(tmp_path):
    draw, records = random.Random(1), [b"first", b"second", b"third"]
    for number in range(2 * TRIES):
        (folder := tmp_path / str(number)).mkdir()
        logged(folder, add=records)
        (path,) = folder.glob("*.log")
        path.write_bytes(damaged(path.read_bytes(), draw))
        assert set(logged(folder)[0]) <= set(records)


def test_the_file_of_secrets():
    secret_store.keep(Secret("https://hooks.invalid/T0KEN"), "hook")
    secret_store.keep(Secret("T0KEN", ("127.0.0.1:1",)), "word")
    boxes = {"rows": ROWS, "tell": box("alert", "rows", webhook="secret:hook")}
    boxes["store"] = box("write_database", "rows", url="postgresql://127.0.0.1:1/db", password="secret:word")
    draw, whole = random.Random(1), secret_store.path().read_bytes()
    for _ in range(10 * TRIES):
        secret_store.path().write_bytes(given := damaged_json(whole, draw))
        with only_located_errors(given, "secrets.json"):
            plan_of(boxes).checked()
