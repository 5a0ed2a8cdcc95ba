"""The manual's service, from a broker to an alert, and the script of sensors. Both use real servers on loopback."""

import csv
import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests import postgres
from tests.cli.test_service import get, metrics, said, until
from tests.streams.brokers import PASSWORD, Mosquitto, free_port, installed
from tests.test_manual import BLOCK, COMMAND, PAGES

pytestmark = pytest.mark.slow
WORKBENCH = [sys.executable, "-m", "workbench"]


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    server = Mosquitto(installed(), tmp_path, is_secured=True)
    server.start()
    yield server
    server.stop()


def follow_recipe(broker, webhook, port):
    """Only the addresses differ from the page's."""
    page = PAGES["docs/service.md"].replace("broker.example.org", "127.0.0.1")
    page = re.sub(r"\b(8883|9464)\b", lambda it: str(broker.port if it[0] == "8883" else port), page)
    for block in BLOCK.finditer(page):
        if block["file"]:
            Path(block["file"]).write_text(block["text"])
    assert json.loads(Path("rooms.json").read_text())["boxes"]["readings"]["using"]["host"] == "127.0.0.1"
    for line, typed in zip(COMMAND.findall(page), [PASSWORD, webhook, ""], strict=True):
        subprocess.run([*WORKBENCH, *shlex.split(line, comments=True)], input=typed, text=True, check=True)


@contextmanager
def unit_started():
    command = [
        *WORKBENCH,
        *shlex.split(re.search(r"ExecStart=\S+/workbench (.*)", Path("rooms.service").read_text())[1]),
    ]
    with Path("said.txt").open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            yield process
        finally:
            process.kill()


def health(port):
    with suppress(ConnectionError):
        return get(port, "/health")[0]


def test_the_recipe_goes_from_a_broker_to_an_alert_through_an_edit_a_kill_and_an_outage(broker, server):
    def alerts():
        return list(dict.fromkeys(body["text"] for _, _, body in server.posts))

    follow_recipe(broker, f"{server.address}/chat", port := free_port())
    with unit_started():
        until(lambda: health(port) == 200)
        broker.publish("plant/hall/temp", '{"status": "online"}')
        broker.publish_all([("plant/hall/temp", "28"), ("plant/lab/temp", "unavailable"), ("plant/lab/temp", "35.5")])
        assert until(alerts) == ["lab is at 35.5"]
        Path("rooms.json").write_text(Path("rooms.json").read_text().replace("> 30", "> 25"))
        said("Applied rooms.json. Every box keeps its state.")
        broker.publish("plant/attic/temp", "27")
        until(lambda: "attic is at 27" in alerts())
    server.statuses = [503]
    broker.publish("plant/roof/temp", "40")
    with unit_started() as process:
        until(lambda: "roof is at 40" in alerts() and health(port) == 200)
        broker.stop()
        until(lambda: health(port) == 503)
        broker.start()
        until(lambda: health(port) == 200)
        assert metrics(port)["rows_total"] == 6
        until(lambda: Path("minutes.csv").exists() and "roof" in Path("minutes.csv").read_text())  # on a quiet feed
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 0
    assert alerts() == ["lab is at 35.5", "attic is at 27", "roof is at 40"]
    with Path("minutes.csv").open() as file:
        minutes = list(csv.DictReader(file))
    counted = [row["room"] for row in minutes for _ in range(int(row["count"]))]
    assert sorted(counted) == ["attic", "hall", "hall", "lab", "lab", "roof"]
    assert sorted(float(row["value_mean"]) for row in minutes if row["value_mean"]) == [27, 28, 35.5, 40]


def test_each_sensors_reading_counts_once_in_parquet_and_postgres_through_kills_and_a_restart(tmp_path):
    for module in ("paho.mqtt.client", "psycopg"):
        pytest.importorskip(module)
    if not postgres.programs():
        pytest.skip("PostgreSQL's server is not installed")
    from scripts import sensors

    outcome = sensors.trial(tmp_path, kills=3, restarts=1)
    assert outcome.acknowledged > 1000 and outcome.wrong_rows == {"Parquet": 0, "PostgreSQL": 0}
    assert sensors.wrong_rows([("s0", 3), ("s1", 3)], [("s0", 3), ("s0", 3)]) == 2
