"""TCP with real sockets, MQTT with a real mosquitto, and Kafka with librdkafka's mock cluster, all on loopback."""

import json
import socket
import struct
import sys
import threading
import time
from contextlib import closing

import pyarrow as pa
import pytest

from tests.harness import box, plan_of, problems, running
from tests.streams.brokers import free_port
from workbench.core.base.errors import RunError
from workbench.streams.reading.splitting import text

ROWS = pa.table({"n": [n / 3 for n in range(2500)], "items": [["tea", f"é{n}"] for n in range(2500)]})


def connect(flow):
    return closing(socket.create_connection(("127.0.0.1", flow.box("in").port)))


def listening(folder=None, **using):
    return running({"in": box("read_tcp", port=0, **using), "f": box("filter", "in")}, folder=folder)


def test_clients_send_at_once_with_or_without_a_header():
    with listening() as flow, connect(flow) as first, connect(flow) as second, connect(flow) as third:
        first.sendall(b"n,t\n")
        flow.idle(0.1)
        first.sendall(b"1,a\n2")
        flow.until_rows("f", 1)
        second.sendall(b"t,n\r\nb,3\r\n")
        flow.until_rows("f", 2)
        third.sendall(b"4,c\noops\n")
        flow.until_rows("f", 3)
        assert flow.box("in").link == f"3 clients on {flow.box('in').port}"
        first.sendall(b"5,d")
        first.close()
        assert flow.until_rows("f", 4).to_pydict() == {"n": [1, 3, 4, 25], "t": [*"abcd"]}
        assert flow.column("in.rejected", "text") == ["oops"]


def test_an_example_gives_the_columns_before_the_run_and_a_huge_line_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_RECORD_BYTES", 1 << 16)
    (tmp_path / "like.jsonl").write_text('{"n": 1, "t": "a"}\n')
    wrong = {"in": box("read_tcp", example="like.jsonl"), "f": box("filter", "in", where="m > 1")}
    assert 'no column "m"' in problems(wrong, folder=tmp_path)[0]
    with listening(tmp_path, example="like.jsonl") as flow, connect(flow) as client:
        client.sendall(b'{"n": 2}\n' + b"x" * 100_000)
        flow.until_rows("in.rejected", 1)
        client.sendall(b'xx\n{"n": 3, "t": "b"}\n')
        assert flow.until_rows("f", 2).select([0, 1]).to_pydict() == {"n": [2, 3], "t": [None, "b"]}
        assert flow.column("in.rejected", "line") == [2]


def test_a_client_that_sends_nonsense_or_is_cut_off_costs_only_its_own_rows():
    with listening() as flow:
        for sent in (b"\0\1\0\0\0\0\n", b"n,t\n1,a\n", b"D,err\n7,c\n"):
            with connect(flow) as client:
                client.sendall(sent)
            flow.idle(0.1)
        with connect(flow) as client:
            client.sendall(b"2,b\n3,hal")
            flow.until_rows("f", 4)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # closing now resets
        assert flow.until_rows("in.rejected", 2)["text"].to_pylist()[1:] == ["3,hal"]
        assert flow.column("f", "n") == [1, None, 7, 2] and "D, err" in flow.box("in").notes["by place"]


def test_a_message_is_one_row_whatever_it_holds():
    with listening() as flow:
        for number in (1, 2):
            with connect(flow) as client:
                client.sendall(b'{"order": %d, "lines": [{"n": 5}]}\n' % number)
            flow.until_rows("f", number)
        assert flow.column("f", "order") == [1, 2]


def test_a_union_goes_on_without_a_feed_that_ends_in_silence():
    boxes = {"rows": ROWS, "in": box("read_tcp", port=0, seconds=0.1), "u": box("union", {"rows": ["in", "rows"]})}
    with running(boxes) as flow:
        assert "Waits" in flow.box("rows").notes["held"]
        flow.until(lambda: False)
        assert flow["u"] == ROWS


def test_a_feed_is_on_loopback_by_default_and_says_when_its_port_is_taken():
    assert plan_of({"in": box("read_tcp")}).boxes["in"].uses == ["listens on 127.0.0.1:9000"]
    with (
        listening() as flow,
        pytest.raises(RunError, match="already in use"),
        running({"in": box("read_tcp", port=flow.box("in").port)}),
    ):
        pass


def test_a_mistake_that_shows_only_with_the_first_row_fails_the_run_by_name():
    boxes = {"in": box("read_tcp", port=0), "f": box("filter", "in", where="m > 1")}
    with (
        pytest.raises(RunError, match=r'f: no column "m".*number_columns'),
        running(boxes) as flow,
        connect(flow) as client,
    ):
        client.sendall(b'{"n": 1}\n')
        flow.until(lambda: False)


def test_a_silent_feed_ends_at_its_time_limit():
    with listening(seconds=0.1) as flow:
        flow.until(lambda: False)
        assert flow.engine.rows == 0


