"""librdkafka's mock cluster, driven through its C functions, and a schema registry. Both listen on loopback."""

import ctypes
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

TOPIC = "workbench"


class Cluster:
    """Of two brokers. Partition n is led by broker n % 2 + 1, and broker 1 coordinates the group "g"."""

    def __init__(self, partitions=1):
        self.library = pytest.importorskip("confluent_kafka")
        bundled = Path(self.library.__file__).parents[1].glob("confluent_kafka*/**/librdkafka*")
        self._c = c = ctypes.CDLL(str(next(bundled, None) or pytest.skip("librdkafka is not bundled")))
        c.rd_kafka_conf_new.restype = c.rd_kafka_new.restype = c.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        c.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        quiet = ctypes.c_void_p(c.rd_kafka_conf_new())
        c.rd_kafka_conf_set(quiet, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._host = ctypes.c_void_p(c.rd_kafka_new(0, quiet, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(c.rd_kafka_mock_cluster_new(self._host, 2))
        self.servers = self.call("cluster_bootstraps").decode()
        self.call("group_initial_rebalance_delay_ms", 0)
        self.call("coordinator_set", b"group", b"g", 1)
        self.create(partitions)

    def call(self, name, *arguments):
        return getattr(self._c, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def create(self, partitions):
        self.call("topic_create", TOPIC.encode(), partitions, 1)
        for partition in range(partitions):
            self.call("partition_set_leader", TOPIC.encode(), partition, partition % 2 + 1)

    def recreate(self, partitions=1):
        assert not self.call("topic_delete", TOPIC.encode())
        self.create(partitions)

    def delete_before(self, offset):
        assert not self.call("partition_delete_records", TOPIC.encode(), 0, ctypes.c_int64(offset))

    def set_down(self, *brokers):
        for broker in brokers or (1, 2):
            self.call("broker_set_down", broker)

    def set_up(self):
        for broker in (1, 2):
            self.call("broker_set_up", broker)

    def produce(self, values, partition=0, keys=(), **more):
        """A number n is sent as {"n": n}."""
        producer = self.library.Producer({"bootstrap.servers": self.servers, "log_level": 0, "batch.num.messages": 10})
        for at, value in enumerate(values):
            value = json.dumps({"n": value}) if isinstance(value, int) else value
            producer.produce(TOPIC, value, keys[at] if keys else None, partition=partition, **more)
        assert not producer.flush(60)

    def _consumer(self):
        return self.library.Consumer({"bootstrap.servers": self.servers, "group.id": "g", "enable.auto.commit": False})

    def committed(self, partition=0):
        consumer = self._consumer()
        try:
            return max(0, consumer.committed([self.library.TopicPartition(TOPIC, partition)], 60)[0].offset)
        finally:
            consumer.close()

    def messages(self, partitions=1):
        consumer, places = self._consumer(), [self.library.TopicPartition(TOPIC, at, 0) for at in range(partitions)]
        try:
            consumer.assign(places)
            return consumer.consume(sum(consumer.get_watermark_offsets(it, 60)[1] for it in places), 60)
        finally:
            consumer.close()

    def close(self):
        self.call("cluster_destroy")
        self._c.rd_kafka_destroy(self._host)


class Registry(ThreadingHTTPServer):
    """It gives its `entries` by path, after failing with each of `statuses`. `logins` has those that it was sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.entries, self.statuses, self.logins = {}, [], []
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.logins.append(self.headers["Authorization"])
        entry = registry.entries.get(self.path)
        self.send_response(registry.statuses.pop(0) if registry.statuses else 200 if entry else 404)
        self.end_headers()
        self.wfile.write(json.dumps(entry).encode())

    def log_message(self, *_):
        pass
