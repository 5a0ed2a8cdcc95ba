"""Scenes whose box "it" is live, or talks to a broker. They use the real clock, and their own servers on loopback.

This file needs nothing that a release lacks, so a release can record the fixture. From the root of its checkout:

    PYTHONPATH=. python -P PATH/TO/feed_scenes.py FIXTURE.zip
"""

import json
import os
import re
import shutil
import socket
import struct
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest

from tests.harness import Outcome, box, plan_of, send
from tests.streams.brokers import Mosquitto
from tests.streams.test_feeds import sit_until, until_link
from workbench.conformance import crashes
from workbench.conformance.crashes import Checkpointer, Checkpoints, Ending, Engine
from workbench.streams.reading.splitting import text


@contextmanager
def live(folder, boxes, ending=Ending.SUSPENDED, **options):
    """On the real clock. Leaving it is a crash, unless it is given another ending."""
    asked, plan = Checkpoints(folder / "saved", 1000), plan_of(boxes, folder=folder)
    plan, *edit = crashes.as_resumed(plan, asked) if hasattr(crashes, "as_resumed") else [plan.checked()]
    keeping = Checkpointer(asked, plan, *edit)
    flow = Outcome(Engine(plan, origin=keeping.origin, **options))
    flow.save = lambda: (keeping.make_due(), keeping.tend(flow.engine), flow.idle(0.01), keeping.tend(flow.engine))
    flow.tend = lambda: keeping.tend(flow.engine)
    flow.save_last = lambda: keeping.save_at_stop(flow.engine)
    try:
        list(flow.engine.open())
        keeping.begin(flow.engine)
        yield flow
    finally:
        try:
            flow.engine.close(ending)
        finally:
            keeping.end(None)


class Broker(Mosquitto):
    def __init__(self, folder):
        pytest.importorskip("paho.mqtt")
        if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("mosquitto is not installed")
        super().__init__(program, folder)
        self.address = {"port": self.port}
        self.start()

    @contextmanager
    def listening(self):
        paho, heard, answers = pytest.importorskip("paho.mqtt.client"), [], []
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_subscribe = lambda *_: answers.append(True)
        client.on_message = lambda _, __, message: heard.append(message.payload.decode())
        client.connect("127.0.0.1", self.port)
        client.subscribe("workbench", 1)

        def until(condition):
            sit_until(lambda: (client.loop(0.01), condition())[1])

        def messages():
            client.publish("workbench", "the end", 1)
            until(lambda: "the end" in heard)
            return heard[:-1]

        until(lambda: answers)
        yield messages
        client.disconnect()


class MockKafka:
    def __init__(self, folder):
        self._library = pytest.importorskip("confluent_kafka")
        self._host = self._library.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics("workbench", timeout=10).brokers.values()
        self.address = {"servers": f"{broker.host}:{broker.port}"}

    def stop(self):
        self._host = None

    def publish(self, partition, numbers):
        for n in numbers:
            self._host.produce("workbench", json.dumps({"n": n}), partition=partition)
        self._host.flush(10)

    @contextmanager
    def listening(self):
        def messages():
            settings = {"bootstrap.servers": self.address["servers"], "group.id": "test", "fetch.wait.max.ms": 10}
            consumer = self._library.Consumer(settings)
            consumer.assign(partitions := [self._library.TopicPartition("workbench", at, 0) for at in range(4)])
            found = consumer.consume(sum(consumer.get_watermark_offsets(it, 10)[1] for it in partitions), 10)
            consumer.close()
            return sorted([it.key().decode(), it.offset(), it.value().decode()] for it in found)

        yield messages


