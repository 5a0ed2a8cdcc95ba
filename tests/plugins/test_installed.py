"""Plug-ins from folders and entry points, each run in a process of its own."""

import json
import sys
import time

import psutil
import pytest

from tests.harness import box
from workbench import Flow
from workbench.catalog import CATALOG
from workbench.cli.main import main
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run
from workbench.core.run.snapshot import State
from workbench.plugins import discovery

WAYWARD = """\
import ctypes, os, pathlib, re, workbench

class Wayward(workbench.Transform):
    '''Does as it is told.'''
    does: str = workbench.setting("nothing", "What to do.")

    def keep(self, rows):
        if self.does == "raise":
            1 / 0
        if self.does == "crash":
            ctypes.string_at(0)
        if self.does == "exit":
            os._exit(3)
        if self.does == "hang":
            pathlib.Path(__file__).with_suffix(".pid").write_text(str(os.getpid()))
            re.match("(a*)*b", "a" * 99)
        print("chatter")
        os.write(1, b"raw chatter")
        return [True] * len(rows)
"""
COUNT = """\
from workbench import Aggregate

class Count(Aggregate):
    gives = {"rows": int}

    def summarise(self, rows):
        return {"rows": len(rows)}
"""


def test_broken_plugins_are_named_and_the_rest_are_found(plugins, tmp_path, monkeypatch):
    files = {
        "a_syntax.py": "\ndef (",
        "b_crash.py": "import ctypes\n\nctypes.string_at(0)",
        "c_import.py": "import no_such_library",
        "d_good.py": "import _shared\n" + COUNT,
        "e_again.py": COUNT,
        "f_built_in.py": COUNT.replace("Count", "Filter"),
        "g_empty.py": "",
        "_shared.py": "print('hello')",
    }
    for name, text in files.items():
        (plugins / name).write_text(text)
    monkeypatch.setenv(discovery.VARIABLE, str(tmp_path / "gone"))
    found = discovery.discover([plugins])
    assert list(found.boxes) == ["count"] and "_shared" not in sys.modules
    assert [problem.replace(f"{plugins}/", "") for problem in found.problems] == [
        "SyntaxError: invalid syntax (a_syntax.py, line 2)",
        "its process crashed: Segmentation fault (b_crash.py, line 3)",
        "ModuleNotFoundError: No module named 'no_such_library' (c_import.py, line 1)",
        '"count" is already the name of a box in d_good.py; give this one another (e_again.py, line 3)',
        '"filter" is already the name of a built-in box; give this one another (f_built_in.py, line 3)',
        "it has no subclass of workbench.Transform, workbench.Aggregate or workbench.Classifier; "
        "if it only serves other files, start its name with _ (g_empty.py)",
        f"cannot read the folder {tmp_path / 'gone'}: No such file or directory",
    ]


def test_an_import_that_never_ends_is_given_up(plugins, monkeypatch):
    monkeypatch.setattr(discovery, "IMPORT_SECONDS", 0.1)
    (plugins / "stuck.py").write_text("while True: pass")
    assert discovery.discover([plugins]).problems == [f"importing it took over 0.1 s ({plugins / 'stuck.py'})"]


def test_an_entry_point_installs_a_box_whose_file_may_change_only_in_its_code(plugins, monkeypatch):
    (plugins / "counting.py").write_text(COUNT)
    (metadata := plugins / "counting-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[workbench.boxes]\ncount = counting:Count\n")
    monkeypatch.syspath_prepend(plugins)
    discovery.install(discovery.discover())
    flow = Flow().feed("in", {"x": range(5)}).add("it", "count", on="in", window=3)
    (plugins / "counting.py").write_text(COUNT.replace("len(rows)", "-len(rows)"))
    assert flow.run()["it"]["rows"].to_pylist() == [-3, -2]
    (plugins / "counting.py").write_text(COUNT.replace("int", "float"))
    assert "have changed since it was found" in flow.run(keep_going=True).failures["it"]


def test_each_fails_only_its_own_branch_and_what_they_print_stays_off_standard_output(plugins, tmp_path, capfd):
    (file := plugins / "wayward.py").write_text(WAYWARD)
    (tmp_path / "in.csv").write_text("x,y\n1,a\n2,b\n")
    boxes = {"in": box("read_file", path="in.csv")}
    boxes |= {does: box("wayward", "in", does=does) for does in ("raise", "crash", "exit", "nothing")}
    (flow := tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(flow), "--plugins", str(plugins)]) == 1
    out, err = capfd.readouterr()
    assert f"raise: ZeroDivisionError: division by zero ({file}, line 9)" in err
    assert f"crash: its process crashed: Segmentation fault ({file}, line 11)" in err
    assert f"exit: its process ended with status 3 ({file}, line 7)" in err
    assert "kept 2 of 2 rows" in out and "chatter" not in out and "raw chatter" in err


def test_a_folder_beside_a_flow_is_not_searched_and_one_that_is_named_must_exist(plugins, monkeypatch, capsys):
    (plugins / "wayward.py").write_text(WAYWARD)
    (plugins / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": {"it": box("wayward")}}))
    monkeypatch.chdir(plugins)
    assert main(["check", "flow.json"]) == main(["--plugins", "gone", "boxes"]) == 2
    err = capsys.readouterr().err
    assert 'unknown box "wayward"' in err and "--plugins takes a folder, and gone is not one" in err
    monkeypatch.setenv(discovery.VARIABLE, ".")
    assert main(["boxes", "wayward"]) == 0
    assert 'What to do. Takes text. Default: "nothing".' in capsys.readouterr().out


def until(condition):
    gives_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < gives_up_at, "it never happened"
        time.sleep(0.01)


@pytest.mark.parametrize("ends_by", ["stop", "interrupt"])
def test_one_that_is_stuck_in_c_holds_up_no_snapshot_and_can_be_ended(ends_by, plugins):
    (plugins / "wayward.py").write_text(WAYWARD)
    discovery.install(discovery.discover([plugins]))
    boxes = {"in": box("generate_sea"), "it": box("wayward", "in", does="hang")}
    run, noted = Run(from_json({"mmdl": 1, "boxes": boxes}, plugins), CATALOG), plugins / "wayward.pid"
    run.start()
    try:
        until(lambda: noted.exists() and noted.read_text())
        seconds = run.snapshot.seconds
        until(lambda: run.snapshot.seconds > seconds + 0.2)
        run.stop() if ends_by == "stop" else run._engine.nodes["it"].box.interrupt()
        until(lambda: run.snapshot.state.is_over)
    finally:
        run.stop()
        run.join()
    assert run.snapshot.state is (State.STOPPED if ends_by == "stop" else State.FAILED)
    assert not psutil.pid_exists(int(noted.read_text()))


@pytest.mark.slow
def test_a_resume_says_if_the_file_has_been_edited(plugins, tmp_path, capfd):
    (tmp_path / "in.csv").write_text("x,y\n1,a\n2,b\n")
    boxes = {"in": box("read_file", path="in.csv"), "it": box("count", "in")}
    (flow := tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    for text, is_said in ((COUNT, False), (COUNT, False), (COUNT.replace("len(rows)", "-len(rows)"), True)):
        (plugins / "counting.py").write_text(text)
        assert main(["run", str(flow), "--plugins", str(plugins), "--checkpoint", str(tmp_path / "saved")]) == 0
        assert ("was edited since a checkpoint" in capfd.readouterr().out) == is_said
