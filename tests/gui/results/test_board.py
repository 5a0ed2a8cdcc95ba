"""The Results tab, and the page that is made of it."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint, QTimer
from PySide6.QtWidgets import QApplication, QDialog

from tests.gui.results.test_rules import drop, gestures  # noqa: F401
from tests.harness import box
from tests.models.test_profile import public
from tests.sharing.test_page import Page
from workbench import documents, examples
from workbench.core.flow.flow import BoxSpec, Pin
from workbench.gui.window.share_dialogs import Contents

MODEL = {"rows": box("generate_classes", rows=600), "nb": box("naive_bayes", "rows"), "score": box("evaluate", "nb")}
PUMPS = examples.SHIPPED / "assets" / "pumps.csv"
REAL_EXEC = QDialog.exec
VIEWS = [("score", "Over time"), ("score", "Confusion"), ("nb", "Predictions")]


def pin(analyst, name, title=None):
    results = analyst.tab.results
    analyst.click(name)
    analyst.wait(lambda: results.pane)
    if title:
        analyst.choose_tab(results.tabs, title)
    analyst.qtbot.mouseClick(results.pin, analyst.left)


def open_board(analyst):
    bar = analyst.tab.views.tabBar()
    analyst.qtbot.mouseClick(bar, analyst.left, pos=bar.tabRect(2).center())
    analyst.qtbot.wait(1)
    return analyst.tab.board


def rows_on(analyst):
    """The views as they stand on the screen, which the flow must agree with."""
    analyst.qtbot.wait(10)
    tiles = sorted(analyst.tab.board.tiles, key=lambda tile: tile.x())
    rows = [[it.pane.view.title for it in tiles if it.y() == y] for y in sorted({tile.y() for tile in tiles})]
    assert rows == [[pin.view for pin in row] for row in analyst.document.flow.pin_rows()]
    return rows


def export_page(analyst, path, pick_file, monkeypatch):
    """Returns the page's texts, and what the window said that it would hold."""

    def agree(dialog):
        analyst.wait(dialog.go.isEnabled)
        listed.append(dialog.findChild(Contents).toPlainText())
        return QDialog.DialogCode.Accepted

    listed = []
    pick_file(path)
    monkeypatch.setattr(QDialog, "exec", agree)
    analyst.shortcut("Ctrl+Shift+E")
    analyst.wait(path.exists)
    return Page(path.read_text()).texts, listed[0]