class Scene:
    """The first run goes through `prepare` and `before`, and the one that resumes through `meanwhile` and `after`."""

    server_kind = None
    run, batch_rows = "", 1000

    def __init__(self, **using):
        self.using = using

    def boxes(self, address):
        return {"it": box(self.run, **self.using, **address), "out": box("write_file", "it", path="out.csv")}

    def prepare(self, folder, server):
        pass

    def before(self, flow, folder, server):
        pass

    def meanwhile(self, folder, server):
        pass

    def after(self, flow, folder, server):
        pass

    def watching(self, server):
        return nullcontext(list)

    def count(self, it):
        return it.position

    @contextmanager
    def _serving(self):
        with tempfile.TemporaryDirectory() as folder:
            server = self.server_kind and self.server_kind(Path(folder))
            try:
                yield server, server.address if server else {}
            finally:
                if server:
                    server.stop()

    def crash(self, folder):
        folder.mkdir()
        with self._serving() as (server, address):
            self.prepare(folder, server)
            with live(folder, self.boxes(address), batch_rows=self.batch_rows) as flow:
                self.before(flow, folder, server)
                flow.save_last()
        shutil.rmtree(folder / "saved" / "logs", ignore_errors=True)  # a release had lost what came after that
        inodes = {it.name: it.stat().st_ino for it in folder.glob("in/*")}
        (folder / "inodes.json").write_text(json.dumps(inodes))
        return folder

    def is_done(self, it, count):
        return self.count(it) >= count

    def resumed(self, scene, count=float("inf"), patience=30):
        """All that can be seen once "it" has dealt with `count` rows, or the time is up. It works on a copy."""
        with tempfile.TemporaryDirectory() as other, self._serving() as (server, address):
            _settle_in(folder := shutil.copytree(scene, Path(other, "copy")), address)
            self.meanwhile(folder, server)
            with self.watching(server) as messages, live(folder, self.boxes(address), Ending.STOPPED) as flow:
                self.after(flow, folder, server)
                it, gives_up_at = flow.box("it"), time.monotonic() + patience
                flow.until(lambda: self.is_done(it, count) or time.monotonic() > gives_up_at, patience + 30)
                flow.save_last()
                seen = {"count": self.count(it), "summary": it.summary(), "messages": messages(), "guesses": it.guesses}
                seen["notes"] = {topic: note for topic, note in it.notes.items() if topic != "unfinished"}
                seen["beginning"] = it.beginning() if self.run == "read_kafka" else []
                for port, stream in it.streams.items():
                    seen[f"columns of {port}"] = str(stream.schema)
                    seen[f"rows of {port}"] = flow[stream.name].to_pylist()
                    seen[f"positions of {port}"] = [at for b in flow.batches[stream.name] for at in b.position.tolist()]
            seen["written"] = [it.read_text() for it in folder.glob("out*.csv")]
        return json.loads(re.sub(r"127\.0\.0\.1:\d+", "loopback", json.dumps(seen, default=str)))


def rewrite(folder, change):
    """`change(head, states)` edits the newest checkpoint. The states are bytes, in the order of the head's boxes."""
    with zipfile.ZipFile(path := max(folder.glob("saved/*.checkpoint"))) as archive:
        head = json.loads(archive.read("checkpoint.json"))
        states = [archive.read(f"{at}.state") for at in range(len(head["boxes"]))]
    change(head, states)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("checkpoint.json", json.dumps(head))
        for at, state in enumerate(states):
            archive.writestr(f"{at}.state", state)


def _settle_in(folder, address):
    """Give a copy's checkpoint the inodes that its files have now, and the address of the new server."""
    old = json.loads((folder / "inodes.json").read_text())
    new = {b"%d" % inode: b"%d" % (folder / "in" / name).stat().st_ino for name, inode in old.items()}

    def change(head, states):
        head["flow"]["boxes"]["it"]["using"] |= address
        for at, state in enumerate(states):
            stop = 8 + struct.unpack_from("<Q", state)[0]
            tree = re.sub(rb'("inode":"?|\\u0000)(\d+)', lambda it: it[1] + new.get(it[2], it[2]), state[8:stop])
            states[at] = struct.pack("<Q", len(tree)) + tree + state[stop:]

    rewrite(folder, change)


def add(folder, pieces):
    """Append each to the file of its name in the folder "in". None empties the file."""
    (folder / "in").mkdir(exist_ok=True)
    for name, data in pieces:
        with (folder / "in" / name).open("wb" if data is None else "ab") as file:
            file.write(data.encode() if isinstance(data, str) else data or b"")


