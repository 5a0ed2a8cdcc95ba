"""What the log of rows costs a feed: the same flood with checkpoints and without, in turn.

    python benchmarks/feed_log.py [--repeats N]

Rows of JSON come from another process as fast as they are taken, and are averaged by sensor. MQTT is measured if
mosquitto is installed. `latency.py --checkpoints` gives the time of a lone row to the screen.
"""

import argparse
import multiprocessing
import os
import shutil
import socket
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from driving import box, flow_of

from workbench.catalog import CATALOG
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.run.run import Run

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
ROWS = {"read_tcp": 2_000_000, "read_mqtt": 20_000}


def row(number):
    return b'{"sensor": "s%d", "n": %d, "level": %.2f}' % (number % 200, number, number % 977 / 7)


def packet(kind, body):
    return bytes([kind, len(body)]) + body


def published(number):
    return packet(0x32, b"\0\x09workbench" + struct.pack("!H", 1 + number % 65_535) + row(number))


def flood(run, port):
    """A library would be slower than the reader, so MQTT's packets are written out."""
    with socket.create_connection(("127.0.0.1", port)) as client:
        if run == "read_tcp":
            data = b"".join(row(number) + b"\n" for number in range(10_000))
            for _ in range(ROWS[run] // 10_000):
                client.sendall(data)
        else:
            client.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\0") + b"".join(map(published, range(ROWS[run]))))
            client.makefile("rb").read(4 + 4 * ROWS[run])


def measure(run, is_logged):
    """Rows a second, and rows for each second of this process's time on the processor."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as name, ExitStack() as stack:  # /tmp may be in memory
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if run == "read_mqtt":
            settings = Path(name, "mosquitto.conf")
            settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n")
            stack.callback(subprocess.Popen([MOSQUITTO, "-c", settings], stderr=subprocess.DEVNULL).terminate)
        boxes = {"feed": box(run, port=port), "means": box("aggregate", "feed", by=["sensor"], window=10_000)}
        running = Run(flow_of(boxes), CATALOG, checkpoints=Checkpoints(Path(name, "saved")) if is_logged else None)
        (thread := threading.Thread(target=running.execute)).start()
        stack.callback(thread.join)
        stack.callback(running.stop)

        def once(condition):
            while not condition(running.snapshot):
                assert thread.is_alive(), running.snapshot.problems
                time.sleep(0.01)
            return running.snapshot.rows, time.perf_counter(), time.process_time()

        once(lambda now: "feed" in now.boxes and now.boxes["feed"].link.startswith(("connected", "listening")))
        multiprocessing.get_context("spawn").Process(target=flood, args=(run, port), daemon=True).start()
        first, last = once(lambda now: now.rows), once(lambda now: now.rows == ROWS[run])
    rows, seconds, busy = (after - before for before, after in zip(first, last, strict=True))
    return rows / seconds, rows / busy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print("| Feed | Rows/s without | With the log | Ratio | Ratio by processor time |\n|---|---|---|---|---|")
    for run in ROWS if MOSQUITTO else ["read_tcp"]:
        turns = [(measure(run, False), measure(run, True)) for _ in range(repeats)]
        rates = [statistics.median(turn[at][0] for turn in turns) for at in (0, 1)]
        ratios = [statistics.median(logged[at] / plain[at] for plain, logged in turns) for at in (0, 1)]
        print(f"| `{run}` | {rates[0]:,.0f} | {rates[1]:,.0f} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
