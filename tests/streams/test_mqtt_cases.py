"""MQTT as it is deployed: on a real mosquitto, plain and with TLS and a password, through stops and kills."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, running
from tests.streams.brokers import PASSWORD, Mosquitto, free_port, installed
from tests.streams.test_feeds import ROWS, send, sit_until, until_link
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.streams.feeds import mqtt

pytestmark = pytest.mark.slow


@pytest.fixture(params=["plain", "secured"])
def broker(request, tmp_path, monkeypatch):
    server = Mosquitto(installed(), tmp_path, is_secured=request.param == "secured")
    server.start()
    monkeypatch.setenv(mqtt.PASSWORD, PASSWORD)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    yield server
    server.stop()


only_plain = pytest.mark.parametrize("broker", ["plain"], indirect=True)
only_secured = pytest.mark.parametrize("broker", ["secured"], indirect=True)


def reading(broker, **using):
    return {"in": box("read_mqtt", **broker.address, **using)}


def readings(count):
    """Two hundred sensors take turns, ten a second."""
    times = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(1_700_000_040 + n // 10)) for n in range(count))
    return [(f"plant/{n % 200}", json.dumps({"n": n, "at": at})) for n, at in enumerate(times)]


@contextmanager
def meanwhile(work, *arguments):
    (thread := threading.Thread(target=work, args=arguments)).start()
    yield
    thread.join()


class Service:
    """`workbench run` in a process of its own, with a file of every row, a model, and counts by the minute."""

    def __init__(self, folder, source):
        boxes = {
            "in": source,
            "all": box("write_file", "in", path="all.parquet"),
            "seen": box("write_file", "in", path="seen.jsonl"),
            "minutes": box("aggregate", "in", window="1 min", measures=["count"]),
            "counts": box("write_file", "minutes", path="counts.csv"),
            "spread": box("histogram", "in", column="n"),
            "estimates": box("write_file", "spread.estimates", path="estimates.csv"),
        }
        (folder / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
        self.folder = folder

    def start(self):
        command = ["-m", "workbench", "run", "flow.json", "--checkpoint", "saved", "--checkpoint-every", "0.5"]
        self.process = subprocess.Popen([sys.executable, *command], cwd=self.folder, stdout=subprocess.DEVNULL)

    def until(self, condition):
        sit_until(lambda: self.process.poll() is not None or condition(), 300)
        assert self.process.poll() is None

    def rows(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def kill(self):
        self.process.kill()
        self.process.wait()

    def check(self, count):
        self.until(lambda: len(self.rows("seen.jsonl")) >= count and len(self.rows("estimates.csv")) > count // 1000)
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0
        (parquet,) = self.folder.glob("all*.parquet")
        assert pq.read_table(parquet)["n"].to_pylist() == list(range(count))
        assert [json.loads(line)["n"] for line in self.rows("seen.jsonl")] == list(range(count))
        minutes = [line.split(",")[:2] for line in self.rows("counts.csv")[1:]]
        assert minutes == [["600", str(600 * at + 1)] for at in range(max(len(minutes), count // 600 - 1))]
        assert [int(it.partition(",")[0]) for it in self.rows("estimates.csv")[1:]] == [*range(1000, count + 1, 1000)]


@pytest.fixture
def serve(tmp_path):
    services = []
    yield lambda source: (services.append(Service(tmp_path, source)), services[-1])[1]
    for service in services:
        service.kill()


def test_kills_under_traffic_lose_no_message_and_repeat_none(broker, serve):
    service, messages = serve(box("read_mqtt", topic="plant/+", **broker.address)), readings(6000)
    service.start()
    service.until(lambda: "plant/+" in broker.log)
    for first in (0, 3000):
        with meanwhile(broker.publish_all, messages[first : first + 3000], 1, 0.01):
            service.until(lambda first=first: len(service.rows("seen.jsonl")) > first + 500)
            service.kill()
        service.start()
    service.check(6000)


def test_kills_lose_no_row_of_a_tcp_client_that_was_answered(serve):
    def is_delivered(rows):
        try:
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall("".join(f"{row}\n" for _, row in rows).encode())
                client.shutdown(socket.SHUT_WR)
                return client.recv(1) == b""
        except OSError:
            return False

    service, rows = serve(box("read_tcp", port=(port := free_port()))), readings(6000)
    service.start()
    for first in range(0, 6000, 100):
        service.until(lambda first=first: is_delivered(rows[first : first + 100]))
        if first in (0, 4000):
            service.until(lambda first=first: len(service.rows("seen.jsonl")) >= first // 2)
            service.kill()
            service.start()
    service.check(6000)


@pytest.mark.parametrize("spelt", [lambda row: row, lambda row: ",".join(map(str, json.loads(row).values()))])
def test_messages_on_many_topics_keep_the_brokers_order(broker, spelt):
    messages = [(topic, spelt(row)) for topic, row in readings(6000)]
    minutes = box("aggregate", "in", window="1 min", measures=["count"], lateness=0)
    with running(reading(broker, topic="plant/+", origin="sensor") | {"minutes": minutes}) as flow:
        until_link(flow, "in", "connected")
        broker.publish_all(messages)
        rows = flow.until_rows("in", 6000)
        assert rows[1].to_pylist() == list(range(6000)) and rows["sensor"].to_pylist() == [it for it, _ in messages]
        assert flow.until_rows("minutes", 9)["count"].to_pylist() == [600] * 9


def test_qos_2_with_a_client_id_gives_each_message_once_through_stops_under_traffic(broker):
    boxes, seen = reading(broker, topic="plant/+", qos=2, client_id="me"), []
    with running(boxes) as flow:
        until_link(flow, "in", "connected")
    with meanwhile(broker.publish_all, readings(6000), 2, 0.005):
        for stop in (it for it in range(1000, 7000, 1000) if len(seen) < 6000):
            with running(boxes, batch_rows=50) as flow:
                flow.until_rows("in", max(1, stop - len(seen)))
                flow.engine.release_held_rows(lambda: False)
                seen += flow.column("in", "n")
    assert seen == list(range(6000))


def test_a_message_whose_acknowledgement_was_lost_comes_once(broker, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, live(tmp_path, reading(broker)) as flow:
        patch.setattr(mqtt.ReadMqtt, "_acknowledge", lambda *_: None)
        until_link(flow, "in", "connected")
        for rows in (1, 2):
            broker.publish("workbench", "7")
            flow.until_rows("in", rows)
            if rows == 1:
                flow.save()
    broker.publish("workbench", "7")
    broker.publish("workbench", "8")
    with live(tmp_path, reading(broker)) as flow:
        flow.until(lambda: flow.batches["in"] and 8 in flow.column("in", "value"))
        assert flow.column("in", "value") == [7, 7, 8]


@pytest.mark.parametrize("is_modern", [True, False])
def test_a_retained_message_comes_once(broker, tmp_path, monkeypatch, is_modern):
    monkeypatch.setattr(mqtt._Connection, "is_modern", is_modern)
    broker.publish("workbench", "1", retain=True)
    with live(tmp_path, reading(broker), Ending.STOPPED) as flow:
        flow.until_rows("in", 1)
        broker.publish("workbench", "2")
        flow.until_rows("in", 2)
        broker.stop()
        until_link(flow, "in", "retrying")
        broker.start()
        broker.publish("workbench", "1", retain=True)  # it has forgotten that, and the session
        until_link(flow, "in", "connected")
        broker.publish("workbench", "3")
        assert flow.until_rows("in", 3)["value"].to_pylist() == [1, 2, 3]
        flow.save_last()
    with live(tmp_path, reading(broker)) as flow:
        until_link(flow, "in", "connected")
        broker.publish("workbench", "4")
        assert flow.until_rows("in", 1)["value"].to_pylist() == [4]


def test_a_changed_topic_under_one_client_id_gives_only_the_new_topic_and_that_once(broker):
    with running(reading(broker, topic="plant/#", client_id="me")) as flow:
        until_link(flow, "in", "connected")
    with running(reading(broker, topic="plant/new", client_id="me")) as flow:
        until_link(flow, "in", "connected")
        broker.publish_all([("plant/old", "1"), ("plant/new", "2"), ("plant/new", "2"), ("plant/new", "3")])
        assert flow.until_rows("in", 3)["value"].to_pylist() == [2, 2, 3]


@pytest.mark.parametrize("qos", [1, 2])
def test_a_publish_that_the_broker_denies_fails_the_run(broker, qos):
    with pytest.raises(RunError, match=r"a message was not accepted \(not authorized\)"):
        send(ROWS, "write_mqtt", topic="forbidden", qos=qos, **broker.address)


@pytest.mark.parametrize("first", range(3))
def test_every_row_and_field_of_a_mixed_wildcard_reaches_a_file(broker, tmp_path, first):
    messages = [
        ("home/hall/temp", "unavailable", {"text": "unavailable"}),
        ("home/hall/temp", "21.5", {"value": 21.5}),
        ("home/attic/state", '{"temp": 19, "power": {"on": true}}', {"temp": 19, "power.on": True}),
        ("home/attic/state", '{"temp": 20, "battery": 87}', {"temp": 20, "battery": 87}),
    ]
    messages.insert(0, messages.pop(first))
    boxes = reading(broker, topic="home/+room/+") | {"out": box("write_file", "in", path="out.jsonl")}
    with running(boxes, folder=tmp_path) as flow:
        until_link(flow, "in", "connected")
        for rows, (topic, payload, _) in enumerate(messages, 1):
            broker.publish(topic, payload)
            flow.until(lambda rows=rows: flow.engine.rows == rows or (rows == 1 and "unread" in flow.box("in").notes))
        flow.until(lambda: flow.engine.nodes["out"].meter.rows_in == 4)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    expected = [{"topic": topic, "room": topic.split("/")[1], **fields} for topic, _, fields in messages]
    assert [{name: it for name, it in row.items() if it is not None} for row in rows] == expected


@only_plain
def test_a_first_message_that_is_not_text_costs_only_itself(broker):
    with running(reading(broker, topic="home/#")) as flow:
        until_link(flow, "in", "connected")
        broker.publish("home/camera", b"\xff\0\0\1\0")
        flow.until(lambda: "unread" in flow.box("in").notes)
        broker.publish("home/hall", "5")
        assert flow.until_rows("in", 1)["value"].to_pylist() == [5] and flow.box("in").rejected == 1


@only_plain
def test_a_feed_that_is_resumed_before_it_knows_its_columns_still_learns_them(broker, tmp_path):
    with live(tmp_path, reading(broker)) as flow:
        until_link(flow, "in", "connected")
        broker.publish("workbench", "unavailable")
        flow.until(lambda: "unread" in flow.box("in").notes)
        flow.save_last()
    with live(tmp_path, reading(broker)) as flow:
        until_link(flow, "in", "connected")
        broker.publish("workbench", "5")
        assert flow.until_rows("in", 2).select([0, 1]).to_pydict() == {
            "value": [None, 5],
            "text": ["unavailable", None],
        }


@only_plain
def test_a_broker_that_hangs_up_on_mqtt_5_is_spoken_to_in_3_1_1(broker):
    broker.stop()
    with socket.create_server(("127.0.0.1", broker.port)) as old, running(reading(broker)) as flow:
        with old.accept()[0] as first:
            assert b"MQTT\x05" in first.recv(100)
            old.close()
            broker.start()
        until_link(flow, "in", "connected")
        broker.publish("workbench", "5")
        assert flow.until_rows("in", 1)["value"].to_pylist() == [5] and "(p2," in broker.log


@only_secured
@pytest.mark.parametrize(
    ("variable", "why"), [(mqtt.PASSWORD, "not authorized"), ("SSL_CERT_FILE", "certificate is not trusted")]
)
def test_a_wrong_password_or_an_unknown_certificate_fails_the_run(broker, monkeypatch, variable, why):
    monkeypatch.setenv(variable, "wrong")
    with pytest.raises(RunError, match=why), running(reading(broker)) as flow:
        flow.until(lambda: False)
