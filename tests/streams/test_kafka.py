"""Kafka through outages, on librdkafka's mock cluster."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, endless, problems, run, running
from tests.streams.kafka_mock import Cluster, Registry
from tests.streams.test_feeds import sit_until
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.core.box.roles import is_down
from workbench.streams.feeds.kafka import partitions, reading

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(partitions, "LOOK_SECONDS", 0.3)
    monkeypatch.setattr(partitions, "SESSION_MS", 3000)
    monkeypatch.setattr(reading, "COMMIT_SECONDS", 0.05)


@pytest.fixture
def cluster():
    with closing(Cluster()) as made:
        yield made


@pytest.fixture
def registry():
    with closing(Registry()) as made:
        yield made


def reader(cluster, **using):
    return {"in": box("read_kafka", servers=cluster.servers, **using)}


def numbers(flow, rows):
    """Once there are so many. A moment more shows any that come twice."""
    flow.until_rows("in", rows)
    flow.idle(0.3)
    return flow.column("in", "n")


def until_placed(flow, count=1):
    flow.until(lambda: sum(it.offset >= 0 for it in flow.box("in").places.values()) >= count)


def outage(flow, cluster, seconds=0.0):
    cluster.set_down()
    flow.until(lambda: is_down(flow.box("in").link))
    flow.idle(seconds)


@slow
@pytest.mark.parametrize("using", [{}, {"start": "end"}, {"group": "g"}, {"group": "g", "start": "end"}], ids=str)
def test_an_outage_longer_than_a_session_neither_repeats_nor_loses_a_row(using, cluster):
    with running(reader(cluster, **using) | {"out": box("sink", "in")}) as flow:
        until_placed(flow)
        cluster.produce(range(100))
        flow.until_rows("in", 100)
        outage(flow, cluster, 4)
        cluster.set_up()
        cluster.produce(range(100, 201))
        assert numbers(flow, 201) == list(range(201))


@slow
def test_a_run_that_sleeps_goes_on_where_it_was(cluster, tmp_path):
    def written():
        return [json.loads(it)["n"] for it in out.read_text().split("\n")[:-1]] if out.exists() else []

    boxes, out = reader(cluster) | {"out": box("write_file", "in", path="out.jsonl")}, tmp_path / "out.jsonl"
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    cluster.produce(range(100))
    with subprocess.Popen([sys.executable, "-m", "workbench", "run", tmp_path / "flow.json"]) as process:
        try:
            sit_until(lambda: len(written()) == 100, 120)
            os.kill(process.pid, signal.SIGSTOP)
            cluster.set_down()
            cluster.set_up()
            cluster.produce(range(100, 201))
            os.kill(process.pid, signal.SIGCONT)
            sit_until(lambda: 200 in written())
        finally:
            process.kill()
    assert written() == list(range(201))


@slow
@pytest.mark.parametrize("down", [(2,), (1, 2)], ids=["one", "all"])
def test_it_starts_while_a_broker_is_down_and_reads_when_that_is_back(down, tmp_path):
    with closing(Cluster(2)) as cluster:
        cluster.produce(range(5)), cluster.produce(range(5, 10), 1)
        cluster.set_down(*down)
        with live(tmp_path, reader(cluster)) as flow:
            if down == (2,):
                assert numbers(flow, 5) == list(range(5))
                assert flow.box("in").notes["partitions"] == "Waits for the broker of partition 1."
            else:
                flow.until(lambda: flow.box("in").link == "no broker; retrying")
            flow.save()
            cluster.set_up()
            assert sorted(numbers(flow, 10)) == list(range(10)) and "partitions" not in flow.box("in").notes


def into(cluster, path):
    return reader(cluster, group="g") | {"out": box("write_file", "in", path=path)}


@slow
def test_a_group_commits_lines_as_they_are_written_and_parquet_once_it_is_closed(cluster, tmp_path):
    cluster.produce(range(5))
    with running(into(cluster, "out.csv"), folder=tmp_path) as flow:
        flow.until(lambda: cluster.committed() == 5)
        assert len((tmp_path / "out.csv").read_text().split()) == 6
    cluster.produce(range(5, 105))
    with running(into(cluster, "out.parquet"), folder=tmp_path) as flow:
        assert numbers(flow, 100) == list(range(5, 105))
        flow.idle(0.5)
        assert cluster.committed() == 5, "a kill would lose these rows"
    assert cluster.committed() == 105 and len(pq.read_table(tmp_path / "out.parquet")) == 100


@slow
def test_a_group_commits_nothing_that_a_failed_branch_lacks(cluster, tmp_path):
    failing = {"bad": box("sql", "in", query="SELECT n FROM rows"), "worse": box("filter", "bad", where="none > 0")}
    cluster.produce(range(105))
    with pytest.raises(RunError, match="worse"), running(into(cluster, "o.csv") | failing, folder=tmp_path) as flow:
        flow.until_rows("in", 105)
        flow.idle(0.5)
    assert cluster.committed() == 0


@slow
@pytest.mark.parametrize(("run", "using", "safe"), [("reorder", {}, 0), ("aggregate", {"window": "1 min"}, 2)])
def test_a_group_does_not_commit_the_rows_that_a_box_holds_back(run, using, safe, cluster, tmp_path):
    boxes = reader(cluster, group="g", clock=False) | {"held": box(run, "in", lateness="1 h", **using)}
    with running(boxes | {"out": box("write_file", "held", path="out.csv")}, folder=tmp_path) as flow:
        for n in range(4):
            cluster.produce([json.dumps({"n": n, "time": f"2024-01-01T{2 * n:02}:00:00"})])
            numbers(flow, n + 1)
    assert safe <= cluster.committed() < 4


@slow
def test_with_checkpoints_a_group_commits_what_they_hold_and_a_crash_loses_nothing(cluster, tmp_path):
    cluster.produce(range(5))
    with live(tmp_path, boxes := into(cluster, "out.parquet")) as flow:
        numbers(flow, 5)
        flow.save()
        cluster.produce(range(5, 105))
        numbers(flow, 105)
        flow.until(lambda: cluster.committed())
    assert cluster.committed() == 5
    with live(tmp_path, boxes, Ending.STOPPED) as flow:
        numbers(flow, 100)
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == list(range(105)) and cluster.committed() == 105


@slow
def test_members_of_a_group_share_its_partitions_and_take_them_back():
    with closing(Cluster(2)) as cluster, running(boxes := reader(cluster, group="g")) as first:
        cluster.produce(range(5)), cluster.produce(range(5, 10), 1)
        first.until(lambda: cluster.committed(0) == cluster.committed(1) == 5)
        with running(boxes) as second:
            until_placed(second)
            cluster.produce(range(10, 15)), cluster.produce(range(15, 20), 1)
            theirs = numbers(second, 5)
        cluster.produce([20]), cluster.produce([21], 1)
        assert sorted(numbers(first, 17) + theirs) == list(range(22))


def test_messages_that_were_deleted_unread_are_counted(cluster, tmp_path):
    cluster.produce(range(10))
    with live(tmp_path, boxes := reader(cluster)) as flow:
        flow.until_rows("in", 10)
        flow.save()
    cluster.produce(range(10, 50))
    cluster.delete_before(40)
    for expected in (range(40, 50), [50]):
        with live(tmp_path, boxes) as flow:
            assert numbers(flow, len(expected)) == list(expected)
            assert flow.box("in").notes["gap"] == "The broker deleted 30 messages unread: 30 of partition 0."
            flow.save()
        cluster.produce([50])


@slow
@pytest.mark.parametrize("is_running", [True, False], ids=["in an outage", "between runs"])
@pytest.mark.parametrize("rows", [3, 30], ids=["shorter", "longer"])
def test_a_topic_that_is_made_anew_is_read_from_its_start_with_its_new_partition(rows, is_running, cluster, tmp_path):
    def renew():
        cluster.recreate(2)
        cluster.set_up()
        cluster.produce(range(100, 100 + rows)), cluster.produce([200], 1)

    def check(flow, before):
        assert sorted(numbers(flow, before + rows + 1))[before:] == [*range(100, 100 + rows), 200]
        assert "made anew" in flow.box("in").notes["anew"]

    with live(tmp_path, boxes := reader(cluster, start="end")) as flow:
        until_placed(flow)
        cluster.produce(range(10))
        flow.until_rows("in", 10)
        flow.save()
        if is_running:
            outage(flow, cluster)
            renew()
            check(flow, 10)
    if not is_running:
        renew()
        with live(tmp_path, boxes) as flow:
            check(flow, 0)


@pytest.mark.parametrize("text", ['{{"n": {}}}', "{},x"], ids=["json", "csv"])
def test_keys_and_timestamps_are_columns_and_rows_keep_their_order(text, cluster):
    keys = ["a", "é b", None, "", b"\xff\0"] * 40
    cluster.produce([text.format(n) for n in range(200)] + [None], keys=[*keys, "gone"], timestamp=1_700_000_000_123)
    with running(reader(cluster, timestamp="sent", **({"names": ["n", "x"]} if "x" in text else {}))) as flow:
        rows = flow.until_rows("in", 200)
        assert flow.box("in").guesses["key"] == "key"
    assert rows["n"].to_pylist() == list(range(200)) and rows["key"].to_pylist() == ["a", "é b", None, "", "ff00"] * 40
    assert set(rows["sent"].to_pylist()) == {datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)}


@slow
@pytest.mark.parametrize(("using", "names"), [({}, []), ({"key": "k"}, ["k"]), ({"origin": "from"}, ["from"])])
def test_a_key_that_its_message_holds_is_a_column_only_if_asked_for(using, names, cluster):
    cluster.produce([7], keys=["7"])
    with running(reader(cluster, **using)) as flow:
        assert flow.until_rows("in", 1).column_names == [*names, "n", "other_fields"]


@slow
def test_a_resume_keeps_the_column_of_keys(cluster, tmp_path):
    for n, key in enumerate(["a", None, "b"]):
        cluster.produce([n], keys=[key])
        with live(tmp_path, reader(cluster)) as flow:
            assert flow.until_rows("in", 1)["key"].to_pylist() == [key]
            flow.save()


PLACE = {"type": "record", "name": "Place", "fields": [{"name": "zip", "type": "string"}]}
FIELDS = {
    "n": "long",
    "temp": ["null", "double"],
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "cost": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
    "place": "Place",
}
READING = {"type": "record", "name": "Reading", "fields": [{"name": it, "type": kind} for it, kind in FIELDS.items()]}


def framed(number, body):
    return b"\0" + number.to_bytes(4) + body


def avro(number, schema, value):
    fastavro, named = pytest.importorskip("fastavro"), {}
    fastavro.parse_schema(PLACE, named)
    fastavro.schemaless_writer(file := io.BytesIO(), fastavro.parse_schema(schema, named), value)
    return framed(number, file.getvalue())


def test_avro_and_json_are_read_by_their_schemas_through_an_outage_of_the_registry(cluster, registry):
    registry.statuses = [503]
    registry.entries = {
        "/schemas/ids/1": {"schema": json.dumps(READING), "references": [{"subject": "a/b", "version": 3}]},
        "/subjects/a%2Fb/versions/3": {"schema": json.dumps(PLACE)},
        "/schemas/ids/2": {"schema": '"string"'},
        "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    }
    at = datetime(2024, 1, 31, tzinfo=UTC)
    first = {"n": 1, "temp": None, "at": at, "cost": Decimal("2.00"), "place": {"zip": "123"}}
    values = [avro(1, READING, first), framed(1, b"\xff"), framed(9, b"x"), framed(3, b'{"n": 2, "temp": 1.5}')]
    cluster.produce(values, keys=[avro(2, "string", "lab")] * 4)
    with running(reader(cluster, registry=registry.address.replace("//", "//me:p%40ss@"))) as flow:
        one, two = flow.until_rows("in", 2).drop_columns("other_fields").to_pylist()
        assert "p%40ss" not in str(flow.box("in").uses)
    assert one == {"key": "lab", "n": 1, "temp": None, "at": at, "cost": 2.0, "place.zip": "123"}
    assert (two["n"], two["temp"]) == (2, 1.5) and set(registry.logins) == {"Basic bWU6cEBzcw=="}
    damaged, unknown = flow.column("in.rejected", "text")
    assert "offset 1 of partition 0: it does not fit" in damaged and "has no schema 9" in unknown


@slow
@pytest.mark.parametrize(
    ("entry", "message"),
    [(None, "set registry"), ({}, "schema 1, .* answered 404"), ({"schemaType": "PROTOBUF"}, "only Avro and JSON")],
)
def test_a_topic_whose_schemas_cannot_be_had_is_refused(entry, message, cluster, registry):
    registry.entries["/schemas/ids/1"] = entry
    cluster.produce([framed(1, b"\x02")])
    using = {} if entry is None else {"registry": registry.address}
    with pytest.raises(RunError, match=message), running(reader(cluster, **using)) as flow:
        flow.until(lambda: flow.engine.failures)


@slow
def test_json_with_a_schema_needs_no_registry(cluster):
    cluster.produce([framed(10, b'{"n": 1}')])
    with running(reader(cluster)) as flow:
        assert numbers(flow, 1) == [1]
    assert "must be an address" in problems(reader(cluster, registry="file:///tmp"))[0]


@pytest.mark.slow
def test_keys_go_to_the_partitions_that_java_would_choose():
    hashes = {"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
    with closing(Cluster(7)) as cluster:
        run({"rows": pa.table({"k": list(hashes)}), "it": box("write_kafka", "rows", servers=cluster.servers, key="k")})
        found = {it.key().decode(): it.partition() for it in cluster.messages(7)}
    assert found == {key: (murmur2 & 0x7FFFFFFF) % 7 for key, murmur2 in hashes.items()}


def test_a_row_that_is_too_large_costs_only_itself_on_an_endless_stream():
    rows = pa.table({"text": ["a", "b" * 2_000_000, "c"]})
    with closing(Cluster(1)) as cluster:
        it = box("write_kafka", "rows", servers=cluster.servers, format="csv")
        assert run({"rows": endless(rows), "it": it}).box("it").rejected == 1
        assert sorted(message.value() for message in cluster.messages(1)) == [b"a", b"c"]
        with pytest.raises(RunError, match="cannot send a row of 2,000,000 bytes"):
            run({"rows": rows, "it": it})