class Followed(Scene):
    """The files have `first` at the start, get `then` during the run, and `later` while it is down.

    The run stops after `stops_at` rows, or else once it has read all. A file is `rotated` before `later` is added.
    """

    run = "read_file"

    def __init__(self, first=(), then=(), later=(), *, stops_at=None, rotated=None, path="in", **using):
        super().__init__(path=path, follow=True, **using)
        self._first, self._then, self._later, self._stops_at, self._rotated = first, then, later, stops_at, rotated
        self.batch_rows = stops_at or 1000

    def prepare(self, folder, server):
        add(folder, self._first)

    def before(self, flow, folder, server):
        def has_read_all():
            sizes = [size for it in folder.glob("in/*") if (size := it.stat().st_size)]
            return sorted(it.offset for it in source.places.values()) == sorted(sizes)

        source = flow.box("it")
        if self._stops_at is not None:
            time.sleep(0.1 if self._stops_at else 0)  # so that all the files are taken from the inbox together
            flow.until(lambda: source.position >= self._stops_at)
            return
        with mock.patch.object(text, "MAX_RECORD_BYTES", 5000):
            for pieces in ((), *([it] for it in self._then)):
                add(folder, pieces)
                flow.until(has_read_all)
                flow.idle(0.02)
                flow.until(lambda: source.ready_at(0) == float("inf") or not source.streams)

    def meanwhile(self, folder, server):
        if self._rotated:
            (folder / "in" / self._rotated).rename(folder / "in" / f"{self._rotated}.1")
        if self._first:
            add(folder, self._later)

    def after(self, flow, folder, server):
        if not self._first:  # or the columns would be known before the run
            add(folder, self._later[:1])
            flow.until(lambda: flow.box("it").streams)
            add(folder, self._later[1:])


class Tcp(Scene):
    """A client is in the middle of a line at the checkpoint, and another comes afterwards."""

    run = "read_tcp"

    def prepare(self, folder, server):
        (folder / "like.csv").write_text("n;word\n1,5;a\n")

    def before(self, flow, folder, server):
        with socket.create_connection(("127.0.0.1", flow.box("it").port)) as client:
            client.sendall(b"n;word\n1,5;a\n2,5;b\n3,5;c\n4,5;ha")
            flow.until_rows("it", 3)
            flow.save_last()

    def after(self, flow, folder, server):
        send(flow, "it", b"word;n\ne;5,5\nf;6,5\nthe last;12")

    def is_done(self, it, count):
        """The last line is dealt with only once the connection is seen to be closed."""
        return super().is_done(it, count) and ("footer" in it.notes or bool(it.params.example))


class TcpNonsense(Tcp):
    """The first client begins with what is not text, so no columns are guessed from the rows that it goes on with."""

    is_done = Scene.is_done

    def before(self, flow, folder, server):
        with socket.create_connection(("127.0.0.1", flow.box("it").port)) as client:
            client.sendall(b"ab\0\0\n")
            flow.until(lambda: "unread" in flow.box("it").notes)
            client.sendall((b"1,2," + b"3" * 200 + b"\n") * 2)
            flow.idle(0.3)
            flow.save_last()

    def after(self, flow, folder, server):
        with socket.create_connection(("127.0.0.1", flow.box("it").port)) as client:
            client.sendall(b"word;n\ne;5,5\nf;6,5\n")
            flow.until(lambda: flow.box("it").streams)  # the guesses would differ if its end came first


