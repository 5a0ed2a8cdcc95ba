import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import workbench
from tests.harness import box, failing
from workbench import documents, examples
from workbench.catalog import CATALOG
from workbench.cli import reference
from workbench.cli.main import main
from workbench.core.flow.flow_file import to_json
from workbench.gui import display

GOOD = {
    "in": box("read_file", path="in.csv"),
    "nb": box("naive_bayes", "in"),
    "out": box("write_file", "nb", path="out.csv"),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("x,y\n1,a\n2,b\n1,a\n")
    Path("out.csv").write_text("precious")
    save(GOOD)
    return tmp_path


def save(boxes, path="flow.json"):
    Path(path).write_text(json.dumps({"mmdl": 1, "boxes": boxes}))


def test_run_writes_outputs_a_report_and_a_summary(folder, capsys):
    save(GOOD | {"score": box("evaluate", "nb")})
    assert main(["run", "flow.json", "--k", "5", "--batch", "2", "--memory", "64MB", "--report", "report.json"]) == 0
    report = json.loads(Path("report.json").read_text())
    assert report["rows"] == 3 and report["seconds"] > 0 and report["peak_queue_bytes"] > 0
    assert list(report["response_ms"]) == ["mean", "p50", "p99", "max"]
    figures = ["rows_in", "rows_out", "rejected", "late", "shed", "seconds", "state_bytes", "last_row_age_seconds"]
    assert list(report["boxes"]["nb"]) == ["state", *figures] and not report["faults"]
    assert len(Path("out.csv").read_text().splitlines()) == 4
    assert "score: accuracy 33.33% over 3 rows" in capsys.readouterr().out


def test_a_path_given_with_set_starts_from_the_current_folder(folder):
    Path("elsewhere").mkdir()
    save(GOOD, "elsewhere/flow.json")
    assert (
        main(
            [
                "run",
                "elsewhere/flow.json",
                "--set",
                "in.path=in.csv",
                "--set",
                "nb.window=null",
                "--set",
                "nb.columns=x",
            ]
        )
        == 0
    )
    assert Path("elsewhere/out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "missing.json"], 2, "cannot open missing.json"),
        (["run", "burst"], 2, 'did you mean "bursts"'),
        (["run", "in.csv"], 2, "line 1, column 1: not valid JSON: Expecting value. If it is data, read it with"),
        (["run", "."], 2, "If it is data, read it with a read_file box"),
        (["run", "unknown.json"], 2, 'nb: unknown box "naive_bays"'),
        (["check", "unknown.json"], 2, 'nb: unknown box "naive_bays"'),
        (["run", "flow.json", "--set", "in.path=gone.csv"], 2, "in: no file"),
        (["run", "flow.json", "--set", "nb.window=-1"], 2, "nb: window must be"),
        (["run", "flow.json", "--set", "nbb.window=1"], 2, 'did you mean "nb"'),
        (["run", "flow.json", "--set", "window"], 2, "BOX.PARAM=VALUE"),
        (["run", "flow.json", "--report", "in.csv"], 2, "would overwrite"),
        (["run", "flow.json", "--report", "flow.json"], 2, "would overwrite"),
        (["run", "flow.json", "--html", "in.csv"], 2, "--html would overwrite"),
        (["run", "flow.json", "--html", "x", "--report", "x"], 2, "different files"),
        (["run", "failing.json", "--report", "report.json"], 1, "in: it rejected every row"),
        (["rnu", "flow.json"], 2, 'did you mean "run"'),
        (["boxes", "swm"], 2, 'did you mean "swim"'),
    ],
)
def test_a_mistake_gives_one_message_and_changes_no_file(folder, capsys, arguments, status, message):
    save(GOOD | {"nb": box("naive_bays", "in")}, "unknown.json")
    save(GOOD | {"in": box("filter", "raw", where="y::INT > 0"), "raw": GOOD["in"]}, "failing.json")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(arguments) == status
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("preparing")]
    assert line.startswith("error: ") and message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("option", [["--k", "1001"], ["--batch", "0"], ["--memory", "lots"]])
def test_a_bad_option_is_refused(folder, capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "flow.json", *option])
    assert f"{option[0]}: must be" in capsys.readouterr().err


