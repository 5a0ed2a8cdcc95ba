"""Replaying files as live streams from the toolbar."""

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box


def test_one_choice_paces_every_file_and_no_other_source_and_is_undone_as_one(analyst, tmp_path):
    assert not analyst.tab.controls.pace.isEnabled()
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    (tmp_path / "a.xml").write_text("<a><b>1</b></a>")
    files = {"csv": box("read_file", path="a.csv", load=2, burst=3), "xml": box("read_xml", path="a.xml")}
    others = {"followed": box("read_file", path="a.csv", follow=True), "made": box("generate_blobs", rate=5)}
    analyst.open(tmp_path / "flow.json", files | others)
    pace, before = analyst.tab.controls.pace, analyst.document.flow.boxes
    assert pace.text() == "Paced" and not any(action.isChecked() for action in pace.paces.values())
    for word in ("Bursts", "Steady", "Steady"):
        pace.paces[word].trigger()
        assert analyst.problems() == {} and pace.text() == word
        assert [name for name, action in pace.paces.items() if action.isChecked()] == [word]
    boxes = analyst.document.flow.boxes
    assert [boxes[name].using for name in files] == [{"path": "a.csv", "rate": 2000}, {"path": "a.xml", "rate": 2000}]
    assert all(boxes[name] == before[name] for name in others)
    analyst.document.history.undo()
    analyst.document.history.undo()
    assert analyst.document.flow.boxes == before and analyst.document.history.isClean() and pace.text() == "Paced"


def test_the_pace_changes_while_the_flow_runs_and_every_row_comes_once(analyst, tmp_path):
    text = "n\n" + "".join(f"{n}\n" for n in range(100_000))
    (tmp_path / "in.csv").write_text(text)
    boxes = {"in": box("read_file", path="in.csv"), "out": box("write_file", "in", path="out.csv")}
    analyst.open(tmp_path / "flow.json", boxes)
    controls = analyst.tab.controls
    controls.pace.paces["Steady"].trigger()
    analyst.run(until="running")
    analyst.wait(lambda: controls.shown.rows)
    controls.pace.paces["Bursts"].trigger()
    analyst.wait(lambda: controls.shown.rows > 20_000)
    assert controls.is_running
    controls.pace.paces["Replay"].trigger()
    analyst.wait_for("done")
    assert (tmp_path / "out.csv").read_text().split()[1:] == text.split()[1:]