@pytest.mark.parametrize(("name", "module"), [("read_mqtt", "paho.mqtt.client"), ("read_kafka", "confluent_kafka")])
def test_a_missing_extra_is_named(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"the {name[5:]} extra; to get it, run" in problems({"in": box(name)})[0]


def until_link(flow, name, word):
    flow.until(lambda: word in flow.box(name).link)


def sit_until(condition, seconds=30):
    """Wait without stepping the flow."""
    gives_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < gives_up_at, "it never happened"
        time.sleep(0.01)


def send(rows, name, **using):
    with running({"rows": rows, "out": box(name, "rows", **using)}) as flow:
        flow.until(lambda: False)
        return flow.box("out").summary()


@pytest.mark.parametrize(("format", "qos"), [("json", 1), ("json", 0), ("csv", 2)])
def test_rows_go_through_mqtt_unchanged(mosquitto, format, qos):
    with running({"in": box("read_mqtt", port=mosquitto.port, qos=qos)}) as flow:
        until_link(flow, "in", "connected")
        assert send(ROWS, "write_mqtt", port=mosquitto.port, format=format, qos=qos).startswith("sent 2,500 rows")
        assert flow.until_rows("in", len(ROWS)).select([0, 1]).rename_columns(ROWS.column_names) == ROWS


def test_a_first_message_of_words_is_a_row(mosquitto):
    with running({"in": box("read_mqtt", port=mosquitto.port)}) as flow:
        until_link(flow, "in", "connected")
        for message in ("ON", "OFF"):
            mosquitto.publish("workbench", message)
        assert flow.until_rows("in", 2)["text"].to_pylist() == ["ON", "OFF"]


def test_mqtt_shows_its_state_and_reconnects(mosquitto):
    with running({"in": box("read_mqtt", port=mosquitto.port, topic="room/+", origin="topic")}) as flow:
        until_link(flow, "in", "connected")
        mosquitto.publish("room/a", json.dumps({"n": 1}, indent=1))
        flow.until_rows("in", 1)
        mosquitto.stop()
        until_link(flow, "in", "retrying")
        mosquitto.start()
        until_link(flow, "in", "connected")
        mosquitto.publish("room/b", '[{"n": 2}, {"n": 3}]')
        rows = flow.until_rows("in", 3).select([0, 1])
        assert rows.to_pydict() == {"topic": ["room/a", "room/b", "room/b"], "n": [1, 2, 3]}


def test_a_named_mqtt_client_gets_what_it_missed_or_did_not_deal_with(mosquitto):
    boxes = {"in": box("read_mqtt", port=mosquitto.port, client_id="me")}
    with running(boxes) as flow:
        until_link(flow, "in", "connected")
        mosquitto.publish("workbench", '{"n": 1}')
        flow.until_rows("in", 1)
        flow.idle(0.1)
        mosquitto.publish("workbench", '{"n": 2}')
        time.sleep(0.1)
    mosquitto.publish("workbench", '{"n": 3}')
    with running(boxes) as flow:
        assert flow.until_rows("in", 2)["n"].to_pylist() == [2, 3]


@pytest.mark.slow
def test_rows_wait_for_an_mqtt_broker_that_is_away(mosquitto):
    mosquitto.stop()
    with pytest.raises(RunError, match="2,500 rows may not have arrived"):
        send(ROWS, "write_mqtt", port=mosquitto.port, timeout=0.2)
    with running({"rows": ROWS, "out": box("write_mqtt", "rows", port=mosquitto.port)}) as flow:
        until_link(flow, "out", "retrying")
        mosquitto.start()
        flow.until(lambda: False)
        assert flow.box("out").confirmed == len(ROWS)


@pytest.mark.parametrize("was_connected", [False, True])
@pytest.mark.slow
def test_rows_sent_while_mqtt_connects_do_not_overtake_those_that_wait(mosquitto, was_connected):
    connecting, may_go_on, confirmed = threading.Event(), threading.Event(), []

    def watch(client, data, level, line):
        """Hold up the handshake at the broker's answer, and note the messages' serial numbers."""
        if line.startswith("Received CONNACK"):
            connecting.set()
            may_go_on.wait(10)
        elif line.startswith("Received PUBACK"):
            confirmed.append(int(line.split()[-1].rstrip(")")))

    if not was_connected:
        mosquitto.stop()
    with running({"rows": ROWS, "out": box("write_mqtt", "rows", port=mosquitto.port)}, batch_rows=10) as flow:
        writer = flow.box("out")
        if was_connected:
            sit_until(lambda: writer.link == "connected")
            flow.until(lambda: writer.sent)
            mosquitto.stop()
        sit_until(lambda: "retrying" in writer.link)
        writer._connection.client.on_log = watch
        before = writer.sent
        flow.until(lambda: writer.sent > before)
        mosquitto.start()
        assert connecting.wait(10)
        before = writer.sent
        flow.until(lambda: writer.sent > before)
        may_go_on.set()
        flow.until(lambda: False)
    assert confirmed == list(range(confirmed[0], len(ROWS) + 1))


def test_a_refused_login_fails_the_run(mosquitto):
    mosquitto.stop()
    mosquitto.start(anonymous="false")
    with (
        pytest.raises(RunError, match="not authorized"),
        running({"in": box("read_mqtt", port=mosquitto.port)}) as flow,
    ):
        flow.until(lambda: False)


@pytest.fixture
def kafka():
    """The mock cluster lives as long as the client that asked for it."""
    host = pytest.importorskip("confluent_kafka").Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics("workbench", timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"
    host.flush()


@pytest.mark.slow
def test_rows_go_through_kafka_unchanged_and_a_group_goes_on_where_it_stopped(kafka):
    rows = ROWS.append_column("key", pa.array(["same"] * len(ROWS)))
    for part in (rows, rows.slice(0, 3)):
        send(part, "write_kafka", servers=kafka, key="key")
        with running({"in": box("read_kafka", servers=kafka, group="g")}) as flow:
            assert flow.until_rows("in", len(part)).drop_columns("other_fields") == part
            until_link(flow, "in", "connected")
            flow.idle(0.05)


def test_kafka_boxes_say_when_there_is_no_broker():
    pytest.importorskip("confluent_kafka")
    nobody = f"127.0.0.1:{free_port()}"
    with running({"in": box("read_kafka", servers=nobody)}) as flow:
        until_link(flow, "in", "no broker; retrying")
    with pytest.raises(RunError, match="may not have arrived"):
        send(ROWS, "write_kafka", servers=nobody, timeout=0.3)