class Pipe(Scene):
    run = "read_file"

    def prepare(self, folder, server):
        os.mkfifo(folder / "pipe")

    meanwhile = prepare

    def before(self, flow, folder, server):
        with (folder / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(b"n,word\n1,a\n2,b\n3,ha")
            flow.until_rows("it", 2)
            flow.save_last()
        (folder / "pipe").unlink()

    def after(self, flow, folder, server):
        (folder / "pipe").write_bytes(b"word,n\nd,4\ne,5\n")


class Mqtt(Scene):
    run, server_kind = "read_mqtt", Broker

    def before(self, flow, folder, server):
        until_link(flow, "it", "connected")
        for rows, topic in enumerate(("plant/a", "plant/b"), 1):
            server.publish(topic, '{"n": 1, "at": {"word": "a"}}')
            flow.until_rows("it", rows)

    def after(self, flow, folder, server):
        until_link(flow, "it", "connected")
        server.publish("plant/b", '{"more": 1, "at": {"word": "c"}}\nnonsense')


class Kafka(Scene):
    run, server_kind = "read_kafka", MockKafka

    def prepare(self, folder, server):
        server.publish(0, range(5))

    def before(self, flow, folder, server):
        flow.until_rows("it", 5)
        server.publish(1, range(5, 8))
        flow.until_rows("it", 8)

    def meanwhile(self, folder, server):
        server.publish(0, range(5))
        server.publish(1, range(5, 12))


class Publishing(Scene):
    """Four rows are confirmed. The server then goes, and four more are in doubt at the checkpoint."""

    batch_rows = 2

    def __init__(self, run, server_kind, **using):
        super().__init__(**using)
        self.run, self.server_kind = run, server_kind

    def boxes(self, address):
        return {
            "rows": pa.table({"n": range(12), "word": [*"ab" * 6]}),
            "it": box(self.run, "rows", **self.using, **address),
        }

    def before(self, flow, folder, server):
        def until_sent(rows):
            flow.until(lambda: it.sent >= rows and flow.engine.nodes["it"].job is None)

        it = flow.box("it")
        until_sent(4)
        sit_until(lambda: (it.attend(0.01), it.confirmed == 4)[1])
        with mock.patch.object(flow, "idle"):
            flow.save()
        server.stop()
        sit_until(lambda: (it.attend(0.01), it.link != "connected")[1])
        until_sent(8)

    def watching(self, server):
        return server.listening()

    def count(self, it):
        return it.confirmed


_HEADER = "n,big,price,debt,day,at,epoch,code,word,flag,tags,none\n"
_WIDE = '{},90071992547409930,"$1,200.50",{},13/01/2024,2024-01-02T10:30:00Z,1700000000,007,{},true,"[""a""]",\n'
_OTHER = "\ufeffword;n;more\r\né;1,5;x\r\nü;2,5;y\r\n€;3,5;z\r\n".encode("utf-16-be")
_SYSLOG = "Dec 30 10:00:0{0} host app[7]: line {0}\n"
_ARFF = "@relation r\n@attribute n numeric\n@attribute kind {x,y}\n@attribute day date 'dd.MM.yyyy'\n@data\n"

SCENES = {
    "tables in several dialects": Followed(
        first=[
            (
                "a.csv",
                "A title\n" + _HEADER + "".join(_WIDE.format(*it) for it in [(1, 5, '"007"'), ("NA", "(5)", "b")] * 3),
            )
        ],
        then=[
            ("b.csv", _OTHER[:-15]),
            ("c.csv", "n,day\n1,01/13/2024\n"),
            ("d.csv", "n,word\n1," + "long" * 2000),
            ("g.csv", _HEADER + '7,1,"$2'),
        ],
        later=[
            ("g.csv", ',000",(1),02/03/2024,2024-01-02T11Z,1700000001,008," a ",false,[],x\n' + "8,1\nx,y\n"),
            ("b.csv", _OTHER[-15:]),
            ("c.csv", "2,01/14/2024\n"),
            ("d.csv", "long\nn,word\n2,short\n"),
            ("e.csv", "n,day\n3,01/15/2024\n"),
            ("f.csv", "price,n\n$5,NA\n"),
        ],
        date_columns=["epoch"],
        number_columns=["code"],
        short_rows="pad",
        origin="file",
    ),
    "line ends, marks and spare columns": Followed(
        [("a.csv", "n,word\r1,a\r2,b\r3,c\r"), ("b.csv", "word,n,x\na,1,\n"), ("c.csv", "n,word,y\n1,a,\n")],
        later=[("a.csv", "4,d\r\n"), ("b.csv", "\ufeffb,2,\nc,d,\n")],
    ),
    "rows that wait": Followed(
        [
            ("a.csv", "day,clock\n2024-01-01,10:00\n2024-01-02,late\n1,2,3\n2024-01-03,11:00\n"),
            ("b.csv", "clock,day,more\n12:00,2024-01-04,x\n1,2,3,4\nearly,2024-01-05,y\n"),
        ],
        stops_at=1,
        time=["day", "clock"],
    ),
    "a table not yet begun": Followed([("a.csv", "A title\n1,2,3\n4,5,6\n7,8,9\n")], stops_at=0, header=False),
    "a document not yet begun": Followed([("a.json", '{"rows": [\n{"n": 1},\n{"n": 2},\n')], stops_at=0),
    "from the end": Followed(
        [("a.csv", "n,word\n1,a\n"), ("b.csv", "word,n\nb,2\n")], later=[("b.csv", "c,3\n")], stops_at=0, start="end"
    ),
    "a rotated log": Followed(
        [("app.log", _SYSLOG.format(1) + _SYSLOG.format(2)[:20])],
        later=[("app.log.1", _SYSLOG.format(2)[20:] + "nonsense\n"), ("app.log", _SYSLOG.format(3))],
        rotated="app.log",
        path="in/app.log",
        year=2020,
    ),
    "a log that is replaced": Followed(
        [("app.log", "a=1\nb=2\nc=")],
        later=[("app.log", None), ("app.log", "d=4\ne=5\nf=6\n")],
        pattern=r"(?P<name>\w)=(?P<n>\d)",
    ),
    "json lines": Followed(
        [("a.jsonl", '{"n": 1, "at": {"word": "a", "tags": ["x"]}, "ok": true}\n{"n": 2, "at": {"wo')],
        later=[("a.jsonl", 'rd": " b"}}\n'), ("b.jsonl", '{"n": "x"}\n{"n": null}\n')],
    ),
    "json documents": Followed(
        [("a.json", '{"rows": [\n{"n": 1},\n{"n": 2},\n{"n"'), ("b.json", '{"rows": [\n{"n": 3}\n], "count": 1')],
        later=[("a.json", ": 4},\n"), ("b.json", '}\n{"rows": [\n{"n": 5}\n]}\n')],
    ),
    "json arrays": Followed([("a.jsonl", '["n", "x"]\n[1, 2]\n[3, 4]\n')], later=[("a.jsonl", "[5, 6]\n")]),
    "json baskets": Followed([("a.jsonl", '["a", "b"]\n["b"]\n')], later=[("a.jsonl", '["c", "a"]\n')]),
    "arff": Followed([("a.arff", _ARFF + "1,y,02.01.2024\n{0 ")], later=[("a.arff", "2}\n3,x,03.01.2024\n")]),
    "baskets": Followed(
        [("a.txt", "items\na b\nc\n")],
        later=[("a.txt", "\nd a\n"), ("b.txt", "items\ne\n")],
        format="baskets",
        header=True,
        keep_empty=True,
    ),
    "columns not yet known": Followed(
        then=[("a.csv", "\0\0\1\nhalf"), ("a.csv", None)],
        later=[("c.csv", "n,word\n1,a\n"), ("a.csv", "word,n\nb,2\n")],
    ),
    "tcp": Tcp(port=0, footer=1),
    "tcp with an example": Tcp(port=0, example="like.csv"),
    "tcp with nonsense": TcpNonsense(port=0),
    "pipe": Pipe(path="pipe"),
    "mqtt": Mqtt(topic="plant/+", origin="topic"),
    "kafka": Kafka(),
    "to mqtt": Publishing("write_mqtt", Broker),
    "to kafka": Publishing("write_kafka", MockKafka, key="word"),
}


def record(fixture):
    with zipfile.ZipFile(fixture, "w", zipfile.ZIP_LZMA) as archive, tempfile.TemporaryDirectory() as top:
        for name, scene in SCENES.items():
            folder = scene.crash(Path(top, name))
            seen = scene.resumed(folder, patience=10 if scene.server_kind is MockKafka else 1)
            (folder / "resumed.json").write_text(json.dumps(seen))
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(top))


if __name__ == "__main__":
    record(sys.argv[1])
