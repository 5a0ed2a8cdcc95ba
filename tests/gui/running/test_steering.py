"""Edits, terms and alerts while a flow runs."""

import json

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box
from workbench.gui.widgets import dialogs

FLOW = {
    "g": box("generate_classes", rows=None, rate=2000),
    "some": box("filter", "g", where="x1 > -99"),
    "model": box("naive_bayes", "some"),
}


def status(analyst, name):
    return analyst.tab.controls.shown.boxes.get(name)


def settled(analyst):
    analyst.wait(lambda: not analyst.tab.controls.edits.waited)


@pytest.fixture
def at_work(analyst, tmp_path, monkeypatch):
    analyst.open(tmp_path / "flow.json", FLOW)
    analyst.run(until="running")
    analyst.wait(lambda: status(analyst, "model").rows_in > 1500)
    return analyst


def test_the_form_says_what_restarts_a_box_and_only_that_does(at_work):
    at_work.set("some", where="x1 > 0")
    form = at_work.tab.settings.form
    assert form.restarts.text() == "A change marked ↻ restarts this box. The others apply at once."
    assert form.rows.labelForField(form.editors["where"]).text() == "where"
    at_work.document.rename("model", "renamed")
    settled(at_work)
    at_work.wait(lambda: status(at_work, "some").rows_out < status(at_work, "some").rows_in)
    assert status(at_work, "model").rows_in > 1500 and not at_work.tab.banner.text()
    at_work.set("renamed", window="50")
    form = at_work.tab.settings.form
    assert [form.rows.labelForField(form.editors[name]).text() for name in ("window", "weight")] == [
        "window ↻",
        "weight",
    ]
    settled(at_work)
    assert "The model covers the last 50 rows of some." in status(at_work, "model").notes
    assert status(at_work, "model").rows_in < status(at_work, "some").rows_out - 1400 and at_work.tab.controls.runs == 1
    at_work.press("stop")
    at_work.wait_for("stopped")
    assert not form.restarts.isVisible() and not at_work.tab.banner.text()


def test_a_branch_joins_once_it_is_wired_and_leaves_when_undone(at_work):
    at_work.add("evaluate", 300, 200)
    at_work.add("generate_blobs", 100, 200)
    settled(at_work)
    assert set(at_work.tab.controls.shown.boxes) == set(FLOW)
    at_work.wire("model", "predictions", "evaluate")
    at_work.wait(lambda: at_work.tab.charts.precision.curves and status(at_work, "evaluate").rows_in)
    at_work.document.history.undo()
    at_work.wait(lambda: "nothing is wired" in at_work.tab.banner.text())
    at_work.document.history.undo()
    at_work.document.history.undo()
    at_work.wait(lambda: set(at_work.tab.controls.shown.boxes) == set(FLOW) and not at_work.tab.banner.text())
    assert not any("edit" in note for note in status(at_work, "model").notes)


def test_a_wrong_edit_leaves_the_run_as_it_was_until_it_is_mended(at_work):
    at_work.set("some", where="nope > 0")
    at_work.wait(
        lambda: at_work.tab.banner.text().startswith('The run goes on without your change. some: no column "nope"')
    )
    at_work.set("some", where="false")
    at_work.wait(
        lambda: not at_work.tab.banner.text() and status(at_work, "some").rows_out < status(at_work, "some").rows_in
    )


def test_an_edit_of_a_flow_from_elsewhere_needs_leave_to_write_outside_its_folder(analyst, tmp_path, monkeypatch):
    (tmp_path / "theirs").mkdir()
    analyst.open(tmp_path / "theirs/flow.json", FLOW | {"out": box("write_file", "g")})
    analyst.run(until="running")
    asked = []
    monkeypatch.setattr(dialogs, "may_reach", lambda _, lines: asked.append(lines) or len(asked) > 1)
    analyst.set("out", path="../refused.csv")
    analyst.wait(lambda: "needs your leave" in analyst.tab.banner.text())
    analyst.set("out", path="../allowed.csv")
    analyst.wait((tmp_path / "allowed.csv").exists)
    assert len(asked) == 2 and not (tmp_path / "refused.csv").exists()


def test_an_alert_shows_until_it_is_dismissed(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json",
        {"g": box("generate_blobs", rows=3), "it": box("alert", "g", message="<b>hot", cooldown=0)},
    )
    analyst.run()
    assert (
        analyst.tab.banner.text() == "Alert from it at 0 s: <b>hot  ·  2 earlier" and analyst.tab.presenter.has_alerts
    )
    analyst.qtbot.mouseClick(analyst.tab.banner.button, analyst.left)
    assert not analyst.tab.banner.text()
    analyst.run()
    assert analyst.tab.presenter.has_alerts


def test_the_budget_and_shedding_are_set_while_it_runs_and_saved(analyst, tmp_path, monkeypatch):
    boxes = {"g": box("generate_classes", rows=None, load=4, can_wait=False), "model": box("bagging", "g")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run(until="running")
    steering, answers = analyst.tab.controls.steering, ["lots", "2 mb"]
    monkeypatch.setattr(dialogs, "line_of_text", lambda *_: answers.pop(0))
    steering.budget.trigger()
    analyst.wait(lambda: "on disk" in analyst.tab.charts.memory.curves)
    assert analyst.tab.controls.shown.budget == 2_000_000 and not status(analyst, "model").shed
    steering.sheds.click()
    analyst.wait(
        lambda: "takes" in analyst.tab.diagram.boxes["model"].face.link and "Shedding" in steering.words.text()
    )
    analyst.document.save(tmp_path / "flow.json")
    saved = json.loads((tmp_path / "flow.json").read_text())
    assert (saved["memory"], saved["shed"]) == ("2MB", True)
