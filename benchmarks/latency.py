"""How long a single row on a quiet feed takes to be painted in the window.

    python benchmarks/latency.py [--rows N] [--checkpoints] [followed] [tcp] [mqtt] [kafka]

Each row goes through a filter, whose result is on show. Needs a display. MQTT is measured if mosquitto is installed,
and Kafka on librdkafka's mock cluster.
"""

import argparse
import os
import random
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication
from window import spin

from workbench.core.flow.flow_file import from_json
from workbench.gui.editing.document import FlowDocument
from workbench.gui.running.setup import RunChoices
from workbench.gui.widgets.grid import RowGrid
from workbench.gui.window.main_window import Window


class Watcher(QObject):
    """Notes when each number is first painted in the result table."""

    def __init__(self):
        super().__init__()
        self.painted = {}

    def eventFilter(self, watched, event):
        is_table = event.type() == QEvent.Type.Paint and isinstance(watched.parent(), RowGrid)
        if is_table and len(rows := watched.parent().rows.rows):
            number = rows.column(0)[-1].as_py()
            QTimer.singleShot(0, lambda: self.painted.setdefault(number, time.perf_counter()))
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def followed(folder, stack):
    file = stack.enter_context((folder / "feed.jsonl").open("ab", buffering=0))
    return "read_file", {"path": "feed.jsonl", "follow": True}, lambda: file.write


def tcp(folder, stack):
    port = free_port()
    return (
        "read_tcp",
        {"port": port},
        lambda: stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall,
    )


def mqtt(folder, stack):
    from paho.mqtt.client import CallbackAPIVersion, Client

    port = free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    broker = subprocess.Popen([MOSQUITTO, "-c", folder / "mosquitto.conf"], stderr=subprocess.DEVNULL)
    stack.callback(broker.terminate)

    def connect():
        client = Client(CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", port)
        client.loop(1)
        stack.callback(client.disconnect)
        return lambda row: client.publish("workbench", row)

    return "read_mqtt", {"port": port}, connect


def kafka(folder, stack):
    from confluent_kafka import Producer

    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 0})
    (broker,) = producer.list_topics("workbench").brokers.values()
    return (
        "read_kafka",
        {"servers": f"{broker.host}:{broker.port}"},
        lambda: lambda row: producer.produce("workbench", row),
    )


MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


def measure(window, watcher, feed, rows, is_logged):
    """The delay of each row. The first also has the columns learnt and the filter built."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        run, using, connect = feed(Path(name), stack)
        boxes = {"feed": {"run": run, "using": using}, "filter": {"run": "filter", "on": "feed"}}
        tab = window.tabs.add(FlowDocument(from_json({"mmdl": 1, "boxes": boxes}, Path(name))))
        tab.diagram.select("filter")
        tab.controls.setup.choice = RunChoices("saved" if is_logged else "")
        tab.controls.run_action.trigger()
        while not tab.controls.shown.boxes:
            spin(0.1)
        spin(5)
        send, sent = connect(), []
        watcher.painted.clear()
        for number in range(rows):
            sent.append(time.perf_counter())
            send(b'{"n": %d}\n' % number)
            spin(random.uniform(0.4, 0.5))
        tab.controls.stop_action.trigger()
        while tab.controls.is_running:
            spin(0.1)
        window.tabs.close_tab(tab)
    shown = [min(at for last, at in watcher.painted.items() if last >= number) for number in range(rows)]
    return [1000 * (painted - at) for painted, at in zip(shown, sent, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feeds", nargs="*")
    parser.add_argument("--rows", type=int, default=41)
    parser.add_argument("--checkpoints", action="store_true", help="so that TCP and MQTT log their rows")
    asked = parser.parse_args()
    application = QApplication([])
    window = Window()
    window.show()
    application.installEventFilter(watcher := Watcher())
    print("| Feed | Median | Slowest | The first row |\n|---|---|---|---|")
    for feed in (followed, tcp, *([mqtt] if MOSQUITTO else []), kafka):
        if asked.feeds and feed.__name__ not in asked.feeds:
            continue
        first, *later = measure(window, watcher, feed, asked.rows, asked.checkpoints)
        print(
            f"| {feed.__name__} | {statistics.median(later):.0f} ms | {max(later):.0f} ms | {first:.0f} ms |",
            flush=True,
        )
    window.close()
    application.quit()


if __name__ == "__main__":
    main()
