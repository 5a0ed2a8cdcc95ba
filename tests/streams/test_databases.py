"""read_database and write_database. What both kinds of database share is tried on each."""

import datetime
import json
import random
import socket
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, endless, plan_of, problems, run, running
from tests.postgres import PASSWORD
from workbench import documents
from workbench.cli.main import main
from workbench.conformance.crashes import Story
from workbench.core.base import secret_store
from workbench.core.base.errors import RunError
from workbench.core.base.secret_store import Secret
from workbench.core.box.roles import is_down
from workbench.core.rows.columns import ITEMS, TIME
from workbench.sharing.packing import pack
from workbench.sharing.uses import IncludedData
from workbench.streams.databases import following, read_database
from workbench.streams.databases.postgres import _Session
from workbench.streams.databases.session import Lost

slow = pytest.mark.slow
NUMBERS = pa.table({"n": range(300), "odd": [n % 2 == 1 for n in range(300)]})


class SqliteFile:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def run(self, statement):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PGPASSWORD", raising=False)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=slow)])
def db(request, tmp_path):
    return SqliteFile(tmp_path / "it.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


def reading(db, **using):
    return {"it": box("read_database", url=db.url, **using)}


def writing(db, rows, **using):
    return {"rows": rows, "it": box("write_database", "rows", url=db.url, **{"table": "t"} | using)}


def save(boxes, **more):
    Path("flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes, **more}))
    return "flow.json"


def ids(flow, rows):
    return flow.until_rows("it", rows)["id"].to_pylist()


def test_types_and_awkward_names_come_back_as_they_went(db):
    moment = datetime.datetime(2024, 2, 29, 23, 59, 58, 123457)
    rows = pa.table(
        {
            'x"); DROP TABLE t; --': [2**63 - 1, -(2**63), None],
            "100% $1 ?": [0.1 + 0.2, 1e-300, None],
            "Select": ["007", "é \"'\\.\n,", None],
            "empty": ["", "NULL", None],
            "flag": [True, False, None],
            "day": [moment.date(), datetime.date(1901, 1, 1), None],
            "clock": pa.array([moment, moment.replace(year=1960), None], TIME),
            "instant": pa.array([moment, moment, None], pa.timestamp("us", "UTC")),
            "list": pa.array([["a,b", '"{\\', "NULL", ""], [], None], ITEMS),
        }
    )
    table = "My 'table\"; --.x"
    run(writing(db, rows, table=table), batch_rows=2)
    assert run(reading(db, table=table))["it"].to_pydict() == rows.to_pydict()
    assert run(reading(db))["it"].schema.types == rows.schema.types


@slow
def test_the_other_types_of_postgres_become_ours(postgres):
    values = {
        "1::int2": 1,
        "0.1::float4": 0.1,
        "'NaN'::float8": None,
        "12.50::numeric(6, 2)": 12.5,
        "9007199254740993::numeric(18)": 9007199254740993,
        "12345678901234567890::numeric(20)": "12345678901234567890",
        "'1 day 2 s'::interval": 86_402,
        "'infinity'::timestamp": None,
        "'{{1,2},{3,4}}'::int[]": ["1", "2", "3", "4"],
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
        "'10:30'::time": "10:30:00",
    }
    found = run(reading(postgres, query=f"SELECT {', '.join(values)}; "))["it"]
    assert [column[0].as_py() for column in found.columns] == list(values.values())


def test_a_query_cannot_write_and_mistakes_name_their_parameter(db):
    run(writing(db, NUMBERS))
    assert run(reading(db, query="SELECT count(*) AS n FROM t -- all")).column("it", "n") == [300]
    for using, field in [
        ({"query": "DELETE FROM t"}, None),
        ({"query": "SELECT 1) q; COMMIT; DROP TABLE t; SELECT * FROM (SELECT 1"}, None),
        ({"table": "tt"}, "table"),
        ({"follow": "id"}, "follow"),
        ({"time": "n"}, "time"),
    ]:
        (problem,) = plan_of(reading(db, **using)).problems
        assert field in (None, problem.field) and "internal" not in problem.message
    assert db.run("SELECT count(*) FROM t") == [(300,)]


def test_a_key_updates_rows_and_leaves_other_columns(db):
    db.run("CREATE TABLE t (room text, n integer, note text DEFAULT 'new')")
    db.run("INSERT INTO t VALUES ('a', 0, 'old'), (NULL, 0, 'old')")
    rows = pa.table({"room": ["a", "b", None, "a", "b"], "n": [1, 2, 3, 4, 5]})
    for batch_rows in (1, 100):
        run(writing(db, endless(rows) if batch_rows == 1 else rows, key="room"), batch_rows=batch_rows)
        assert db.run("SELECT * FROM t ORDER BY n") == [(None, 3, "old"), ("a", 4, "old"), ("b", 5, "new")]


def test_a_run_that_is_stopped_adds_nothing_unless_its_input_is_endless(db):
    for rows, written in ((30_000, 0), (None, 20_000)):
        with running(writing(db, box("generate_sea", rows=rows)), batch_rows=5000) as flow:
            flow.until(lambda: "20,000" in flow.box("it").summary())
        assert db.run("SELECT count(*) FROM t") == [(written,)]


def test_a_row_that_the_table_refuses_costs_only_itself_on_an_endless_stream_even_across_a_crash(db, tmp_path):
    db.run("CREATE TABLE t (n integer UNIQUE NOT NULL CHECK (n < 1000), odd boolean)")
    rows = pa.table({"n": [2**40, *range(150), 7, None, 149, *range(150, 300), 1000]})
    story = Story(lambda: plan_of(writing(db, endless(rows)), pace={"rate": 100}), tmp_path / "saved")
    story.run(batch_rows=10, saves_at=100, crashes_at=200)
    story.run(batch_rows=30)
    assert sorted(n for (n,) in db.run("SELECT n FROM t")) == list(range(300))
    db.run("DELETE FROM t")
    it = run(writing(db, endless(rows))).box("it")
    assert it.rejected == 5 and "wrote 300 rows" in it.summary() and "Left out 5 rows" in it.notes["refused"]


@pytest.mark.parametrize("rows", [pa.table({"n": [1, -1]}), endless(pa.table({"n": [1, *[-1] * 120]}))])
def test_refusals_fail_a_run_that_ends_or_one_in_which_they_keep_coming(db, rows):
    db.run("CREATE TABLE t (n integer CHECK (n > 0))")
    with pytest.raises(RunError, match=r"(?i)check constraint"):
        run(writing(db, rows))
    assert db.run("SELECT * FROM t") == []


def test_a_resume_takes_back_its_own_rows_and_no_others(db, tmp_path):
    db.run("CREATE TABLE t (n integer, odd boolean)")
    rows = pa.table({"n": [n % 7 for n in range(300)]})
    story = Story(lambda: plan_of(writing(db, endless(rows)), pace={"rate": 100}), tmp_path / "saved")
    story.run(batch_rows=10, saves_at=100, crashes_at=200)
    assert db.run("SELECT count(*) FROM t")[0][0] > 150
    db.run("INSERT INTO t VALUES (3, true), (99, true)")
    story.run(batch_rows=30)
    assert sorted(n for (n,) in db.run("SELECT n FROM t")) == sorted([*rows["n"].to_pylist(), 3, 99])


def test_starting_afresh_does_not_double_the_rows(db, capsys):
    flow = ["run", save(writing(db, box("generate_sea", rows=50))), "--checkpoint", "saved"]
    assert [main(flow), main(flow), main([*flow, "--afresh"])] == [0, 0, 2] and "double" in capsys.readouterr().err
    assert db.run("SELECT count(*) FROM t") == [(50,)]
    db.run("DELETE FROM t")
    assert main([*flow, "--afresh"]) == 0 and db.run("SELECT count(*) FROM t") == [(50,)]


def test_a_resume_refuses_a_table_whose_first_rows_have_changed(db, tmp_path):
    run(writing(db, NUMBERS))
    story = Story(lambda: plan_of(reading(db)), tmp_path / "saved")
    story.run(batch_rows=10, saves_at=100, crashes_at=200)
    db.run("DELETE FROM t WHERE n = 5")
    with pytest.raises(Exception, match="are not those that it had read"):
        story.run(batch_rows=10)


def test_following_gives_each_row_once_though_keys_tie_or_come_late_and_rows_change(db):
    db.run("CREATE TABLE t (id integer, note text)")
    with running(reading(db, follow="id"), batch_rows=2) as flow:
        db.run("INSERT INTO t VALUES (5, 'a'), (2, 'a'), (5, 'a')")
        assert ids(flow, 3) == [2, 5, 5]
        db.run("UPDATE t SET note = 'changed'")
        db.run("INSERT INTO t VALUES (5, 'b'), (1, 'b')")
        assert ids(flow, 5)[3:] == [1, 5]
        db.run("DELETE FROM t WHERE id = 2")
        db.run("INSERT INTO t VALUES (9, 'c')")
        assert ids(flow, 6)[5:] == [9]
        flow.idle(0.25)
    assert len(flow["it"]) == 6


@slow
def test_a_window_of_time_closes_while_a_followed_table_is_quiet(tmp_path):
    (db := SqliteFile(tmp_path / "it.db")).run("CREATE TABLE t AS SELECT 1 AS id UNION SELECT 2")
    with running(
        reading(db, follow="id") | {"sums": box("aggregate", "it", columns="id", measures=["sum"], window="100 ms")}
    ) as flow:
        assert flow.until_rows("sums", 1)["id_sum"].to_pylist() == [3]


def test_following_resumes_among_rows_that_tie_and_finds_one_that_came_late_meanwhile(db, tmp_path, monkeypatch):
    monkeypatch.setattr(read_database, "LEAST_KEPT", 4)
    db.run("CREATE TABLE t (at timestamp, id integer)")
    db.run("INSERT INTO t VALUES " + ", ".join(f"('2024-01-01 10:00:{n // 3:02}', {n})" for n in range(30)))
    copy = box("write_database", "it", url="copy.db", table="t")
    story = Story(lambda: plan_of(reading(db, follow="at") | {"copy": copy}), tmp_path / "saved")
    for stops_at in (4, 30):
        story.run(batch_rows=2, stops_at=stops_at)
    db.run("INSERT INTO t VALUES ('2024-01-01 10:00:08', 30), ('2024-01-01 10:00:09', 31)")
    story.run(batch_rows=2, stops_at=32)
    assert SqliteFile("copy.db").run("SELECT id FROM t ORDER BY id") == [(n,) for n in range(32)]


@slow
@pytest.mark.parametrize("column", ["id", "at"])
def test_a_row_that_commits_long_after_later_ones_is_not_lost(postgres, monkeypatch, column):
    monkeypatch.setattr(following, "PATIENCE", 0.05)
    monkeypatch.setattr(read_database, "LEAST_KEPT", 2)
    postgres.run("CREATE TABLE t (id serial, at timestamptz DEFAULT now()); CREATE VIEW v AS SELECT * FROM t")
    more = "INSERT INTO t SELECT FROM generate_series(1, 10)"
    with running(reading(postgres, table="v", follow=column)) as flow:
        with postgres.connect() as late:
            (drawn,) = late.execute("SELECT nextval('t_id_seq')").fetchone()
            for times in range(1, 4):
                postgres.run(more)
                ids(flow, 10 * times)
            late.execute(f"INSERT INTO t (id) VALUES ({drawn})")
        assert ids(flow, 31)[-1] == drawn
        for times in range(1, 4):
            postgres.run(more)
            ids(flow, 31 + 10 * times)
        assert sorted(ids(flow, 61)) == list(range(1, 62)) and flow.box("it").state_bytes() < 31 * following.ROW_BYTES


@slow
def test_rows_wait_a_moment_for_a_writer_so_that_they_come_in_order(postgres, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE", 60)
    postgres.run("CREATE TABLE t (id serial)")
    with running(reading(postgres, follow="id")) as flow:
        with postgres.connect() as late:
            late.execute("INSERT INTO t DEFAULT VALUES")
            postgres.run("INSERT INTO t DEFAULT VALUES")
            flow.idle(0.4)
        assert ids(flow, 2) == [1, 2]


@slow
def test_both_boxes_outlast_the_server_and_say_how_they_stand(postgres):
    postgres.run("CREATE TABLE t (id serial)")
    boxes = reading(postgres, table="t", follow="id") | {"copy": box("write_database", "it", url=postgres.url)}
    server = postgres.server
    server.stop()
    with running(boxes) as flow:
        flow.until(lambda: flow.box("it").link == "no server; retrying")
        for times in (1, 2):
            server.start()
            postgres.run("INSERT INTO t SELECT FROM generate_series(1, 5)")
            ids(flow, 5 * times)
            server.stop()
            flow.until(lambda: is_down(flow.box("it").link))
        server.start()
        flow.until(lambda: flow.box("it").link == flow.box("copy").link == "connected")
    assert postgres.run("SELECT id FROM copy ORDER BY id") == postgres.run("SELECT id FROM t ORDER BY id")


@slow
def test_a_resume_while_the_server_is_away_exits_with_1_so_that_it_is_tried_again(postgres, capsys):
    postgres.run("CREATE TABLE t AS SELECT generate_series(1, 3) AS id")
    boxes = reading(postgres, table="t", follow="id") | {"out": box("write_file", "it", path="out.csv")}
    with live(Path.cwd(), boxes) as flow:
        ids(flow, 3)
        flow.save()
    postgres.server.stop()
    assert main(["run", save(boxes), "--checkpoint", "saved"]) == 1 and "cannot connect" in capsys.readouterr().err
    postgres.server.start()
    postgres.run("INSERT INTO t VALUES (4)")
    with live(Path.cwd(), boxes) as flow:
        assert ids(flow, 1) == [4]


@slow
@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("options", [[], ["--checkpoint", "saved"]])
def test_a_commit_that_is_not_answered_counts_once(postgres, monkeypatch, is_committed, options):
    usual, faults = _Session.run, [True]

    def cut_off(session, statement):
        if statement == "COMMIT" and "INSERT" in said[-3] and faults and faults.pop():
            usual(session, "COMMIT" if is_committed else "ROLLBACK")
            raise Lost("cut off")
        said.append(statement)
        return usual(session, statement)

    said = [""] * 3
    monkeypatch.setattr(_Session, "run", cut_off)
    Path("in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(20)))
    rows = box("read_file", path="in.csv", follow=True, seconds=1)
    assert main(["run", save(writing(postgres, rows)), *options]) == 0
    assert not faults and postgres.run("SELECT count(*) FROM t") == [(20,)]


@slow
@pytest.mark.parametrize("key", [[], ["id"]])
def test_a_followed_table_is_copied_exactly_once_through_kills(postgres, key):
    def copied():
        is_there = postgres.run("SELECT to_regclass('copy')") != [(None,)]
        return postgres.run("SELECT count(*), max(id) FROM copy")[0] if is_there else (0, None)

    postgres.run("CREATE TABLE t (id serial PRIMARY KEY, x float8 DEFAULT random())")
    flow = save(
        reading(postgres, table="t", follow="id") | {"copy": box("write_database", "it", url=postgres.url, key=key)}
    )
    command = [sys.executable, "-m", "workbench", "run", flow, "--checkpoint", "saved", "--checkpoint-every", "0.3s"]
    draws, rows = random.Random(1), 0
    for is_last in (False, False, True):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                for _ in range(draws.randrange(3, 8)):
                    postgres.run("INSERT INTO t SELECT FROM generate_series(1, 1500)")
                    rows, gives_up_at = rows + 1500, time.monotonic() + 120
                    while copied()[1] != rows:
                        assert process.poll() is None and time.monotonic() < gives_up_at
                        time.sleep(0.02)
            finally:
                process.terminate() if is_last else process.kill()
    assert postgres.run("SELECT * FROM copy ORDER BY id") == postgres.run("SELECT * FROM t ORDER BY id")


@slow
def test_a_password_comes_by_name_or_variable_and_is_never_shown(postgres, monkeypatch, capsys):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    secret_store.keep(Secret(PASSWORD, (f"127.0.0.1:{postgres.server.port}",)), "pw")
    secret_store.keep(Secret(postgres.url), "whole")
    for using in ({"url": postgres.bare_url, "password": "secret:pw"}, {"url": "secret:whole"}, {"url": postgres.url}):
        flow = save({"it": box("read_database", **using), "out": box("write_file", "it")})
        assert main(["run", flow, "--html", "o/page.html", "--log", "o/log", "--checkpoint", "o/c", "--afresh"]) == 0
    pack(documents.load(Path(flow)), Path("a.zip"), IncludedData.ALL)
    with zipfile.ZipFile("a.zip") as archive:
        made = [archive.read("flow.json"), *(path.read_bytes() for path in Path("o").rglob("*.*"))]
    assert not any(PASSWORD.encode() in each for each in made) and PASSWORD not in "".join(capsys.readouterr())
    bare = {"it": box("read_database", url=postgres.bare_url, follow="n")}
    monkeypatch.setenv("PGPASSWORD", "wrong")
    assert "password authentication failed" in str(problems(bare))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert not problems(bare)


@pytest.mark.parametrize(
    ("url", "why"),
    [
        (f"postgresql://me:p@{PASSWORD}@127.0.0.1:1/db", "%40"),
        (f"postgresql://me:{PASSWORD}/x@127.0.0.1:1/db", "%40"),
        (f"mysql://me:{PASSWORD}@127.0.0.1:1/db", "url must be"),
        ("postgresql://127.0.0.1:1/db?hostaddr=127.0.0.2", "cannot have the option hostaddr"),
        ("secret:far", "would go unencrypted to db.invalid:5432"),
    ],
)
def test_an_address_that_is_refused_is_not_quoted(url, why):
    pytest.importorskip("psycopg")
    secret_store.keep(Secret(f"postgresql://me:{PASSWORD}@db.invalid/db"), "far")
    said = str(problems({"rows": NUMBERS, "it": box("write_database", "rows", url=url)}))
    assert why in said and PASSWORD not in said


@slow
def test_a_flow_from_an_archive_connects_only_once_it_has_leave(postgres, capsys):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    boxes = {"it": box("read_database", url=postgres.url, table="t"), "out": box("write_file", "it")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        stranger = box("read_database", url=f"postgresql://127.0.0.1:{listener.getsockname()[1]}/db")
        flow = save(boxes | {"it": stranger}, from_archive=True)
        assert [main([command, flow]) for command in ("check", "run", "trust")] == [0, 2, 0]
        with pytest.raises(BlockingIOError):
            listener.accept()
    save(boxes, from_archive=True)
    assert [main([command, flow]) for command in ("run", "trust", "run")] == [2, 0, 0]
    assert Path("out.csv").read_text() == "n\n1\n"


@slow
def test_a_check_gives_up_on_an_endless_query_or_a_silent_server(monkeypatch, capsys):
    pytest.importorskip("psycopg")
    SqliteFile("it.db").run("CREATE TABLE t (n)")
    query = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) FROM c"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/db"
        for url, seconds, why in (("it.db", 120, "takes more than"), (server, 0.2, "gave no answer")):
            monkeypatch.setattr(read_database, "CHECK_SECONDS", seconds)
            assert main(["check", save({"it": box("read_database", url=url, query=query)})]) == 2
            assert why in capsys.readouterr().err
