"""The checks of every box, for the feeds, on real connections.

Those checks run on a virtual clock and to an end, so these feeds wait for their rows, and end once they have all.
"""

import socket

import pytest

from tests.cases.flows import table
from tests.harness import box, plan_of, running
from tests.streams.brokers import Mosquitto, installed
from tests.streams.test_feeds import sit_until, until_link
from workbench.conformance import checks
from workbench.streams.feeds.mqtt import ReadMqtt
from workbench.streams.feeds.tcp import ReadTcp
from workbench.streams.writing.lines import json_lines


def lines_of(rows):
    return json_lines(table(rows).combine_chunks().to_batches()[0]).to_pylist() if rows else []


def fed(kind, rows, send):
    class Fed(kind):
        def open(self):
            super().open()
            if not self.is_resuming:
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


@pytest.fixture
def broker(tmp_path):
    server = Mosquitto(installed(), tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["read_tcp", pytest.param("read_mqtt", marks=pytest.mark.slow)])
def subject(request, tmp_path):
    def by_mqtt(feed, lines):
        sit_until(lambda: feed.link == "connected")
        server.publish_all([("workbench", line) for line in lines])

    server = request.getfixturevalue("broker") if request.param == "read_mqtt" else None
    kind, send = (ReadMqtt, by_mqtt) if server else (ReadTcp, by_tcp)
    (tmp_path / "like.jsonl").write_text("".join(lines_of(50)))
    boxes = {"it": box("fed", port=server.port if server else 0, example="like.jsonl"), "sink": box("sink", "it")}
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
def test_write_mqtt_sends_the_same_for_every_k_and_batch_size(broker, k, batch_rows):
    with running({"in": box("read_mqtt", port=broker.port)}) as heard:
        until_link(heard, "in", "connected")
        with running(
            {"rows": table(60), "it": box("write_mqtt", "rows", port=broker.port)}, k=k, batch_rows=batch_rows
        ) as flow:
            flow.until(lambda: False)
        assert heard.until_rows("in", 60).drop_columns("other_fields").to_pylist() == table(60).to_pylist()
