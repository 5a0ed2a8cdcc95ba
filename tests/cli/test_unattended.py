import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.cli.test_commands import save
from tests.harness import box
from workbench.cli import records
from workbench.cli.main import main


def ticking(rows, **pace):
    source = box("generate_sea", rows=rows, **pace)
    return {"in": source, "all": box("alert", "in", cooldown=0), "out": box("write_file", "in", path="out.csv")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_and_the_report_and_log_keep_up_meanwhile(number, monkeypatch, capsys):
    def signal_once_reported():
        while not (Path("report.json").exists() and json.loads(Path("report.json").read_text())["rows"] > 100):
            time.sleep(0.01)
        states.append(json.loads(Path("report.json").read_text())["state"])
        os.kill(os.getpid(), number)

    monkeypatch.setattr(records, "_REPORT_SECONDS", 0.05)
    save(ticking(20_000, rate=500))
    states, options = [], ["--checkpoint", "saved", "--report", "report.json", "--log", "run.log", "--log-size", "2kB"]
    threading.Thread(target=signal_once_reported).start()
    assert main(["run", "flow.json", *options]) == 1 and "goes on from the checkpoint" in capsys.readouterr().out
    stopped = json.loads(Path("report.json").read_text())
    assert [*states, stopped["state"]] == ["running", "stopped"]
    assert main(["run", "flow.json", "--set", "in.rate=null", *options]) == 0
    assert f"Resumed after {stopped['rows']:,} rows." in capsys.readouterr().err
    resumed = Path("out.csv").read_bytes()
    assert main(["run", "flow.json", "--set", "in.rate=null"]) == 0 and Path("out.csv").read_bytes() == resumed
    logs = sorted(Path().glob("run.log*"))
    assert len(logs) == 5 and max(path.stat().st_size for path in logs) <= 2000
    assert "INFO Done; 20,000 rows" in logs[0].read_text() and not list(Path().glob("out.partial*"))


def test_another_flow_is_refused_until_it_starts_afresh(capsys):
    save(ticking(5))
    run = ["run", "flow.json", "--checkpoint", "saved"]
    assert main(run) == 0
    save({"other": box("generate_sea", rows=5)})
    assert main(run) == 2 and "With --afresh" in capsys.readouterr().err
    assert main([*run, "--afresh"]) == 0 and "Resumed" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--afresh"], "--afresh needs --checkpoint"),
        (["--checkpoint", "flow.json"], "it is not a folder"),
        (["--log", "out.csv"], "--log would overwrite out.csv"),
        (["--log", "a", "--report", "a"], "--report and --log need different files"),
        (["--watch", "--set", "in.rows=x"], "rows must be"),
        (["--cluster", "local:0"], "a cluster is local:1 to local:64"),
        (["--cluster", "local:1", "--shed"], "cannot shed load on a cluster"),
        (["--cluster", "local:1"], "a cluster needs the cluster extra; to get it"),
    ],
)
def test_wrong_options_are_named(options, told, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "dask", None)
    save(ticking(5))
    assert main(["run", "flow.json", *options]) == 2 and told in capsys.readouterr().err
