"""Tabs, recovery, relinking, archives and flows from elsewhere."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtWidgets import QApplication, QDialog, QMessageBox, QPlainTextEdit, QRadioButton

from tests.harness import box
from workbench.core.flow.flow_file import load_flow
from workbench.gui.storage import places
from workbench.gui.widgets.dialogs import Button

ENDLESS = {"g": box("generate_blobs", rows=None, rate=1000)}


@pytest.fixture
def answer(monkeypatch):
    """Says how the next messages and questions will be answered, and returns the list of their texts."""

    def expect(button):
        def reply(dialog):
            asked.append(
                dialog.text() if isinstance(dialog, QMessageBox) else dialog.findChild(QPlainTextEdit).toPlainText()
            )
            return button

        asked = []
        for dialog in (QMessageBox, QDialog):
            monkeypatch.setattr(dialog, "exec", reply)
        return asked

    return expect


def test_a_first_start_shows_an_example_and_a_later_one_the_start_screen(new_analyst, tmp_path):
    first = new_analyst()
    first.window.begin(None)
    assert "Six boxes" in first.window.windowTitle() and not first.tab.controls.is_running
    first.open(tmp_path / "mine.json", ENDLESS)
    later = new_analyst()
    later.window.begin(None)
    start = later.window.tabs.start
    assert later.tab is None
    later.qtbot.mouseClick(
        start.recent.viewport(), later.left, pos=start.recent.visualItemRect(start.recent.item(0)).center()
    )
    later.wait(lambda: later.tab)
    assert later.document.path == tmp_path / "mine.json"
    later.qtbot.mouseClick(start.cards["drift"], later.left)
    later.wait(lambda: later.document.title == "Three classifiers through drift")


def test_flows_run_side_by_side_and_keys_go_to_the_one_in_front(analyst, answer, tmp_path):
    for name in "ab":
        analyst.open(tmp_path / f"{name}.json", ENDLESS)
        analyst.shortcut("Ctrl+R")
        analyst.wait_for("running")
    behind, front = analyst.window.tabs.flows
    analyst.shortcut("Ctrl+.")
    analyst.wait_for("stopped")
    rows = behind.controls.snapshot.rows
    analyst.wait(lambda: behind.controls.snapshot.rows > rows)
    analyst.window.tabs.open(tmp_path / "a.json")
    assert analyst.tab is behind and behind.charts.memory.curves
    for button, left in ((Button.No, [behind, front]), (Button.Yes, [front])):
        asked = answer(button)
        analyst.shortcut("Ctrl+W")
        assert (asked, analyst.window.tabs.flows) == (["a.json is running. Stop it?"], left)


def test_two_tabs_cannot_write_one_file_at_once(analyst, tmp_path):
    for name, state in (("a", "running"), ("b", "refused")):
        analyst.open(tmp_path / f"{name}.json", ENDLESS | {"out": box("write_file", "g")})
        analyst.run(state)
    assert "another tab's run is writing" in analyst.tab.banner.text()


def test_closing_asks_about_each_unsaved_flow(analyst, answer, tmp_path, pick_file):
    analyst.add("swim", 200, 100)
    analyst.open(tmp_path / "other.json", ENDLESS)
    asked = answer(Button.Cancel)
    assert not analyst.window.close() and asked == ["Save the changes to Untitled?"]
    answer(Button.Save)
    pick_file(tmp_path / "kept")
    assert analyst.window.close() and list(load_flow(tmp_path / "kept.json").boxes) == ["swim"]
    assert not list(places.folder().glob("recovery/*"))


def test_saving_does_not_silently_replace_what_another_program_wrote(analyst, answer, tmp_path):
    analyst.open(tmp_path / "mine.json", ENDLESS)
    (tmp_path / "mine.json").write_text("theirs")
    asked = answer(Button.No)
    analyst.shortcut("Ctrl+S")
    assert "changed by another program" in asked[0] and (tmp_path / "mine.json").read_text() == "theirs"


EDIT_AND_WAIT = """
import sys
from pathlib import Path
from workbench.gui.app import open_window

