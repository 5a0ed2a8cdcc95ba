"""A service as an engineer meets it: its health, its metrics, edits to its file and its exit status."""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.test_commands import save
from tests.harness import box, failing, plan_of, timed
from workbench.cli.health import HealthServer
from workbench.cli.main import main
from workbench.core.base.errors import Problem
from workbench.core.run.run import Run
from workbench.core.run.snapshot import Phase, State, report


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def metrics(port):
    samples = (it for family in text_string_to_metric_families(get(port, "/metrics")[1]) for it in family.samples)
    return {" ".join([it.name.removeprefix("workbench_"), *it.labels.values()]): it.value for it in samples}


def until(condition):
    gives_up_at = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < gives_up_at, Path("said.txt").read_text()
        time.sleep(0.05)
    return found


def said(pattern):
    return until(lambda: re.search(pattern, Path("said.txt").read_text()))


@contextmanager
def service(*options):
    command = [sys.executable, "-m", "workbench", "run", "flow.json", "--metrics", "0", *options]
    with Path("said.txt").open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            process.port = int(said(r"on port (\d+) of 127\.0\.0\.1")[1])
            yield process
        finally:
            process.kill()


def add_rows(numbers):
    with Path("in.csv").open("a") as file:
        file.write("".join(f"{n},{'oops' if n == 150 else f'v{n % 50}'},{'ab'[n % 50 > 25]}\n" for n in numbers))


def test_the_health_the_metrics_and_the_report_show_what_is_wrong():
    flow = {
        "rows": timed([0, 70, 5], x=[1.0, 2, 3]),
        "sums": box("aggregate", "rows", window="1 min", sort_by_time=False),
    }
    plan = plan_of(flow)
    last = Run(plan.flow, plan.catalog).execute()
    boxes = {name: replace(it, phase=Phase.IDLE, last_row_at=40.0) for name, it in last.boxes.items()}
    well = replace(last, state=State.RUNNING, seconds=100.0, saved_at=95.0, boxes=boxes)
    faulty = {
        "rows": replace(boxes["rows"], link="cut off; retrying"),
        "sums": replace(boxes["sums"], phase=Phase.FAILED),
    }
    ill = replace(well, boxes=faulty, problems=(Problem("sums", "no room"),))
    with closing(HealthServer("127.0.0.1", 0)) as server:
        port = server.server_port
        assert get(port, "/health")[0] == 503 and get(port, "/")[0] == 404
        server.show(well)
        found = metrics(port)
        assert get(port, "/health")[0] == 200 and found["healthy"] == found["box_late_total sums"] == 1
        assert found["last_row_age_seconds"] - found["checkpoint_age_seconds"] == pytest.approx(55)
        server.show(ill)
        (status, text), found = get(port, "/health"), metrics(port)
    assert status == 503 and json.loads(text)["faults"] == ["sums: no room", "rows: cut off; retrying"]
    assert [found[it] for it in ("healthy", "box_failed sums", "box_connected rows")] == [0, 1, 0]
    assert report(ill)["state"] == "degraded" and report(ill)["boxes"]["rows"]["connection"] == "cut off; retrying"


def test_a_port_that_is_taken_is_named(capsys):
    save({"in": box("generate_sea", rows=5)})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["run", "flow.json", "--metrics", str(taken.getsockname()[1])]) == 2
    assert "--metrics cannot listen on 127.0.0.1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "why"), [(["--checkpoint", "saved"], "no more checkpoints"), ([], "no output left")]
)
def test_a_service_that_cannot_do_its_job_exits_with_1(options, why, capsys):
    save(
        {
            "in": box("generate_sea", rows=None, rate=2000),
            "bayes": box("naive_bayes", "in"),
            "frail": failing("in"),
            "out": box("write_file", "frail"),
        }
    )
    assert main(["run", "flow.json", "--report", "report.json", *options]) == 1 and why in capsys.readouterr().err
    found = json.loads(Path("report.json").read_text())
    assert found["state"] == found["boxes"]["frail"]["state"] == "failed" and "skip" in found["faults"][0]


@pytest.mark.slow
def test_a_service_is_steered_by_its_file_killed_changed_and_forgets_nothing():
    def flow(limit, **more):
        return {
            "in": box("read_file", path="in.csv", follow=True),
            "read": box("sql", "in", query="SELECT n, CAST(v[2:] AS INTEGER) AS x, y FROM rows"),
            "bayes": box("naive_bayes", "read", columns=["x"], save="bayes.model"),
            "out": box("write_file", "bayes", path="out.csv"),
            "hot": box("alert", "read", where=f"x > {limit}", cooldown=0, path="alerts.jsonl"),
            **more,
        }

    def has_taken(rows):
        return until(lambda: metrics(process.port).get("box_rows_in_total out") == rows)

    Path("in.csv").write_text("n,v,y\n")
    add_rows(range(1, 101))
    save(flow(47))
    options = ["--checkpoint", "saved", "--watch", "--log", "run.log", "--report", "report.json"]
    with service(*options, "--checkpoint-every", "0.2s") as process:
        has_taken(100)
        Path("flow.json").write_text("{")
        said("was not applied")
        save(flow("none"))
        said('was not applied.*no column "none"')
        Path("flow.json").write_text(json.dumps({"mmdl": 1, "k": 7, "boxes": flow(48)}))
        said("Applied flow.json. Every box keeps its state. k is now 7.")
        add_rows(range(101, 201))
        has_taken(199)
        until(lambda: (it := metrics(process.port))["checkpoint_age_seconds"] + 1 < it["last_row_age_seconds"])
        found = metrics(process.port)
        assert (found["k"], found["box_rejected_total read"], found["healthy"]) == (7, 1, 1)
        assert Path("bayes.model").exists()
    add_rows(range(201, 301))
    save(flow(49, frail=failing("read")))
    with service(*options) as process:
        assert process.wait(120) == 1
    assert json.loads(Path("report.json").read_text())["boxes"]["frail"]["state"] == "failed"
    save(flow(49, frail=box("sql", "read", query="SELECT n FROM rows")))
    with service(*options) as process:
        has_taken(299)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 0 and said("Starting afresh: frail. The other") and said("learnt 299 rows")
    rows = [int(line.partition(",")[0]) for line in Path("out.csv").read_text().splitlines()[1:]]
    assert rows == [n for n in range(1, 301) if n != 150]
    assert [json.loads(it)["row"] for it in Path("alerts.jsonl").read_text().splitlines()] == [48, 49, 98, 99, 149, 199]
    assert "ERROR flow.json was not applied" in Path("run.log").read_text()


@pytest.mark.slow
def test_a_flow_that_is_refused_after_reading_and_sql_exits_with_2_however_busy_the_machine():
    Path("in.csv").write_text("n,v,y\n")
    add_rows(range(20_000))
    read = {"in": box("read_file", path="in.csv"), "it": box("sql", "in", query="SELECT n, y FROM rows")}
    save(read | {"bayes": box("naive_bayes", "it", target="none")})
    command = [sys.executable, "-m", "workbench", "run", "flow.json"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE) for _ in range(4)]
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [2] * 4, errors