def test_a_failed_branch_gives_status_one_while_the_others_finish(folder, capsys):
    save(GOOD | {"bad": failing("in"), "new": box("write_file", "nb")})
    assert main(["run", "flow.json", "--html", "page.html"]) == 1
    output = capsys.readouterr()
    assert output.err.count("error: bad: ") == 1 and "Another branch failed, so out.csv was not" in output.out
    assert Path("out.csv").read_text() == "precious" and "the row to skip to" in Path("page.html").read_text()
    assert Path("out.partial.csv").read_text() == Path("new.csv").read_text() != ""


def test_check_lists_the_files_and_touches_none(folder, capsys):
    assert main(["check", "flow.json"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {f"in: reads {folder / 'in.csv'}", f"out: writes {folder / 'out.csv'}"} <= set(lines)
    assert Path("out.csv").read_text() == "precious"


def test_users_text_is_printed_as_text(folder, capsys):
    Path("in.csv").write_text("[bold]tea[/bold],\x1b[2Jjam\n")
    save({"in": box("read_file", path="in.csv", format="baskets"), "swim": box("swim", "in")})
    assert main(["run", "flow.json"]) == 0
    output = capsys.readouterr().out
    assert "[bold]tea[/bold]" in output and "\x1b[2J" not in output


def test_boxes_lists_and_describes_each_box(capsys):
    assert main(["boxes"]) == 0
    listed = capsys.readouterr().out
    for name, kind in CATALOG.items():
        assert main(["boxes", name]) == 0
        assert kind.help() in listed and kind.help() in capsys.readouterr().out


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs" / "boxes.md").read_text("utf-8") == reference.markdown()


@pytest.mark.parametrize("name", examples.examples())
def test_each_example_is_laid_out_has_notes_and_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow = to_json(documents.load(examples.locate(name)))
    assert flow["notes"] and flow["canvas"].keys() == flow["boxes"].keys()
    sources = [box_name for box_name, spec in flow["boxes"].items() if spec["run"].startswith("generate")]
    unpaced = [
        f"--set={source}.{change}"
        for source in sources
        for change in (
            "rate=null",
            "load=null",
            "burst=null",
            f"rows={min(24000, flow['boxes'][source]['using'].get('rows') or 24000)}",
        )
    ]
    assert main(["run", name, *unpaced, "--report", "report.json"]) == 0
    for box_name, status in json.loads(Path("report.json").read_text())["boxes"].items():
        kind = flow["boxes"][box_name]["run"]
        assert kind == "table" or status["rows_in" if kind in ("alert", "SqlBayes") else "rows_out"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_the_first_example_runs_in_the_terminal_and_says_why(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(examples, "FIRST", "deliveries")
    assert main([]) == 0
    output = capsys.readouterr()
    assert "no display" in output.err and "bayes: learnt 400 rows" in output.out


@pytest.mark.skipif(sys.platform != "linux", reason="Qt's wheels for other systems hold all that they need")
def test_a_missing_system_library_is_named_with_its_package(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(display, "_loads", lambda library: "cursor" not in library)
    assert display.why_no_window().endswith("libxcb-cursor.so.0. On Debian or Ubuntu: sudo apt install libxcb-cursor0")


def test_running_loads_no_qt_and_listing_boxes_loads_no_numba(folder):
    script = (
        "import sys; from workbench.cli.main import main; main(['boxes']); assert 'numba' not in sys.modules; "
        "assert main(['run', 'flow.json']) == 0; assert 'PySide6' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).returncode == 0


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_ends_an_endless_run_in_good_order(folder):
    save({"g": box("generate_blobs", rows=None, rate=100), "out": box("write_file", "g", path="out.csv")})
    with subprocess.Popen(
        [sys.executable, "-m", "workbench", "run", "flow.json"],
        stderr=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stderr if "rows," in line and ": 0 rows" not in line)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 0 and "Stopped" in output
    assert Path("out.csv").read_text().startswith("x1,x2,blob\n0.")


def test_python_runs_a_flow_from_a_file_or_a_dictionary(folder):
    assert workbench.run("flow.json", k=3)["rows"] == workbench.run({"mmdl": 1, "boxes": GOOD})["rows"] == 3
    with pytest.raises(workbench.FlowError, match="no boxes"):
        workbench.run({"mmdl": 1, "boxes": {}})
    with pytest.raises(workbench.RunError, match="bad: "):
        workbench.run({"mmdl": 1, "boxes": GOOD | {"bad": box("filter", "in", where="y::INT > 0")}})