sys.exit(open_window(Path(sys.argv[1]), lambda window: window.tabs.tab.edit_menu.add_box("sample")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the settings by XDG_CONFIG_HOME")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
@pytest.mark.slow
def test_unsaved_work_comes_back_after_the_process_is_killed(new_analyst, tmp_path, how):
    (path := tmp_path / "mine.json").write_text(saved := json.dumps({"mmdl": 1, "boxes": ENDLESS}))
    analyst, environment = new_analyst(), os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "settings")}
    with subprocess.Popen([sys.executable, "-c", EDIT_AND_WAIT, path], env=environment) as process:
        try:
            analyst.wait(lambda: list(places.folder().glob("recovery/*.json")))
            analyst.window.tabs.recover()
            assert analyst.tab is None, "the copy of a window that is still open is left to it"
        finally:
            process.send_signal(getattr(signal, how))
    analyst.window.begin(None)
    assert list(analyst.document.flow.boxes) == ["g", "sample"] and "recovered" in analyst.tab.banner.text()
    assert analyst.window.isWindowModified() and path.read_text() == saved
    analyst.shortcut("Ctrl+S")
    analyst.wait(lambda: not list(places.folder().glob("recovery/*.json")))
    assert list(load_flow(path).boxes) == ["g", "sample"]


def test_a_copy_of_version_one_is_recovered_and_a_damaged_one_is_named_and_kept(new_analyst):
    analyst, folder = new_analyst(), places.folder() / "recovery"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "fixtures" / "recovery_v1.json", folder)
    (folder / "torn.json").write_text("{")
    analyst.window.begin(None)
    assert (analyst.document.title, analyst.document.is_foreign, analyst.tab.controls.steering.number.value()) == (
        "Unsaved",
        True,
        3,
    )
    assert "torn.json" in analyst.window.statusBar().currentMessage() and (folder / "torn.json").exists()


@pytest.mark.parametrize(("written", "relinked"), [("old/a.csv", "new/a.csv"), ("old/a*.csv", "new/a*.csv")])
def test_locating_one_missing_file_relinks_its_neighbours_and_keeps_settings(
    analyst, tmp_path, pick_file, written, relinked
):
    for name in ("a.csv", "more/b.csv"):
        (tmp_path / "new" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "new" / name).write_text("n\n1\n")
    paths = {"a": written, "b": "old/more/b.csv", "lost": "elsewhere/a.csv"}
    analyst.open(tmp_path / "flow.json", {n: box("read_file", path=path, rate=50) for n, path in paths.items()})
    assert len(analyst.problems()) == 3 and all(it in analyst.tab.banner.text() for it in ("a.csv", "b.csv"))
    pick_file(tmp_path / "new" / "a.csv")
    analyst.qtbot.mouseClick(analyst.tab.banner.button, analyst.left)
    assert list(analyst.problems()) == ["lost"] and analyst.document.history.count() == 1
    assert analyst.document.flow.boxes["a"].using == {"path": relinked, "rate": 50}


def test_a_flow_exported_for_sharing_opens_and_runs_unasked(analyst, tmp_path, pick_file, monkeypatch):
    (tmp_path / "x.csv").write_text("n\n" + "1\n" * 5000)
    analyst.open(
        tmp_path / "f.json", {"in": box("read_file", path="x.csv"), "out": box("write_file", "in", path="../o.csv")}
    )
    monkeypatch.setattr(QDialog, "exec", lambda dialog: dialog.findChildren(QRadioButton)[1].click() or 1)
    pick_file(tmp_path / "sent")
    analyst.window.file_menu.share.trigger()
    analyst.wait((tmp_path / "sent.zip").exists)
    analyst.window.tabs.take([tmp_path / "sent.zip"], None)
    analyst.wait(lambda: analyst.document.title == "sent/flow.json")
    analyst.run()
    assert (tmp_path / "sent" / "o.csv").read_text().count("\n") == 1001


