"""The log of a feed's rows: what it costs, whether it keeps to its quota, and whether a lone row waits for it.

    python benchmarks/feed_log.py [--repeats N] [--scale X] [cost] [quota] [screen]

cost: rows of JSON come from another process as fast as they are taken, and are averaged by sensor, with checkpoints
and without, in turn. quota: the same flood meets a log that may hold a small part of it. screen: `latency.py`, with
checkpoints; it needs a display. MQTT is measured if mosquitto is installed.
"""

import argparse
import math
import multiprocessing
import os
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from driving import box, flow_of

from workbench.catalog import CATALOG
from workbench.core.base.figures import size
from workbench.core.checkpoints.checkpointer import DEFAULT_QUOTA, Checkpoints
from workbench.core.run.run import Run

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
ROWS = {"read_tcp": 2_000_000, "read_mqtt": 60_000}
LOT = 10_000


def row(number):
    return b'{"sensor": "s%d", "n": %d, "level": %.2f}' % (number % 200, number, number % 977 / 7)


def packet(kind, body):
    return bytes([kind, len(body)]) + body


def published(number):
    return packet(0x32, b"\0\x09workbench" + struct.pack("!H", 1 + number % 65_535) + row(number))


def flood(run, port, rows):
    """A library would be slower than the reader, so MQTT's packets are written out."""
    with socket.create_connection(("127.0.0.1", port)) as client:
        if run == "read_tcp":
            data = b"".join(row(number) + b"\n" for number in range(LOT))
            for _ in range(rows // LOT):
                client.sendall(data)
        else:
            client.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\0") + b"".join(map(published, range(rows))))
            client.makefile("rb").read(4 + 4 * rows)


class Figures(NamedTuple):
    rate: float
    busy_rate: float
    """Rows for each second of this process's time on the processor."""
    peak_log_bytes: int


def log_bytes(folder):
    with suppress(FileNotFoundError):  # a file was trimmed meanwhile
        return sum(path.stat().st_size for path in folder.glob("saved/logs/*/*.log"))
    return 0


def measure(run, rows, is_logged, log_quota=None):
    with tempfile.TemporaryDirectory(dir=Path.home()) as name, ExitStack() as stack:  # /tmp may be in memory
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if run == "read_mqtt":
            settings = Path(name, "mosquitto.conf")
            settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n")
            stack.callback(subprocess.Popen([MOSQUITTO, "-c", settings], stderr=subprocess.DEVNULL).terminate)
        boxes = {"feed": box(run, port=port), "means": box("aggregate", "feed", by=["sensor"], window=10_000)}
        checkpoints = Checkpoints(Path(name, "saved"), quota=10 * log_quota if log_quota else DEFAULT_QUOTA)
        running, sizes = Run(flow_of(boxes), CATALOG, checkpoints=checkpoints if is_logged else None), [0]
        (thread := threading.Thread(target=running.execute)).start()
        stack.callback(thread.join)
        stack.callback(running.stop)

        def once(condition):
            while not condition(running.snapshot):
                assert thread.is_alive(), running.snapshot.problems
                if log_quota:
                    sizes.append(log_bytes(Path(name)))
                time.sleep(0.01)
            return running.snapshot.rows, time.perf_counter(), time.process_time()

        once(lambda now: "feed" in now.boxes and now.boxes["feed"].link.startswith(("connected", "listening")))
        multiprocessing.get_context("spawn").Process(target=flood, args=(run, port, rows), daemon=True).start()
        first, last = once(lambda now: now.rows), once(lambda now: now.rows == rows)
    timed, seconds, busy = (after - before for before, after in zip(first, last, strict=True))
    return Figures(timed / seconds, timed / busy, max(sizes))


def cost(floods, repeats):
    print("| Feed | Rows/s without | With the log | Ratio: median (range) | Ratio by processor time |")
    print("|---|---|---|---|---|")
    for run, rows in floods.items():
        turns = [(measure(run, rows, False), measure(run, rows, True)) for _ in range(repeats)]
        rates = " | ".join(f"{statistics.median(it.rate for it in side):,.0f}" for side in zip(*turns, strict=True))
        ratios = [logged.rate / plain.rate for plain, logged in turns]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        by_processor = statistics.median(logged.busy_rate / plain.busy_rate for plain, logged in turns)
        print(f"| `{run}` | {rates} | {ratio} | {by_processor:.2f} |", flush=True)


def quota(floods):
    print("| Feed | Sent | The log's quota | Most on disk | Rows/s |\n|---|---|---|---|---|")
    for run, rows in floods.items():
        sent = rows * len(row(LOT // 2))
        found = measure(run, rows, True, log_quota := sent // 10)
        sizes = " | ".join(map(size, (sent, log_quota, found.peak_log_bytes)))
        print(f"| `{run}` | {sizes} | {found.rate:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["cost", "quota", "screen"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual number of rows, for the cost")
    asked = parser.parse_args()
    floods = {run: rows for run, rows in ROWS.items() if MOSQUITTO or run != "read_mqtt"}
    if "cost" in asked.parts:
        cost({run: LOT * math.ceil(rows * asked.scale / LOT) for run, rows in floods.items()}, asked.repeats)
    if "quota" in asked.parts:
        quota(floods)
    if "screen" in asked.parts:
        command = [sys.executable, Path(__file__).with_name("latency.py"), "--checkpoints", "tcp", "mqtt"]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
