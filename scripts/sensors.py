"""Count the readings of 200 sensors on MQTT by the minute, into Parquet and PostgreSQL, through kills and restarts.

    python scripts/sensors.py [--kills 50] [--restarts 5]

It starts its own mosquitto, with TLS and a password, and its own PostgreSQL, both on loopback. While readings flow, the
service gets SIGKILL as it starts, as it runs and as it writes a checkpoint, and the broker is restarted. In the end
both outputs must have, once for each sensor and minute, the count and the sum of what the broker acknowledged.

The flow has no `distinct` and the table no `key`, so nothing would hide a row that came twice. The broker is stopped
only when it has answered the sensors, so that they repeat nothing themselves. Their clock runs fast, so that windows
close between any two kills.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
from paho.mqtt.client import CallbackAPIVersion, Client

from tests import postgres
from tests.streams.brokers import PASSWORD, Mosquitto, installed

SENSORS = 200
FIRST_READING, BETWEEN_READINGS = datetime(2026, 1, 1), timedelta(seconds=20)
AT_ONCE, PAUSE_SECONDS, PATIENCE_SECONDS = 20, 0.1, 300
KEEPING_BROKER = ("persistence true", "log_type debug")
COLUMNS = ("sensor", "window_start_time", "count", "level_sum")


class Outcome(NamedTuple):
    acknowledged: int
    sent_again: int
    """How often the broker sent the service a message again, because it had no acknowledgement of it."""
    torn_checkpoints: int
    wrong_rows: dict[str, int]
    """For each output, the rows that are missing and those that should not be there."""


def until(condition, what):
    gives_up_at = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > gives_up_at:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.002)


class Sensors(threading.Thread):
    """They share one connection, as behind a gateway. `levels` has what was acknowledged, by sensor and minute."""

    def __init__(self, broker, certificate, chance):
        super().__init__(daemon=True)
        self.levels, self.is_ending = defaultdict(list), threading.Event()
        self.publishing = threading.Lock()
        self._chance, self._time, self._confirmed = chance, FIRST_READING, threading.Semaphore(0)
        self._client = client = Client(CallbackAPIVersion.VERSION2, "gateway", clean_session=False)
        client.on_publish = lambda *_: self._confirmed.release()
        client.username_pw_set("plant", PASSWORD)
        client.tls_set(certificate)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()

    def run(self):
        while not self.is_ending.is_set():
            for first in range(0, SENSORS, AT_ONCE):
                readings = {f"s{number}": self._chance.randrange(10**9) for number in range(first, first + AT_ONCE)}
                self._publish(readings)
                for sensor, level in readings.items():
                    self.levels[sensor, self._time.replace(second=0)].append(level)
                time.sleep(PAUSE_SECONDS)
            self._time += BETWEEN_READINGS
        self._time += timedelta(minutes=3)
        self._publish({"closing": 0})  # a later time closes the last minute

    def close(self):
        self.is_ending.set()
        self._client.disconnect()
        self._client.loop_stop()

    def _publish(self, readings):
        with self.publishing:
            for sensor, level in readings.items():
                self._client.publish(f"plant/{sensor}", json.dumps({"at": self._time.isoformat(), "level": level}), 1)
            for _ in readings:
                self._confirmed.acquire()


class Service:
    """`workbench run`, in a process of its own."""

    def __init__(self, folder, broker, database):
        by_minute = {"by": ["sensor"], "columns": ["level"], "measures": ["count", "sum"], "window": "1 min"}
        boxes = {
            "readings": {"run": "read_mqtt", "using": {"topic": "plant/+sensor", **broker.address}},
            "minutes": {"run": "aggregate", "on": "readings", "using": by_minute},
            "files": {"run": "write_file", "on": "minutes", "using": {"path": "out/it.parquet", "roll": "1000 rows"}},
            "totals": {"run": "write_database", "on": "minutes", "using": {"url": database.bare_url}},
        }
        (folder / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
        self._folder, self._process = folder, None
        self._variables = os.environ | {
            "WORKBENCH_MQTT_PASSWORD": PASSWORD,
            "PGPASSWORD": postgres.PASSWORD,
            "SSL_CERT_FILE": str(folder / "certificate.pem"),
        }

    def start(self):
        command = [sys.executable, "-m", "workbench", "run", "flow.json", "--checkpoint", "saved"]
        command += ["--checkpoint-every", "1s"]
        self._before = self._saved(".checkpoint")
        with (self._folder / "said.txt").open("w") as said:
            self._process = subprocess.Popen(command, cwd=self._folder, env=self._variables, stdout=said, stderr=said)

    def has_saved(self):
        return self._saved(".checkpoint") - self._before

    def is_saving(self):
        return bool(self._saved(".part"))

    def until(self, condition, what):
        until(lambda: self._process.poll() is not None or condition(), what)
        if self._process.poll() is not None:
            raise RuntimeError(f"the service ended by itself: {(self._folder / 'said.txt').read_text()}")

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def stop(self):
        self._process.send_signal(signal.SIGTERM)
        if self._process.wait(PATIENCE_SECONDS):
            raise RuntimeError(f"the service did not stop in good order: {(self._folder / 'said.txt').read_text()}")

    def _saved(self, ending):
        return {path.name for path in self._folder.glob(f"saved/*{ending}")}


def wrong_rows(expected, found):
    expected, found = Counter(expected), Counter(found)
    return (expected - found).total() + (found - expected).total()


def trial(folder, kills, restarts, seed=1, tell=lambda line: None):
    chance, deliveries, torn = random.Random(seed), 0, 0

    def stop_broker():
        nonlocal deliveries
        broker.stop()
        deliveries += broker.log.count("Sending PUBLISH")

    def latest_minute():
        time.sleep(0.2)
        return database.run("SELECT max(window_start_time) FROM totals")[0][0] or datetime.min

    with ExitStack() as stack:
        database = stack.enter_context(postgres.Server()).new_database()
        broker = Mosquitto(installed(), folder, is_secured=True)
        broker.start(more_settings=KEEPING_BROKER)
        stack.callback(stop_broker)
        service = Service(folder, broker, database)
        stack.callback(service.kill)
        service.start()
        service.until(lambda: "plant/+" in broker.log, "the subscription")
        sensors = Sensors(broker, folder / "certificate.pem", random.Random(seed))
        stack.callback(sensors.close)
        sensors.start()

        restarts_before = Counter(number * kills // restarts for number in range(restarts))
        for number in range(kills):
            moment = ("as it runs", "as it saves", "as it starts", "as it runs")[number % 4]
            if moment != "as it starts":
                service.until(service.has_saved, "a checkpoint")
            time.sleep(chance.uniform(0, 3))
            for _ in range(restarts_before[number]):
                with sensors.publishing:
                    stop_broker()
                time.sleep(chance.uniform(0, 2))
                broker.start(more_settings=KEEPING_BROKER)
                tell("The broker was restarted.")
                time.sleep(chance.uniform(2, 5))
            service.until(service.is_saving if moment == "as it saves" else lambda: True, "a checkpoint to begin")
            service.kill()
            torn += moment == "as it saves" and service.is_saving()
            tell(f"Kill {number + 1}, {moment}.")
            service.start()

        sensors.is_ending.set()
        service.until(lambda: not sensors.is_alive(), "the broker to acknowledge the last readings")
        expected = [(*key, len(levels), sum(levels)) for key, levels in sensors.levels.items()]
        last_minute = max(minute for _, minute in sensors.levels)
        service.until(service.has_saved, "a checkpoint")
        service.until(lambda: database.run("SELECT to_regclass('totals')")[0][0], "the table")
        while (reached := latest_minute()) < last_minute:
            service.until(lambda reached=reached: latest_minute() > reached, "another minute")
        service.stop()
        in_files = pq.read_table(sorted(folder.glob("out/*.parquet")), columns=list(COLUMNS)).to_pydict().values()
        in_table = database.run(f"SELECT {', '.join(COLUMNS)} FROM totals")
        found = {"Parquet": zip(*in_files, strict=True), "PostgreSQL": in_table}
    wrong = {name: wrong_rows(expected, (it for it in rows if it[0] != "closing")) for name, rows in found.items()}
    acknowledged = sum(map(len, sensors.levels.values()))
    return Outcome(acknowledged, deliveries - acknowledged - 1, torn, wrong)  # one closed the last minute


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="a new folder to work in, which is kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = (options.folder or Path(name, "trial")).absolute()
        folder.mkdir()
        outcome = trial(folder, options.kills, options.restarts, options.seed, lambda line: print(line, flush=True))
    print(f"{options.kills} kills, {outcome.torn_checkpoints} of them in the middle of a checkpoint.")
    print(f"The broker acknowledged {outcome.acknowledged:,} messages, and repeated {outcome.sent_again:,} deliveries.")
    for name, wrong in outcome.wrong_rows.items():
        print(f"{name}: {f'{wrong:,} ROWS ARE WRONG' if wrong else 'each is counted once'}.")
    return 1 if any(outcome.wrong_rows.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
