"""Stop does not wait for a box, however long its step."""

import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.harness import Sink, box, plan_of
from workbench.core.box.box import Ending
from workbench.core.run.run import Run, is_box_at_work
from workbench.core.run.snapshot import State
from workbench.streams.writing.write_file import WriteFile


@pytest.mark.parametrize("where", ["open", "process"])
def test_a_box_that_is_deep_in_a_step_is_left_behind_and_the_others_close_in_good_order(where, tmp_path):
    entered, release, closed, endings = threading.Event(), threading.Event(), threading.Event(), []

    class Heavy(Sink):
        def close(self, ending):
            endings.append(ending)
            closed.set()

        def views(self):
            endings.append("looked at")

    setattr(Heavy, where, lambda *_: entered.set() or (release.wait(60) and {}))
    boxes = {"g": box("generate_blobs", rows=None), "out": box("write_file", "g", path="out.parquet")}
    plan = plan_of(boxes | {"it": box("heavy", "g")}, folder=tmp_path, extra={"heavy": Heavy})
    (run := Run(plan.flow, plan.catalog)).start()
    assert entered.wait(60)
    run.stop()
    run.join()
    assert run.snapshot.state is State.STOPPED and not endings and is_box_at_work()
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"] * (where == "process")
    assert where == "open" or "in the middle of a long step" in run.snapshot.boxes["it"].notes[0]
    last = run.snapshot
    release.set()
    assert closed.wait(60) and endings == [Ending.FAILED] and run.snapshot is last
    for thread in threading.enumerate():
        if thread.name == "engine":
            thread.join()
    assert not is_box_at_work()


def test_a_box_that_writes_a_file_is_waited_for(tmp_path, monkeypatch):
    entered, finish = threading.Event(), WriteFile.finish
    monkeypatch.setattr(WriteFile, "finish", lambda self: entered.set() or time.sleep(0.6) or finish(self))
    plan = plan_of({"g": box("generate_blobs", rows=5), "out": box("write_file", "g")}, folder=tmp_path)
    (run := Run(plan.flow, plan.catalog)).start()
    assert entered.wait(60)
    run.stop()
    run.join()
    assert (tmp_path / "out.csv").read_text().count("\n") == 6


def test_ctrl_c_in_the_middle_of_an_endless_query_ends_the_process_in_good_order(tmp_path):
    slow = box("filter", "g", where="levenshtein(repeat(x1::TEXT, 1500), repeat(x2::TEXT, 1500)) > 0")
    boxes = {"g": box("generate_blobs", rows=None), "told": box("alert", "g", path="began.jsonl"), "slow": slow}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    command = [sys.executable, "-m", "workbench", "run", tmp_path / "flow.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob("began.jsonl")):
            time.sleep(0.05)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert "in the middle of a long step" in process.communicate()[0] and process.returncode == 0