def test_a_flow_from_elsewhere_asks_before_it_reaches_beyond_its_folder(analyst, answer, tmp_path):
    (home := tmp_path / "theirs").mkdir()
    boxes = {"g": box("generate_blobs", rows=5), "near": box("write_file", "g")}
    boxes |= {"far": box("write_file", "g", path="../far.csv"), "port": box("read_tcp", port=0, seconds=0.01)}
    analyst.open(home / "flow.json", boxes)
    asked = answer(QDialog.DialogCode.Rejected)
    analyst.run("refused")
    assert sorted(asked[0].splitlines()) == [f"far writes {tmp_path / 'far.csv'}", "port listens on 127.0.0.1:0"]
    analyst.shortcut("Ctrl+S")
    saved = (home / "flow.json").read_bytes()
    assert not list(tmp_path.glob("**/*.csv"))

    asked = answer(QDialog.DialogCode.Accepted)
    for _ in range(2):
        analyst.shortcut("Ctrl+W")
        analyst.window.tabs.open(home / "flow.json")
        analyst.run()
    assert len(asked) == 1 and (tmp_path / "far.csv").exists() and (home / "flow.json").read_bytes() == saved
    analyst.shortcut("Ctrl+W")
    analyst.open(home / "flow.json", boxes | {"far": box("write_file", "g", path="../other.csv")})
    analyst.run()
    assert len(asked) == 2, "it asks again when the file has been changed to do something else"


def test_a_strangers_boxes_replace_no_file_unasked_but_their_own(analyst, answer, tmp_path):
    boxes = {"g": box("generate_blobs", rows=5), "out": box("write_file", "g", path="accounts.csv")}
    QApplication.clipboard().setText(json.dumps({"mmdl": 1, "boxes": boxes}))
    analyst.shortcut("Ctrl+V")
    asked = answer(QDialog.DialogCode.Rejected)
    analyst.run("refused")
    analyst.open(tmp_path / "first.json", boxes)
    for _ in range(2):
        analyst.run()
    analyst.open(tmp_path / "second.json", boxes)
    analyst.run("refused")
    assert asked == [f"out writes {tmp_path / 'accounts.csv'}{more}" for more in ("", ", which exists")]


def test_notes_are_autosaved_as_they_are_typed_and_undone_whole(analyst):
    analyst.qtbot.keyClicks(analyst.tab.settings.form.notes, "on the flow")
    analyst.shortcut("Ctrl+Shift+N")
    analyst.qtbot.keyClicks(analyst.tab.canvas, "on the canvas")
    analyst.wait(lambda: any("on the canvas" in path.read_text() for path in places.folder().glob("recovery/*.json")))
    assert analyst.document.flow.notes == "on the flow" and analyst.document.history.count() == 2


def test_saving_elsewhere_changes_neither_results_nor_where_undo_writes(analyst, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    analyst.open(
        tmp_path / "a" / "f.json", {"g": box("generate_blobs", rows=5), "out": box("write_file", "g", path="o.csv")}
    )
    analyst.set("g", rows="6")
    analyst.run()
    analyst.document.save(tmp_path / "b" / "f.json")
    assert not analyst.tab.banner.text()
    analyst.document.history.undo()
    assert analyst.document.flow.boxes["out"].using == {"path": "../a/o.csv"} and "changed" in analyst.tab.banner.text()


def test_a_flow_made_here_is_not_asked_about_until_a_strangers_boxes_are_pasted_in(
    analyst, answer, tmp_path, pick_file
):
    (tmp_path / "mine").mkdir()
    analyst.add("generate_blobs", 100, 100)
    analyst.add("write_file", 400, 100)
    analyst.wire("generate_blobs", "rows", "write_file")
    analyst.set("write_file", path=str(tmp_path / "far.csv"))
    pick_file(tmp_path / "mine" / "flow.json")
    for keys in ("Ctrl+S", "Ctrl+W"):
        analyst.shortcut(keys)
    analyst.window.tabs.open(tmp_path / "mine" / "flow.json")
    analyst.click("generate_blobs")
    for keys in ("Ctrl+C", "Ctrl+V"):
        analyst.shortcut(keys)
    analyst.run()
    QApplication.clipboard().setText(json.dumps({"mmdl": 1, "boxes": {"port": box("read_tcp", port=0)}}))
    analyst.shortcut("Ctrl+V")
    asked = answer(QDialog.DialogCode.Rejected)
    analyst.run("refused")
    assert "port listens" in asked[0]