@pytest.fixture
def board(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", MODEL)
    analyst.run()
    for name, title in VIEWS:
        pin(analyst, name, title)
    return open_board(analyst)


def test_pinned_views_get_the_whole_window_and_are_arranged_by_dragging(analyst, board):
    def drag(tile, target, across, down):
        point = target.mapToGlobal(QPoint(round(across * target.width()), round(down * target.height())))
        analyst.drag(tile.grip, tile.grip.rect().center(), tile.grip.mapFromGlobal(point))

    assert board.width() >= analyst.tab.width() - 4 and board.height() > 0.85 * analyst.tab.height()
    assert rows_on(analyst) == [["Over time", "Confusion"], ["Predictions"]] and not board.verticalScrollBar().maximum()
    curves, matrix, table = board.tiles
    drag(table, matrix, 0.1, 0.5)
    assert rows_on(analyst) == [["Over time", "Predictions", "Confusion"]]
    drag(matrix, curves, 0.5, 0.1)
    assert rows_on(analyst) == [["Confusion"], ["Over time", "Predictions"]]
    analyst.qtbot.mouseClick(table.grip, analyst.left)
    analyst.qtbot.keyClick(table.grip, analyst.keys.Key_Left)
    assert rows_on(analyst) == [["Confusion"], ["Predictions", "Over time"]]
    analyst.qtbot.mouseClick(table.unpin, analyst.left)
    assert rows_on(analyst) == [["Confusion"], ["Over time"]]
    for _ in range(4):
        analyst.shortcut("Ctrl+Z")
    assert rows_on(analyst) == [["Over time", "Confusion"], ["Predictions"]] and board.tiles[0] is curves


@pytest.mark.slow
def test_titles_and_notes_are_typed_in_place_undone_saved_and_put_on_the_page(
    analyst, board, tmp_path, pick_file, monkeypatch
):
    tile = board.tiles[1]
    tile.heading.setFocus()
    analyst.type(tile.heading, "<b>Who is wrong")
    tile.note.setFocus()
    analyst.qtbot.keyClicks(tile.note, "Mostly fine")
    analyst.shortcut("Ctrl+Z")
    assert analyst.document.flow.pins[1] == Pin("score", "Confusion", "<b>Who is wrong", "", True)
    assert not tile.note.toPlainText()
    analyst.shortcut("Ctrl+Shift+Z")
    analyst.shortcut("Ctrl+S")
    assert (
        documents.load(tmp_path / "flow.json").pins[1].note == "Mostly fine" and "Mostly fine" in analyst.document.text
    )
    assert not analyst.tab.banner.text(), "the results are not out of date"

    analyst.document.rename("score", "marks")
    assert rows_on(analyst) == [["Over time", "Confusion"], ["Predictions"]]
    texts, _ = export_page(analyst, tmp_path / "page.html", pick_file, monkeypatch)
    wanted = ["marks: Over time", "<b>Who is wrong", "Mostly fine", "nb: Predictions"]
    assert [text for text in texts if text in wanted] == wanted and not {"Nothing to show.", "Operators"} & set(texts)


@pytest.mark.slow
def test_a_deleted_box_takes_its_views_until_that_is_undone(analyst, board):
    analyst.shortcut("Ctrl+Shift+R")
    analyst.click("score")
    analyst.qtbot.keyClick(QApplication.focusWidget(), analyst.keys.Key_Delete)
    analyst.shortcut("Ctrl+Shift+R")
    assert rows_on(analyst) == [["Predictions"]]
    analyst.shortcut("Ctrl+Z")
    assert rows_on(analyst) == [["Over time", "Confusion"], ["Predictions"]]


@pytest.mark.slow
def test_the_views_of_several_boxes_and_the_runs_own_charts_are_live(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", MODEL | {"rows": box("generate_classes", rows=None, rate=3000)})
    analyst.run("running")
    pin(analyst, "rows")
    pin(analyst, "nb", "Predictions")
    analyst.tab.charts.pin_wanted.emit("Response time")
    analyst.click("score")
    tiles = open_board(analyst).tiles
    analyst.wait(lambda: all(tile.pane for tile in tiles))
    before = [len(tile.pane.view.table()) for tile in tiles]
    analyst.wait(lambda: all(len(it.pane.view.table()) > rows for it, rows in zip(tiles, before, strict=True)))
    analyst.shortcut("Ctrl+Shift+R")
    analyst.wait(lambda: analyst.tab.controls.shown.views.keys() == {"score"})


def test_a_page_has_a_sources_rows_only_once_all_that_it_shows_is_pinned(analyst, tmp_path, pick_file, monkeypatch):
    (tmp_path / "in.csv").write_text("name,paid\nAlpha Secret,1\nBeta Secret,2\n")
    boxes = {"in": box("read_file", path="in.csv"), "kept": box("filter", "in"), "sum": box("aggregate", "kept")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run()
    pin(analyst, "sum")
    texts, listed = export_page(analyst, tmp_path / "first.html", pick_file, monkeypatch)
    assert "1.5" in texts and "Secret" not in str(texts) and "your data" not in listed

    analyst.click("in")
    results = analyst.tab.results
    analyst.choose_tab(results.tabs, "Rows")
    results.pane.search.setText("Alpha")
    analyst.qtbot.mouseClick(results.pin, analyst.left)
    assert "the search leaves out" in analyst.tab.banner.text() and not results.pin.isChecked()
    results.pane.search.clear()
    analyst.qtbot.mouseClick(results.pin, analyst.left)
    texts, listed = export_page(analyst, tmp_path / "second.html", pick_file, monkeypatch)
    assert "Beta Secret" in texts and "2 rows of name, paid. These are rows of your data" in listed


@pytest.mark.slow
def test_an_answer_that_is_pinned_before_it_is_whole_stays_pinned(analyst, tmp_path):
    query = "SELECT class, count(*) AS n FROM rows GROUP BY class ORDER BY n DESC"
    boxes = {"rows": box("generate_classes", rows=10**6, rate=1000), "top": box("sql", "rows", query=query)}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run("running")
    pin(analyst, "top", "So far")
    analyst.press("stop")
    analyst.wait_for("stopped")
    analyst.document.edit(
        "shorten", analyst.document.flow.with_box("rows", BoxSpec("generate_classes", using={"rows": 99}))
    )
    analyst.run()
    assert sum(open_board(analyst).tiles[0].pane.view.rows["n"].to_pylist()) == 99


def test_pinning_a_sources_profile_adds_the_box_that_gives_it(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"pumps": box("read_file", path=str(PUMPS))})
    pin(analyst, "pumps")
    assert analyst.document.flow.pins == (Pin("profile", "Profile"),) and analyst.tab.results.pin.isChecked()
    analyst.run()
    assert open_board(analyst).tiles[0].pane.view.rows["column"].to_pylist() == ["time", "pump", "temperature"]


@pytest.mark.parametrize("is_public", [True, False], ids=["taxis", "made up"])
@pytest.mark.slow
def test_tomorrows_forecast_is_a_page_in_six_gestures(analyst, gestures, tmp_path, pick_file, is_public):  # noqa: F811
    """The sixth is Save in the system's file dialog, which sends no event here."""

    def agree():
        if (question := QApplication.activeModalWidget()) and question.go.isEnabled():
            analyst.qtbot.mouseClick(question.go, analyst.left)

    times = pd.date_range(end="2015-01-31 23:30", periods=48 * 21, freq="30min")
    values = 50 + 20 * np.sin(np.arange(len(times)) * np.pi / 24) + np.random.default_rng(0).normal(size=len(times))
    pd.DataFrame({"time": times, "value": values}).to_csv(tmp_path / "load.csv", index=False)
    drop(analyst.window.tabs, public("nyc_taxi.csv") if is_public else tmp_path / "load.csv")
    analyst.wait(lambda: analyst.tab.questions.isVisible())
    (job,) = (button for button in analyst.tab.questions.buttons if button.text() == "Forecast value")
    analyst.qtbot.mouseClick(job, analyst.left, pos=QPoint(12, job.height() // 2))
    analyst.wait_for("done")
    analyst.qtbot.mouseClick(analyst.tab.results.pin, analyst.left)
    pick_file(path := tmp_path / "tomorrow.html")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(QDialog, "exec", REAL_EXEC)
        (timer := QTimer(analyst.tab, interval=20)).timeout.connect(agree)
        timer.start()
        analyst.shortcut("Ctrl+Shift+E")
        timer.stop()
    analyst.wait(path.exists)
    assert len(gestures) + 1 == 6

    view, page = analyst.tab.results.pane.view, Page(path.read_text())
    assert [view.spell(x) for x in view.ahead[[0, -1], 0]] == ["2015-02-01 00:00:00", "2015-02-01 23:30:00"]
    assert page.tags.count("section") == 1 and "table" not in page.tags
    assert {"Forecast", "2015-01-29 to 2015-02-01"} <= set(page.texts)
    assert any(text.startswith("1 day ahead of value") for text in page.texts)


@pytest.mark.slow
def test_a_pin_keeps_the_columns_that_were_chosen(analyst, tmp_path, pick_file, monkeypatch):
    analyst.open(tmp_path / "flow.json", {"rows": MODEL["rows"], "cut": box("discretize", "rows")})
    analyst.run()
    analyst.click("cut")
    analyst.choose_tab(analyst.tab.results.tabs, "Ranges")
    analyst.qtbot.keyClick(analyst.tab.results.pane.choice, analyst.keys.Key_Down)
    pin(analyst, "cut")
    (tile,) = open_board(analyst).tiles
    assert tile.pane.choice.currentText() == "x2"
    analyst.qtbot.keyClick(tile.pane.choice, analyst.keys.Key_Down)
    texts, _ = export_page(analyst, tmp_path / "page.html", pick_file, monkeypatch)
    assert {"x1", "x2", "x3", "x4"} & set(texts) == {"x3"}


def test_the_charts_fold_to_a_strip_and_leave_their_room_to_the_result(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", MODEL)
    analyst.run()
    analyst.click("score")
    tab = analyst.tab
    assert not tab.charts.isVisible() and tab.charts.sparks.isVisible() and "Precision" in tab.charts.sparks.figures
    assert tab.results.width() * tab.results.height() > 0.3 * tab.width() * tab.height()
    analyst.qtbot.mouseClick(tab.charts.unfold, analyst.left)
    assert tab.charts.precision.isVisible() and tab.charts.precision.view.lines and tab.results.pane.isVisible()


def test_the_settings_get_their_room_back_after_the_results_tab_and_an_enlarged_result(analyst):
    tab, width = analyst.tab, analyst.tab.settings.width()
    for _ in range(2):
        tab.show_or_leave(tab.board)
    for _ in range(2):
        tab.results.enlarge.click()
    analyst.qtbot.wait(10)
    assert tab.settings.width() == pytest.approx(width, abs=8) and tab.results.width() > 900


def test_steering_unfolds_the_charts_until_the_analyst_folds_them(analyst):
    charts, k = analyst.tab.charts, analyst.tab.controls.steering.number
    k.setValue(5)
    assert charts.isVisible()
    analyst.shortcut("Ctrl+J")
    k.setValue(50)
    assert not charts.isVisible()
