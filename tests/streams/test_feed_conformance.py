"""The checks of every box, for the feeds, on real connections.

Those checks run on a virtual clock and to an end, so these feeds wait for their rows, and end once they have all.
"""

import json
import socket
from contextlib import closing

import pytest

from tests.cases.flows import table
from tests.harness import box, plan_of, running
from tests.streams.kafka_mock import Cluster
from tests.streams.test_feeds import sit_until, until_link
from workbench.conformance import checks
from workbench.streams.feeds.kafka.reading import ReadKafka
from workbench.streams.feeds.mqtt import ReadMqtt
from workbench.streams.feeds.tcp import ReadTcp
from workbench.streams.writing.lines import json_lines


def lines_of(rows):
    return json_lines(table(rows).combine_chunks().to_batches()[0]).to_pylist() if rows else []


def fed(kind, rows, send):
    class Fed(kind):
        def open(self):
            super().open()
            if send and not self.is_resuming:
                send(self, lines_of(rows))

        def ready_at(self, now):
            sit_until(lambda: self.is_spent or kind.ready_at(self, 0.0) == 0)
            return 0.0

        @property
        def is_spent(self):
            return self.position == rows

    return Fed


def by_tcp(feed, lines):
    with socket.create_connection(("127.0.0.1", feed.port)) as client:
        client.sendall("".join(lines).encode())
        client.shutdown(socket.SHUT_WR)
        client.recv(1)


@pytest.fixture(params=["read_tcp", *(pytest.param(it, marks=pytest.mark.slow) for it in ("read_mqtt", "read_kafka"))])
def subject(request, tmp_path):
    def by_mqtt(feed, lines):
        sit_until(lambda: feed.link == "connected")
        server.publish_all([("workbench", line) for line in lines])

    kind, send, using = ReadTcp, by_tcp, {"port": 0}
    if request.param == "read_mqtt":
        server = request.getfixturevalue("mosquitto")
        kind, send, using = ReadMqtt, by_mqtt, {"port": server.port}
    elif request.param == "read_kafka":
        request.addfinalizer((cluster := Cluster()).close)
        cluster.produce(lines_of(120), keys=list("abc" * 40), timestamp=1)
        kind, send, using = ReadKafka, None, {"servers": cluster.servers, "key": "key", "timestamp": "sent"}
    (tmp_path / "like.jsonl").write_text("".join(lines_of(50)))
    boxes = {"it": box("fed", example="like.jsonl", **using), "sink": box("sink", "it")}
    return checks.Subject(
        lambda rows, pace: plan_of(boxes, folder=tmp_path, extra={"fed": fed(kind, rows, send)}), "it", rows=120
    )


@pytest.mark.parametrize(
    "check",
    [
        checks.same_for_every_k_and_batch_size,
        checks.input_is_left_alone,
        checks.empty_input_gives_empty_output,
        checks.looking_changes_nothing,
        checks.resuming_changes_nothing,
    ],
)
def test_a_feed_conforms(check, subject):
    check(subject)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "batch_rows"), [(0, 1), (1000, 7), (3, 1000)])
def test_write_mqtt_sends_the_same_for_every_k_and_batch_size(mosquitto, k, batch_rows):
    with running({"in": box("read_mqtt", port=mosquitto.port)}) as heard:
        until_link(heard, "in", "connected")
        with running(
            {"rows": table(60), "it": box("write_mqtt", "rows", port=mosquitto.port)}, k=k, batch_rows=batch_rows
        ) as flow:
            flow.until(lambda: False)
        assert heard.until_rows("in", 60).drop_columns("other_fields").to_pylist() == table(60).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize(("k", "batch_rows"), [(0, 1), (1000, 7), (3, 1000)])
def test_write_kafka_sends_the_same_for_every_k_and_batch_size(k, batch_rows):
    with closing(Cluster()) as cluster:
        boxes = {"rows": table(60), "it": box("write_kafka", "rows", servers=cluster.servers)}
        with running(boxes, k=k, batch_rows=batch_rows) as flow:
            flow.until(lambda: False)
        assert [json.loads(it.value()) for it in cluster.messages()] == table(60).to_pylist()
